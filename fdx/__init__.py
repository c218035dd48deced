"""Zero-copy, checked tensor exchange between PyTorch, CuPy, NumPy and JAX."""

from fdx import capability, errors
from fdx.capability import SupportLevel
from fdx.capability.origin import Origin
from fdx.core.device import Device, DeviceType, as_device
from fdx.core.dtypes import DType, as_dtype
from fdx.core.identity import ComputeCapability, DeviceUuid, Extension
from fdx.core.tensor import Tensor
from fdx.cuda.devices import DeviceInfo, devices, find_device
from fdx.exchange.calls import from_dlpack, to_cupy, to_jax, to_like, to_numpy, to_torch
from fdx.exchange.creation import empty, from_pointer
from fdx.exchange.origins import origin_of
from fdx.exchange.planning import Plan, plan
from fdx.exchange.recovery import recover

__all__ = [
    "ComputeCapability",
    "DType",
    "Device",
    "DeviceInfo",
    "DeviceType",
    "DeviceUuid",
    "Extension",
    "Origin",
    "Plan",
    "SupportLevel",
    "Tensor",
    "as_device",
    "as_dtype",
    "capability",
    "devices",
    "empty",
    "errors",
    "find_device",
    "from_dlpack",
    "from_pointer",
    "origin_of",
    "plan",
    "recover",
    "to_cupy",
    "to_jax",
    "to_like",
    "to_numpy",
    "to_torch",
]
