"""Zero-copy, checked tensor exchange between PyTorch, CuPy, NumPy and JAX."""

from importlib import import_module
from typing import TYPE_CHECKING

from fdx import capability, errors
from fdx.capability import SupportLevel
from fdx.capability.origin import Origin
from fdx.core.device import Device, DeviceType, as_device
from fdx.core.dtypes import DType, as_dtype
from fdx.core.identity import ComputeCapability, DeviceUuid, Extension
from fdx.core.tensor import Tensor
from fdx.cuda.gpus import DeviceInfo, devices, find_device
from fdx.exchange.calls import from_dlpack, to, to_cupy, to_jax, to_like, to_numpy, to_torch
from fdx.exchange.creation import empty, from_pointer
from fdx.exchange.origins import origin_of
from fdx.exchange.planning import Plan, plan
from fdx.exchange.recovery import recover
from fdx.frameworks.registered import register
from fdx.functions.dynamo_hook import trace_conversions as _trace_conversions
from fdx.wiring import connect_layers as _connect_layers

_connect_layers()
_trace_conversions()

__version__ = "0.1.0"

__all__ = [
    "Arg", "ComputeCapability", "DType", "Device", "DeviceInfo", "DeviceType", "DeviceUuid",
    "Extension", "Origin", "Plan", "Signature", "SupportLevel", "Tensor", "as_device", "as_dtype",
    "capability", "conformance", "devices", "empty", "errors", "find_device", "for_jax",
    "for_torch", "formats", "from_dlpack", "from_pointer", "get_include", "origin_of", "plan",
    "recover", "register", "share", "sharing", "to", "to_cupy", "to_jax", "to_like", "to_numpy",
    "to_torch", "tree", "validate",
]  # fmt: skip

# These load at first use, which keeps `import fdx` quick.
if TYPE_CHECKING:
    from fdx import conformance, formats, sharing, tree
    from fdx.conformance.validate.validation import validate
    from fdx.functions.wrapping import for_jax, for_torch
    from fdx.kernels.headers import get_include
    from fdx.kernels.signature import Arg, Signature
    from fdx.sharing import share
else:
    _HOMES = {
        "Arg": "kernels.signature",
        "Signature": "kernels.signature",
        "for_jax": "functions.wrapping",
        "for_torch": "functions.wrapping",
        "get_include": "kernels.headers",
        "share": "sharing",
        "validate": "conformance",
    }

    def __getattr__(name: str) -> object:
        if name in ("conformance", "formats", "sharing", "tree"):
            return import_module(f"fdx.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'fdx' has no attribute {name!r}")
        return globals().setdefault(name, getattr(import_module(f"fdx.{_HOMES[name]}"), name))

    def __dir__() -> list[str]:
        return list(__all__)
