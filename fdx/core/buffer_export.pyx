"""A checked DLTensor in the terms of the buffer protocol."""

from cpython.buffer cimport (
    PyBUF_ANY_CONTIGUOUS, PyBUF_C_CONTIGUOUS, PyBUF_F_CONTIGUOUS, PyBUF_FORMAT, PyBUF_ND,
    PyBUF_STRIDES, PyBuffer_IsContiguous,
)
from cpython.mem cimport PyMem_Free, PyMem_Malloc

from fdx.abi.dlpack cimport DLTensor
from fdx.core.dtypes cimport DType, element_bytes
from fdx.core.layout cimport axes_tuple

from fdx.errors import ExchangeError


cdef int fill_buffer(
    Py_buffer* buffer, int flags, const DLTensor* view, DType dtype, Py_ssize_t nbytes,
    bint readonly,
) except -1:
    """Fill all but `obj`, which must keep `view` alive."""
    cdef int axis, ndim = view.ndim
    cdef Py_ssize_t* strides = <Py_ssize_t*>PyMem_Malloc(ndim * sizeof(Py_ssize_t))
    if strides == NULL:
        raise MemoryError()
    buffer.buf, buffer.len, buffer.readonly = view.data, nbytes, readonly
    if buffer.buf == NULL:  # An empty tensor may have no address. PyArrow then aborts the process.
        buffer.buf = <void*>view
    buffer.itemsize = element_bytes(view.dtype)
    buffer.format = <char*>dtype.buffer_format if flags & PyBUF_FORMAT else NULL
    buffer.ndim, buffer.shape = ndim, <Py_ssize_t*>view.shape
    buffer.strides = buffer.internal = strides
    buffer.suboffsets = NULL
    for axis in range(ndim):
        strides[axis] = view.strides[axis] * buffer.itemsize
    if not fit_request(buffer, flags):
        release_buffer(buffer)
        raise ExchangeError(
            "a contiguous buffer was requested, and the strides are "
            f"{axes_tuple(view.strides, ndim)}; use numpy.ascontiguousarray"
        )
    return 0


cdef void release_buffer(Py_buffer* buffer) noexcept:
    PyMem_Free(buffer.internal)


cdef bint fit_request(Py_buffer* buffer, int flags) noexcept:
    """Leave out what the consumer did not ask for, or say that the layout does not allow that."""
    cdef bint strided = flags & PyBUF_STRIDES == PyBUF_STRIDES
    cdef char order = 0
    if not strided or flags & PyBUF_C_CONTIGUOUS == PyBUF_C_CONTIGUOUS:
        order = b"C"
    elif flags & PyBUF_F_CONTIGUOUS == PyBUF_F_CONTIGUOUS:
        order = b"F"
    elif flags & PyBUF_ANY_CONTIGUOUS == PyBUF_ANY_CONTIGUOUS:
        order = b"A"
    if order and not PyBuffer_IsContiguous(buffer, order):
        return False
    if not strided or buffer.ndim == 0:
        buffer.strides = NULL
    if buffer.ndim == 0:
        buffer.shape = NULL
    if not flags & PyBUF_ND:
        buffer.shape = NULL
        buffer.ndim = 1
    return True
