"""Adapters for two libraries, as their maintainers would write them.

fdx check examples/adapter.py:onnxruntime examples/adapter.py:warp
"""

import os

from fdx.conformance import Adapter


def warp() -> Adapter:
    import warp as wp

    wp.init()
    return Adapter(
        "warp",
        version=wp.__version__,
        from_numpy=lambda values: wp.array(values, device="cpu"),
        to_numpy=lambda array: array.numpy(),
        from_dlpack=wp.from_dlpack,
        fill=lambda array, value: array.fill_(value),
    )


def onnxruntime() -> Adapter:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime as ort

    return Adapter(
        "onnxruntime",
        version=ort.__version__,
        from_numpy=ort.OrtValue.ortvalue_from_numpy,
        to_numpy=ort.OrtValue.numpy,
        from_dlpack=ort.OrtValue.from_dlpack,
    )
