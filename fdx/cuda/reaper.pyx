"""Holds dropped memory until the GPU work that may still use it has finished.

Waiting for an event is right for every allocator, whichever stream it would reuse the block on.
Lists are edited only between calls that can block, under the GIL or else a critical section.
"""

cimport cython
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t

from fdx.core.stream cimport Stream, handle_here
from fdx.cuda.driver cimport (
    NOT_READY, Gpu, Handle, Scope, api, drop_beside_captures, enter, gpu_at, leave,
)
from fdx.cuda.streams cimport NOT_CAPTURING, capture_state, capturing_stream, mark, reachable

import atexit
import os
from collections import deque
from time import sleep

cdef enum:
    SWEEP_BYTES = 1 << 22  # Past either of these, the dropping thread sweeps too.
    SWEEP_COUNT = 64
    BACKLOG_SHARE = 8  # The host may run ahead by this fraction of the GPU's memory.

cdef double FIRST_POLL = 0.0001, LAST_POLL = 0.002


@cython.final
@cython.no_gc
@cython.freelist(16)
cdef class Held:
    cdef object memory
    cdef int64_t nbytes
    cdef Handle event
    cdef Stream stream
    cdef Stream capture  # While this stream captures, no event can be recorded.


@cython.final
cdef class Backlog:
    """What waits for one stream. Its events complete in order."""
    cdef Gpu gpu
    cdef object entries
    cdef int64_t nbytes


cdef object lock = object()
cdef dict backlogs = {}
cdef list parked = []
cdef object thread = None, alarm = None
cdef bint polling = False, stopped = False, forked = False


cdef int start_reaper() except -1:
    """Called ahead of time, because a destructor must not start a thread."""
    if alarm is None:
        import queue
        import threading
        new_alarm = queue.SimpleQueue()  # Its put() is safe in a destructor.
        new_thread = threading.Thread(target=poll, name="fdx-reaper", daemon=True)
        with cython.critical_section(lock):
            if alarm is None:
                launch(new_thread, new_alarm)
    return 0


cdef int launch(object new_thread, object new_alarm) except -1:
    global thread, alarm, stopped
    thread, alarm = new_thread, new_alarm
    try:
        thread.start()
    except RuntimeError:
        stopped = True  # The interpreter is exiting.
    atexit.register(stop)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=note_fork)
    return 0


cdef int release_after(Stream stream, object held, int64_t nbytes) except -1:
    """Keep `held` until the work now queued on the stream is done."""
    if forked:
        Py_INCREF(held)
        return 0
    cdef Held entry = Held.__new__(Held)
    entry.memory, entry.nbytes, entry.stream = held, nbytes, stream
    cdef Backlog backlog
    with cython.critical_section(lock):
        if parked:
            unpark(False)
        backlog = enqueue(entry)
        if backlog is not None and (
            backlog.nbytes >= SWEEP_BYTES or len(backlog.entries) % SWEEP_COUNT == 0
        ):
            sweep(backlog, backlog.gpu.total_bytes // BACKLOG_SHARE + nbytes)
    return 0


cdef Backlog enqueue(Held entry):
    """Return None if the stream is idle, or the entry must wait for a capture to end."""
    global polling
    cdef Gpu gpu = gpu_at(entry.stream.device)
    cdef Stream stream
    cdef Backlog backlog = None
    cdef Scope scope
    enter(gpu, &scope)
    try:
        # A stream that may have been destroyed is covered by an event for the whole context.
        stream = None if stopped and not entry.stream.durable else reachable(entry.stream)
        if stream is None:
            entry.capture = None if stopped else capturing_stream(gpu.index)
        elif capture_state(stream) != NOT_CAPTURING:
            entry.capture = stream
        elif api.query_stream(handle_here(stream)) != NOT_READY:
            return None
        if stopped:
            Py_INCREF(entry)  # The process is ending, and a leak is safe.
            return None
        if entry.capture is not None:
            parked.append(entry)
        else:
            entry.event = mark(gpu, stream)
            backlog = backlog_for(gpu, 0 if stream is None else handle_here(stream), stream)
            backlog.entries.append(entry)
            backlog.nbytes += entry.nbytes
    finally:
        leave(&scope)
    if not polling:
        polling = True
        alarm.put(None)
    return backlog


cdef Backlog backlog_for(Gpu gpu, Handle handle, Stream stream):
    key = (gpu.index, handle, 0 if stream is None else stream.thread)
    cdef Backlog backlog = backlogs.get(key)
    if backlog is None:
        backlog = Backlog.__new__(Backlog)
        backlog.gpu, backlog.entries = gpu, deque()
        backlog = backlogs.setdefault(key, backlog)
    return backlog


cdef int sweep(Backlog backlog, int64_t allowance) except -1:
    """Release what is finished. Wait for the oldest entries only to get within the allowance."""
    cdef list finished = []
    cdef Held entry
    cdef Py_ssize_t count
    cdef Scope scope
    enter(backlog.gpu, &scope)
    try:
        while backlog.entries:
            count = count_finished(backlog)
            for _ in range(count):
                entry = backlog.entries.popleft()
                backlog.nbytes -= entry.nbytes
                backlog.gpu.spare_events.append(entry.event)
                finished.append(entry.memory)
                entry.memory = None
            if backlog.nbytes <= allowance:
                break
            entry = backlog.entries[0]
            with nogil:
                api.sync_event(entry.event)
    finally:
        leave(&scope)
    return drop_beside_captures(finished)


cdef Py_ssize_t count_finished(Backlog backlog) except -1:
    """A bisection. After an error the context is dead, and nothing runs any more."""
    cdef Py_ssize_t low = 0, high = len(backlog.entries), middle
    while low < high:
        middle = (low + high) // 2
        if api.query_event((<Held>backlog.entries[middle]).event) == NOT_READY:
            high = middle
        else:
            low = middle + 1
    return low


cdef int unpark(bint on_reaper) except -1:
    """Retry the entries that a capture held up."""
    global parked
    cdef Held entry
    cdef Scope scope
    waiting, parked = parked, []
    for entry in waiting:
        if on_reaper and not (entry.capture.durable and not entry.capture.thread):
            parked.append(entry)  # Only its own thread can tell whether that capture has ended.
            continue
        enter(gpu_at(entry.stream.device), &scope)
        ended = not entry.capture.durable or capture_state(entry.capture) == NOT_CAPTURING
        leave(&scope)
        if ended:
            entry.capture = None
            enqueue(entry)
        else:
            parked.append(entry)
    entry = None
    return drop_beside_captures(waiting)


cdef bint poll_once() except -1:
    """Return whether anything is left that polling can release."""
    cdef Backlog backlog
    cdef Held entry
    if parked:
        unpark(True)
    for key, backlog in list(backlogs.items()):
        sweep(backlog, backlog.gpu.total_bytes << 16)
        if not backlog.entries:
            del backlogs[key]
    for entry in parked:
        if entry.capture.durable and not entry.capture.thread:
            return True
    return len(backlogs) > 0


def poll():
    global polling
    cdef double delay
    while not stopped:
        alarm.get()
        delay = FIRST_POLL
        while polling and not stopped:
            sleep(delay)
            delay = min(delay * 1.5, LAST_POLL)
            with cython.critical_section(lock):
                polling = poll_once()


def stop():
    """Python would kill the thread wherever it is, perhaps inside a framework's destructor."""
    global stopped
    if not stopped:
        abandon()
        alarm.put(None)
        thread.join()


def abandon():
    """Leave what is still held to the end of the process."""
    global stopped
    stopped = True
    Py_INCREF(backlogs)
    Py_INCREF(parked)


def note_fork():
    """The child can neither use the GPU nor ask about it."""
    global forked
    forked = True
    abandon()
