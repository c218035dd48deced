from fdx.abi.dlpack cimport DLDevice
from fdx.core.request cimport Request
from fdx.core.tensor cimport Tensor


cdef dict dtypes
cdef bint can_read_quickly  # torch 2.9 has no exchange table.

cdef bint changes_nothing(object kind) except -1
cdef bint in_dual_level() except -1
cdef int refuse_autograd(object array) except -1
cdef bint is_watched() except -1
cdef Tensor read_quickly(object array, Request* request)
cdef Tensor read_publicly(object array, Request* request)
cdef object build_publicly(Tensor tensor, DLDevice device)
