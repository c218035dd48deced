"""What the validators look at, and the arithmetic on shapes that several of them need."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from fdx.formats.codes import (
    BITS,
    GGML_BLOCKS,
    GGML_FAMILIES,
    SIDECAR_AXES,
    Family,
    Granularity,
    Packing,
    Role,
)
from fdx.formats.sidecar_structs import FDXLogical, FDXSidecar

Shape = tuple[int, ...]


class Base(NamedTuple):
    """A DLTensor's fields. `shape` and `strides` are None for NULL."""

    data: int
    byte_offset: int
    device: tuple[int, int]
    dtype: tuple[int, int, int]
    ndim: int
    shape: Shape | None
    strides: Shape | None


class Fields(NamedTuple):
    sidecar: FDXSidecar
    base: Base
    logical: FDXLogical

    @property
    def buffers(self) -> list[Any]:
        return _entries(self.sidecar.buffers, self.sidecar.buffers_count)

    @property
    def extents(self) -> list[Any]:
        return _entries(self.sidecar.extents, self.sidecar.extents_count)

    @property
    def views(self) -> list[Any]:
        return _entries(self.sidecar.views, self.sidecar.views_count)

    @property
    def paged_extents(self) -> list[Any]:
        gather = self.sidecar.gather
        return list(gather.logical_extents[: gather.logical_extents_count]) if gather.kind else []

    @property
    def extra_buffer(self) -> int:
        """The index of the buffer with the role AUX, or 0 if there is none."""
        return next((i for i, buffer in enumerate(self.buffers) if buffer.role == Role.AUX), 0)

    @property
    def base_shape(self) -> Shape:
        return self.base.shape or ()

    @property
    def base_itemsize(self) -> int:
        return self.base.dtype[1] * self.base.dtype[2] // 8


def _entries(pointer: Any, count: int) -> list[Any]:
    """Slicing a ctypes pointer crashes if an allocation fails."""
    return [pointer[index] for index in range(count)]


def shape_of(part: Any) -> Shape:
    return tuple(part.shape[: min(part.ndim, SIDECAR_AXES)])


def strides_of(part: Any) -> Shape:
    return tuple(part.strides[: min(part.ndim, SIDECAR_AXES)])


def itemsize(code: int) -> int:
    """0 for a code that is unknown, or narrower than a byte."""
    return BITS.get(code, 0) // 8


def row_major(shape: Sequence[int]) -> Shape:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def span(shape: Sequence[int], strides: Sequence[int], size: int) -> tuple[int, int]:
    """The touched bytes [low, high), counted from the first element."""
    if 0 in shape:
        return 0, 0
    reaches = [(extent - 1) * stride * size for extent, stride in zip(shape, strides, strict=True)]
    return sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0) + size


def span_of(part: Any) -> tuple[int, int]:
    """The touched bytes of a buffer or a slot, counted as its byte_offset is."""
    low, high = span(shape_of(part), strides_of(part), itemsize(part.dtype))
    return part.byte_offset + low, part.byte_offset + high


def stored_unit(subject: Fields) -> tuple[int, int]:
    """A count of elements, and the whole bytes that they take."""
    quant, ext = subject.sidecar.quant, subject.sidecar.dtype_ext
    if quant.family in GGML_FAMILIES:
        return GGML_BLOCKS[quant.ggml_dtype]
    return 8, max(ext.bit_width, 8) if ext.packing == Packing.BYTE_ALIGNED else ext.bit_width


def blocking(subject: Fields) -> tuple[Shape, Shape]:
    """The shape that the scales divide up, and the block that one scale covers."""
    quant, shape = subject.sidecar.quant, shape_of(subject.logical)
    if quant.family in (Family.AFFINE_INT, Family.AFFINE_FLOAT):
        whole = tuple(max(extent, 1) for extent in shape)
        if quant.scale_granularity == Granularity.PER_TOKEN:
            return shape, (1,) * len(shape[:-1]) + whole[-1:]
        if quant.scale_granularity == Granularity.PER_CHANNEL:
            return shape, whole[:-1] + (1,) * len(shape[-1:])
        return (prod(shape),), (max(prod(shape), 1),)
    lengths = dict(zip(quant.block_axes[: quant.block_ndim], quant.block_shape, strict=False))
    if list(lengths) == [0] and subject.buffers[quant.scale_buffer].ndim <= 1:
        shape = (prod(shape),)
    return shape, tuple(lengths.get(axis, 1) for axis in range(len(shape)))


def grid(shape: Shape, block: Shape) -> Shape:
    """The count of blocks along each axis."""
    return tuple(-(-extent // length) for extent, length in zip(shape, block, strict=True))


def grid_strides(buffer: Any, blocks: Shape) -> Shape | None:
    """The buffer's step along each axis of the grid, or None if it has another shape."""
    shape, strides = shape_of(buffer), strides_of(buffer)
    if shape == blocks:
        return strides
    if prod(blocks) == 0:
        return (0,) * len(blocks)
    if prod(shape) != prod(blocks) or len(shape) == len(blocks):
        return None
    long_axes = [axis for axis, extent in enumerate(shape) if extent > 1]
    if len(shape) == 1 or not long_axes:
        return tuple(step * sum(strides) for step in row_major(blocks))
    if [shape[axis] for axis in long_axes] != [extent for extent in blocks if extent > 1]:
        return None
    steps = iter(strides[axis] for axis in long_axes)
    return tuple(next(steps) if extent > 1 else 0 for extent in blocks)
