from fdx.core.tensor cimport Tensor
from fdx.exchange.route cimport Route
from fdx.frameworks.base cimport Request


cdef object deliver_copy(Tensor tensor, Request* request, Route* route)
