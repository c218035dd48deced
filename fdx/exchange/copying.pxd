from fdx.core.request cimport Request
from fdx.core.tensor cimport Tensor
from fdx.exchange.route cimport Route


cdef object deliver_copy(Tensor tensor, Request* request, Route* route)
