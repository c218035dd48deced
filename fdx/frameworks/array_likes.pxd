from fdx.core.request cimport Request
from fdx.core.tensor cimport Tensor


cdef Tensor read_array_like(object array, Request* request)
cdef Tensor read_values(object values, bint copied, object source, Request* request)
cdef bint has_any_protocol(object value) except -1
