"""A plain tensor as a block of bytes and an outline, and the checked way back."""

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy, memset

from fdx.abi.context cimport FDX_ORIGIN_HAS_BACKEND, FDX_ORIGIN_HAS_UUID, FDX_ORIGIN_IS_MIG
from fdx.abi.dlpack cimport kDLCPU
from fdx.core.attachment cimport Attachment, amend
from fdx.core.dtypes cimport dtype_of, element_bits
from fdx.core.filling cimport view_of
from fdx.core.layout cimport PACKED, PADDED, READ_ONLY, axes_tuple, is_dense
from fdx.core.tensor cimport Tensor, read_device
from fdx.core.views cimport byte_range, view_within
from fdx.exchange.recovery cimport attach

from fdx.exchange.calls import from_dlpack


def outline(Tensor tensor not None):
    return {
        "dtype": dtype_of(tensor.dl.dtype).name,
        "shape": axes_tuple(tensor.dl.shape, tensor.dl.ndim),
        "strides": axes_tuple(tensor.dl.strides, tensor.dl.ndim),
        "padded": tensor.layout.traits & PADDED != 0,
        "readonly": tensor.layout.traits & READ_ONLY != 0,
    }


def span(Tensor tensor not None):
    """The bytes from the lowest element to the highest, and where the first element is in them."""
    return byte_range(tensor), -tensor.layout.low


cdef inline int spare_bits(Tensor tensor) noexcept:
    if not tensor.layout.traits & PACKED:
        return 0
    return -(tensor.layout.size & 7) * element_bits(tensor.dl.dtype) & 7


def compact(Tensor tensor not None):
    """The tensor on the host, in a span that holds nothing but its own elements."""
    cdef bint copy = spare_bits(tensor) or not is_dense(&tensor.dl, &tensor.layout)
    if tensor.dl.device.device_type == kDLCPU and not copy:
        return tensor
    cdef Tensor dense = from_dlpack(tensor, device="cpu", copy=True)
    if spare_bits(dense):
        (<uint8_t*>dense.dl.data)[dense.layout.high - 1] &= 0xFF >> spare_bits(dense)
    dense.layout.traits |= tensor.layout.traits & READ_ONLY
    return dense


def view_in(Tensor block not None, int64_t offset, dict outline, bint exact):
    """The tensor that an outline describes, if it lies within the block, or `exact`ly fills it."""
    cdef int64_t length = block.layout.high
    cdef Tensor tensor = view_within(
        block, outline["dtype"], outline["shape"], outline["strides"], offset,
        (PADDED if outline["padded"] else 0) | (READ_ONLY if outline["readonly"] else 0),
    )
    cdef int64_t needed = tensor.layout.high - tensor.layout.low
    if exact and needed != length:
        raise ValueError(f"shape {tensor.shape} needs {needed} bytes, and the buffer has {length}")
    return tensor


def needs_origin(Tensor tensor not None, bint stays_in_place):
    """Whether the origin says more than the device on which the tensor will arrive."""
    return tensor.attached is not None or not (
        stays_in_place or tensor.dl.device.device_type == kDLCPU
    )


def with_origin(Tensor tensor not None, origin, bint listed):
    """A buffer under a sidecar is not `listed`, or recover() would find two candidates."""
    cdef Attachment attached = amend(tensor.attached, tensor.dl.device)
    memset(&attached.origin, 0, sizeof(attached.origin))
    attached.origin.struct_bytes = sizeof(attached.origin)
    read_device(origin.device, &attached.origin.device)
    attached.origin.extensions, attached.backend = origin.extensions, origin.backend
    if origin.backend is not None:
        attached.origin.flags |= FDX_ORIGIN_HAS_BACKEND
    if origin.uuid is not None:
        uuid = bytes(origin.uuid)
        memcpy(attached.origin.uuid, <char*>uuid, sizeof(attached.origin.uuid))
        attached.origin.flags |= FDX_ORIGIN_HAS_UUID | FDX_ORIGIN_IS_MIG * origin.uuid.is_mig
        attached.origin.compute_major, attached.origin.compute_minor = origin.compute_capability
    if listed:
        return attach(tensor, attached)
    tensor = view_of(tensor)
    tensor.attached = attached
    return tensor
