from fdx.abi.dlpack cimport DLTensor
from fdx.core.dtypes cimport DType


cdef int fill_buffer(
    Py_buffer* buffer, int flags, const DLTensor* view, DType dtype, Py_ssize_t nbytes,
    bint readonly,
) except -1
cdef void release_buffer(Py_buffer* buffer) noexcept
