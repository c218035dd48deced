"""Private shortcut: keeping the bytes of a torch storage alive under a view.

Holding the storage is not enough: resize_ and share_memory_ give it new bytes and free the old.
On the host, fdx puts a count between the storage and its deleter, so the old bytes stay with their
views. On a GPU, record_stream ignores memory whose deleter is not torch's, so the storage is locked
against resizing instead, for as long as it has views.

The layouts are those of c10/core/StorageImpl.h and util/intrusive_ptr.h in torch 2.9 to 2.14, under
the Itanium C++ ABI. The reference counts are as described from 2.10.
"""

cimport cython
from cpython.ref cimport Py_XDECREF, Py_XINCREF, PyObject
from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport free, malloc

from fdx.abi.dlpack cimport kDLCUDA
from fdx.core.portable cimport FREE_THREADED, fetch_add, load_shared
from fdx.core.release cimport release
from fdx.core.tensor cimport Tensor

import sys

import torch

from fdx.core.shortcuts import admit


cdef extern from "Python.h" nogil:
    bint Py_IsInitialized()


cdef enum:
    LOCK_BUCKETS = 4096
    MAX_DELETERS = 16

cdef enum Origin:
    UNKNOWN
    PRIVATE
    SHARED  # torch knows shared memory by its deleter, and so never moves it.
    PINNED  # Its allocator finds the block by the context, to delay its reuse.

# Host bytes that their storage and each view hold a count of.
cdef struct Counted:
    int64_t holders
    StorageImpl* storage
    Deleter deleter
    void* context

cdef struct Lock:
    StorageImpl* storage
    int64_t holders
    void* rest
    PyObject* python  # Owned, where fdx cannot count the storage itself; else NULL.

cdef Deleter heap_deleter
cdef Deleter known_deleters[MAX_DELETERS]
cdef Origin known_origins[MAX_DELETERS]
cdef int64_t known_count = 0
cdef dict pinned_blocks = {}  # From a context to its Counted.
cdef Lock* locks[LOCK_BUCKETS]  # A dict would cost more than the rest of a read.
cdef Lock* spare_locks = NULL
cdef object tables_lock = object()


cdef int hold_storage(Tensor tensor, StorageImpl* storage, object array, bint lasting) except -1:
    """Keep the storage alive, and for a `lasting` view also the bytes that it has now.

    Autograd adds gradients in place when a storage has one user, so a view must count as another.
    """
    cdef int64_t before
    if counts_known:
        before = fetch_add(&storage.counts, 1)
        if before < 0 and before & (WEAK_ONE - 1) == 1:
            storage.methods[INCREF_PYOBJECT](storage)
        tensor.releaser, tensor.resource, tensor.releases_directly = release_target, storage, True
    if not lasting:
        return 0
    if tensor.dl.device.device_type == kDLCUDA:
        with cython.critical_section(tables_lock):
            return lock_storage(tensor, storage)
    cdef Counted* counted = <Counted*>storage.context
    if storage.deleter == heap_deleter and not FREE_THREADED:
        counted = new_counted(storage)
        storage.deleter, storage.context = drop_counted, counted
    elif storage.deleter != drop_counted or counted.storage != storage:
        counted = count_bytes(storage, origin_of(storage, array))
    if counted != NULL:
        add_holders(counted, 1)
        tensor.releaser, tensor.resource, tensor.releases_directly = release_view, counted, True
    return 0


cdef inline int64_t add_holders(Counted* counted, int64_t change) noexcept:
    """Return the new count. The GIL guards it, where there is one."""
    if FREE_THREADED:
        return fetch_add(&counted.holders, change) + change
    counted.holders += change
    return counted.holders


cdef inline Origin origin_of(StorageImpl* storage, object array) except UNKNOWN:
    cdef Deleter deleter = storage.deleter
    cdef int known
    for known in range(load_shared(&known_count)):
        if known_deleters[known] == deleter:
            return known_origins[known]
    if deleter == drop_counted:
        return PRIVATE
    if deleter == drop_pinned or torch.cuda.is_initialized() and array.is_pinned():
        return PINNED
    return learn_origin(deleter, SHARED if array.is_shared() else PRIVATE)


cdef Origin learn_origin(Deleter deleter, Origin origin) except UNKNOWN:
    with cython.critical_section(tables_lock):
        if known_count < MAX_DELETERS:
            known_deleters[known_count], known_origins[known_count] = deleter, origin
            fetch_add(&known_count, 1)  # Readers take no lock, so the entry must come first.
    return origin


cdef Counted* count_bytes(StorageImpl* storage, Origin origin) except? NULL:
    """NULL if the storage will never free the bytes while it lives."""
    cdef Counted* counted
    if origin == SHARED:
        storage.resizable = False
    if origin == SHARED or storage.context == NULL:
        return NULL
    with cython.critical_section(tables_lock):
        counted = counted_by(storage)
        if counted != NULL and counted.storage == storage:
            return counted
        counted = new_counted(storage)
        if origin == PINNED and <uintptr_t>storage.context not in pinned_blocks:
            pinned_blocks[<uintptr_t>storage.context] = <uintptr_t>counted
            storage.deleter = drop_pinned
        else:
            storage.deleter, storage.context = drop_counted, counted
    return counted


cdef inline Counted* new_counted(StorageImpl* storage) except NULL:
    cdef Counted* counted = <Counted*>malloc(sizeof(Counted))  # torch frees it without the GIL.
    if counted == NULL:
        raise MemoryError()
    counted[0] = Counted(1, storage, storage.deleter, storage.context)
    return counted


cdef inline Counted* counted_by(StorageImpl* storage) except? NULL:
    if storage.deleter == drop_pinned:
        return <Counted*><uintptr_t>pinned_blocks[<uintptr_t>storage.context]
    return <Counted*>storage.context if storage.deleter == drop_counted else NULL


cdef void drop_counted(void* pointer) noexcept nogil:
    """The storage lets go. Views hold the storage, so it still has some only if it is moving."""
    if load_shared(&(<Counted*>pointer).holders) > 1:
        with gil:
            if add_holders(<Counted*>pointer, -1):
                return
    free_counted(pointer)


cdef void drop_pinned(void* context) noexcept nogil:
    cdef Counted* counted
    if Py_IsInitialized():
        with gil:
            counted = <Counted*><uintptr_t>pinned_blocks.pop(<uintptr_t>context)
        drop_counted(counted)


cdef void free_counted(void* pointer) noexcept nogil:
    cdef Counted counted = (<Counted*>pointer)[0]
    free(pointer)
    counted.deleter(counted.context)


cdef void release_view(void* pointer) noexcept:
    cdef StorageImpl* storage = (<Counted*>pointer).storage
    if add_holders(<Counted*>pointer, -1) == 0:
        release(free_counted, pointer)
    if counts_known:
        release_target(storage)


cdef inline Lock** find_lock(StorageImpl* storage) noexcept:
    """The link that points to the storage's lock, or that would."""
    cdef Lock** link = &locks[(<uintptr_t>storage >> 4) % LOCK_BUCKETS]
    while link[0] != NULL and link[0].storage != storage:
        link = <Lock**>&link[0].rest
    return link


cdef inline Lock* new_lock() except NULL:
    global spare_locks
    cdef Lock* lock = spare_locks
    if lock == NULL:
        lock = <Lock*>malloc(sizeof(Lock))
        if lock == NULL:
            raise MemoryError()
    else:
        spare_locks = <Lock*>lock.rest
    return lock


cdef inline int lock_storage(Tensor tensor, StorageImpl* storage) except -1:
    cdef Lock** link = find_lock(storage)
    if link[0] == NULL:
        if not storage.resizable:
            return 0
        link[0] = new_lock()
        link[0].storage, link[0].holders, link[0].rest = storage, 0, NULL
        # The collector may clear the tensor's owner before the lock is released.
        link[0].python = NULL if counts_known else <PyObject*>tensor.owner
        Py_XINCREF(link[0].python)
    link[0].holders += 1
    tensor.releaser, tensor.resource, storage.resizable = unlock_storage, storage, False
    return 0


cdef void unlock_storage(void* pointer) noexcept:
    global spare_locks
    cdef Lock** link
    cdef Lock* lock
    cdef PyObject* python = NULL
    with cython.critical_section(tables_lock):
        link = find_lock(<StorageImpl*>pointer)
        lock = link[0]
        lock.holders -= 1
        if lock.holders == 0:
            link[0], lock.storage.resizable = <Lock*>lock.rest, True
            python, lock.rest, spare_locks = lock.python, spare_locks, lock
    Py_XDECREF(python)
    if counts_known:
        release_target(pointer)


cdef void release_target(void* pointer) noexcept:
    """Drop a strong reference to a StorageImpl or a TensorImpl, which begin alike."""
    cdef StorageImpl* storage = <StorageImpl*>pointer
    cdef int64_t after = fetch_add(&storage.counts, -1) - 1
    cdef int64_t strong = after & (WEAK_ONE - 1)
    if strong == 1 and after < 0:
        release(storage.methods[DECREF_PYOBJECT], storage)
    elif strong == 0:
        release(destroy_target, storage)


cdef void destroy_target(void* pointer) noexcept:
    cdef StorageImpl* storage = <StorageImpl*>pointer
    storage.methods[RELEASE_RESOURCES](storage)
    # The strong references together hold one weak one.
    if (fetch_add(&storage.counts, -WEAK_ONE) >> 32) & 0x7FFFFFFF == 1:
        storage.methods[DELETE](storage)


def self_test():
    """Compare every field used here with the public answer."""
    global counts_known, heap_deleter
    probe = torch.empty(400, dtype=torch.uint8, device="cpu")
    public = probe.untyped_storage()
    cdef StorageImpl* storage = <StorageImpl*><uintptr_t>public._cdata
    found = (
        <uintptr_t>storage.data, <uintptr_t>storage.context, storage.nbytes, storage.resizable,
        storage.needs_care,
    )
    if found != (public.data_ptr(), public.data_ptr(), 400, 1, 0):
        return False
    probe.numpy()
    if storage.resizable:
        return False
    counts_known = (
        torch.__version__ >= "2.10" and storage.counts < 0
        and storage.counts & (WEAK_ONE - 1) == torch._C._storage_Use_Count(public._cdata)
    )
    heap_deleter = storage.deleter
    learn_origin(heap_deleter, PRIVATE)
    return True


ENABLED = enabled = admit(
    "torch storage", torch.__version__, self_test, "the Itanium C++ ABI" * (sys.platform == "win32")
)
