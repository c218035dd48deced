cimport cython
from libc.stdint cimport int64_t

from fdx.core.attachment cimport Attachment
from fdx.core.tensor cimport Tensor
from fdx.formats.binding cimport Binding


cdef enum:
    MAX_BUFFERS = 4


@cython.final
cdef class Pattern:
    cdef Binding binding  # Its Format has no buffers.
    cdef list outlines  # A Tensor for each buffer, with no memory.
    cdef int64_t offsets[MAX_BUFFERS]  # Of each buffer, in bytes from its source.
    cdef Tensor apply(self, list sources, const int64_t* shifts, Attachment attached)


cdef Pattern pattern_of(Tensor described, list sources)
