from fdx.abi.dlpack cimport DLTensor
from fdx.core.tensor cimport Tensor


cdef void align_data(DLTensor* view, Tensor tensor) noexcept
cdef object read_base(const DLTensor* view)
