from libc.stdint cimport int64_t

from fdx.core.stream cimport Stream


cdef int start_reaper() except -1
cdef int release_after(Stream stream, object held, int64_t nbytes) except -1
