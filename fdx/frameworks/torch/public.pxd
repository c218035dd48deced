from fdx.abi.dlpack cimport DLDevice
from fdx.core.request cimport Request
from fdx.core.tensor cimport Tensor


cdef dict dtypes

cdef bint changes_nothing(object kind) except -1
cdef bint in_dual_level() except -1
cdef int refuse_autograd(object array) except -1
cdef Tensor read_publicly(object array, Request* request)
cdef object build_publicly(Tensor tensor, DLDevice device)
