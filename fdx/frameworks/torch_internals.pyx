"""Private shortcut: reading torch's C++ objects in place, and holding their storage.

The layouts are those of c10/core/TensorImpl.h, StorageImpl.h and util/intrusive_ptr.h in torch
2.10 to 2.14, under the Itanium C++ ABI. No meaning is given to a set of keys or a dtype index:
a combination is read here only after the public route has found one like it to be a plain tensor,
and both routes have described it alike.
"""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int64_t, uint64_t, uintptr_t

from fdx.abi.dlpack cimport DLDataType, DLDevice, DLDeviceType, DLTensor, kDLCPU, kDLCUDA
from fdx.core.description cimport describe
from fdx.core.dtypes cimport element_bytes
from fdx.core.lifetime cimport new_tensor
from fdx.core.portable cimport fetch_add
from fdx.core.release cimport release
from fdx.core.tensor cimport Tensor

import sys

import torch

from fdx.core.shortcuts import SHORTCUTS_ALLOWED

ctypedef unsigned char (*Query)(void*) noexcept

cdef enum:
    MAX_KEY_SETS = 8
    MAX_DTYPES = 128
    LOCK_BUCKETS = 4096
    DELETE = 1  # Slots in the virtual table of intrusive_ptr_target.
    RELEASE_RESOURCES = 2
    INCREF_PYOBJECT = 3
    DECREF_PYOBJECT = 4
    REQUIRES_GRAD = 1  # In that of AutogradMetaInterface.

cdef struct Lock:
    StorageImpl* storage
    int64_t holders
    void* rest

cdef uint64_t plain_keys[MAX_KEY_SETS]
cdef DLDeviceType plain_devices[MAX_KEY_SETS]
cdef int64_t plain_count = 0
cdef DLDataType plain_dtypes[MAX_DTYPES]
cdef void* heap_deleter
cdef Lock* locks[LOCK_BUCKETS]  # A dict would cost more than the rest of a read.
cdef object tables_lock = object()


cdef inline void fill_view(TensorImpl* impl, DLDataType dtype, DLTensor* view) noexcept:
    cdef Geometry* geometry = geometry_of(impl, python_words)
    view.ndim, view.dtype, view.byte_offset = geometry.ndim, dtype, 0
    view.data = impl.storage.data
    if view.data != NULL:
        view.data = impl.storage.data + geometry.offset * element_bytes(dtype)
    if geometry.ndim <= INLINE_AXES:
        view.shape, view.strides = geometry.axes, geometry.axes + INLINE_AXES
    else:
        view.shape = <int64_t*>geometry.axes[0]
        view.strides = view.shape + geometry.ndim


cdef Tensor read_plain(object array, bint lock, uint64_t ignored_keys):
    """The Tensor for a torch tensor of a known plain kind, or None."""
    # Allocating can run other threads, so it comes before the first look at the tensor.
    cdef Tensor tensor = new_tensor(None)
    cdef TensorImpl* impl = impl_of(array)
    cdef Geometry* geometry = geometry_of(impl, python_words)
    cdef DLTensor view
    cdef int known
    for known in range(plain_count):
        if plain_keys[known] == geometry.keys & ~ignored_keys:
            break
    else:
        return None
    if (
        geometry.dtype >= MAX_DTYPES or plain_dtypes[geometry.dtype].lanes == 0
        or impl.extra != NULL or impl.storage == NULL or impl.storage.needs_care
        or impl.storage.data == NULL and geometry.numel
    ):
        return None
    fill_view(impl, plain_dtypes[geometry.dtype], &view)
    view.device = DLDevice(plain_devices[known], max(geometry.device_index, 0))
    describe(tensor, &view, 0)
    if geometry.numel and (
        <char*>view.data + tensor.layout.high > impl.storage.data + impl.storage.nbytes
    ):
        return None
    hold_storage(tensor, array, lock and geometry.numel)
    return tensor


cdef bint requires_grad(object array) noexcept:
    cdef void* autograd = impl_of(array).autograd
    return autograd != NULL and (<Query**>autograd)[0][REQUIRES_GRAD](autograd) != 0


cdef bint is_heap_memory(object array) noexcept:
    """True means certainly not from the pinned allocator."""
    return impl_of(array).storage.deleter == heap_deleter


cdef int hold_storage(Tensor tensor, object array, bint lock) except -1:
    """Keep the storage alive, and with `lock`, stop a resize from moving it.

    On the CPU the lock is for good, since Tensor.numpy() relies on the same flag.
    """
    cdef StorageImpl* storage = impl_of(array).storage
    cdef int64_t before = fetch_add(&storage.counts, 1)
    if before < 0 and before & (WEAK_ONE - 1) == 1:
        storage.methods[INCREF_PYOBJECT](storage)
    tensor.releaser, tensor.resource, tensor.releases_directly = release_target, storage, True
    if not lock:
        return 0
    if tensor.dl.device.device_type != kDLCUDA:
        storage.resizable = False
        return 0
    with cython.critical_section(tables_lock):
        return lock_storage(tensor, storage)


cdef inline Lock** find_lock(StorageImpl* storage) noexcept:
    """The link that points to the storage's lock, or that would."""
    cdef Lock** link = &locks[(<uintptr_t>storage >> 4) % LOCK_BUCKETS]
    while link[0] != NULL and link[0].storage != storage:
        link = <Lock**>&link[0].rest
    return link


cdef int lock_storage(Tensor tensor, StorageImpl* storage) except -1:
    cdef Lock** link = find_lock(storage)
    if link[0] == NULL:
        if not storage.resizable:
            return 0
        link[0] = <Lock*>PyMem_Malloc(sizeof(Lock))
        if link[0] == NULL:
            raise MemoryError()
        link[0].storage, link[0].holders, link[0].rest = storage, 0, NULL
    link[0].holders += 1
    tensor.releaser, storage.resizable = unlock_storage, False
    return 0


cdef void unlock_storage(void* pointer) noexcept:
    cdef Lock** link
    cdef Lock* lock
    with cython.critical_section(tables_lock):
        link = find_lock(<StorageImpl*>pointer)
        lock = link[0]
        lock.holders -= 1
        if lock.holders == 0:
            link[0], lock.storage.resizable = <Lock*>lock.rest, True
            PyMem_Free(lock)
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


cdef int learn(object array, Tensor tensor) except -1:
    """Note the kind of a tensor that the public route found plain, and described as `tensor`."""
    cdef Geometry* geometry = geometry_of(impl_of(array), python_words)
    cdef DLDevice device = tensor.dl.device
    cdef DLTensor view
    cdef int axis
    if tensor.layout.size == 0 or geometry.dtype >= MAX_DTYPES or geometry.ndim != tensor.dl.ndim:
        return 0
    fill_view(impl_of(array), tensor.dl.dtype, &view)
    if view.data != tensor.dl.data or max(geometry.device_index, 0) != device.device_id:
        return 0
    for axis in range(view.ndim):
        if view.shape[axis] != tensor.dl.shape[axis]:
            return 0
    plain_dtypes[geometry.dtype] = tensor.dl.dtype
    with cython.critical_section(tables_lock):
        for axis in range(plain_count):
            if plain_keys[axis] == geometry.keys:
                return 0
        if plain_count < MAX_KEY_SETS and device.device_type in (kDLCPU, kDLCUDA):
            plain_keys[plain_count], plain_devices[plain_count] = geometry.keys, device.device_type
            fetch_add(&plain_count, 1)  # Readers take no lock, so the entry must come first.
    return 0


cdef bint layouts_match() except -1:
    """Compare every field used here with the public answer, reading only what is known good."""
    global python_words, heap_deleter, conj_key, neg_key
    probe = torch.empty(200, dtype=torch.int16, device="cpu").as_strided((3, 5), (17, 2), 7)
    cdef TensorImpl* impl = impl_of(probe)
    public = probe.untyped_storage()
    if <uintptr_t>impl != probe._cdata or <uintptr_t>impl.storage != public._cdata:
        return False
    python_words = 1 if impl.python[0] == <void*>probe else 2
    cdef Geometry* geometry = geometry_of(impl, python_words)
    cdef StorageImpl* storage = impl.storage
    heap_deleter = storage.deleter
    found = (
        impl.python[python_words - 1] == <void*>probe, geometry.ndim, geometry.axes[1],
        geometry.axes[INLINE_AXES], geometry.offset, geometry.numel, geometry.keys,
        <uintptr_t>storage.data, storage.nbytes, storage.resizable, storage.needs_care,
        storage.counts < 0, storage.counts & (WEAK_ONE - 1), impl.extra == NULL,
    )
    if found != (
        True, 2, 5, 17, 7, 15, torch._C._dispatch_keys(probe).raw_repr(),
        public.data_ptr(), 400, 1, 0, True, torch._C._storage_Use_Count(public._cdata), True,
    ):
        return False
    probe.numpy()
    conj_key = torch._C.DispatchKeySet(torch._C.DispatchKey.Conjugate).raw_repr()
    neg_key = torch._C.DispatchKeySet(torch._C.DispatchKey.Negative).raw_repr()
    shared = torch.empty(4, device="cpu")._lazy_clone()
    with torch.inference_mode(False):
        plain, leaf = torch.empty(2, device="cpu"), torch.empty(2, device="cpu").requires_grad_()
        samples = (plain, leaf, plain[1:], leaf[1:])
    return (
        not storage.resizable and impl_of(shared).storage.needs_care
        and {requires_grad(x) == x.requires_grad for x in samples} == {True}
    )


cdef bint self_test() except -1:
    version = tuple(map(int, torch.__version__.split(".")[:2]))
    if not SHORTCUTS_ALLOWED or sys.platform == "win32" or not (2, 10) <= version <= (2, 14):
        return False
    # The first call may come under a fake-tensor mode, or any other.
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        return layouts_match()


try:
    enabled = self_test()
except (AttributeError, RuntimeError):
    enabled = False
ENABLED = enabled
