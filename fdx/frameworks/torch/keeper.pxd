from libc.stdint cimport int64_t, uintptr_t

from fdx.core.tensor cimport Tensor


cdef int keep_bytes(Tensor tensor, object storage, uintptr_t address, int64_t nbytes) except -1
