"""Describing some rows of a packed or quantized Tensor, and how that moves along the rows."""

from math import prod
from typing import Any, NamedTuple

from fdx.core.tensor import Tensor
from fdx.formats import codes
from fdx.formats.buffer_views import view_as
from fdx.formats.codes import Family
from fdx.formats.describe.assembly import Assembly
from fdx.formats.described import restore
from fdx.formats.kind_table import BY_INPUT
from fdx.formats.validate.fields import Fields, blocking, grid, grid_strides, shape_of, stored_unit


class Cut(NamedTuple):
    """Row r starts `r * length // block * step` bytes into a buffer, if that divides evenly."""

    length: int = 0
    block: int = 1
    step: int = 0
    shared: bool = False  # Rows may also start inside a block, if they end inside it too.


def first_rows(tensor: Tensor, count: int, keep_axis: bool) -> tuple[Tensor, list[Cut]] | None:
    """A view of the first `count` rows, and each buffer's Cut. None if rows do not lie together."""
    sidecar: Any = tensor.sidecar
    description, buffers = sidecar.description(), list(sidecar.arrays)
    subject = Assembly(description, buffers).subject  # No consumer can have written to this one.
    quant, shape = subject.sidecar.quant, shape_of(subject.logical)
    length, (elements, size) = prod(shape[1:]), stored_unit(subject)
    is_ggml = quant.family in codes.GGML_FAMILIES
    if len(shape) == 2 and subject.logical.flags & codes.TRANSPOSED:
        return None
    if quant.family == Family.GROUPED_WORDS and quant.pack_order in BY_INPUT:
        return None
    if len(shape) == 1 and (not keep_axis or quant.family == Family.GROUPED_WORDS):
        return None
    if is_ggml and count * length % elements:
        return None

    cuts = [Cut()] * len(buffers)
    buffers[0] = view_as(buffers[0], "uint8", -(-count * length * size // elements))
    cuts[0] = Cut(length, elements, size) if is_ggml else Cut(length * size, elements, 1)
    fields, is_flat = description.get("quant", {}), False
    if quant.family != Family.NONE and not is_ggml:
        cut = _cut_words if quant.family == Family.GROUPED_WORDS else _cut_blocks
        is_flat = cut is _cut_blocks and len(blocking(subject)[0]) < len(shape)
        for index in (quant.scale_buffer, quant.zp_buffer)[: 1 + bool(quant.zp_present)]:
            buffers[index], cuts[index] = cut(subject, index, buffers[index], count, keep_axis)
    if not keep_axis and not is_flat and quant.block_ndim:
        pairs = zip(quant.block_axes[: quant.block_ndim], quant.block_shape, strict=False)
        kept = {axis - 1: block for axis, block in pairs if axis > 0} or {len(shape) - 2: 1}
        fields |= {"block_ndim": len(kept), "block_axes": [*kept], "block_shape": [*kept.values()]}
    description["logical"]["shape"] = [count] * keep_axis + list(shape[1:])
    description.pop("tiling", None)  # Its alignment and its tiles are those of the whole.
    description.pop("extents", None)
    if sidecar.residency.is_mmap_view:
        description["residency"] = {"tier": codes.Tier.DISK_MMAP, "is_mmap_view": 1}
    return restore(description, buffers, False), cuts


def _cut_blocks(
    subject: Fields, index: int, factor: Tensor, count: int, keep_axis: bool
) -> tuple[Tensor, Cut]:
    (shape, block), whole = blocking(subject), shape_of(subject.logical)
    is_flat = len(shape) < len(whole)
    length = prod(whole[1:]) if is_flat else 1
    blocks = grid((count * length, *shape[1:]), block)
    strides = grid_strides(subject.buffers[index], grid(shape, block)) or ()
    dropped = not (keep_axis or is_flat)
    part = view_as(factor, factor.dtype, blocks[dropped:], strides[dropped:])
    return part, Cut(length, block[0], strides[0] * factor.dtype.itemsize, shared=True)


def _cut_words(
    subject: Fields, index: int, factor: Tensor, count: int, _keep_axis: bool
) -> tuple[Tensor, Cut]:
    """A word of zero points holds several rows, and a view can only start at its first."""
    is_scale = index == subject.sidecar.quant.scale_buffer
    rows, groups = 1 if is_scale else 32 // subject.sidecar.dtype_ext.bit_width, factor.shape[1]
    part = view_as(factor, factor.dtype, (-(-count // rows), groups))
    return part, Cut(1, rows, groups * factor.dtype.itemsize)
