"""Large blocks of host memory, from NumPy, which asks for huge pages.

The system takes longer to supply fresh pages than a copy takes to fill them. So the block that was
freed last waits briefly for the next request of its size, as in a loop.
"""

cimport numpy as cnp
from cpython.ref cimport Py_DECREF, Py_INCREF, Py_XDECREF, PyObject
from libc.stdint cimport int64_t

from fdx.core.portable cimport decref_anywhere, exchange
from fdx.core.tensor cimport Tensor
from fdx.host.workers cimport PYTHREAD_INVALID_THREAD_ID, PyThread_start_new_thread, nap

import os

cnp.import_array()

cdef enum:
    LARGEST_SPARE = 1 << 29
    TICK_MICROSECONDS = 500000  # A spare goes after one or two of these.

cdef int64_t spare = 0  # An owned reference to an ndarray.
cdef int64_t recent = False, watched = False


cdef inline PyObject* exchange_spare(void* block) noexcept nogil:
    return <PyObject*>exchange(&spare, <int64_t>block)


cdef char* take_block(Tensor holder, int64_t length) except NULL:
    """At least `length` bytes, which last as long as `holder`."""
    cdef cnp.npy_intp count = length
    cdef PyObject* last = exchange_spare(NULL)
    cdef cnp.ndarray block = None
    if last != NULL:
        if 0 <= cnp.PyArray_SIZE(<cnp.ndarray>last) - length <= length // 8:
            block = <cnp.ndarray>last
        Py_XDECREF(last)  # First, so that a spare never raises the peak.
    if block is None:
        block = cnp.PyArray_EMPTY(1, &count, cnp.NPY_UINT8, 0)
    Py_INCREF(block)
    holder.releaser, holder.resource = give_back, <void*>block
    return cnp.PyArray_BYTES(block)


cdef void give_back(void* block) noexcept:
    if cnp.PyArray_SIZE(<cnp.ndarray>block) > LARGEST_SPARE:
        Py_DECREF(<object>block)
        return
    Py_XDECREF(exchange_spare(block))
    exchange(&recent, True)
    # A native thread, since a Python one that starts as the interpreter ends can crash it.
    if not exchange(&watched, True):
        if PyThread_start_new_thread(expire, NULL) == PYTHREAD_INVALID_THREAD_ID:
            drop_spare()


cdef void expire(void* _unused) noexcept nogil:
    while exchange(&recent, False):
        nap(TICK_MICROSECONDS)
    drop_spare()


cdef void drop_spare() noexcept nogil:
    """In this order, a block that arrives meanwhile is either dropped or watched anew."""
    exchange(&watched, False)
    cdef PyObject* last = exchange_spare(NULL)
    if last != NULL:
        decref_anywhere(last)


def forget():
    """A forked child has no thread to free the spare."""
    drop_spare()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=forget)
