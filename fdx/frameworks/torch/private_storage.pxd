from libc.stdint cimport int64_t

from fdx.core.tensor cimport Tensor


cdef extern from *:
    const int64_t WEAK_ONE "((int64_t)1 << 32)"
    const int64_t ONE_OWNER "((int64_t)1 << 32 | 1)"

cdef enum:
    DELETE = 1  # Slots in the virtual table of intrusive_ptr_target.
    RELEASE_RESOURCES = 2
    INCREF_PYOBJECT = 3
    DECREF_PYOBJECT = 4

ctypedef void (*Method)(void*) noexcept
ctypedef void (*Deleter)(void*) noexcept nogil

cdef struct StorageImpl:
    Method* methods
    int64_t counts  # Bit 63: it has a Python object. Then the weak count, then the strong one.
    char* data
    Deleter deleter
    void* context
    int64_t device
    int64_t nbytes
    char symbolic
    char resizable
    char received_cuda
    char needs_care  # Copy-on-write, or access that throws.
    char other_flags[4]
    void (*materializer)(void*) noexcept nogil  # This and the next, from torch 2.13.
    void* allocator

cdef bint enabled
cdef bint counts_known  # Whether `counts` is as above. If not, a Tensor's owner holds the storage.

cdef int hold_storage(Tensor tensor, StorageImpl* storage, object array, bint lasting) except -1
cdef void release_target(void* pointer) noexcept
