"""Private shortcut: making a torch tensor with the C++ constructors that from_blob ends in.

The prototypes below spell the x86-64 System V calls of the exported symbols. A changed signature
changes the symbol's name, so it is then not found.
"""

from cpython.ref cimport Py_INCREF, PyObject
from libc.stdint cimport int8_t, int64_t, uint16_t, uint32_t, uint64_t, uintptr_t

from fdx.abi.dlpack cimport DLDevice, kDLCPU, kDLCUDA
from fdx.core.dtypes cimport MAX_ROWS, dtype_at
from fdx.core.layout cimport SCATTERED
from fdx.core.portable cimport decref_anywhere
from fdx.core.tensor cimport Tensor
from fdx.frameworks cimport torch_internals as internals
from fdx.frameworks.base cimport from_byte_strides
from fdx.frameworks.torch_internals cimport (
    ONE_OWNER, Geometry, StorageImpl, TensorImpl, geometry_of, impl_of, release_target,
)

import ctypes
import platform
from pathlib import Path

import numpy as np
import torch

cdef struct DataPtr:
    void* data
    void (*deleter)(void*) noexcept nogil
    void* context
    int8_t device_type
    int8_t device_index

cdef void* (*operator_new)(size_t) noexcept
cdef void (*make_storage)(StorageImpl**, int64_t*, DataPtr*, void*, bint, uint32_t) noexcept
cdef void (*init_tensor)(TensorImpl*, StorageImpl**, uint64_t, uint16_t) noexcept
cdef void (*set_axes)(TensorImpl*, int64_t*, size_t, int64_t*, size_t, int64_t*) noexcept
cdef object (*wrap_tensor)(TensorImpl**)

cdef TensorImpl* undefined_impl  # What a handle holds once it has been moved from.
cdef size_t tensor_bytes
cdef uint64_t backend_keys[2]  # By torch's device type: CPU, CUDA.
cdef uint16_t dtype_indexes[MAX_ROWS]  # One more than torch's index; 0 until first used.


cdef void drop_tensor(void* tensor) noexcept nogil:
    decref_anywhere(<PyObject*>tensor)


cdef object construct(Tensor tensor, DLDevice device):
    """What the exchange table would give for a tensor that torch accepts."""
    cdef int axis, ndim = tensor.dl.ndim, row = tensor.layout.row
    cdef bint on_cuda = device.device_type == kDLCUDA
    if dtype_indexes[row] == 0:
        dtype_indexes[row] = find_dtype_index(dtype_at(row).name) + 1
    cdef DataPtr memory
    cdef int64_t nbytes = tensor.layout.high
    cdef int64_t no_offset[2]
    cdef StorageImpl* storage
    memory.data, memory.deleter, memory.context = tensor.dl.data, drop_tensor, <void*>tensor
    if nbytes == 0:
        memory.data = NULL
    memory.device_type, memory.device_index = on_cuda, device.device_id if on_cuda else -1
    Py_INCREF(tensor)  # The storage owns this reference.
    make_storage(&storage, &nbytes, &memory, NULL, False, 0)
    cdef TensorImpl* impl = <TensorImpl*>operator_new(tensor_bytes)
    init_tensor(impl, &storage, backend_keys[on_cuda], dtype_indexes[row] - 1)
    impl.counts = ONE_OWNER

    cdef Geometry* geometry = geometry_of(impl, internals.python_words)
    if ndim <= 3 and not tensor.layout.traits & SCATTERED:
        # A new tensor's layout flags already say contiguous, and not channels-last.
        geometry.ndim, geometry.numel = ndim, tensor.layout.size
        for axis in range(ndim):
            geometry.axes[axis] = tensor.dl.shape[axis]
            geometry.axes[internals.INLINE_AXES + axis] = tensor.dl.strides[axis]
    else:
        no_offset[0] = no_offset[1] = 0
        set_axes(impl, tensor.dl.shape, ndim, tensor.dl.strides, ndim, no_offset)
    try:
        return wrap_tensor(&impl)
    finally:
        if impl != undefined_impl:
            release_target(impl)


cdef int find_dtype_index(str name) except -1:
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        probe = torch.empty(16, dtype=torch.uint8, device="cpu").view(getattr(torch, name))
    return geometry_of(impl_of(probe), internals.python_words).dtype


cdef int bind(void* slot, str library, str symbol) except -1:
    found = getattr(ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / library)), symbol)
    # As for torch's own calls, a preloaded operator new wins: its operator delete will free.
    found = getattr(ctypes.CDLL(None), symbol, found)
    (<uintptr_t*>slot)[0] = ctypes.cast(found, ctypes.c_void_p).value
    return 0


def summary(array):
    formats = (torch.contiguous_format, torch.channels_last, torch.channels_last_3d)
    storage = array.untyped_storage()
    return (
        type(array), array.dtype, array.device, array.shape, array.stride(), array.numel(),
        array.storage_offset(), array.data_ptr(), storage.nbytes(), storage.resizable(),
        array._use_count(), torch._C._dispatch_keys(array).raw_repr(), array.is_inference(),
        [array.is_contiguous(memory_format=form) for form in formats],
    )


cdef bint self_test() except -1:
    global tensor_bytes
    if not internals.enabled or (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return False
    bind(&operator_new, "libc10.so", "_Znwm")
    bind(&make_storage, "libc10.so", "_ZN3c1017make_storage_implENS_11StorageImpl15use_byte_size_tE"
         "NS_6SymIntENS_7DataPtrEPNS_9AllocatorEbSt8optionalINS_6DeviceEE")
    bind(&init_tensor, "libc10.so",
         "_ZN3c1010TensorImplC1EONS_7StorageENS_14DispatchKeySetEN6caffe28TypeMetaE")
    bind(&set_axes, "libc10.so",
         "_ZN3c1010TensorImpl21set_sizes_and_stridesENS_8ArrayRefINS_6SymIntEEES3_St8optionalIS2_E")
    bind(&wrap_tensor, "libtorch_python.so", "_Z16THPVariable_WrapON2at10TensorBaseE")
    bind(&undefined_impl, "libc10.so", "_ZN3c1019UndefinedTensorImpl10_singletonE")
    tensor_bytes = sizeof(TensorImpl) + (internals.python_words - 2) * 8 + sizeof(Geometry)
    for index, key in enumerate((torch._C.DispatchKey.CPU, torch._C.DispatchKey.CUDA)):
        backend_keys[index] = torch._C.DispatchKeySet(key).raw_repr()

    values = np.zeros((2, 3, 4, 5), np.int16)
    for view in (values[0], values[:, :, ::2], values.transpose(0, 3, 1, 2), np.array(1)):
        tensor = from_byte_strides(
            view, <void*><uintptr_t>view.ctypes.data, DLDevice(kDLCPU, 0), view.dtype, view.shape,
            view.strides, False,
        )
        ours, theirs = construct(tensor, DLDevice(kDLCPU, 0)), torch.from_numpy(view)
        if summary(ours) != summary(theirs):
            return False
    return True


try:
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        enabled = self_test()
except (AttributeError, OSError, RuntimeError):
    enabled = False
ENABLED = enabled
