cimport numpy as cnp

from fdx.core.tensor cimport Tensor


cdef int look_inside(object wrapper, Tensor tensor) except -1
cdef int hold_mapping(object array, Tensor tensor) except -1


cdef inline bint may_be_mapped(object array) noexcept:
    """False for an ndarray whose memory is NumPy's own or a Tensor's."""
    cdef void* base = cnp.PyArray_BASE(<cnp.ndarray>array)
    if base != NULL and cnp.PyArray_CheckExact(<object>base):
        base = cnp.PyArray_BASE(<cnp.ndarray>base)
    return base != NULL and type(<object>base) is not Tensor
