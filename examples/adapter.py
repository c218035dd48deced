"""Adapters for three libraries that fdx knows nothing about.

fdx check examples/adapter.py:tvm_ffi examples/adapter.py:warp examples/adapter.py:onnxruntime
"""

import os

import numpy as np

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


def tvm_ffi() -> Adapter:
    import tvm_ffi as ffi

    # Its tensors have no way in or out but DLPack, so NumPy is checked along with it.
    return Adapter(
        "tvm-ffi",
        version=ffi.__version__,
        from_numpy=ffi.from_dlpack,
        to_numpy=np.from_dlpack,
        from_dlpack=ffi.from_dlpack,
    )
