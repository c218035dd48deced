ctypedef void (*Work)(void* job) noexcept nogil


cdef extern from "pythread.h" nogil:
    const unsigned long PYTHREAD_INVALID_THREAD_ID
    unsigned long PyThread_start_new_thread(void (*run)(void*) noexcept nogil, void* argument)

cdef int max_workers

cdef void nap(int microseconds) noexcept nogil
cdef void run_shared(Work work, void* job, int workers) noexcept nogil
