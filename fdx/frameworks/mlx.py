"""MLX, which copies whatever it imports on the CPU, and by itself narrows float64."""

from typing import Any

import mlx.core as mx
import numpy as np

from fdx.core.dtypes import NUMPY_NAMES
from fdx.core.tensor import Tensor
from fdx.frameworks.registered import Registered


def _build(tensor: Tensor) -> Any:
    if tensor.dtype.name == "float64":
        return mx.array(np.asarray(tensor), dtype=mx.float64)
    return mx.from_dlpack(tensor, copy=True)


ARRAY_TYPES = (mx.array,)
# Its arrays share buffers behind the user's back, so nothing may write to one.
framework = Registered(
    "mlx", ARRAY_TYPES, _build, dtypes={*NUMPY_NAMES, "bfloat16"} - {"complex128"},
    alignment=None, immutable=True, copies=True,
)  # fmt: skip
