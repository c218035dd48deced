"""torchao's quantized tensor subclasses."""

from importlib import import_module
from math import prod
from typing import Any

from fdx.core.tensor import Tensor
from fdx.formats.codes import Family
from fdx.formats.describe import quantized
from fdx.formats.errors import cannot_describe


def _dtype(tensor: Any, dtype: object) -> object:
    return tensor.dtype if dtype is None else dtype


def _refuse_pre_scale(tensor: Any) -> None:
    if getattr(tensor, "act_pre_scale", None) is not None:
        raise cannot_describe(tensor, "act_pre_scale, which belongs to its activations")


def affine(tensor: Any, dtype: object) -> Tensor:
    _refuse_pre_scale(tensor)
    data, scales, shape = tensor.qdata.detach(), tensor.scale.detach(), tuple(tensor.shape)
    zeros, block = getattr(tensor, "zero_point", None), tuple(tensor.block_size or ())
    if scales.numel() == 1 or (
        block == (1,) * len(shape[1:]) + shape[-1:] and data.is_contiguous()
    ):
        per = "tensor" if scales.numel() == 1 else "token"
        return quantized.affine(data, scales, zeros, per=per, dtype=_dtype(tensor, dtype))
    return quantized.block_affine(data, scales, zeros, block=block, dtype=_dtype(tensor, dtype))


def _offset_int4(tensor: Any, data: Any, scales: Any, offsets: Any, dtype: object) -> Tensor:
    """torchao's zero point is added after the scale here. Both are [groups, rows]."""
    _refuse_pre_scale(tensor)
    return quantized.block_formula(
        data.detach(),
        scales.detach().mT,
        offsets.detach().mT,
        family=Family.BLOCK_OFFSET,
        block=tuple(tensor.block_size),
        element="I4",
        shape=tuple(tensor.shape),
        dtype=_dtype(tensor, dtype),
    )


def int4(tensor: Any, dtype: object) -> Tensor:
    if not tensor.qdata.is_contiguous():
        raise cannot_describe(tensor, "its data transposed or sliced")
    return _offset_int4(tensor, tensor.qdata, tensor.scale, tensor.zero_point, dtype)


def tiled_int4(tensor: Any, dtype: object) -> Tensor:
    """The order of these codes is private to torch's kernel, and depends on the processor.

    So that kernel gives a copy of them: times the identity, with scales of 1 and offsets of 0.
    """
    torch, factors, group = import_module("torch"), tensor.scale_and_zero, tensor.block_size[-1]
    if tensor.ndim != 2 or tensor.shape[1] % 2:
        raise cannot_describe(tensor, f"the shape {tuple(tensor.shape)}")
    rows, columns = tensor.shape
    neutral = factors.new_tensor([1, 0]).expand_as(factors).contiguous()
    identity = torch.eye(columns, len(factors) * group, dtype=factors.dtype, device=factors.device)
    kernel = torch._weight_int4pack_mm if factors.is_cuda else torch._weight_int4pack_mm_for_cpu
    codes = kernel(identity, tensor.qdata, group, neutral).T[:rows].to(torch.int8)
    data = (codes[:, ::2] & 15 | codes[:, 1::2] << 4).contiguous()
    scales, offsets = (part.clone() for part in factors[: -(-columns // group), :rows].unbind(-1))
    return _offset_int4(tensor, data, scales, offsets, dtype)


def nf4(tensor: Any, dtype: object) -> Tensor:
    """Its scales are quantized too, and are expanded once. Its table is rounded to its dtype."""
    if not tensor.is_contiguous():
        raise cannot_describe(tensor, "its axes transposed")
    scales = tensor.dequantize_scalers(
        tensor.quantized_scalers, tensor.quantization_factor, tensor.scaler_block_size
    )
    return quantized.block_affine(
        tensor.quantized_data.detach(),
        scales.detach(),
        block=tensor.block_size,
        codebook=tensor.nf4.tolist(),
        shape=tuple(tensor.shape),
        high_first=True,
        dtype=_dtype(tensor, dtype),
    )


def _blocks(tensor: Any, dtype: object) -> tuple[Any, Any, dict[str, Any]]:
    """The data and the scales of an MXTensor or NVFP4Tensor, and the options for both."""
    data, scales = tensor.qdata.detach(), tensor.scale.detach()
    transposed = not data.is_contiguous()
    stored = (data.mT if transposed else data).shape[:-1]
    axis = -2 if transposed else -1
    blocks = tensor.shape[axis] // tensor.block_size
    scales = scales.mT if transposed else scales
    if tensor.is_swizzled_scales:  # FDX has no swizzle, so the scales alone are put in order.
        utilities = import_module("torchao.prototype.mx_formats.utils")
        scales = utilities.from_blocked(scales, prod(stored), blocks)
    scales = scales.reshape(*stored, blocks)
    options = {"shape": tuple(tensor.shape), "block": tensor.block_size, "axis": axis}
    return data, scales.mT if transposed else scales, options | {"dtype": _dtype(tensor, dtype)}


def mx(tensor: Any, dtype: object) -> Tensor:
    (data, scales, options), name = _blocks(tensor, dtype), str(tensor.elem_dtype)
    element = {"fp6_e2m3": "F6E2M3", "fp6_e3m2": "F6E3M2"}.get(name, name)
    return quantized.mx(data, scales, element, padded=name.startswith("fp6"), **options)


def nvfp4(tensor: Any, dtype: object) -> Tensor:
    (data, scales, options), whole = _blocks(tensor, dtype), tensor.per_tensor_scale
    if whole is not None and whole.numel() > 1:  # One for each expert: they join the blocks' own.
        scales, whole = whole * scales.float(), None
    return quantized.nvfp4(
        data, scales, None if whole is None else whole.detach().float(), **options
    )
