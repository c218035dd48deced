ctypedef void (*Releaser)(void* resource) noexcept

cdef void release(Releaser releaser, void* resource) noexcept
cdef void drop_reference(void* reference) noexcept
