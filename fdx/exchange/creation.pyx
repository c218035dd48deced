"""Tensors that come from no array: new memory, and memory known only by its address."""

from libc.stdint cimport int64_t, uintptr_t

from fdx.abi.dlpack cimport DLDevice, DLTensor, kDLCPU, kDLCUDA, kDLCUDAHost, kDLCUDAManaged
from fdx.core.description cimport describe
from fdx.core.dtypes cimport as_dtype, has_row
from fdx.core.host cimport allocate_host
from fdx.core.layout cimport HANDED, MAX_AXES, PADDED, READ_ONLY, on_gpu, read_axes
from fdx.core.lifetime cimport new_tensor
from fdx.core.stream cimport Stream, legacy_stream, with_writer
from fdx.core.tensor cimport Tensor, device_object, read_device
from fdx.cuda.driver cimport current_gpu, have_driver
from fdx.cuda.memory cimport MemoryKind, allocate_gpu, locate
from fdx.cuda.streams cimport reachable
from fdx.exchange.dispatch cimport load_framework
from fdx.exchange.tables cimport allocate_through_table, framework_like
from fdx.frameworks.base cimport Framework

from operator import index

from fdx.errors import BadArgumentError, UnsupportedDeviceError

cdef Framework native = load_framework("fdx")


cdef Tensor outline(
    object owner, void* data, object shape, object dtype, object strides, DLDevice device,
    int traits,
):
    cdef int64_t extents[MAX_AXES]
    cdef int64_t steps[MAX_AXES]
    cdef DLTensor view = DLTensor(
        data, device, read_axes(shape, "shape", extents), as_dtype(dtype).dl, &extents[0], NULL, 0
    )
    if strides is not None:
        if read_axes(strides, "strides", steps) != view.ndim:
            raise BadArgumentError(f"strides is {strides}: shape {shape} needs one for each axis")
        view.strides = steps
    cdef Tensor tensor = new_tensor(owner)
    describe(tensor, &view, traits if view.dtype.lanes == 1 else traits & ~PADDED)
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

    cdef Tensor blank = outline(None, &place, shape, dtype, None, place, traits)
    blank.dl.data = NULL
    if place.device_type == kDLCUDA:
        blank.ready = stream_like(like, framework, place.device_id)
    if like is not None and not framework.is_observed() and allocate_through_table(blank, like):
        return blank
    if place.device_type == kDLCPU:
        allocate_host(blank)
        return blank
    if has_row(framework.accepts.dtypes, blank.layout.row):
        blank.owner = framework.allocate(blank)
    if blank.owner is None:
        allocate_gpu(blank, blank.ready)
    return blank


cdef Stream stream_like(object like, Framework framework, int device):
    """The stream that a kernel gets for `like`, so that its output needs no ordering."""
    cdef Stream stream = None
    if type(like) is Tensor:
        stream = reachable((<Tensor>like).ready)
    elif framework.name != "jax":  # Its stream is for imports. Its arrays arrive on the legacy one.
        stream = framework.current_stream(device)
    if stream is None or stream.device != device:
        return legacy_stream(device)
    return with_writer(stream, None)


def empty(shape, dtype, *, device=None, like=None):
    """A row-major Tensor over new, uninitialised memory, aligned to 256 bytes.

    `like` gives the device, the stream and, if its library offers one, the allocator. Such an
    output reaches JAX without a copy, and is read-only from then on.
    """
    return allocate(shape, dtype, device, like, PADDED | (0 if like is None else HANDED))


def from_pointer(ptr, shape, dtype, *, strides=None, device=None, owner, bint readonly=False):
    """A Tensor over the memory at an address. It keeps `owner` alive. Strides count elements."""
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
    return outline(
        owner, data, shape, dtype, strides, place, PADDED | (READ_ONLY if readonly else 0)
    )
