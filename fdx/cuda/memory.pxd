from fdx.core.stream cimport Stream
from fdx.core.tensor cimport Tensor


cdef enum MemoryKind:
    PAGEABLE  # Or anything else that CUDA does not know.
    PINNED
    MANAGED
    DEVICE


cdef int locate(void* address, MemoryKind* kind) except -1
cdef MemoryKind memory_kind(Tensor tensor) except *
cdef int allocate_gpu(Tensor blank, Stream stream) except -1
