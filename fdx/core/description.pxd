from libc.stdint cimport uint32_t

from fdx.abi.dlpack cimport DLTensor
from fdx.core.tensor cimport Tensor


cdef int describe(Tensor tensor, const DLTensor* source, uint32_t traits) except -1
cdef Tensor view_of(Tensor tensor)
cdef bint same_elements(Tensor a, Tensor b) noexcept
