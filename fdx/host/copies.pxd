from fdx.core.tensor cimport Tensor


cdef enum:
    ALIGNMENT = 256


cdef object as_ndarray(Tensor tensor, object descr)
cdef int allocate_host(Tensor blank) except -1
cdef Tensor copy_on_host(Tensor source)
