from libc.stdint cimport int64_t, uint32_t

from fdx.abi.dlpack cimport DLTensor
from fdx.core.tensor cimport Tensor


cdef int fill_tensor(Tensor tensor, const DLTensor* source, uint32_t traits) except -1
cdef Tensor view_of(Tensor tensor)
cdef bint same_elements(Tensor a, Tensor b) noexcept
cdef int read_geometry(object shape, object strides, DLTensor* view, int64_t* axes) except -1
