from fdx.core.tensor cimport Tensor
from fdx.formats.binding cimport Format


cdef object export_described(Tensor tensor, Format format, accept, stream, copy)
cdef object export_aligned(Tensor tensor, bint prepared)
