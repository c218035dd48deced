cimport cython

from fdx.abi.context cimport FDXContext, FDXOrigin
from fdx.abi.dlpack cimport DLDevice
from fdx.abi.sidecar cimport FDXSidecar


# fdx.formats implements this. `tensor` is the described Tensor, and `request` is a Request.
cdef class Meaning:
    cdef object for_blind(self, object tensor)
    cdef object compute(self, object tensor, void* request)
    cdef object keep(self, object tensor, void* request)
    cdef object export(self, object tensor, object accept, object stream, object copy)
    cdef object bind(self, object tensor, object values, dict named)
    cdef int check_import(self, object tensor, bint same_base, const FDXContext* context) except -1


@cython.final
cdef class Attachment:
    cdef FDXOrigin origin
    cdef object backend
    cdef const FDXSidecar* sidecar  # Points into `meaning`.
    cdef Meaning meaning


cdef int read_origin(Attachment attached, DLDevice device, FDXOrigin* out) except -1
cdef Attachment amend(Attachment attached, DLDevice device)
