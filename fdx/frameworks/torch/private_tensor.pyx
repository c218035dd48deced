"""Private shortcut: reading torch's C++ objects in place.

The layouts are those of c10/core/TensorImpl.h and impl/LocalDispatchKeySet.h in torch 2.10 to
2.14, under the Itanium C++ ABI. No meaning is given to a tensor's set of keys or its dtype index:
a combination is read here only after the public route has found one like it to be a plain tensor,
and both routes have described it alike.
"""

cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint32_t, uint64_t, uintptr_t

from fdx.abi.dlpack cimport DLDataType, DLDevice, DLDeviceType, DLTensor, kDLCPU, kDLCUDA
from fdx.core.dtypes cimport element_bytes
from fdx.core.filling cimport fill_tensor
from fdx.core.layout cimport READ_ONLY
from fdx.core.lifetime cimport new_tensor
from fdx.core.portable cimport fetch_add, load_shared
from fdx.core.tensor cimport Tensor
from fdx.frameworks.torch cimport private_cow, private_storage

import torch

from fdx.core.shortcuts import admit
from fdx.frameworks.torch.private_symbols import address_of

ctypedef unsigned char (*Query)(void*) noexcept

cdef enum:
    MAX_KEY_SETS = 8
    MAX_DTYPES = 128
    REQUIRES_GRAD = 1  # The slot in the virtual table of AutogradMetaInterface.

cdef uint64_t plain_keys[MAX_KEY_SETS]
cdef DLDeviceType plain_devices[MAX_KEY_SETS]
cdef int64_t plain_count = 0
cdef DLDataType plain_dtypes[MAX_DTYPES]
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


cdef Tensor read_plain(object array, bint lasting, bint read_only_will_do):
    """The Tensor for a torch tensor of a known plain kind, or None."""
    # Allocating can run other threads, so it comes before the first look at the tensor.
    cdef Tensor tensor = new_tensor(None)
    cdef TensorImpl* impl = impl_of(array)
    cdef Geometry* geometry = geometry_of(impl, python_words)
    cdef DLTensor view
    cdef int known, traits = 0
    for known in range(load_shared(&plain_count)):
        if plain_keys[known] == geometry.keys:
            break
    else:
        return None
    if (
        geometry.dtype >= MAX_DTYPES or plain_dtypes[geometry.dtype].lanes == 0
        or impl.extra != NULL or impl.storage == NULL
        or impl.storage.data == NULL and geometry.numel
    ):
        return None
    if impl.storage.needs_care:
        # A copy-on-write tensor that nothing has written to is read where its source lies.
        tensor.owner = private_cow.source_of(impl.storage) if read_only_will_do else None
        if tensor.owner is None:
            return None
        traits, lasting = READ_ONLY, False
    fill_view(impl, plain_dtypes[geometry.dtype], &view)
    view.device = DLDevice(plain_devices[known], max(geometry.device_index, 0))
    fill_tensor(tensor, &view, traits)
    if geometry.numel and (
        <char*>view.data + tensor.layout.high > impl.storage.data + impl.storage.nbytes
    ):
        return None
    private_storage.hold_storage(tensor, impl.storage, array, lasting and geometry.numel)
    return tensor


cdef bint requires_grad(object array) noexcept:
    cdef void* autograd = impl_of(array).autograd
    return autograd != NULL and (<Query**>autograd)[0][REQUIRES_GRAD](autograd) != 0


cdef void increment_version(object array) noexcept:
    if impl_of(array).version != NULL:
        fetch_add(&impl_of(array).version.version, 1)


cdef uint64_t* find_included_keys() except NULL:
    """The thread's own variable. It holds the keys that differ from the default."""
    return <uint64_t*><uintptr_t>address_of("included_keys")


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


def self_test():
    """Compare every field used here with the public answer, reading only what is known good."""
    global python_words, inference_key
    probe = torch.empty(200, dtype=torch.int16, device="cpu").as_strided((3, 5), (17, 2), 7)
    cdef TensorImpl* impl = impl_of(probe)
    if <uintptr_t>impl != probe._cdata or <uintptr_t>impl.storage != probe.untyped_storage()._cdata:
        return False
    python_words = 1 if impl.python[0] == <void*>probe else 2
    cdef Geometry* geometry = geometry_of(impl, python_words)
    found = (
        impl.python[python_words - 1] == <void*>probe, geometry.ndim, geometry.axes[1],
        geometry.axes[INLINE_AXES], geometry.offset, geometry.numel, geometry.keys,
        impl.extra == NULL,
    )
    if found != (True, 2, 5, 17, 7, 15, torch._C._dispatch_keys(probe).raw_repr(), True):
        return False
    probe.zero_().zero_()
    if impl.version == NULL or <uint32_t>impl.version.version != probe._version:
        return False
    inference_key = torch._C.DispatchKeySet(torch._C.DispatchKey.ADInplaceOrView).raw_repr()
    sees_modes = False
    with torch._C._IncludeDispatchKeyGuard(torch._C.DispatchKey.Python):
        sees_modes = in_mode()
    shared = torch.empty(4, device="cpu")._lazy_clone()
    plain, leaf = torch.empty(2, device="cpu"), torch.empty(2, device="cpu").requires_grad_()
    return (
        sees_modes and not in_mode() and impl_of(shared).storage.needs_care
        and {requires_grad(x) == x.requires_grad for x in (plain, leaf, plain[1:], leaf[1:])}
        == {True}
    )


ENABLED = enabled = admit(
    "torch tensors", torch.__version__, self_test,
    "" if private_storage.counts_known else "the torch storage shortcut",
)


def layout(int words):
    """What fdx takes for each size and offset, with that many words of Python slot."""
    cdef int64_t[64] words_of_room
    cdef char* block = <char*>words_of_room
    cdef TensorImpl* tensor = <TensorImpl*>block
    cdef Geometry* geometry = geometry_of(tensor, words)
    cdef StorageImpl* storage = <StorageImpl*>block
    return {
        "sizeof TensorImpl": <char*>(geometry + 1) - block,
        "TensorImpl counts": <char*>&tensor.counts - block,
        "TensorImpl storage": <char*>&tensor.storage - block,
        "TensorImpl autograd": <char*>&tensor.autograd - block,
        "TensorImpl extra": <char*>&tensor.extra - block,
        "TensorImpl version": <char*>&tensor.version - block,
        "TensorImpl python": <char*>tensor.python - block,
        "TensorImpl ndim": <char*>&geometry.ndim - block,
        "TensorImpl axes": <char*>geometry.axes - block,
        "TensorImpl offset": <char*>&geometry.offset - block,
        "TensorImpl numel": <char*>&geometry.numel - block,
        "TensorImpl dtype": <char*>&geometry.dtype - block,
        "TensorImpl device_index": <char*>&geometry.device_index - block,
        "TensorImpl keys": <char*>&geometry.keys - block,
        "inline axes": <int>INLINE_AXES,
        "VersionCounter version": <char*>&(<VersionCounter*>block).version - block,
        "THPVariable tensor": sizeof(PyObject),
        "slot requires_grad": <int>REQUIRES_GRAD,
        "LocalDispatchKeySet included": 0,
        "StorageImpl data": <char*>&storage.data - block,
        "StorageImpl deleter": <char*>&storage.deleter - block,
        "StorageImpl context": <char*>&storage.context - block,
        "StorageImpl device": <char*>&storage.device - block,
        "StorageImpl nbytes": <char*>&storage.nbytes - block,
        "StorageImpl resizable": &storage.resizable - block,
        "StorageImpl needs_care": &storage.needs_care - block,
        "StorageImpl materializer": <char*>&storage.materializer - block,
        "StorageImpl allocator": <char*>&storage.allocator - block,
        "slot delete": <int>private_storage.DELETE,
        "slot release_resources": <int>private_storage.RELEASE_RESOURCES,
        "slot incref_pyobject": <int>private_storage.INCREF_PYOBJECT,
        "slot decref_pyobject": <int>private_storage.DECREF_PYOBJECT,
        "one owner": private_storage.ONE_OWNER,
    }
