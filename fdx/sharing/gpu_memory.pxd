from libc.stdint cimport int64_t

from fdx.core.tensor cimport Tensor


cdef Tensor allocate(int64_t nbytes, int gpu)
cdef tuple ticket_for(Tensor buffer, dict known, list held)
cdef Tensor open_ticket(tuple ticket, object lease)
cdef object mark_writes(int gpu, list held)
cdef int follow_writes(str uuid, bytes event) except -1
