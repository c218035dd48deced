cimport cython

from fdx.abi.context cimport FDXOrigin, FDXSidecar
from fdx.abi.dlpack cimport DLDevice


@cython.final
cdef class Attachment:
    cdef FDXOrigin origin
    cdef object backend
    cdef const FDXSidecar* sidecar  # Points into `meaning`.
    cdef object meaning


cdef int read_origin(Attachment attached, DLDevice device, FDXOrigin* out) except -1
cdef Attachment amend(Attachment attached, DLDevice device)
