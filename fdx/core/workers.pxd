ctypedef void (*Work)(void* job) noexcept nogil

cdef int max_workers

cdef void run_shared(Work work, void* job, int workers) noexcept nogil
