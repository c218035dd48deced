from fdx.core.dtypes cimport DType
from fdx.core.request cimport Request
from fdx.core.tensor cimport Tensor
from fdx.frameworks.base cimport Framework, Reader


cdef Tensor read_as(object array, Reader reader, Request* request, object dtype, object order)
cdef object convert_as(object array, Request* request, object dtype, object order)
cdef object read_order(object order)
cdef object order_for(Framework consumer, object order)
cdef Tensor read_for(
    object array, Reader reader, Request* request, DType wanted, object order, bint is_there
)
cdef Tensor apply_options(
    Tensor read, Reader reader, Request* request, DType wanted, object order, bint is_there
)
