from fdx.abi.dlpack cimport DLDevice
from fdx.core.tensor cimport Tensor


cdef bint enabled

cdef object construct(Tensor tensor, DLDevice device)
