"""Reading stored elements and their scales, and putting their description together."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from fdx.core.dtypes import as_dtype
from fdx.core.tensor import Tensor
from fdx.errors import BadArgumentError
from fdx.formats import buffer_views, codes
from fdx.formats.buffer_views import buffer_of, read_shape
from fdx.formats.codes import Element, Packing, Placement, Role, member
from fdx.formats.describe.assembly import dtype_code
from fdx.formats.described import rebuild
from fdx.formats.errors import CapacityNotBacked, ScaleShapeMismatch
from fdx.formats.validate.fields import Shape, grid, row_major

ShapeLike = int | Sequence[int]


class Stored(NamedTuple):
    """Elements in the order of their memory."""

    data: Tensor  # A row of bytes.
    shape: Shape
    transposed: bool
    dtype_ext: dict[str, int]


def _swapped(axes: Shape) -> Shape:
    return (*axes[:-2], *reversed(axes[-2:]))


def _transpose(tensor: Tensor) -> Tensor:
    return buffer_views.view_as(
        tensor, tensor.dtype, _swapped(tensor.shape), _swapped(tensor.strides)
    )


def _element(value: object) -> int:
    if isinstance(value, Element):
        return value
    try:
        return member(Element, value, "element type")
    except BadArgumentError:
        return dtype_code(as_dtype(value).name.removesuffix("_x2"))


def check_rows(tensor: Tensor, shape: Shape, item_bytes: int) -> None:
    """Data that comes in rows, and not as a list of items, must have the rows of the shape."""
    rows = tensor.shape[:-1]
    is_list = tensor.shape[-1:] == (1,) or prod(tensor.shape[-1:]) == item_bytes
    if prod(rows) > 1 and prod(rows) != prod(shape[:-1]) and (not item_bytes or not is_list):
        raise CapacityNotBacked(
            "V8",
            f"the data has {prod(rows)} rows in memory, and the shape has {prod(shape[:-1])}; give "
            "the shape outermost axis first, or flatten contiguous data",
        )


def read_stored(
    array: object, element: object, shape: ShapeLike | None, padded: bool, high_first: bool
) -> Stored:
    tensor = buffer_of(array)
    transposed = not buffer_views.is_row_major(tensor) and buffer_views.is_row_major(
        _transpose(tensor)
    )
    if transposed:
        tensor = _transpose(tensor)
    data = buffer_views.dense_bytes(tensor)
    code = _element(tensor.dtype if element is None else element)
    bits, padded = codes.BITS[code], padded or buffer_views.is_padded(tensor)
    if shape is None:
        held = 8 if buffer_views.is_padded(tensor) else tensor.dtype.bits * tensor.dtype.lanes
        count, rest = divmod(prod(tensor.shape[-1:]) * held, max(bits, 8) if padded else bits)
        if rest or (transposed and count != tensor.shape[-1]):
            raise BadArgumentError("the data's rows do not show how it is packed; give the shape")
        stored = (*tensor.shape[:-1], count) if tensor.ndim or count > 1 else ()
    else:
        stored = _swapped(read_shape(shape)) if transposed else read_shape(shape)
        check_rows(tensor, stored, 0 if transposed else 1)
    packing = Packing.BYTE_ALIGNED if padded or bits >= 8 else Packing.DENSE_SUBBYTE
    ext = {"logical_dtype": code, "bit_width": bits, "packing": packing, "lanes": 1}
    return Stored(data, stored, transposed, ext | {"sub_byte_bit_order": int(high_first)})


def describe(
    stored: Stored,
    dtype: object,
    quant: dict[str, Any] | None = None,
    factors: Sequence[Tensor] = (),
    codebook: Sequence[float] = (),
    extra: Tensor | None = None,
) -> Tensor:
    """`factors` are the scales, and then the zero points if there are any."""
    extras = [] if extra is None else [extra]
    roles = [*map(Role, range(1 + len(factors))), *[Role.AUX] * len(extras)]
    logical = {"shape": stored.shape, "transposed": stored.transposed, "codebook": codebook}
    description = {
        "dtype_ext": stored.dtype_ext,
        "logical": logical | {"dtype": as_dtype(dtype).name},
        "buffers": [{"role": role} for role in roles],
    }
    if quant is not None:
        for number, (name, factor) in enumerate(zip(("scale", "zp"), factors, strict=False), 1):
            quant[f"{name}_present"], quant[f"{name}_buffer"] = 1, number
            quant[f"{name}_dtype"] = dtype_code(factor.dtype)
        description["quant"] = {"scale_placement": Placement.SEPARATE_BUFFER} | quant
    return rebuild(description, [stored.data, *factors, *extras])


def read_factors(stored: Stored, scales: object, zero_points: object = None) -> list[Tensor]:
    factors = [buffer_of(array) for array in (scales, zero_points)[: 1 + (zero_points is not None)]]
    if not stored.transposed:
        return factors
    ndim = len(stored.shape)
    if ndim > 2 and any(factor.ndim != ndim and factor.size > 1 for factor in factors):
        raise BadArgumentError(f"the data is transposed, so its scales need all {ndim} axes")
    return list(map(_transpose, factors))


def block_fields(lengths: dict[int, int]) -> dict[str, Any]:
    return {
        "block_ndim": len(lengths),
        "block_axes": list(lengths),
        "block_shape": list(lengths.values()),
    }


def blocks_and_factors(
    stored: Stored, block: Shape, factors: list[Tensor]
) -> tuple[dict[str, Any], list[Tensor]]:
    """Whole blocks along the last axis are also runs of the flattened data. That form is chosen,
    since FDX v1 has no logical shape, and so its readers can check no other."""
    blocks = _blocks_along(stored, block)
    factors = [_on_grid(factor, stored.shape, block, stored.transposed) for factor in factors]
    length = blocks["block_shape"][0]
    if blocks["block_axes"] == [len(block) - 1] and length and stored.shape[-1] % length == 0:
        counts = (*stored.shape[:-1], stored.shape[-1] // length)
        if all(one.shape == counts and buffer_views.is_row_major(one) for one in factors):
            return block_fields({0: length}), list(map(flat, factors))
    return blocks, factors


def _blocks_along(stored: Stored, block: Shape) -> dict[str, Any]:
    """`block` has a length for each logical axis."""
    if len(block) != len(stored.shape):
        raise BadArgumentError(f"block is {block}; give one length for each of the axes")
    block = _swapped(block) if stored.transposed else block
    lengths = {axis: length for axis, length in enumerate(block) if length != 1}
    return block_fields(lengths or {max(len(block) - 1, 0): 1})


def _on_grid(factor: Tensor, shape: Shape, block: Shape, transposed: bool) -> Tensor:
    """A flat buffer with a block on axis 0 alone would be read as blocks of the flat data."""
    block = _swapped(block) if transposed else block
    if factor.ndim > 1 or len(block) != len(shape) or min(block, default=0) < 1:
        return factor
    blocks = grid(shape, block)
    if prod(blocks) != factor.size:
        raise ScaleShapeMismatch(
            "V6", f"there are {factor.size} scales or zero points, and the blocks need {blocks}"
        )
    order = _swapped(row_major(_swapped(blocks))) if transposed else row_major(blocks)
    steps = [step * sum(factor.strides) for step in order]
    return buffer_views.view_as(factor, factor.dtype, blocks, steps)


def flat(factor: Tensor) -> Tensor:
    if factor.ndim == 1:
        return factor
    return buffer_views.view_as(buffer_views.dense_bytes(factor), factor.dtype, factor.size)
