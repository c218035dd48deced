from fdx.core.tensor cimport Tensor


cdef bint enabled

cdef Tensor read_plain(object array, bint lock)
cdef bint has_autograd_state(object array) noexcept
cdef bint is_heap_memory(object array) noexcept
cdef int hold_storage(Tensor tensor, object array, bint lock) except -1
cdef int learn(object array, Tensor tensor) except -1
