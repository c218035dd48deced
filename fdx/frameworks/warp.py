"""NVIDIA Warp, whose arrays have at most four axes, and 32-bit extents and strides."""

from math import prod

import warp

from fdx.core.dtypes import NUMPY_NAMES, DType
from fdx.frameworks.registered import Registered


def _check(shape: tuple[int, ...], dtype: DType) -> str | None:
    if not 1 <= len(shape) <= 4:
        return "its arrays have 1 to 4 axes; reshape it"
    if (shape[0] | prod(shape[1:]) * dtype.itemsize) >> 31:
        return "its extents and its strides in bytes have 32 bits; reshape it"
    return None


warp.init()  # Its from_dlpack does not.
ARRAY_TYPES = (warp.array,)
framework = Registered(
    "warp", ARRAY_TYPES, warp.from_dlpack,
    dtypes={*NUMPY_NAMES, "bfloat16"} - {"complex64", "complex128"},
    alignment=None, devices=("cpu", "cuda"), check=_check,
)  # fmt: skip
