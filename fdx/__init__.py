"""Zero-copy, checked tensor exchange between PyTorch, CuPy, NumPy and JAX."""

from fdx import capability, errors
from fdx.capability import SupportLevel
from fdx.core.device import Device, DeviceType, as_device
from fdx.core.dtypes import DType, as_dtype
from fdx.core.tensor import Tensor
from fdx.exchange.calls import from_dlpack, to_cupy, to_jax, to_like, to_numpy, to_torch
from fdx.exchange.creation import empty, from_pointer
from fdx.exchange.planning import Plan, plan

__all__ = [
    "DType",
    "Device",
    "DeviceType",
    "Plan",
    "SupportLevel",
    "Tensor",
    "as_device",
    "as_dtype",
    "capability",
    "empty",
    "errors",
    "from_dlpack",
    "from_pointer",
    "plan",
    "to_cupy",
    "to_jax",
    "to_like",
    "to_numpy",
    "to_torch",
]
