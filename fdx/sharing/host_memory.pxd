from libc.stdint cimport int64_t

from fdx.core.tensor cimport Tensor


cdef Tensor allocate(int64_t nbytes)
cdef tuple ticket_for(Tensor buffer)
cdef Tensor open_ticket(tuple address)
cdef int fill_blocks(list copies, list sources, list ends) except -1
