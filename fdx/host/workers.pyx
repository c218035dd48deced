"""The threads that share large copies.

They are native threads that need no GIL. A caller starts work at once and never waits for a
thread to wake, so a job that is too small for them loses next to nothing. Within a job no thread
blocks, since on a busy machine it would then wait for a core, and the caller for it.
"""

from cpython.pythread cimport (
    NOWAIT_LOCK, WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_release_lock,
    PyThread_type_lock,
)
from libc.stdint cimport int64_t

from fdx.core.portable cimport exchange, fetch_add, keep_off_this_core, load_shared, pause

import os


cdef extern from "pythread.h" nogil:
    int PyThread_acquire_lock_timed(PyThread_type_lock lock, long long microseconds, int flag)

cdef enum:
    MOST_WORKERS = 16
    SPINS = 4000  # About 0.1 to 0.2 ms.
    NAP_MICROSECONDS = 50
    WAKES_EACH = 2  # A wake costs the waker several microseconds, so the woken wake the rest.
    # The fields of Pool.state, from the lowest: threads inside, threads wanted, the job's number.
    ONE_WANTED = 1 << 8
    ONE_JOB = 1 << 16

cdef struct Pool:
    PyThread_type_lock in_use  # Held by the one caller that the pool serves.
    PyThread_type_lock never  # Always held, to nap on.
    PyThread_type_lock alarms[MOST_WORKERS]
    unsigned long threads[MOST_WORKERS]
    int avoided_cores[MOST_WORKERS]
    int64_t asleep[MOST_WORKERS]
    Work work
    void* job
    int64_t state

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
    pool.in_use, pool.never, pool.state = new_lock(False), new_lock(True), 0
    for worker in range(MOST_WORKERS):
        pool.alarms[worker] = new_lock(True)
        pool.threads[worker], pool.avoided_cores[worker] = PYTHREAD_INVALID_THREAD_ID, -1
        pool.asleep[worker] = False


reset_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=reset_pool)


cdef void nap(int microseconds) noexcept nogil:
    PyThread_acquire_lock_timed(pool.never, microseconds, 0)


cdef inline int wanted(int64_t state) noexcept nogil:
    return state % ONE_JOB // ONE_WANTED


cdef void wake_some(int workers) noexcept nogil:
    cdef int worker, woken = 0
    for worker in range(1, workers):
        if load_shared(&pool.asleep[worker]) and exchange(&pool.asleep[worker], False):
            PyThread_release_lock(pool.alarms[worker])
            woken += 1
            if woken == WAKES_EACH:
                return


cdef void await_job(int worker, int64_t served) noexcept nogil:
    """The next job often comes sooner than a sleeper could wake."""
    cdef int64_t state
    for _ in range(SPINS):
        state = load_shared(&pool.state)
        if state // ONE_JOB != served and worker < wanted(state):
            return
        pause()
    exchange(&pool.asleep[worker], True)
    PyThread_acquire_lock(pool.alarms[worker], WAIT_LOCK)


cdef void serve(void* argument) noexcept nogil:
    cdef int worker = <size_t>argument
    cdef int64_t state, served = 0
    while True:
        await_job(worker, served)
        wake_some(wanted(load_shared(&pool.state)))
        state = fetch_add(&pool.state, 1)
        if state // ONE_JOB != served and worker < wanted(state):
            served = state // ONE_JOB
            pool.work(pool.job)
        fetch_add(&pool.state, -1)


cdef void prepare(int worker) noexcept nogil:
    if pool.threads[worker] == PYTHREAD_INVALID_THREAD_ID:
        with gil:  # It reads the interpreter's settings.
            pool.threads[worker] = PyThread_start_new_thread(serve, <void*><size_t>worker)
    if pool.threads[worker] != PYTHREAD_INVALID_THREAD_ID:
        keep_off_this_core(pool.threads[worker], &pool.avoided_cores[worker])


cdef void run_shared(Work work, void* job, int workers) noexcept nogil:
    """Run `work` here and on idle threads. Each run takes pieces until none is left.

    Call without the GIL.
    """
    cdef int64_t spins = 0
    cdef int worker
    workers = min(workers, max_workers)
    if workers < 2 or not PyThread_acquire_lock(pool.in_use, NOWAIT_LOCK):
        work(job)
        return
    pool.work, pool.job = work, job
    fetch_add(&pool.state, ONE_JOB + workers * ONE_WANTED)
    for worker in range(1, workers):
        prepare(worker)
    wake_some(workers)
    work(job)
    fetch_add(&pool.state, -workers * ONE_WANTED)
    while load_shared(&pool.state) % ONE_WANTED:
        spins += 1
        if spins < 4 * SPINS:
            pause()
        else:
            nap(NAP_MICROSECONDS)
    PyThread_release_lock(pool.in_use)


cdef void call_python(void* job) noexcept with gil:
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
