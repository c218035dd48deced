from fdx.abi.dlpack cimport DLDevice
from fdx.core.dtypes cimport DType
from fdx.core.request cimport Request
from fdx.core.tensor cimport Tensor
from fdx.formats.binding cimport Binding


cdef object values_of(Binding binding, Tensor tensor, DType dtype, Request* request)
cdef Tensor pick_rows(Tensor tensor, Binding binding, bytearray rows)
cdef DLDevice result_device(Tensor source) noexcept
cdef Tensor describe_subbyte(Tensor tensor, object copy=*)
cdef void swap_last_strides(Tensor dense) noexcept
