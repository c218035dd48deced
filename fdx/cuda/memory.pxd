from fdx.core.stream cimport Stream
from fdx.core.tensor cimport Tensor
from fdx.cuda.driver cimport Handle


cdef enum MemoryKind:
    PAGEABLE  # Or anything else that CUDA does not know.
    PINNED
    MANAGED
    DEVICE


cdef int locate(void* address, MemoryKind* kind) except -1
cdef bint is_page_locked(void* address) except -1
cdef Handle context_of(void* address) except? 0
cdef bint host_can_share_managed(int device) except -1
cdef MemoryKind memory_kind(Tensor tensor) except *
cdef int allocate_gpu(Tensor blank, Stream stream) except -1
cdef int allocate_together(list blanks, Stream stream) except -1
