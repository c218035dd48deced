"""Describing packed and quantized data."""

from collections.abc import Sequence
from math import prod
from operator import index
from typing import Any

from fdx.core.tensor import Tensor
from fdx.errors import BadArgumentError
from fdx.formats import buffer_views, codes
from fdx.formats.buffer_views import buffer_of, read_shape
from fdx.formats.codes import Element, Family, Granularity, Packing, Placement, member
from fdx.formats.describe.elements import (
    ShapeLike,
    Stored,
    block_fields,
    blocks_and_factors,
    check_rows,
    describe,
    flat,
    read_factors,
    read_stored,
)
from fdx.formats.describe.remembering import remembered
from fdx.formats.errors import CapacityNotBacked, ScaleShapeMismatch
from fdx.formats.validate.fields import Shape


@remembered("data")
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
    check_rows(tensor, shape, size)
    quant = {
        "family": codes.ggml_family(code),
        "ggml_dtype": code,
        "pack_order": codes.PackOrder.GGML_NATIVE,
        "scale_present": int(elements > 1),
        "scale_placement": Placement.INLINE,
        "scale_buffer": codes.BUFFER_INLINE,
        **block_fields({max(len(shape) - 1, 0): elements}),
    }
    return describe(Stored(buffer_views.dense_bytes(tensor), shape, False, {}), dtype, quant)


@remembered("data")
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
    return describe(read_stored(data, element, shape, padded, high_first), dtype)


def _along(axis: int, block: int, ndim: int) -> Shape:
    """The block's length along each axis."""
    if not -ndim <= index(axis) < ndim:
        raise BadArgumentError(f"axis is {axis}, and the data has {ndim} axes")
    return read_shape([block if other == axis % ndim else 1 for other in range(ndim)])


@remembered("data", "scales")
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
    stored = read_stored(data, element, shape, padded, False)
    (exponents,), ndim = read_factors(stored, scales), len(stored.shape)
    if exponents.dtype == "uint8":
        exponents = buffer_views.view_as(
            exponents, "float8_e8m0fnu", exponents.shape, exponents.strides
        )
    if stored.dtype_ext["packing"] == Packing.DENSE_SUBBYTE:
        stored.dtype_ext["packing"] = Packing.MX_BLOCK
    lengths = _along(axis, block, ndim)
    quant = {"family": Family.MX, "scale_granularity": Granularity.PER_BLOCK}
    blocks, factors = blocks_and_factors(stored, lengths, [exponents])
    return describe(stored, dtype, quant | blocks, factors)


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


@remembered("data", "scales", "zero_points")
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
    stored = read_stored(data, element, shape, padded, high_first)
    factors = read_factors(stored, scales, zero_points)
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
    return describe(stored, dtype, quant, factors)


@remembered("data", "scales", "zero_points")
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
    stored = read_stored(data, element, shape, padded, high_first)
    if stored.dtype_ext["logical_dtype"] == Element.F4 and not is_nf4:
        # In this family, FDX takes the code F4 to mean NF4.
        stored.dtype_ext["logical_dtype"], codebook = Element.CODEBOOK4, codes.E2M1
    table = [] if codebook is None else [float(value) for value in codebook]
    if stored.dtype_ext["logical_dtype"] == Element.CODEBOOK4 and len(table) != 16:
        raise BadArgumentError(f"the codebook has {len(table)} values; it must have 16")
    factors, lengths = read_factors(stored, scales, zero_points), read_shape(block)
    if isinstance(block, Sequence) or len(lengths) != 1:
        blocks, factors = blocks_and_factors(stored, lengths, factors)
    elif stored.transposed:
        raise BadArgumentError("the data is transposed; give a block length for each axis")
    else:
        blocks = block_fields({0: lengths[0]})
        factors = [flat(factor) for factor in factors]
    return describe(stored, dtype, {"family": Family.AFFINE_BLOCK} | blocks, factors, table)


@remembered("data", "scales", "other")
def block_formula(
    data: object,
    scales: object,
    other: object,
    *,
    family: Family,
    block: Shape,
    element: object = None,
    shape: ShapeLike | None = None,
    dtype: object,
) -> Tensor:
    """Blocks in one of fdx's own families. `other` is the offsets, or the tensor's own scale."""
    stored, has_offsets = (
        read_stored(data, element, shape, False, False),
        family is Family.BLOCK_OFFSET,
    )
    factors = read_factors(stored, scales, other if has_offsets else None)
    blocks, factors = blocks_and_factors(stored, read_shape(block), factors)
    extra = None if has_offsets else buffer_of(other)
    return describe(stored, dtype, {"family": family} | blocks, factors, extra=extra)


@remembered("data", "scales", "global_scale")
def nvfp4(
    data: object,
    scales: object,
    global_scale: object = None,
    shape: ShapeLike | None = None,
    *,
    divide: bool = False,
    block: int = 16,
    axis: int = -1,
    dtype: object = "float32",
) -> Tensor:
    """F4 elements, with an E4M3 scale for each block and one float32 for the whole tensor.

    Each block's scale is multiplied by `global_scale`, or with `divide` divided by it.
    """
    factor, ndim = (
        buffer_of(scales),
        buffer_of(data).ndim if shape is None else len(read_shape(shape)),
    )
    if factor.dtype == "uint8":
        factor = buffer_views.view_as(factor, "float8_e4m3fn", factor.shape, factor.strides)
    options: dict[str, Any] = {"element": "F4", "shape": shape, "dtype": dtype}
    options["block"] = _along(axis, block, ndim)
    if global_scale is None:
        return block_affine(data, factor, **options)
    family = Family.BLOCK_OVER_GLOBAL if divide else Family.BLOCK_TIMES_GLOBAL
    return block_formula(data, factor, global_scale, family=family, **options)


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
