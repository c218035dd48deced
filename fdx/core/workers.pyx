"""The threads that share large copies.

They are native threads that need no GIL. A caller starts work at once and never waits for a
thread to wake, so a job that is too small for them loses next to nothing.
"""

from cpython.pythread cimport (
    NOWAIT_LOCK, WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_release_lock,
    PyThread_type_lock,
)

from fdx.core.portable cimport keep_off_this_core, yield_core

import os


cdef extern from "pythread.h" nogil:
    const unsigned long PYTHREAD_INVALID_THREAD_ID
    unsigned long PyThread_start_new_thread(void (*run)(void*) noexcept nogil, void* argument)

cdef enum:
    MOST_WORKERS = 16
    SPINS = 10000  # Each of these is about 0.2 ms.
    YIELDS = 500

cdef struct Pool:
    PyThread_type_lock in_use  # Held by the one caller that the pool serves.
    unsigned long threads[MOST_WORKERS]
    int avoided_cores[MOST_WORKERS]
    PyThread_type_lock finished  # Released by the last worker to leave a closed job.
    PyThread_type_lock alarms[MOST_WORKERS]
    PyThread_type_lock mutex  # Guards the rest.
    bint asleep[MOST_WORKERS]
    Work work
    void* job
    int wanted  # 0 once the job is closed.
    int active

cdef Pool pool

cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
max_workers = MAX_WORKERS = min(cores or 1, <int>MOST_WORKERS)


cdef PyThread_type_lock new_lock(bint held) except NULL:
    cdef PyThread_type_lock lock = PyThread_allocate_lock()
    if lock == NULL:
        raise MemoryError()
    if held:
        PyThread_acquire_lock(lock, WAIT_LOCK)
    return lock


def reset_pool():
    """A forked child has none of its parent's threads, and their locks may be held."""
    cdef int worker
    pool.in_use, pool.mutex, pool.finished = new_lock(False), new_lock(False), new_lock(True)
    pool.wanted = pool.active = 0
    for worker in range(MOST_WORKERS):
        pool.alarms[worker] = new_lock(True)
        pool.threads[worker], pool.avoided_cores[worker] = PYTHREAD_INVALID_THREAD_ID, -1
        pool.asleep[worker] = False


reset_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=reset_pool)


cdef void wait_for(PyThread_type_lock lock, bint politely) noexcept nogil:
    """The last chunk of a job, or the next job, often comes sooner than a sleeper could wake."""
    for _ in range(YIELDS if politely else SPINS):
        if PyThread_acquire_lock(lock, NOWAIT_LOCK):
            return
        if politely:
            yield_core()
    PyThread_acquire_lock(lock, WAIT_LOCK)


cdef void wake(int worker) noexcept nogil:
    PyThread_acquire_lock(pool.mutex, WAIT_LOCK)
    cdef bint ring = pool.asleep[worker]
    pool.asleep[worker] = False
    PyThread_release_lock(pool.mutex)
    if pool.threads[worker] == PYTHREAD_INVALID_THREAD_ID:
        with gil:  # It reads the interpreter's settings.
            pool.threads[worker] = PyThread_start_new_thread(serve, <void*><size_t>worker)
    if pool.threads[worker] != PYTHREAD_INVALID_THREAD_ID:
        keep_off_this_core(pool.threads[worker], &pool.avoided_cores[worker])
    if ring:
        PyThread_release_lock(pool.alarms[worker])


cdef void serve(void* argument) noexcept nogil:
    cdef int worker = <size_t>argument
    cdef bint join, served = False
    while True:
        PyThread_acquire_lock(pool.mutex, WAIT_LOCK)
        pool.active -= served
        if served and pool.active == 0 and pool.wanted == 0:
            PyThread_release_lock(pool.finished)
        join = not served and worker < pool.wanted
        pool.active += join
        pool.asleep[worker] = not join
        PyThread_release_lock(pool.mutex)
        if join:
            pool.work(pool.job, worker)
        else:
            wait_for(pool.alarms[worker], True)
        served = join


cdef void run_shared(Work work, void* job, int workers) noexcept nogil:
    """Run `work` here, as worker 0, and on idle threads. Each run takes pieces until none is left.

    Call without the GIL.
    """
    cdef bint busy
    cdef int worker
    if min(workers, max_workers) < 2 or not PyThread_acquire_lock(pool.in_use, NOWAIT_LOCK):
        work(job, 0)
        return
    PyThread_acquire_lock(pool.mutex, WAIT_LOCK)
    pool.work, pool.job, pool.wanted = work, job, min(workers, max_workers)
    PyThread_release_lock(pool.mutex)
    for worker in range(1, pool.wanted):
        wake(worker)
    work(job, 0)
    PyThread_acquire_lock(pool.mutex, WAIT_LOCK)
    pool.wanted, busy = 0, pool.active > 0
    PyThread_release_lock(pool.mutex)
    if busy:
        wait_for(pool.finished, False)
    PyThread_release_lock(pool.in_use)


cdef void call_python(void* job, int _worker) noexcept with gil:
    work, errors = <tuple>job
    try:
        work()
    except BaseException as error:
        errors.append(error)


def share_work(work, int workers):
    """run_shared for a Python callable, which should release the GIL for each piece."""
    errors = []
    job = (work, errors)
    cdef void* pointer = <void*>job
    with nogil:
        run_shared(call_python, pointer, workers)
    if errors:
        raise errors.pop()
