cdef bint is_from_immutable_library(void* deleter) except -1
