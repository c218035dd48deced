"""Tensors that come from no array: new memory, and memory known only by its address."""

from libc.stdint cimport int64_t, uintptr_t

from fdx.abi.dlpack cimport DLDevice, DLTensor, kDLCPU, kDLCUDA, kDLCUDAHost, kDLCUDAManaged
from fdx.core.dtypes cimport as_dtype
from fdx.core.filling cimport fill_tensor, read_geometry
from fdx.core.layout cimport HANDED, MAX_AXES, PADDED, READ_ONLY, on_gpu
from fdx.core.lifetime cimport new_tensor
from fdx.core.stream cimport Stream
from fdx.core.tensor cimport Tensor, device_object, read_device
from fdx.cuda.driver cimport current_gpu, have_driver
from fdx.cuda.memory cimport MemoryKind, locate
from fdx.cuda.streams cimport work_stream
from fdx.frameworks.base cimport Framework, allocate_for
from fdx.frameworks.dispatch cimport load_framework
from fdx.frameworks.table_library cimport allocate_through_table
from fdx.frameworks.targets cimport framework_like
from fdx.host.copies cimport allocate_host

from operator import index

from fdx.errors import BadArgumentError, UnsupportedDeviceError

cdef Framework native = load_framework("fdx")


cdef Tensor tensor_at(
    object owner, void* data, object shape, object dtype, object strides, DLDevice device,
    int traits,
):
    cdef int64_t axes[2 * MAX_AXES]
    cdef DLTensor view = DLTensor(data, device, 0, as_dtype(dtype).dl, NULL, NULL, 0)
    read_geometry(shape, strides, &view, axes)
    cdef Tensor tensor = new_tensor(owner)
    fill_tensor(tensor, &view, traits if view.dtype.lanes == 1 else traits & ~PADDED)
    return tensor


cdef Tensor allocate(object shape, object dtype, object device, object like, int traits):
    cdef DLDevice place = DLDevice(kDLCPU, 0)
    cdef Framework framework = native if like is None else framework_like(like)
    if device is not None:
        read_device(device, &place)
    elif like is not None:
        framework.device_of(like, &place)
        if place.device_type in (kDLCUDAHost, kDLCUDAManaged):
            place = DLDevice(kDLCUDA, place.device_id) if on_gpu(place) else DLDevice(kDLCPU, 0)
    if place.device_type not in (kDLCPU, kDLCUDA):
        raise UnsupportedDeviceError(f"fdx allocates on cpu and cuda, not {device_object(place)}")
    if place.device_id < 0:
        place.device_id = framework.current_gpu()

    cdef Tensor blank = tensor_at(None, &place, shape, dtype, None, place, traits)
    blank.dl.data = NULL
    if place.device_type == kDLCUDA:
        blank.ready = stream_like(like, framework, place.device_id)
    if like is not None and not framework.is_observed() and allocate_through_table(blank, like):
        return blank
    if place.device_type == kDLCPU:
        allocate_host(blank)
    else:
        allocate_for(framework, blank, blank.ready)
    return blank


cdef Stream stream_like(object like, Framework framework, int device):
    """The stream that a kernel gets for `like`, so that its output needs no ordering."""
    if type(like) is Tensor:
        return work_stream(None, (<Tensor>like).ready, device)
    # A constant library's stream is for imports. Its arrays reach a kernel on the legacy one.
    current = None if framework.accepts.constant else framework.current_stream(device)
    return work_stream(current, None, device)


def empty(shape, dtype, *, device=None, like=None):
    """Allocate an uninitialised, row-major `fdx.Tensor`, aligned to 256 bytes.

    Args:
        shape: The length of each axis, or one length.
        dtype: The element type; see `fdx.as_dtype`.
        device: The CPU or a CUDA GPU; see `fdx.as_device`. By default it is the device of `like`,
            or else the CPU.
        like: For a kernel's output, the kernel's input. It gives the device, the stream and, if
            its library lends one, the allocator. Such an output reaches JAX without a copy, and
            is read-only from then on.

    Returns:
        A `fdx.Tensor` that owns the new memory.

    Raises:
        ExchangeError: The shape, the dtype or the device is not valid.
        MemoryError: There is not enough memory.

    Examples:
        >>> out = fdx.empty((2, 3), "float32")
        >>> fdx.to_numpy(out)[:] = 1
        >>> out.tolist()
        [[1.0, 1.0, 1.0], [1.0, 1.0, 1.0]]
    """
    return allocate(shape, dtype, device, like, PADDED | (0 if like is None else HANDED))


def from_pointer(ptr, shape, dtype, *, strides=None, device=None, owner, bint readonly=False):
    """Wrap the memory at an address in a `fdx.Tensor`, without a copy.

    fdx checks that the description makes sense, and trusts you that the memory is there.

    Args:
        ptr: The address of the first element, as an integer or a `ctypes.c_void_p`.
        shape: The length of each axis, or one length.
        dtype: The element type; see `fdx.as_dtype`.
        strides: The step along each axis, in elements. By default the layout is row-major.
        device: Where the memory is; see `fdx.as_device`. By default it is on the CPU.
        owner: The object that keeps the memory valid. It lives as long as the Tensor, and as
            anything that shares the Tensor's memory.
        readonly: Whether consumers must not write to the memory.

    Returns:
        A `fdx.Tensor` over that memory.

    Raises:
        BadArgumentError: `ptr` is not an address, or another argument is not understood.
        MalformedTensorError: No array can have this description, as with a NULL pointer.

    Examples:
        >>> import ctypes
        >>> memory = (ctypes.c_int32 * 4)(1, 2, 3, 4)
        >>> fdx.from_pointer(ctypes.addressof(memory), (2, 2), "int32", owner=memory).tolist()
        [[1, 2], [3, 4]]
    """
    cdef DLDevice place = DLDevice(kDLCPU, 0)
    cdef MemoryKind kind
    cdef void* data
    try:
        data = <void*><uintptr_t>index(getattr(ptr, "value", ptr) or 0)
    except (TypeError, ValueError, OverflowError):
        raise BadArgumentError(f"ptr is {ptr!r}; it must be an address, as an integer") from None
    if device is not None:
        read_device(device, &place)
    if place.device_id < 0:
        place.device_id = 0
        if have_driver():
            place.device_id = locate(data, &kind) if data != NULL else current_gpu()
    return tensor_at(
        owner, data, shape, dtype, strides, place, PADDED | (READ_ONLY if readonly else 0)
    )
