# distutils: language = c++
"""Private shortcut: making a torch tensor with the C++ that from_blob and empty end in.

The prototypes below spell the x86-64 System V calls of the exported symbols. The module is C++
only to catch what they throw.
"""

from cpython.ref cimport Py_INCREF, Py_XDECREF, PyObject
from libc.stdint cimport int8_t, int64_t, uint16_t, uint32_t, uint64_t, uintptr_t

from fdx.abi.dlpack cimport DLDevice, kDLCPU, kDLCUDA
from fdx.core.dtypes cimport MAX_ROWS, dtype_at
from fdx.core.layout cimport SCATTERED
from fdx.core.portable cimport decref_anywhere
from fdx.core.tensor cimport Tensor
from fdx.frameworks.base cimport from_byte_strides
from fdx.frameworks.torch cimport private_tensor
from fdx.frameworks.torch.private_storage cimport ONE_OWNER, StorageImpl, release_target
from fdx.frameworks.torch.private_tensor cimport Geometry, TensorImpl, geometry_of, impl_of

import platform

import numpy as np
import torch

from fdx.core.shortcuts import admit
from fdx.frameworks.torch.modes import unobserved
from fdx.frameworks.torch.private_symbols import address_of

cdef struct DataPtr:
    void* data
    void (*deleter)(void*) noexcept nogil
    void* context
    int8_t device_type
    int8_t device_index


cdef extern from *:
    """
    #ifdef __linux__
    #include <malloc.h>
    #else
    #define malloc_usable_size(block) 0
    #endif
    static void (*make_storage)(void *, int64_t *, void *, void *, bool, uint32_t);
    static void (*init_tensor)(void *, void *, uint64_t, uint16_t);
    static void (*set_axes)(void *, int64_t *, size_t, int64_t *, size_t, int64_t *);
    static PyObject *(*wrap_tensor)(void *);
    static void (*empty_on_gpu)(void *, int64_t *, size_t, int64_t *, size_t, int8_t, uint32_t);
    """
    void (*make_storage)(StorageImpl**, int64_t*, DataPtr*, void*, bint, uint32_t) except +
    void (*init_tensor)(TensorImpl*, StorageImpl**, uint64_t, uint16_t) except +
    void (*set_axes)(TensorImpl*, int64_t*, size_t, int64_t*, size_t, int64_t*) except +
    object (*wrap_tensor)(TensorImpl**) except +
    void (*empty_on_gpu)(
        TensorImpl**, int64_t*, size_t, int64_t*, size_t, int8_t, uint32_t
    ) except +
    size_t malloc_usable_size(void*)
    void* operator_new "::operator new"(size_t) except +
    void operator_delete "::operator delete"(void*)

cdef enum:
    SOME_GPU = 0x10001  # optional<Device>: the type, the index and whether it is set, a byte each.

cdef TensorImpl* undefined_impl  # What a handle holds once it has been moved from.
cdef size_t tensor_bytes
cdef uint64_t backend_keys[2]  # By torch's device type: CPU, CUDA.
cdef uint16_t dtype_indexes[MAX_ROWS]  # One more than torch's index; 0 until first used.


cdef void drop_tensor(void* tensor) noexcept nogil:
    decref_anywhere(<PyObject*>tensor)


cdef inline StorageImpl* new_storage(Tensor tensor, DLDevice device) except NULL:
    cdef bint on_cuda = device.device_type == kDLCUDA
    cdef int64_t nbytes = tensor.layout.high
    cdef StorageImpl* storage
    cdef DataPtr memory
    memory.data = tensor.dl.data if nbytes else NULL
    memory.deleter, memory.context = drop_tensor, <void*>tensor
    memory.device_type, memory.device_index = on_cuda, device.device_id if on_cuda else -1
    Py_INCREF(tensor)  # The storage takes this reference, and clears the context.
    try:
        make_storage(&storage, &nbytes, &memory, NULL, False, 0)
    finally:
        Py_XDECREF(<PyObject*>memory.context)
    return storage


cdef inline TensorImpl* new_impl(Tensor tensor, DLDevice device) except NULL:
    cdef int dtype = dtype_index(tensor.layout.row)
    cdef StorageImpl* storage = new_storage(tensor, device)
    cdef TensorImpl* impl = NULL
    cdef TensorImpl* unbuilt = NULL
    try:
        unbuilt = <TensorImpl*>operator_new(tensor_bytes)
        init_tensor(unbuilt, &storage, backend_keys[device.device_type == kDLCUDA], dtype)
        impl = unbuilt
    finally:
        if impl == NULL:
            operator_delete(unbuilt)
            if storage != NULL:
                release_target(storage)
    impl.counts = ONE_OWNER
    return impl


cdef object construct(Tensor tensor, DLDevice device):
    """What the exchange table would give for a tensor that torch accepts."""
    cdef TensorImpl* impl = new_impl(tensor, device)
    cdef Geometry* geometry = geometry_of(impl, private_tensor.python_words)
    cdef int axis, ndim = tensor.dl.ndim
    cdef int64_t no_offset[2]
    try:
        if ndim <= 3 and not tensor.layout.traits & SCATTERED:
            # A new tensor's layout flags already say contiguous, and not channels-last.
            geometry.ndim, geometry.numel = ndim, tensor.layout.size
            for axis in range(ndim):
                geometry.axes[axis] = tensor.dl.shape[axis]
                geometry.axes[private_tensor.INLINE_AXES + axis] = tensor.dl.strides[axis]
        else:
            no_offset[0] = no_offset[1] = 0
            set_axes(impl, tensor.dl.shape, ndim, tensor.dl.strides, ndim, no_offset)
        return wrap_tensor(&impl)
    finally:
        if impl != undefined_impl:
            release_target(impl)


cdef object allocate(Tensor blank, DLDevice device):
    """What torch.empty_strided would give on a GPU. The blank gets its address."""
    cdef TensorImpl* impl
    empty_on_gpu(
        &impl, blank.dl.shape, blank.dl.ndim, blank.dl.strides, blank.dl.ndim,
        dtype_index(blank.layout.row), SOME_GPU | device.device_id << 8,
    )
    blank.dl.data = impl.storage.data
    try:
        return wrap_tensor(&impl)
    finally:
        if impl != undefined_impl:
            release_target(impl)


cdef inline int dtype_index(int row) except -1:
    if dtype_indexes[row] == 0:
        with unobserved():
            probe = torch.empty(16, dtype=torch.uint8, device="cpu")
            probe = probe.view(getattr(torch, dtype_at(row).name))
        dtype_indexes[row] = geometry_of(impl_of(probe), private_tensor.python_words).dtype + 1
    return dtype_indexes[row] - 1


cdef int bind(void* slot, str name) except -1:
    (<uintptr_t*>slot)[0] = address_of(name)
    return 0


def summary(array):
    formats = (torch.contiguous_format, torch.channels_last, torch.channels_last_3d)
    storage = array.untyped_storage()
    return (
        type(array), array.dtype, array.device, array.shape, array.stride(), array.numel(),
        array.storage_offset(), storage.nbytes(), storage.resizable(),
        array._use_count(), torch._C._dispatch_keys(array).raw_repr(), array.is_inference(),
        {form: array.is_contiguous(memory_format=form) for form in formats},
    )


def self_test():
    global tensor_bytes
    bind(&make_storage, "make_storage")
    bind(&init_tensor, "init_tensor")
    bind(&set_axes, "set_axes")
    bind(&wrap_tensor, "wrap_tensor")
    bind(&undefined_impl, "undefined_impl")
    # The size of one that torch made, so that a field added at the end cannot overflow ours. The
    # allocator sometimes adds a remainder, so the least of several counts.
    probes = torch.empty(8, device="cpu").unbind()
    tensor_bytes = malloc_usable_size(impl_of(probes[0]))
    for probe in probes:
        tensor_bytes = min(tensor_bytes, malloc_usable_size(impl_of(probe)))
    cdef Geometry* end = geometry_of(impl_of(probe), private_tensor.python_words) + 1
    if <char*>end > <char*>impl_of(probe) + tensor_bytes:
        return False
    for index, key in enumerate((torch._C.DispatchKey.CPU, torch._C.DispatchKey.CUDA)):
        backend_keys[index] = torch._C.DispatchKeySet(key).raw_repr()

    values = np.zeros((2, 3, 4, 5), np.int16)
    for view in (values[0], values[:, :, ::2], values.transpose(0, 3, 1, 2), np.array(1)):
        tensor = from_byte_strides(
            view, <void*><uintptr_t>view.ctypes.data, DLDevice(kDLCPU, 0), view.dtype, view.shape,
            view.strides, False,
        )
        ours, theirs = construct(tensor, DLDevice(kDLCPU, 0)), torch.from_numpy(view)
        if summary(ours) != summary(theirs) or ours.data_ptr() != theirs.data_ptr():
            return False
    return True


def agrees_with(Tensor tensor, theirs):
    """The self-test for a GPU, on the first tensor that goes there."""
    with unobserved():
        ours = construct(tensor, DLDevice(kDLCUDA, theirs.get_device()))
        return summary(ours) == summary(theirs) and ours.data_ptr() == theirs.data_ptr()


def allocator_address(int gpu):
    """After its self-test on that GPU; 0 if that fails."""
    values = np.zeros((2, 3, 4, 5), np.int16).transpose(0, 3, 1, 2)
    cdef Tensor blank = from_byte_strides(
        values, <void*><uintptr_t>values.ctypes.data, DLDevice(kDLCUDA, gpu), values.dtype,
        values.shape, values.strides, False,
    )
    try:
        bind(&empty_on_gpu, "empty_on_gpu")
    except (StopIteration, ValueError):  # No such library, or no such symbol.
        return 0
    with unobserved():
        theirs = torch.empty_strided(blank.shape, blank.strides, dtype=torch.int16, device=gpu)
        ours = allocate(blank, blank.dl.device)
        agrees = summary(ours) == summary(theirs) and ours.data_ptr() == blank.data_ptr
    return <uintptr_t>allocate if agrees else 0


def builder_address():
    return <uintptr_t>construct


ENABLED = admit(
    "torch constructors", torch.__version__, self_test,
    "the torch tensors shortcut" if not private_tensor.enabled
    else "x86-64 Linux" * ((platform.system(), platform.machine()) != ("Linux", "x86_64")),
)
