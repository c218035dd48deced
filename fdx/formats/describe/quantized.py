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
    """Describe GGML blocks, as a GGUF file stores them.

    Args:
        data: The blocks, as any contiguous array.
        kind: The GGML type, such as `"Q4_K"`.
        shape: The shape of the values, with the blocks along its last axis. By default it follows
            from the rows of `data`.
        dtype: What the values decode to: float32, float16 or bfloat16.

    Returns:
        A `fdx.Tensor` over the same memory, which converts to the decoded values.

    Raises:
        BadArgumentError: The type is unknown.
        ValidationError: The data is not whole blocks of that shape.

    Examples:
        >>> block = np.float16(0.5).tobytes() + bytes(range(32))  # A scale, then 32 codes.
        >>> fdx.to_numpy(fdx.formats.ggml(block, "Q8_0"))[:4].tolist()
        [0.0, 0.5, 1.0, 1.5]
    """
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
    """Describe elements that are narrower than a byte, and have no scale.

    Args:
        data: The stored elements, as any array that is contiguous or has its last two axes swapped.
        element: `"F4"`, `"F6E2M3"`, `"F6E3M2"`, `"I4"`, `"U4"` or `"B1"`. By default it is the
            dtype of `data`.
        shape: The shape of the values, of at most 6 axes. By default it follows from the rows.
        high_first: Whether element 0 is in the high bits of its byte.
        padded: Whether each element has a byte to itself.
        dtype: What the values decode to: float32, float16 or bfloat16.

    Returns:
        A `fdx.Tensor` over the same memory, which converts to the decoded values.

    Raises:
        ValidationError: The data does not fit the element type and the shape.

    Examples:
        >>> fdx.formats.packed(np.uint8([0x21, 0xF3]), "I4").tolist()
        [1.0, 2.0, 3.0, -1.0]
    """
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
    """Describe microscaling (MX) data, in which each value is `element * 2**(scale - 127)`.

    Args:
        data: The stored elements, as for `packed`.
        scales: One E8M0 exponent for each block, as uint8 or float8_e8m0fnu.
        element: The type of an element, such as `"F4"`. By default it is the dtype of `data`.
        shape: The shape of the values. By default it follows from the rows of `data`.
        block: How many elements share a scale.
        axis: The axis along which the blocks run.
        padded: Whether each element has a byte to itself.
        dtype: What the values decode to: float32, float16 or bfloat16.

    Returns:
        A `fdx.Tensor` over the same memory, which converts to the decoded values.

    Raises:
        ValidationError: The data, the scales and the shape do not fit together.

    Examples:
        >>> ones = np.full(16, 0x22, np.uint8)  # The F4 code 2 stands for 1.0.
        >>> fdx.formats.mx(ones, np.uint8([130]), "F4").tolist()[:2]
        [8.0, 8.0]
    """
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
    """Describe values that are `(data - zero_points) * scales`, by tensor, row or column.

    Args:
        data: The stored integers or floats, as for `packed`.
        scales: One scale in all, or one for each row or each column.
        zero_points: They have the shape of the scales. By default there are none.
        per: `"tensor"`, `"token"` (a row) or `"channel"` (a column). It follows from the shape of
            the scales, unless that fits both the rows and the columns.
        element: The type of an element, such as `"I4"`. By default it is the dtype of `data`.
        shape: The shape of the values. By default it follows from the rows of `data`.
        high_first: Whether element 0 is in the high bits of its byte.
        padded: Whether each element has a byte to itself.
        role: A note for consumers: `"activation"`, `"weight"` or `"unspecified"`.
        scale_pair: A note for consumers: `per` for the activations and the weights of a product.
        dtype: What the values decode to: float32, float16 or bfloat16.

    Returns:
        A `fdx.Tensor` over the same memory, which converts to the decoded values.

    Raises:
        ValidationError: The data, the scales and the shape do not fit together.

    Examples:
        >>> fdx.formats.affine(np.int8([[1, 2, 3], [4, 5, 6]]), np.float32([[0.5], [2]])).tolist()
        [[0.5, 1.0, 1.5], [8.0, 10.0, 12.0]]
    """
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
    """Describe values that are `(data - zero_points) * scales`, with a scale for each block.

    Args:
        data: The stored integers or floats, as for `packed`.
        scales: One for each block.
        zero_points: They have the shape of the scales. By default there are none.
        block: The block's length along each axis, or one integer for runs of the flattened data.
        element: The type of an element, such as `"U4"` or `"NF4"`. By default it is the dtype of
            `data`.
        shape: The shape of the values. By default it follows from the rows of `data`.
        codebook: 16 values. If it is given, the data holds 4-bit indices into it.
        high_first: Whether element 0 is in the high bits of its byte.
        padded: Whether each element has a byte to itself.
        dtype: What the values decode to: float32, float16 or bfloat16.

    Returns:
        A `fdx.Tensor` over the same memory, which converts to the decoded values.

    Raises:
        ValidationError: The data, the scales and the blocks do not fit together.

    Examples:
        >>> fdx.formats.block_affine(np.int8([1, 2, 3, 4]), np.float32([1, 10]), block=2).tolist()
        [1.0, 2.0, 30.0, 40.0]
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
    """Describe NVFP4 data: F4 elements, a scale for each block, and one for the whole tensor.

    Args:
        data: The elements, two in each byte.
        scales: One E4M3 scale for each block, as uint8 or float8_e4m3fn.
        global_scale: One float32, by which each block's scale is multiplied.
        shape: The shape of the values. By default it follows from the rows of `data`.
        divide: Divide by `global_scale` instead, as compressed-tensors does.
        block: How many elements share a scale.
        axis: The axis along which the blocks run.
        dtype: What the values decode to: float32, float16 or bfloat16.

    Returns:
        A `fdx.Tensor` over the same memory, which converts to the decoded values.

    Raises:
        ValidationError: The data, the scales and the shape do not fit together.

    Examples:
        >>> ones, two = np.full(8, 0x22, np.uint8), np.uint8([0x40])  # In F4 and in E4M3.
        >>> fdx.formats.nvfp4(ones, two, np.float32([3])).tolist()[:2]
        [6.0, 6.0]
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
    """Describe NormalFloat4 data, in which each value is an entry of the NF4 table times a scale.

    Args:
        data: The 4-bit indices, two in each byte.
        absmax: One scale for each block.
        shape: The shape of the values.
        block: How many elements of the flattened data share a scale.
        high_first: Whether element 0 is in the high bits of its byte, as in bitsandbytes.
        dtype: What the values decode to: float32, float16 or bfloat16.

    Returns:
        A `fdx.Tensor` over the same memory, which converts to the decoded values.

    Raises:
        ValidationError: The data, the scales and the shape do not fit together.

    Examples:
        >>> fdx.formats.nf4(np.full(32, 0xF0, np.uint8), np.float32([2]), 64).tolist()[:2]
        [-2.0, 2.0]
    """
    return block_affine(
        data, absmax, block=block, element="NF4", shape=shape, high_first=high_first, dtype=dtype
    )
