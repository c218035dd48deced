from fdx.abi.dlpack cimport DLDevice
from fdx.core.tensor cimport Tensor


cdef enum:
    ALIGNMENT = 256


cdef object as_ndarray(Tensor tensor, object descr)
cdef Tensor blank_like(Tensor tensor, DLDevice device)
cdef Tensor in_row_order(Tensor tensor)
cdef Tensor byte_range(Tensor tensor)
cdef int allocate_host(Tensor blank) except -1
cdef Tensor copy_on_host(Tensor source)
