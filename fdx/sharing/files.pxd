cimport cython
from libc.stdint cimport int64_t


@cython.final
cdef class File:
    cdef readonly int number
    cdef str name
    cdef tuple address(self)


cpdef File adopt(int number)
cdef File create(int64_t nbytes)
cdef File reopen(tuple address)
cdef int raise_errno() except -1
