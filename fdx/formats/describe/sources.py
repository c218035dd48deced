"""Describing the quantized tensors of gguf, bitsandbytes and torchao."""

from collections.abc import Callable
from importlib import import_module
from math import prod
from typing import Any

import numpy as np

from fdx.core.tensor import Tensor
from fdx.errors import HiddenMeaningError, type_name
from fdx.exchange.calls import from_dlpack
from fdx.formats import buffer_views, codes
from fdx.formats.describe import quantized
from fdx.formats.describe.hints import annotate


def wrap(obj: object, state: object = None) -> Tensor:
    """A Tensor over a gguf ReaderTensor, a bitsandbytes 4-bit weight or a torchao tensor.

    The pair that bitsandbytes' quantize_4bit returns may be given whole, or as two arguments.
    """
    if type(obj) is tuple and len(obj) == 2 and state is None:
        obj, state = obj
    state = getattr(obj, "quant_state", None) if state is None else state
    if _identity(state) == ("bitsandbytes", "QuantState"):
        return _bitsandbytes(obj, state)
    # By exact type: a subclass may give the same fields another meaning.
    describe = _SOURCES.get(_identity(obj))
    if describe is None:
        raise HiddenMeaningError(
            f"fdx.formats.wrap does not know {type_name(obj)}; it takes gguf's ReaderTensor, a "
            "quantized bitsandbytes 4-bit weight, and torchao's Int8Tensor, Float8Tensor, MXTensor"
        )
    return describe(obj)


def _identity(obj: object) -> tuple[str, str]:
    return type(obj).__module__.partition(".")[0], type(obj).__name__


def _refuse(obj: object, variant: str) -> HiddenMeaningError:
    return HiddenMeaningError(
        f"fdx cannot describe a {type_name(obj)} with {variant}; dequantize it in its own library"
    )


def _gguf(tensor: Any) -> Tensor:
    name, data = tensor.tensor_type.name, tensor.data.view()
    if not tensor.shape.dtype.isnative:
        raise _refuse(tensor, "the other byte order")
    data.flags.writeable = False
    if data.dtype != np.uint8:
        return from_dlpack(data)
    shape = tuple(reversed(tensor.shape.tolist()))
    if name == "BF16":
        return buffer_views.view_as(from_dlpack(data), "bfloat16", shape)
    if name not in codes.Ggml.__members__:
        raise _refuse(tensor, f"the type {name}")
    return annotate(quantized.ggml(data, name, shape), mmap=isinstance(data, np.memmap))


def _bitsandbytes(weight: Any, state: Any) -> Tensor:
    if state.quant_type not in ("nf4", "fp4"):
        raise _refuse(state, f"the type {state.quant_type!r}")
    if getattr(state, "packing_format_for_cpu", False):
        raise _refuse(state, "its weight repacked for CPU kernels")
    absmax, shape = state.absmax, tuple(state.shape)
    if state.nested:  # FDX has no scales of scales, so the absmax alone is expanded.
        functional = import_module("bitsandbytes.functional")
        absmax = (functional.dequantize_blockwise(absmax, state.state2) + state.offset).float()
    stored = buffer_views.buffer_of(weight.data)
    if stored.ndim == 2 and stored.shape[0] == 1 and stored.size > 1:
        raise _refuse(state, "a transposed weight")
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
        dtype=state.dtype,
    )


def _torchao_affine(tensor: Any) -> Tensor:
    if getattr(tensor, "act_pre_scale", None) is not None:
        raise _refuse(tensor, "act_pre_scale, which belongs to its activations")
    data, scales, shape = tensor.qdata.detach(), tensor.scale.detach(), tuple(tensor.shape)
    zeros, block = getattr(tensor, "zero_point", None), tuple(tensor.block_size or ())
    if scales.numel() == 1 or (
        block == (1,) * len(shape[1:]) + shape[-1:] and data.is_contiguous()
    ):
        per = "tensor" if scales.numel() == 1 else "token"
        return quantized.affine(data, scales, zeros, per=per, dtype=tensor.dtype)
    return quantized.block_affine(data, scales, zeros, block=block, dtype=tensor.dtype)


def _torchao_mx(tensor: Any) -> Tensor:
    data, scales, name = tensor.qdata.detach(), tensor.scale.detach(), str(tensor.elem_dtype)
    element = {"fp6_e2m3": "F6E2M3", "fp6_e3m2": "F6E3M2"}.get(name, name)
    transposed = not data.is_contiguous()
    stored = (data.mT if transposed else data).shape[:-1]
    blocks = tensor.shape[-2 if transposed else -1] // tensor.block_size
    scales = scales.mT if transposed else scales
    if tensor.is_swizzled_scales:  # FDX has no swizzle, so the scales alone are put in order.
        utilities = import_module("torchao.prototype.mx_formats.utils")
        scales = utilities.from_blocked(scales, prod(stored), blocks)
    scales = scales.reshape(*stored, blocks)
    return quantized.mx(
        data,
        scales.mT if transposed else scales,
        element,
        tuple(tensor.shape),
        block=tensor.block_size,
        axis=-2 if transposed else -1,
        padded=name.startswith("fp6"),
        dtype=tensor.dtype,
    )


_SOURCES: dict[tuple[str, str], Callable[[Any], Tensor]] = {
    ("gguf", "ReaderTensor"): _gguf,
    ("torchao", "Int8Tensor"): _torchao_affine,
    ("torchao", "Float8Tensor"): _torchao_affine,
    ("torchao", "MXTensor"): _torchao_mx,
}
