cimport cython

from fdx.abi.context cimport FDXContext, FDXOrigin
from fdx.abi.dlpack cimport DLDevice
from fdx.abi.sidecar cimport FDXSidecar
from fdx.core.request cimport Request


# fdx.formats implements this. `tensor` is the described Tensor, whose module imports this one.
cdef class Meaning:
    cdef tuple shape(self)
    cdef object dtype(self)
    cdef object sidecar(self, object tensor)
    cdef object base(self, object tensor)
    cdef object for_blind(self, object tensor)
    cdef object compute(self, object tensor, Request* request)
    cdef object keep(self, object tensor, Request* request)
    cdef object export(self, object tensor, object accept, object stream, object copy)
    cdef object bind(self, object tensor, object values, dict named)
    cdef int check_import(self, object tensor, bint same_base, const FDXContext* context) except -1


@cython.final
cdef class Deferred:
    cdef str reason
    # One of these gives the values: a call that returns any array, or a described Tensor.
    cdef object compute
    cdef object described


@cython.final
cdef class Attachment:
    cdef FDXOrigin origin
    cdef object backend
    cdef const FDXSidecar* sidecar  # Points into `meaning`.
    cdef Meaning meaning


cdef int read_origin(Attachment attached, DLDevice device, FDXOrigin* out) except -1
cdef Attachment amend(Attachment attached, DLDevice device)
