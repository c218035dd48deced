"""Keeping the bytes of a torch storage alive under a view, through torch's own methods."""

cimport cython
from cpython.dict cimport PyDict_GetItem
from cpython.ref cimport Py_DECREF, Py_INCREF, PyObject
from libc.stdint cimport int64_t, uintptr_t

from fdx.abi.dlpack cimport kDLCPU
from fdx.core.tensor cimport Tensor
from fdx.frameworks.torch cimport pinned

from contextlib import suppress

import torch


cdef extern from "Python.h":
    dict PyObject_GenericGetDict(object value, void* unused)


cdef str KEY = "_fdx_keeper"
cdef object CPU = torch.device("cpu")
cdef object swap = getattr(torch.UntypedStorage, "_swap_data_ptr_", None)
cdef object storage_at = torch._C._construct_storage_from_data_pointer
cdef object is_shared = torch._C.StorageBase.is_shared


@cython.final
@cython.no_gc  # Views hold it, and it refers to its storage only while there are some.
cdef class Keeper:
    """Counts the views of a storage's bytes. While there are any, it owns host bytes.

    It trades them for a stand-in that frees nothing, so share_memory_() leaves them alone.
    """
    cdef uintptr_t address
    cdef int64_t nbytes, views
    cdef object storage
    cdef object other  # The stand-in, or while `has_bytes` the storage that owns the bytes.
    cdef bint has_bytes


cdef int keep_bytes(Tensor tensor, object storage, uintptr_t address, int64_t nbytes) except -1:
    """Make a new Tensor a lasting view of the storage, which has that address and size."""
    cdef dict attributes = PyObject_GenericGetDict(storage, NULL)
    cdef Keeper keeper
    with cython.critical_section(storage):
        keeper = keeper_in(attributes)
        if keeper is None or keeper.address != address or keeper.nbytes != nbytes:
            keeper = attributes[KEY] = Keeper.__new__(Keeper)
            keeper.address, keeper.nbytes = address, nbytes
        keeper.views += 1
        keeper.storage, tensor.owner = storage, None
        Py_INCREF(keeper)  # Not as the owner, which the collector may clear before leave() runs.
        tensor.releaser, tensor.resource = leave, <void*>keeper
        if keeper.views == 1 and tensor.dl.device.device_type == kDLCPU:
            take_bytes(keeper)
    return 0


cdef inline Keeper keeper_in(dict attributes):
    cdef PyObject* found = PyDict_GetItem(attributes, KEY)
    return None if found == NULL else <Keeper>found


cdef inline int take_bytes(Keeper keeper) except -1:
    storage = keeper.storage
    # torch knows shared memory by its deleter, and pinned memory by the deleter's context.
    if swap is None or is_shared(storage) or (
        pinned.cuda_started and pinned.is_pinned(storage, <void*>keeper.address)
    ):
        if storage.resizable():  # The only other way to stop a resize. It lasts for good.
            torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()
        return 0
    if keeper.other is None:
        keeper.other = storage_at(keeper.address, CPU, keeper.nbytes)
    swap(storage, keeper.other)
    keeper.has_bytes = True
    return 0


cdef void leave(void* pointer) noexcept:
    cdef Keeper keeper = <Keeper>pointer
    Py_DECREF(keeper)
    storage = keeper.storage
    with cython.critical_section(storage):
        keeper.views -= 1
        if keeper.views == 0:
            if keeper.has_bytes:
                give_back(keeper)
            keeper.storage = None


cdef inline void give_back(Keeper keeper) noexcept:
    try:
        # A storage with a stand-in cannot be resized, so it moves only to shared memory.
        if is_shared(keeper.storage):
            keeper.other, keeper.address = None, 0
        else:
            swap(keeper.storage, keeper.other)
    except BaseException:
        Py_INCREF(keeper.other)  # A leak is safe, and a storage without its bytes is not.
        keeper.address = 0
    keeper.has_bytes = False


def clone_viewed_tensors_eagerly():
    """Make `_lazy_clone` copy at once where a view may exist. Keep the result.

    A lazy clone takes over the bytes at the tensor's next write, and frees them under the view.
    Until then, a write through the view would reach the clone.
    """
    library = torch.library.Library("aten", "IMPL")
    lazily = torch.library.get_kernel("aten::_lazy_clone", "CPU")

    def clone(keys, tensor):
        storage = tensor.untyped_storage()
        cdef Keeper keeper = keeper_in(vars(storage))
        if storage.resizable() and (keeper is None or keeper.views == 0):
            with suppress(RuntimeError):  # torch refuses bytes that private_storage counts.
                return lazily.call_boxed(keys, tensor)
        return tensor.clone()

    for backend in ("CPU", "CUDA"):
        library.impl("_lazy_clone", clone, backend, with_keyset=True)
    return library
