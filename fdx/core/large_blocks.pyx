"""Large blocks of host memory, from NumPy, which asks for huge pages.

The system takes longer to supply fresh pages than a copy takes to fill them. So the block that was
freed last waits briefly for the next request of its size, as in a loop.
"""

cimport cython
cimport numpy as cnp
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport int64_t

from fdx.core.tensor cimport Tensor

import os
from _thread import start_new_thread
from time import sleep

cnp.import_array()

cdef enum:
    LARGEST_SPARE = 1 << 29

cdef double TICK_SECONDS = 0.5  # A spare goes after one or two of these.
cdef object lock = object()
cdef cnp.ndarray spare = None
cdef bint recent = False, watched = False


cdef cnp.ndarray exchange_spare(cnp.ndarray block):
    global spare, recent
    cdef cnp.ndarray old
    with cython.critical_section(lock):
        old = spare
        spare, recent = block, block is not None
    return old


cdef char* take_block(Tensor holder, int64_t length) except NULL:
    """At least `length` bytes, which last as long as `holder`."""
    cdef cnp.npy_intp count = length
    cdef cnp.ndarray block = exchange_spare(None)
    if block is None or not 0 <= cnp.PyArray_SIZE(block) - length <= length // 8:
        block = None  # First, so that a spare never raises the peak.
        block = cnp.PyArray_EMPTY(1, &count, cnp.NPY_UINT8, 0)
    Py_INCREF(block)
    holder.releaser, holder.resource = give_back, <void*>block
    return cnp.PyArray_BYTES(block)


cdef void give_back(void* pointer) noexcept:
    global watched
    cdef cnp.ndarray block = <cnp.ndarray>pointer
    cdef bint unwatched
    Py_DECREF(block)
    if cnp.PyArray_SIZE(block) > LARGEST_SPARE:
        return
    exchange_spare(block)
    with cython.critical_section(lock):
        unwatched, watched = not watched, True
    if unwatched:
        try:
            start_new_thread(expire, ())  # threading takes locks, which a destructor must not.
        except (MemoryError, RuntimeError):
            forget()


def expire():
    global recent, spare, watched
    while True:
        sleep(TICK_SECONDS)
        with cython.critical_section(lock):
            if not recent:
                _freed_outside, spare, watched = spare, None, False
                return
            recent = False


def forget():
    """For a process with no thread to free the spare, such as a forked child."""
    global watched
    watched = False
    exchange_spare(None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=forget)
