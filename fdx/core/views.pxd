from libc.stdint cimport int64_t, uint32_t

from fdx.abi.dlpack cimport DLDevice, DLTensor
from fdx.core.tensor cimport Tensor


cdef Tensor sub_view(Tensor tensor, const DLTensor* view, uint32_t traits)
cdef Tensor view_within(Tensor tensor, dtype, shape, strides, int64_t offset, uint32_t traits)
cdef Tensor blank_like(Tensor tensor, DLDevice device)
cdef Tensor in_row_order(Tensor tensor)
cdef Tensor byte_range(Tensor tensor)
cdef Tensor transposed(Tensor tensor)
cdef Tensor byte_block(object owner, void* data, int64_t nbytes, DLDevice device)
cdef Tensor blank_in(Tensor block, Tensor tensor)
