"""Describing packed and quantized data."""

from collections.abc import Sequence
from math import prod
from operator import index
from typing import Any, NamedTuple

from fdx.core.dtypes import as_dtype
from fdx.core.tensor import Tensor
from fdx.errors import BadArgumentError
from fdx.formats import buffer_views, codes
from fdx.formats.buffer_views import buffer_of, read_shape
from fdx.formats.codes import Element, Family, Granularity, Packing, Placement, Role, member
from fdx.formats.describe.assembly import dtype_code
from fdx.formats.described import rebuild
from fdx.formats.errors import CapacityNotBacked, ScaleShapeMismatch
from fdx.formats.validate.fields import Shape, grid, row_major

ShapeLike = int | Sequence[int]


class _Stored(NamedTuple):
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


def _check_rows(tensor: Tensor, shape: Shape, item_bytes: int) -> None:
    """Data that comes in rows, and not as a list of items, must have the rows of the shape."""
    rows = tensor.shape[:-1]
    is_list = tensor.shape[-1:] == (1,) or prod(tensor.shape[-1:]) == item_bytes
    if prod(rows) > 1 and prod(rows) != prod(shape[:-1]) and (not item_bytes or not is_list):
        raise CapacityNotBacked(
            "V8",
            f"the data has {prod(rows)} rows in memory, and the shape has {prod(shape[:-1])}; give "
            "the shape outermost axis first, or flatten contiguous data",
        )


def _read_stored(
    array: object, element: object, shape: ShapeLike | None, padded: bool, high_first: bool
) -> _Stored:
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
        _check_rows(tensor, stored, 0 if transposed else 1)
    packing = Packing.BYTE_ALIGNED if padded or bits >= 8 else Packing.DENSE_SUBBYTE
    ext = {"logical_dtype": code, "bit_width": bits, "packing": packing, "lanes": 1}
    return _Stored(data, stored, transposed, ext | {"sub_byte_bit_order": int(high_first)})


def _describe(
    stored: _Stored,
    dtype: object,
    quant: dict[str, Any] | None = None,
    factors: Sequence[Tensor] = (),
    codebook: Sequence[float] = (),
) -> Tensor:
    """`factors` are the scales, and then the zero points if there are any."""
    logical = {"shape": stored.shape, "transposed": stored.transposed, "codebook": codebook}
    description = {
        "dtype_ext": stored.dtype_ext,
        "logical": logical | {"dtype": as_dtype(dtype).name},
        "buffers": [{"role": Role(role)} for role in range(1 + len(factors))],
    }
    if quant is not None:
        for number, (name, factor) in enumerate(zip(("scale", "zp"), factors, strict=False), 1):
            quant[f"{name}_present"], quant[f"{name}_buffer"] = 1, number
            quant[f"{name}_dtype"] = dtype_code(factor.dtype)
        description["quant"] = {"scale_placement": Placement.SEPARATE_BUFFER} | quant
    return rebuild(description, [stored.data, *factors])


def _factors(stored: _Stored, scales: object, zero_points: object = None) -> list[Tensor]:
    factors = [buffer_of(array) for array in (scales, zero_points)[: 1 + (zero_points is not None)]]
    if not stored.transposed:
        return factors
    ndim = len(stored.shape)
    if ndim > 2 and any(factor.ndim != ndim and factor.size > 1 for factor in factors):
        raise BadArgumentError(f"the data is transposed, so its scales need all {ndim} axes")
    return list(map(_transpose, factors))


def ggml(
    data: object, kind: object, shape: ShapeLike | None = None, *, dtype: object = "float32"
) -> Tensor:
    """GGML blocks of a type such as "Q4_K". `shape` is row-major, with the blocks along its end."""
    code = member(codes.Ggml, kind, "GGML type")
    elements, size = codes.GGML_BLOCKS[code]
    tensor = buffer_of(data)
    if shape is None:
        blocks, rest = divmod(prod(tensor.shape[-1:]) * tensor.dtype.itemsize, size)
        if rest:
            raise CapacityNotBacked(
                "V8", f"rows of {tensor.shape} are not whole {code.name} blocks of {size} bytes"
            )
        shape = (*tensor.shape[:-1], blocks * elements)
    shape = read_shape(shape)
    _check_rows(tensor, shape, size)
    ext = {"bit_width": 8 * size // elements, "packing": Packing.GGML_BLOCK, "lanes": 1}
    quant = {
        "family": Family.GGML_BLOCK,
        "ggml_dtype": code,
        "pack_order": codes.PackOrder.GGML_NATIVE,
        "scale_present": int(elements > 1),
        "scale_placement": Placement.INLINE,
        "scale_buffer": codes.BUFFER_INLINE,
        **_blocks({max(len(shape) - 1, 0): elements}),
    }
    return _describe(_Stored(buffer_views.dense_bytes(tensor), shape, False, ext), dtype, quant)


def packed(
    data: object,
    element: object = None,
    shape: ShapeLike | None = None,
    *,
    high_first: bool = False,
    padded: bool = False,
    dtype: object = "float32",
) -> Tensor:
    """Unscaled F4, F6E2M3, F6E3M2, I4, U4 or B1 elements, with no gaps unless `padded`."""
    return _describe(_read_stored(data, element, shape, padded, high_first), dtype)


def _blocks(lengths: dict[int, int]) -> dict[str, Any]:
    return {
        "block_ndim": len(lengths),
        "block_axes": list(lengths),
        "block_shape": list(lengths.values()),
    }


def _blocks_along(stored: _Stored, block: Shape) -> dict[str, Any]:
    """`block` has a length for each logical axis."""
    if len(block) != len(stored.shape):
        raise BadArgumentError(f"block is {block}; give one length for each of the axes")
    block = _swapped(block) if stored.transposed else block
    lengths = {axis: length for axis, length in enumerate(block) if length != 1}
    return _blocks(lengths or {max(len(block) - 1, 0): 1})


def mx(
    data: object,
    scales: object,
    element: object = None,
    shape: ShapeLike | None = None,
    *,
    block: int = 32,
    axis: int = -1,
    padded: bool = False,
    dtype: object = "float32",
) -> Tensor:
    """Elements that share one E8M0 scale, a power of two, for each block along an axis."""
    stored = _read_stored(data, element, shape, padded, False)
    (exponents,), ndim = _factors(stored, scales), len(stored.shape)
    if exponents.dtype == "uint8":
        exponents = buffer_views.view_as(
            exponents, "float8_e8m0fnu", exponents.shape, exponents.strides
        )
    if stored.dtype_ext["packing"] == Packing.DENSE_SUBBYTE:
        stored.dtype_ext["packing"] = Packing.MX_BLOCK
    if not -ndim <= index(axis) < ndim:
        raise BadArgumentError(f"axis is {axis}, and the data has {ndim} axes")
    lengths = read_shape([block if other == axis % ndim else 1 for other in range(ndim)])
    quant = {"family": Family.MX, "scale_granularity": Granularity.PER_BLOCK}
    exponents = _on_grid(exponents, stored.shape, lengths, stored.transposed)
    return _describe(stored, dtype, quant | _blocks_along(stored, lengths), [exponents])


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


def _granularity(shape: Shape, scales: Tensor) -> Granularity:
    if scales.size == 1:
        return Granularity.PER_TENSOR
    rows, columns = shape[:-1], shape[-1:]
    by_token = scales.shape in ((*rows, 1), rows, (prod(rows),))
    by_channel = scales.shape[-1:] == columns == (scales.size,)
    if by_token == by_channel:
        raise ScaleShapeMismatch(
            "V6",
            f"scales of the shape {scales.shape} fit {'both' if by_token else 'neither of'} the "
            f'rows and the columns of {shape}; give one for each, and say per="token" or "channel"',
        )
    return Granularity.PER_TOKEN if by_token else Granularity.PER_CHANNEL


def affine(
    data: object,
    scales: object,
    zero_points: object = None,
    *,
    per: object = None,
    element: object = None,
    shape: ShapeLike | None = None,
    high_first: bool = False,
    padded: bool = False,
    role: object = "unspecified",
    scale_pair: tuple[object, object] = ("tensor", "tensor"),
    dtype: object = "float32",
) -> Tensor:
    """(data - zero_points) * scales, with one scale per "tensor", "token" (row) or "channel"."""
    stored = _read_stored(data, element, shape, padded, high_first)
    factors = _factors(stored, scales, zero_points)
    if per is None:
        grain = _granularity(stored.shape, factors[0])
    else:
        grain = member(Granularity, per, "granularity", "per")
        if stored.transposed and grain in (Granularity.PER_TOKEN, Granularity.PER_CHANNEL):
            if len(stored.shape) > 2:
                raise BadArgumentError("per= cannot apply to a transposed batch; use block_affine")
            grain = Granularity(Granularity.PER_TOKEN + Granularity.PER_CHANNEL - grain)
    is_integer = stored.dtype_ext["logical_dtype"] in codes.INTEGERS
    activations, weights = (member(Granularity, one, "granularity", "per") for one in scale_pair)
    quant = {
        "family": Family.AFFINE_INT if is_integer else Family.AFFINE_FLOAT,
        "scale_granularity": grain,
        "scale_pair_act": activations,
        "scale_pair_weight": weights,
        "role": member(codes.Operand, role, "role"),
    }
    return _describe(stored, dtype, quant, factors)


def block_affine(
    data: object,
    scales: object,
    zero_points: object = None,
    *,
    block: ShapeLike,
    element: object = None,
    shape: ShapeLike | None = None,
    codebook: Sequence[float] | None = None,
    high_first: bool = False,
    padded: bool = False,
    dtype: object = "float32",
) -> Tensor:
    """(data - zero_points) * scales, with one scale for each block.

    `block` is a length for each axis, or one integer for runs of the flattened data.
    `element` may also be "NF4". With a `codebook` of 16 values, the data holds 4-bit indices.
    """
    is_nf4 = isinstance(element, str) and element.strip().lower() == "nf4"
    if is_nf4 or codebook is not None:
        element = Element.F4 if codebook is None else Element.CODEBOOK4
    stored = _read_stored(data, element, shape, padded, high_first)
    if stored.dtype_ext["logical_dtype"] == Element.F4 and not is_nf4:
        # In this family, FDX takes the code F4 to mean NF4.
        stored.dtype_ext["logical_dtype"], codebook = Element.CODEBOOK4, codes.E2M1
    table = [] if codebook is None else [float(value) for value in codebook]
    if stored.dtype_ext["logical_dtype"] == Element.CODEBOOK4 and len(table) != 16:
        raise BadArgumentError(f"the codebook has {len(table)} values; it must have 16")
    factors, lengths = _factors(stored, scales, zero_points), read_shape(block)
    if isinstance(block, Sequence) or len(lengths) != 1:
        blocks = _blocks_along(stored, lengths)
        factors = [_on_grid(one, stored.shape, lengths, stored.transposed) for one in factors]
    elif stored.transposed:
        raise BadArgumentError("the data is transposed; give a block length for each axis")
    else:
        blocks = _blocks({0: lengths[0]})
        factors = [_flat(factor) for factor in factors]
    return _describe(stored, dtype, {"family": Family.AFFINE_BLOCK} | blocks, factors, table)


def _flat(factor: Tensor) -> Tensor:
    if factor.ndim == 1:
        return factor
    return buffer_views.view_as(buffer_views.dense_bytes(factor), factor.dtype, factor.size)


def nf4(
    data: object,
    absmax: object,
    shape: ShapeLike,
    *,
    block: int = 64,
    high_first: bool = False,
    dtype: object = "float32",
) -> Tensor:
    """NormalFloat4 indices, with one scale for each run of `block` flattened elements."""
    return block_affine(
        data, absmax, block=block, element="NF4", shape=shape, high_first=high_first, dtype=dtype
    )
