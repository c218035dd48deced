"""Large blocks of host memory, from NumPy, which asks for huge pages.

The system takes longer to supply fresh pages than a copy takes to fill them. So blocks that were
just freed wait briefly for the next requests of their sizes, as in a loop over batches.
"""

cimport cython
cimport numpy as cnp
from cpython.ref cimport Py_DECREF, Py_INCREF, Py_XDECREF, PyObject
from libc.stdint cimport int64_t

from fdx.core.portable cimport decref_anywhere, exchange
from fdx.core.tensor cimport Tensor
from fdx.host.workers cimport PYTHREAD_INVALID_THREAD_ID, PyThread_start_new_thread, nap

import os

cnp.import_array()

cdef enum:
    MOST_SPARE_BYTES = 1 << 30
    TICK_MICROSECONDS = 500000  # The spares go after one or two of these without a new one.

cdef int64_t spare = 0  # An owned reference to the Spares. A thread takes it out to use it.
cdef int64_t recent = False, watched = False


@cython.final
@cython.no_gc
cdef class Spares:
    cdef list blocks  # The oldest first.
    cdef int64_t nbytes

    cdef cnp.ndarray pop(self, Py_ssize_t index):
        cdef cnp.ndarray block = self.blocks.pop(index)
        self.nbytes -= cnp.PyArray_SIZE(block)
        return block

    cdef int shrink_to(self, int64_t nbytes) except -1:
        while self.blocks and self.nbytes > nbytes:
            self.pop(0)
        return 0


cdef inline PyObject* exchange_spare(void* spares) noexcept nogil:
    return <PyObject*>exchange(&spare, <int64_t>spares)


cdef Spares take_spares():
    cdef PyObject* found = exchange_spare(NULL)
    cdef Spares spares
    if found == NULL:
        spares = Spares.__new__(Spares)
        spares.blocks = []
    else:
        spares = <Spares>found
        Py_XDECREF(found)
    return spares


cdef void leave_spares(Spares spares) noexcept:
    if not spares.blocks:
        return
    Py_INCREF(spares)
    Py_XDECREF(exchange_spare(<void*>spares))
    # A native thread, since a Python one that starts as the interpreter ends can crash it.
    if not exchange(&watched, True):
        if PyThread_start_new_thread(expire, NULL) == PYTHREAD_INVALID_THREAD_ID:
            drop_spare()


cdef char* take_block(Tensor holder, int64_t length) except NULL:
    """At least `length` bytes, which last as long as `holder`."""
    cdef cnp.npy_intp count = length
    cdef Spares spares = take_spares()
    cdef cnp.ndarray block = None
    cdef Py_ssize_t index
    for index in range(len(spares.blocks) - 1, -1, -1):
        if 0 <= cnp.PyArray_SIZE(<cnp.ndarray>spares.blocks[index]) - length <= length // 8:
            block = spares.pop(index)
            break
    else:
        spares.shrink_to(spares.nbytes - length)  # First, so that spares never raise the peak.
        block = cnp.PyArray_EMPTY(1, &count, cnp.NPY_UINT8, 0)
    leave_spares(spares)
    Py_INCREF(block)
    holder.releaser, holder.resource = give_back, <void*>block
    return cnp.PyArray_BYTES(block)


cdef void give_back(void* pointer) noexcept:
    cdef cnp.ndarray block = <cnp.ndarray>pointer
    cdef Spares spares
    Py_DECREF(block)
    if cnp.PyArray_SIZE(block) <= MOST_SPARE_BYTES:
        try:
            spares = take_spares()
            spares.blocks.append(block)
            spares.nbytes += cnp.PyArray_SIZE(block)
            spares.shrink_to(MOST_SPARE_BYTES)
            exchange(&recent, True)
            leave_spares(spares)
        except MemoryError:
            pass  # The block is then just freed.


cdef void expire(void* _unused) noexcept nogil:
    while exchange(&recent, False):
        nap(TICK_MICROSECONDS)
    drop_spare()


cdef void drop_spare() noexcept nogil:
    """In this order, spares that arrive meanwhile are either dropped or watched anew."""
    exchange(&watched, False)
    cdef PyObject* last = exchange_spare(NULL)
    if last != NULL:
        decref_anywhere(last)


def forget():
    """A forked child has no thread to free the spares."""
    drop_spare()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=forget)
