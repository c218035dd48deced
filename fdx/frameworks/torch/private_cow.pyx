"""Private shortcut: a torch storage over read-only memory, which copies it before the first write.

From 2.13, a storage calls its materializer before it gives out a pointer that may be written to
(c10/core/StorageMaterializer.h).
"""

from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from fdx.core.portable cimport exchange
from fdx.core.tensor cimport Tensor
from fdx.frameworks.torch cimport private_storage
from fdx.frameworks.torch.private_storage cimport Deleter, StorageImpl
from fdx.host.workers cimport nap

import numpy as np
import torch

from fdx.core.shortcuts import admit
from fdx.frameworks.torch.private_symbols import address_of

cdef enum:
    NAP_MICROSECONDS = 50

# It takes the place of the storage's context. The source stays after the copy, because another
# thread may still be reading it.
cdef struct Loan:
    PyObject* source  # A Tensor, which the old context holds.
    Deleter deleter
    void* context
    void* copy
    int64_t busy

ctypedef void* (*Allocator)(size_t) noexcept nogil

cdef Allocator allocate  # It throws, through materialise(), to torch.
cdef Deleter free_copy
cdef void* cpu_allocator


cdef int copy_before_writes(StorageImpl* storage, Tensor source) except -1:
    """For a new storage over `source`, which nobody else has seen."""
    cdef Loan* loan = <Loan*>malloc(sizeof(Loan))
    if loan == NULL:
        raise MemoryError()
    loan[0] = Loan(<PyObject*>source, storage.deleter, storage.context, NULL, False)
    storage.deleter, storage.context = end_loan, loan
    storage.materializer, storage.needs_care = materialise, True
    storage.allocator, storage.resizable = cpu_allocator, True  # As a copy of its own would be.
    return 0


cdef Tensor source_of(StorageImpl* storage):
    """The Tensor whose memory the storage still shows, or None."""
    if storage.deleter != end_loan or (<Loan*>storage.context).copy != NULL:
        return None
    return <Tensor>(<Loan*>storage.context).source


cdef void materialise(void* pointer) noexcept nogil:
    """Several threads may come here at once, with the GIL or without."""
    cdef StorageImpl* storage = <StorageImpl*>pointer
    if storage.deleter != end_loan:  # It was given other bytes.
        return
    cdef Loan* loan = <Loan*>storage.context
    cdef void* copy = allocate(storage.nbytes)  # First, so that a throw leaves nothing locked.
    while exchange(&loan.busy, True):
        nap(NAP_MICROSECONDS)
    if loan.copy == NULL:
        memcpy(copy, storage.data, storage.nbytes)
        loan.copy, copy = copy, NULL
        exchange(<int64_t*>&storage.data, <int64_t>loan.copy)
    exchange(&loan.busy, False)
    free_copy(copy)


cdef void end_loan(void* pointer) noexcept nogil:
    cdef Loan loan = (<Loan*>pointer)[0]
    free(pointer)
    free_copy(loan.copy)
    loan.deleter(loan.context)


def self_test():
    global allocate, free_copy, cpu_allocator
    allocate = <Allocator><uintptr_t>address_of("allocate")
    free_copy = <Deleter><uintptr_t>address_of("free")
    values = np.ones(4, np.uint8)
    probe, clone = torch.from_numpy(values), torch.empty(4, device="cpu")._lazy_clone()
    cdef StorageImpl* storage = <StorageImpl*><uintptr_t>probe.untyped_storage()._cdata
    cdef StorageImpl* lazy = <StorageImpl*><uintptr_t>clone.untyped_storage()._cdata
    if storage.materializer != NULL or storage.allocator != NULL or lazy.materializer == NULL:
        return False
    cpu_allocator = lazy.allocator
    clone.zero_()
    if lazy.materializer != NULL:  # So it is the materializer, and not a neighbour.
        return False
    copy_before_writes(storage, None)
    shared = probe.sum() == 4 and <uintptr_t>storage.data == values.ctypes.data
    return shared and probe.add_(1).sum() == 8 and values.sum() == 4 and (
        cpu_allocator != NULL and probe.resize_(99)[:4].sum() == 8
    )


ENABLED = enabled = admit(
    "torch copy-on-write", torch.__version__, self_test,
    "" if private_storage.counts_known else "the torch storage shortcut",
)
