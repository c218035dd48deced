"""The weights of bitsandbytes, in 4 and in 8 bits."""

from importlib import import_module
from math import prod
from typing import Any

from fdx.core.tensor import Tensor
from fdx.errors import HiddenMeaningError
from fdx.formats import buffer_views
from fdx.formats.codes import Family
from fdx.formats.describe import quantized
from fdx.formats.errors import cannot_describe


def four_bits(weight: Any, state: Any, dtype: object) -> Tensor:
    if state.quant_type not in ("nf4", "fp4"):
        raise cannot_describe(state, f"the type {state.quant_type!r}")
    codes, absmax, shape, own = weight.data, state.absmax, tuple(state.shape), state.dtype
    if getattr(state, "packing_format_for_cpu", False):
        codes, absmax, own = _in_row_order(codes, state), absmax.T.flatten(), state.original_dtype
    elif state.nested:  # FDX has no scales of scales, so the absmax alone is expanded.
        functional = import_module("bitsandbytes.functional")
        absmax = (functional.dequantize_blockwise(absmax, state.state2) + state.offset).float()
    stored = buffer_views.buffer_of(codes)
    if stored.ndim == 2 and stored.shape[0] == 1 and stored.size > 1:
        raise cannot_describe(state, "a transposed weight")
    # A wide quant_storage pads the end.
    data = buffer_views.view_as(buffer_views.dense_bytes(stored), "uint8", (prod(shape) + 1) // 2)
    return quantized.block_affine(
        data,
        absmax,
        block=state.blocksize,
        element="NF4" if state.quant_type == "nf4" else None,
        codebook=None if state.quant_type == "nf4" else state.code.tolist(),
        shape=shape,
        high_first=True,
        dtype=own if dtype is None else dtype,
    )


def _in_row_order(codes: Any, state: Any) -> Any:
    """A copy of the codes that a forward pass has repacked for the CPU's kernels.

    Those hold 32 rows together. For each pair of columns there are 32 bytes: the pairs of rows 0 to
    15 in the low nibbles, and those of rows 16 to 31 in the high ones.
    """
    rows, columns = state.shape
    if codes.shape != (rows, columns // 2) or rows % 32:
        raise cannot_describe(state, f"its weight repacked into the shape {tuple(codes.shape)}")
    even, odd = codes.reshape(rows // 32, columns // 2, 16, 2).permute(3, 0, 2, 1)
    halves = (even << 4 | odd & 15, even & 240 | odd >> 4)
    return import_module("torch").stack(halves, 1).flatten()


def int8_layer(layer: Any, dtype: object) -> Tensor:
    """The first forward pass moves the scales from the weight to the layer's state."""
    weight = layer.weight
    return _eight_bits(weight, layer.state.SCB if weight.SCB is None else weight.SCB, dtype)


def int8_parameter(weight: Any, dtype: object) -> Tensor:
    return _eight_bits(weight, weight.SCB, dtype)


def _eight_bits(weight: Any, absmax: Any, dtype: object) -> Tensor:
    data = buffer_views.buffer_of(weight.data)
    if data.dtype != "int8" or data.ndim != 2:
        raise cannot_describe(weight, f"{data.dtype} data of {data.shape}, which is not quantized")
    if absmax is None:
        raise HiddenMeaningError(
            "this Int8Params has no scales: a forward pass moves them to its layer; "
            "give the Linear8bitLt to fdx.formats.wrap"
        )
    return quantized.block_formula(
        data,
        absmax,
        absmax.new_full((), 1 / 127),
        family=Family.BLOCK_THEN_GLOBAL,
        block=(1, data.shape[1]),
        dtype="float32" if dtype is None else dtype,
    )
