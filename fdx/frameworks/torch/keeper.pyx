"""Keeping the bytes of a torch storage alive under a view, through torch's own methods."""

cimport cython
from cpython.buffer cimport PyBUF_WRITE
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.stdint cimport uintptr_t

from contextlib import suppress
from threading import RLock
from weakref import WeakValueDictionary, ref

import torch

cdef object keepers = WeakValueDictionary()  # By the id of the storage, which a Keeper holds.
cdef object lock = RLock()


@cython.final
@cython.no_gc  # The collector must not clear the fields before the bytes have gone back.
cdef class Keeper:
    """What the views of one storage hold. While it lives, it owns the storage's host bytes.

    The storage gets a stand-in that frees nothing, so share_memory_() leaves the bytes alone.
    """
    cdef object storage, owner
    cdef object stand_in  # A weak reference, which dies when the storage moves.
    cdef uintptr_t address
    cdef object __weakref__

    def __init__(self, storage):
        self.storage, self.address = storage, storage.data_ptr()
        if storage.device.type != "cpu":
            return
        # torch knows shared memory by its deleter, and pinned memory by the deleter's context.
        if hasattr(storage, "_swap_data_ptr_") and not (storage.is_shared() or is_pinned(storage)):
            memory = PyMemoryView_FromMemory(<char*>self.address, storage.nbytes(), PyBUF_WRITE)
            self.owner = torch.frombuffer(memory, dtype=torch.uint8).untyped_storage()
            stand_in = ref(memory)
            storage._swap_data_ptr_(self.owner)
            self.stand_in = stand_in
        elif storage.resizable():  # The only other way to stop a resize. It lasts for good.
            torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()

    def __dealloc__(self):
        if self.stand_in is not None and self.stand_in() is not None:
            self.storage._swap_data_ptr_(self.owner)


def keeper_of(storage):
    cdef Keeper keeper
    with lock:
        keeper = keepers.get(id(storage))
        if keeper is None or keeper.address != storage.data_ptr():
            keeper = keepers[id(storage)] = Keeper(storage)
        return keeper


cdef bint is_pinned(object storage) except -1:
    return torch.cuda.is_initialized() and storage.is_pinned()


def clone_viewed_tensors_eagerly():
    """Make `_lazy_clone` copy at once where a view may exist. Keep the result.

    A lazy clone takes over the bytes at the tensor's next write, and frees them under the view.
    Until then, a write through the view would reach the clone.
    """
    library = torch.library.Library("aten", "IMPL")
    lazily = torch.library.get_kernel("aten::_lazy_clone", "CPU")

    def clone(keys, tensor):
        storage = tensor.untyped_storage()
        if storage.resizable() and id(storage) not in keepers:
            with suppress(RuntimeError):  # torch refuses bytes that private_storage counts.
                return lazily.call_boxed(keys, tensor)
        return tensor.clone()

    for backend in ("CPU", "CUDA"):
        library.impl("_lazy_clone", clone, backend, with_keyset=True)
    return library
