"""Describing the integer layouts of GPTQ, AWQ and compressed-tensors, as they are stored."""

from operator import index

from fdx.core.tensor import Tensor
from fdx.errors import BadArgumentError
from fdx.exchange.calls import to_numpy
from fdx.formats.buffer_views import buffer_of, dense_bytes
from fdx.formats.codes import Element, Family, Packing, PackOrder
from fdx.formats.describe.elements import Stored, block_fields, describe
from fdx.formats.describe.remembering import remembered
from fdx.formats.errors import ScaleShapeMismatch
from fdx.formats.kind_table import BY_INPUT

GPTQ_FORMATS = {"gptq": PackOrder.GPTQ, "gptq_v2": PackOrder.GPTQ_V2}


def gptq(
    qweight: object,
    scales: object,
    qzeros: object,
    g_idx: object = None,
    *,
    bits: int | None = None,
    group_size: int | None = None,
    checkpoint_format: str = "gptq",
    dtype: object = None,
) -> Tensor:
    """Describe a GPTQ layer of 4 or 8 bits, as it is stored.

    Args:
        qweight: The codes, in int32 words packed along the inputs.
        scales: Of the shape `[groups, outputs]`.
        qzeros: The zero points, in int32 words packed along the outputs.
        g_idx: The group of each input. Checking it waits for the data on a GPU.
        bits: 4 or 8. By default it follows from the shapes.
        group_size: The inputs in a group, or -1 for all. It may be left out if there is one group,
            or if it is a power of two.
        checkpoint_format: `"gptq"` stores each zero point less one, and `"gptq_v2"` as it is.
        dtype: What the values decode to. By default it is the type of the scales.

    Returns:
        A `fdx.Tensor` of the shape `[outputs, inputs]` over the same memory.

    Raises:
        BadArgumentError: This is not such a layout, or `group_size` is needed.
        ValidationError: The arrays do not fit together, or `g_idx` names a group that is missing.

    Examples:
        >>> qweight = np.full((1, 8), 0x76543210, np.int32)
        >>> qzeros = np.full((1, 1), 0x77777777, np.int32)  # Each stands for 8.
        >>> fdx.formats.gptq(qweight, np.ones((1, 8), np.float16), qzeros).tolist()[0]
        [-8.0, -7.0, -6.0, -5.0, -4.0, -3.0, -2.0, -1.0]
    """
    if checkpoint_format not in GPTQ_FORMATS:
        raise BadArgumentError(
            f'checkpoint_format is {checkpoint_format!r}; fdx reads "gptq" and "gptq_v2"'
        )
    order = GPTQ_FORMATS[checkpoint_format]
    return _listed(qweight, scales, qzeros, g_idx, order, bits, group_size, dtype)


def awq(
    qweight: object,
    scales: object,
    qzeros: object,
    *,
    group_size: int | None = None,
    dtype: object = None,
) -> Tensor:
    """Describe an AWQ layer of 4 bits in the GEMM layout, as it is stored.

    Args:
        qweight: The codes, in int32 words packed along the outputs.
        scales: Of the shape `[groups, outputs]`.
        qzeros: The zero points, packed as the codes are.
        group_size: As for `gptq`.
        dtype: What the values decode to. By default it is the type of the scales.

    Returns:
        A `fdx.Tensor` of the shape `[outputs, inputs]` over the same memory.

    Raises:
        BadArgumentError: This is not such a layout, or `group_size` is needed.
        ValidationError: The arrays do not fit together.

    Examples:
        >>> qweight, qzeros = np.zeros((128, 2), np.int32), np.zeros((1, 2), np.int32)
        >>> fdx.formats.awq(qweight, np.ones((1, 16), np.float16), qzeros).shape
        (16, 128)
    """
    return _words(qweight, scales, qzeros, None, PackOrder.AWQ, 4, group_size, dtype=dtype)


def pack_quantized(
    weight_packed: object,
    scales: object,
    zero_points: object = None,
    g_idx: object = None,
    *,
    bits: int = 4,
    group_size: int | None = None,
    dtype: object = None,
) -> Tensor:
    """Describe a layer in the `pack-quantized` format of compressed-tensors, as it is stored.

    Args:
        weight_packed: The codes, in int32 words packed along the inputs.
        scales: Of the shape `[outputs, groups]`.
        zero_points: In int32 words packed along the outputs. By default each is the middle code.
        g_idx: As for `gptq`.
        bits: 4 or 8.
        group_size: As for `gptq`.
        dtype: What the values decode to. By default it is the type of the scales.

    Returns:
        A `fdx.Tensor` of the shape `[outputs, inputs]` over the same memory.

    Raises:
        BadArgumentError: This is not such a layout, or `group_size` is needed.
        ValidationError: The arrays do not fit together.

    Examples:
        >>> fdx.formats.pack_quantized(np.int32([[0x76543210]]), np.float32([[1]])).tolist()
        [[-8.0, -7.0, -6.0, -5.0, -4.0, -3.0, -2.0, -1.0]]
    """
    order = PackOrder.PACKED_ROWS
    return _listed(weight_packed, scales, zero_points, g_idx, order, bits, group_size, dtype)


def _listed(
    data: object,
    scales: object,
    zeros: object,
    g_idx: object,
    order: int,
    bits: int | None,
    group_size: int | None,
    dtype: object,
) -> Tensor:
    """The decoder gives NaN for a group that does not exist. Here that can still be an error."""
    scales, groups = buffer_of(scales), None if g_idx is None else buffer_of(g_idx)
    weight = _words(data, scales, zeros, groups, order, bits, group_size, dtype=dtype)
    if groups is not None and groups.size:
        count, found = scales.shape[order not in BY_INPUT], to_numpy(groups)
        worst = found.view("uint32").argmax()  # A negative index counts as a large one.
        if not 0 <= found[worst] < count:
            raise ScaleShapeMismatch(
                "V6", f"g_idx[{worst}] is {found[worst]}, and the scales have {count} groups"
            )
    return weight


def _group_size(given: int | None, inputs: int, count: int) -> int:
    """192 inputs in 2 groups may be groups of 96, or of 128 with a short one at the end."""
    if given is not None and index(given) != -1:
        return index(given)
    size, rest = divmod(inputs, max(count, 1))
    if given is None and count > 1 and (rest or size & (size - 1)):
        raise BadArgumentError(f"{inputs} inputs in {count} groups: give group_size")
    return (size if given is None else inputs) or 8


@remembered("data", "scales", "zeros", "groups")
def _words(
    data: object,
    scales: object,
    zeros: object,
    groups: object,
    order: int,
    bits: int | None,
    group_size: int | None,
    *,
    dtype: object,
) -> Tensor:
    words, by_input = buffer_of(data), order in BY_INPUT
    factors = [buffer_of(scales), *([buffer_of(zeros)] if by_input or zeros is not None else [])]
    if words.dtype != "int32" or any(array.ndim != 2 for array in (words, *factors)):
        shapes = " and ".join(str(factor.shape) for factor in factors)
        raise BadArgumentError(
            f"the weight is {words.dtype} of the shape {words.shape}, with factors of {shapes}; "
            "this layout has matrices, and its weight is int32"
        )
    rows, columns = words.shape
    if bits is None and by_input:  # GPTQ's zero points are packed along the outputs.
        bits = 32 * factors[1].shape[1] // max(columns, 1)
    if bits is None or bits not in (4, 8):
        raise BadArgumentError(f"the codes have {bits} bits, and fdx reads 4 or 8")
    each, bits = 32 // index(bits), index(bits)
    shape = (rows * each, columns) if order in GPTQ_FORMATS.values() else (rows, columns * each)
    axis = 0 if by_input else 1
    group = _group_size(group_size if groups is None else -1, shape[axis], factors[0].shape[axis])
    ext = {"logical_dtype": Element.U4 if bits == 4 else Element.U8, "bit_width": bits, "lanes": 1}
    ext["packing"] = Packing.DENSE_SUBBYTE if bits == 4 else Packing.BYTE_ALIGNED
    quant = {"family": Family.GROUPED_WORDS, "pack_order": order, **block_fields({axis: group})}
    return describe(
        Stored(dense_bytes(words), shape, by_input, ext),
        factors[0].dtype if dtype is None else dtype,
        quant,
        factors,
        extra=None if groups is None else buffer_of(groups),
    )
