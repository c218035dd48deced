cdef bint cuda_started  # If not, no tensor needs asking.

cdef bint is_pinned(object array, void* data) except -1
