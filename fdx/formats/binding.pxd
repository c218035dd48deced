cimport cython
from libc.stdint cimport int64_t, uint32_t

from fdx.abi.sidecar cimport FDXExtent, FDXLogical, FDXSidecar, FDXSymBinding, FDXSymEnv
from fdx.core.attachment cimport Meaning
from fdx.core.dtypes cimport DType
from fdx.formats.decode.decoding cimport Decoder, Pages


cdef enum:
    AXES = 7  # A paged tensor has one more than a sidecar's shapes: its sequences.
    MAX_SYMBOLS = 24  # Four terms on each of six axes.
    UNKNOWN = -1


@cython.final
cdef class Format:
    cdef object assembly
    cdef bytearray memory  # If a Pattern made this: the sidecar, which `assembly` then lacks.
    cdef const FDXSidecar* sidecar
    cdef bytes seal  # The sidecar and its arrays as they were validated.
    cdef tuple buffers
    cdef uint32_t flags, tokens
    cdef DType dtype
    cdef bint transposed, waits  # waits: a buffer on the host is still being written by a GPU.
    cdef int ndim, live_count
    cdef int live_axes[AXES]
    cdef FDXExtent extents[AXES]
    cdef dict symbol_ids  # From each symbol's name, and from its id.
    cdef Decoder decoder
    cdef Pages pages
    cdef dict slices  # The Patterns of views of rows, shared by all Formats of one Pattern.


cdef class Binding(Meaning):
    cdef Format format
    cdef FDXLogical logical
    cdef FDXSymBinding values[MAX_SYMBOLS]
    cdef uint32_t count
    cdef int64_t lengths[AXES]
    cdef int require_values(self) except -1
    cdef int set_value(self, object symbol, object value) except -1


cdef int64_t live_length(const FDXExtent* extent, const FDXSymEnv* symbols) except -2
