from fdx.core.request cimport Request
from fdx.core.tensor cimport Tensor
from fdx.frameworks.base cimport Reader


cdef Tensor read_as(object array, Reader reader, Request* request, object dtype, object order)
cdef object convert_as(object array, Request* request, object dtype, object order)
cdef object read_order(object order)
