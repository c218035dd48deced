"""Describing several named arrays that share one allocation."""

from collections.abc import Mapping, Sequence
from operator import index
from typing import Any, NamedTuple

from fdx.core.dtypes import as_dtype
from fdx.core.tensor import Tensor
from fdx.formats import buffer_views
from fdx.formats.codes import Role
from fdx.formats.describe.assembly import dtype_code
from fdx.formats.described import rebuild
from fdx.formats.errors import BundleOverlap, StrideRangeOutOfBounds
from fdx.formats.validate.fields import row_major, span


class Slot(NamedTuple):
    """Where one array of a bundle lies.

    Attributes:
        dtype: Its element type.
        shape: The length of each axis, or one length.
        offset: In bytes. By default it is the first aligned one after the previous slot.
        strides: In elements. By default the layout is row-major.
    """

    dtype: object
    shape: int | Sequence[int]
    offset: int | None = None
    strides: Sequence[int] | None = None


def bundle(data: object, slots: Mapping[str, Slot | tuple[Any, ...]]) -> Tensor:
    """Describe one block of memory that holds several named arrays.

    Args:
        data: The memory, as any contiguous array.
        slots: For each name, a `Slot` or a tuple of its fields.

    Returns:
        A `fdx.Tensor` over the same memory. Its `sidecar.slot(name)` gives one of the arrays.

    Raises:
        ValidationError: There are no slots, or one leaves the memory or overlaps another.

    Examples:
        >>> slots = {"logits": ("float32", (2, 4)), "best": ("int64", 2)}
        >>> outputs = fdx.formats.bundle(np.zeros(48, np.uint8), slots)
        >>> outputs.sidecar.slot("best").tolist()
        [0, 0]
    """
    if not slots:
        raise BundleOverlap("V10", "a bundle needs at least one slot")
    entries, end = [], 0
    for name, given in slots.items():
        slot = Slot(*given)
        shape, size = buffer_views.read_shape(slot.shape), as_dtype(slot.dtype).itemsize
        strides = row_major(shape) if slot.strides is None else tuple(map(index, slot.strides))
        if len(strides) != len(shape):
            raise StrideRangeOutOfBounds("V13", f"slot {name!r} needs one stride for each axis")
        offset = end + -end % size if slot.offset is None else index(slot.offset)
        count = span(shape, strides, 1)[1]
        end = offset + count * size
        place = {"byte_offset": offset, "len_elements": count, "dtype": dtype_code(slot.dtype)}
        entries.append(
            {"name": name, "ndim": len(shape), "shape": shape, "strides": strides} | place
        )
    memory = buffer_views.dense_bytes(buffer_views.buffer_of(data))
    return rebuild({"views": entries, "buffers": [{"role": Role.DATA}]}, [memory])
