from libc.stdint cimport int64_t

from fdx.core.stream cimport Stream
from fdx.core.tensor cimport Tensor
from fdx.cuda.driver cimport Gpu, Handle


cdef enum:
    MAX_MOVES = 64
    MOVE_ALIGNMENT = 16

# One copy of a scatter. Either side may be pinned host memory.
cdef struct Move:
    char* target
    const char* source
    int64_t nbytes


cdef int copy_on_gpu(void* target, Tensor source, Stream stream, bint tidy=*) except -1
cdef Handle scatter_kernel(Gpu gpu) except 0
cdef int scatter(Handle kernel, Move* moves, int count, Handle stream) noexcept nogil
