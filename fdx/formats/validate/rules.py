"""The validators of FDX v1, in order, and those among them that concern flags and memory."""

from itertools import pairwise
from math import prod
from typing import Any

from fdx.core.device import Device, DeviceType
from fdx.formats import codes
from fdx.formats.codes import ALIGNMENT, SIDECAR_AXES, ExtentKind, Family, Flag, Role
from fdx.formats.errors import (
    BadMagic,
    BufferRefOutOfRange,
    BundleOverlap,
    CapacityNotBacked,
    DishonestBase,
    FlagFieldIncoherent,
    Misaligned,
    NullStrides,
    PointerInSerializedForm,
    StrideRangeOutOfBounds,
    StructBytesTooSmall,
    UnsupportedVersion,
)
from fdx.formats.validate.extent_rules import check_base_extents
from fdx.formats.validate.fields import Fields, itemsize, shape_of, span, span_of, stored_unit
from fdx.formats.validate.gather_rules import check_gather
from fdx.formats.validate.quant_rules import check_element, check_family, check_scales

ENCODED = Flag.HAS_DTYPE_EXT | Flag.HAS_QUANT
BYTES = ENCODED | Flag.IS_BUNDLE | Flag.HAS_GATHER
_GPUS = (DeviceType.CUDA, DeviceType.CUDA_MANAGED)


def validate(subject: Fields) -> None:
    """Raise the first failure. Each check relies on those before it."""
    _check_identity(subject)
    _check_flags(subject)
    _check_base(subject)
    check_element(subject)
    check_family(subject)
    _check_buffer_table(subject)
    check_scales(subject)
    check_base_extents(subject)
    _check_capacity(subject)
    _check_bundle(subject)
    check_gather(subject)
    _check_reach(subject)
    _check_alignment(subject)
    _check_buffers_apart(subject)


def check_stored(description: dict[str, Any]) -> None:
    if any(buffer.get("data") for buffer in description["buffers"]):
        raise PointerInSerializedForm(
            "V15", "the description holds an address; buffers travel beside it, as arrays"
        )


def present_blocks(subject: Fields) -> Flag:
    """The flags that a sidecar's fields call for."""
    sidecar, tiling = subject.sidecar, subject.sidecar.tiling
    kinds = {extent.kind for extent in subject.extents + subject.paged_extents}
    present = {
        Flag.HAS_DTYPE_EXT: sidecar.dtype_ext.logical_dtype != codes.NONE16,
        Flag.HAS_QUANT: sidecar.quant.family != Family.NONE,
        Flag.HAS_SYMBOLIC: kinds & {ExtentKind.RANGE, ExtentKind.AFFINE},
        Flag.HAS_AFFINE_EXTENT: ExtentKind.AFFINE in kinds,
        Flag.HAS_TILING: tiling.alignment_bytes
        or tiling.access_granularity_bits
        or tiling.tile_ndim,
        Flag.IS_BUNDLE: sidecar.views_count,
        Flag.HAS_GATHER: sidecar.gather.kind,
    }
    return Flag(sum(flag for flag, holds in present.items() if holds))


def _check_identity(subject: Fields) -> None:
    sidecar = subject.sidecar
    if sidecar.magic != codes.MAGIC:
        raise BadMagic("V1", f"the sidecar's magic is {sidecar.magic:#x}, not {codes.MAGIC:#x}")
    if sidecar.version != 1:
        raise UnsupportedVersion("V1", f"the sidecar has version {sidecar.version}; fdx reads 1")
    if sidecar.struct_bytes < 1376:
        raise StructBytesTooSmall("V1", f"struct_bytes is {sidecar.struct_bytes}, under 1376")
    if sidecar.flags >> 9 and sidecar.flags & Flag.MEANING_REQUIRES_EXT:
        raise UnsupportedVersion("V1", f"the meaning rests on unknown flags in {sidecar.flags:#x}")


def _check_flags(subject: Fields) -> None:
    sidecar = subject.sidecar
    for name in ("extents", "buffers", "views"):
        if getattr(sidecar, f"{name}_count") and not getattr(sidecar, name):
            raise FlagFieldIncoherent("V2", f"{name} is NULL, and {name}_count is not 0")
    present = present_blocks(subject)
    wrong = Flag((sidecar.flags ^ present) & 0x19F)
    if wrong:
        raise FlagFieldIncoherent("V2", f"{wrong!r} must be set exactly when its block is present")
    live = any(extent.kind in (ExtentKind.RANGE, ExtentKind.AFFINE) for extent in subject.extents)
    if sum(map(bool, (present & ENCODED, sidecar.views_count, sidecar.gather.kind, live))) > 1:
        raise FlagFieldIncoherent(
            "V2", "a tensor is only one of packed or quantized, symbolic, paged, and a bundle"
        )
    tiling = sidecar.tiling
    if tiling.tile_ndim > 4 or 0 in tiling.tile_shape[: tiling.tile_ndim]:
        raise FlagFieldIncoherent("V2", "a tile has at most 4 axes, and none of length 0")


def _check_base(subject: Fields) -> None:
    base, flags = subject.base, subject.sidecar.flags
    if base.ndim and (base.shape is None or base.strides is None):
        raise NullStrides("V11", f"the base has {base.ndim} axes, and NULL shape or strides")
    if base.dtype[1] < 8:
        raise DishonestBase("V3", "the base has a sub-byte dtype; use fdx.formats.packed")
    if flags & BYTES and (base.dtype, base.strides) != ((1, 8, 1), (1,)):
        rule = "V19" if flags & Flag.HAS_GATHER else "V3"
        raise DishonestBase(rule, "the base must be a row of uint8, since it holds encoded data")
    if flags & ENCODED and not flags & Flag.MEANING_REQUIRES_EXT:
        raise DishonestBase("V3", "encoded data must have the flag MEANING_REQUIRES_EXT")


def _place(device: Any) -> int:
    """A GPU's index, or -1 for the host."""
    return int(device.device_id) if device.device_type in _GPUS else -1


def _check_buffer_table(subject: Fields) -> None:
    buffers, base, residency = subject.buffers, subject.base, subject.sidecar.residency
    roles = (Role.DATA, Role.POOL) if subject.sidecar.gather.kind else (Role.DATA,)
    if not buffers or buffers[0].role not in roles:
        raise FlagFieldIncoherent("V9", "buffer 0 must exist, and hold the data")
    device = Device(*base.device)
    for index, buffer in enumerate(buffers):
        if buffer.byte_offset > buffer.size_bytes:
            raise BufferRefOutOfRange("V9", f"buffer {index} starts past its end")
        if buffer.ndim > SIDECAR_AXES or not itemsize(buffer.dtype):
            raise BufferRefOutOfRange("V9", f"buffer {index} has over 6 axes, or no usable dtype")
        if _place(buffer.device) != _place(device):
            found = Device(buffer.device.device_type, buffer.device.device_id)
            raise FlagFieldIncoherent(
                "V9", f"buffer {index} is on {found}, and the data on {device}; move it there"
            )
    if (buffers[0].data or 0) + buffers[0].byte_offset != base.data + base.byte_offset:
        raise BufferRefOutOfRange("V9", "buffer 0 must start where the base does")
    on_gpu = _place(device) >= 0
    space = (residency.substrate, residency.backend_id, residency.device_index)
    tiers = (codes.Tier.DEVICE,) if on_gpu else (codes.Tier.HOST, codes.Tier.DISK_MMAP)
    if space != (on_gpu, on_gpu, max(_place(device), 0)) or residency.tier not in tiers:
        raise FlagFieldIncoherent("V9", f"the residency is not that of memory on {device}")


def _stored_bytes(subject: Fields) -> tuple[int, str]:
    """What the logical shape takes, and the name of its elements."""
    quant, ext, shape = subject.sidecar.quant, subject.sidecar.dtype_ext, shape_of(subject.logical)
    elements, size = stored_unit(subject)
    if quant.family not in codes.GGML_FAMILIES:
        return -(-prod(shape) * size // elements), codes.Element(ext.logical_dtype).name
    name = codes.Ggml(quant.ggml_dtype).name
    if prod(shape[-1:]) % elements:
        raise CapacityNotBacked(
            "V8", f"the last axis of {shape} must hold whole {name} blocks of {elements}"
        )
    return prod(shape) // elements * size, name


def _check_capacity(subject: Fields) -> None:
    flags, first, shape = subject.sidecar.flags, subject.buffers[0], subject.base_shape
    if flags & ENCODED:
        if subject.logical.ndim > SIDECAR_AXES:
            raise CapacityNotBacked("V8", "a logical shape has at most 6 axes")
        needed, name = _stored_bytes(subject)
        if needed != shape[0]:
            raise CapacityNotBacked(
                "V8",
                f"{name} of the shape {shape_of(subject.logical)} takes {needed} bytes, and the "
                f"data has {shape[0]}; check the type and the shape",
            )
    elif not flags & Flag.MEANING_REQUIRES_EXT:
        _, high = span(shape, subject.base.strides or (), subject.base_itemsize)
        if first.byte_offset + high > first.size_bytes:
            raise CapacityNotBacked("V8", f"buffer 0 is too small for the capacity {shape}")


def _check_bundle(subject: Fields) -> None:
    spans = []
    for index, view in enumerate(subject.views):
        size = itemsize(view.dtype)
        if not size or view.ndim > SIDECAR_AXES:
            raise BundleOverlap("V10", f"slot {index} needs whole bytes, and at most 6 axes")
        end = view.byte_offset + view.len_elements * size
        if end > subject.base_shape[0]:
            raise BundleOverlap(
                "V10", f"slot {index} ends at byte {end}, in a bundle of {subject.base_shape[0]}"
            )
        low, high = span_of(view)
        if low < view.byte_offset or high > end:
            raise StrideRangeOutOfBounds("V13", f"the strides of slot {index} leave the slot")
        spans.append((view.byte_offset, end, index))
    if meeting := _first_overlap(spans):
        raise BundleOverlap("V10", f"slots {meeting} overlap; move one of them")


def _first_overlap(spans: list[tuple[int, int, int]]) -> tuple[int, int] | None:
    ordered = sorted(item for item in spans if item[0] < item[1])
    return next(((a[2], b[2]) for a, b in pairwise(ordered) if a[1] > b[0]), None)


def _check_reach(subject: Fields) -> None:
    buffers, start = subject.buffers, subject.buffers[0].byte_offset
    low, high = span(subject.base_shape, subject.base.strides or (), subject.base_itemsize)
    reaches = [("the base", start + low, start + high, buffers[0].size_bytes)]
    reaches += [(f"buffer {i}", *span_of(b), b.size_bytes) for i, b in enumerate(buffers)]
    for name, low, high, size in reaches:
        if low < 0 or high > size:
            raise StrideRangeOutOfBounds("V13", f"{name} reaches bytes {low} to {high} of {size}")


def _check_alignment(subject: Fields) -> None:
    sidecar, buffers = subject.sidecar, subject.buffers
    if any(data % ALIGNMENT for data in (subject.base.data, *(b.data or 0 for b in buffers))):
        raise Misaligned("V12", "each data pointer of an export must be a multiple of 256")
    start = buffers[0].byte_offset
    elements, size = codes.GGML_BLOCKS.get(sidecar.quant.ggml_dtype, (0, 0))
    demands = [(f"buffer {i}", b.byte_offset, itemsize(b.dtype)) for i, b in enumerate(buffers)]
    demands += [
        (f"slot {i}", start + view.byte_offset, itemsize(view.dtype))
        for i, view in enumerate(subject.views)
    ]
    demands += [
        ("the data", start, 4 * (sidecar.quant.family == Family.GROUPED_WORDS)),
        ("the data", start, size if elements == 1 else itemsize(sidecar.dtype_ext.logical_dtype)),
        ("the data", (buffers[0].data or 0) + start, sidecar.tiling.alignment_bytes),
    ]
    for name, offset, alignment in demands:
        if alignment and offset % alignment:
            raise Misaligned("V12", f"{name} must be aligned to {alignment} bytes; copy it")


def _check_buffers_apart(subject: Fields) -> None:
    spans = []
    for index, buffer in enumerate(subject.buffers):
        low, high = span_of(buffer)
        spans.append(((buffer.data or 0) + low, (buffer.data or 0) + high, index))
    if meeting := _first_overlap(spans):
        raise BufferRefOutOfRange("V9", f"buffers {meeting} overlap in memory; copy one of them")
