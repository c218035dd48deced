from libc.stdint cimport int64_t

from fdx.cuda.driver cimport Gpu, Handle
from fdx.host.gather cimport Gather


# The bytes of one tensor, on both sides of the bus.
cdef struct Segment:
    char* host
    const Gather* plan  # How to read a host source that is not dense, or NULL.
    char* device
    int64_t nbytes


cdef int run_pipeline(
    const Segment* segments, Py_ssize_t count, bint upward, Gpu gpu, Handle stream
) except -1
