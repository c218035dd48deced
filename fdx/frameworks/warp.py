"""NVIDIA Warp, whose arrays have at most four axes, and 32-bit extents and strides."""

from math import prod
from typing import Any

import numpy as np
import warp

from fdx.core.dtypes import NUMPY_NAMES, DType
from fdx.frameworks.registered import Registered


def _check(shape: tuple[int, ...], dtype: DType) -> str | None:
    if not 1 <= len(shape) <= 4:
        return "its arrays have 1 to 4 axes; reshape it"
    if (shape[0] | prod(shape[1:]) * dtype.itemsize) >> 31:
        return "its extents and its strides in bytes have 32 bits; reshape it"
    return None


def _host_view(array: Any) -> Any:
    """Its DLPack export is written with ctypes, and takes 50 times as long."""
    is_plain = array.dtype in _PLAIN_DTYPES and array.ptr and not array.pinned
    return np.asarray(array) if is_plain and array.device.is_cpu else None


_PLAIN_DTYPES = {getattr(warp, name) for name in NUMPY_NAMES if "complex" not in name}
warp.init()  # Its from_dlpack does not.
ARRAY_TYPES = (warp.array,)
framework = Registered(
    "warp", ARRAY_TYPES, warp.from_dlpack,
    dtypes={*NUMPY_NAMES, "bfloat16"} - {"complex64", "complex128"},
    alignment=None, devices=("cpu", "cuda"), check=_check, host_view=_host_view,
)  # fmt: skip
