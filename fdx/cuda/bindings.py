"""NVIDIA's cuda-bindings, loaded at first use, for the calls that need not be fast."""

import ctypes
import sys
from functools import cache
from typing import Any

from fdx.errors import CudaError, CudaUnavailableError, DeviceMemoryError

_OUT_OF_MEMORY = 2
_NO_DEVICE = 100
_LEGACY_STREAM_VARIANT = 1


@cache
def driver_installed() -> bool:
    """Without a driver no GPU work exists, so there is never anything to wait for."""
    try:
        library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return bool(library.cuInit(0) != _NO_DEVICE)


@cache
def driver() -> Any:
    """The module cuda.bindings.driver, initialised. That starts no context."""
    if not driver_installed():
        raise CudaUnavailableError(
            "this call needs CUDA, and no NVIDIA driver with a visible GPU was found; install the "
            "driver and cuda-bindings (fdx's `cuda` extra), and check CUDA_VISIBLE_DEVICES"
        )
    try:
        from cuda.bindings import driver as module
    except ImportError as error:
        raise CudaUnavailableError(
            "this call needs cuda-bindings (fdx's `cuda` extra): pip install cuda-bindings"
        ) from error
    (status,) = module.cuInit(0)
    if status:
        raise CudaUnavailableError(
            f"the CUDA driver did not start ({status.name}); if this process was forked after its "
            "parent used CUDA, start it with multiprocessing's spawn method"
        )
    return module


def failure(status: int, action: str) -> CudaError:
    """The exception for a CUresult."""
    name = driver().CUresult(status).name
    kind = DeviceMemoryError if status == _OUT_OF_MEMORY else CudaError
    hint = "; CUDA does not survive fork, so use spawn" if name.endswith("NOT_INITIALIZED") else ""
    return kind(f"CUDA could not {action}: {name}{hint}")


def call(function: str, *arguments: object) -> Any:
    """Call the driver, and return the first output, if there is one."""
    status, *outputs = getattr(driver(), function)(*arguments)
    if status:
        raise failure(status, f"run {function}")
    return outputs[0] if outputs else None


@cache
def attribute(gpu: int, name: str) -> int:
    """A CUdevice_attribute of the GPU with that ordinal, by its name without the prefix."""
    code = getattr(driver().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(call("cuDeviceGetAttribute", code, call("cuDeviceGet", gpu)))


def entry_point(function: str, version: int) -> int:
    """The address of a driver function as of that CUDA version, or 0 if it has none."""
    status, address, _ = driver().cuGetProcAddress(
        function.encode(), version, _LEGACY_STREAM_VARIANT
    )
    return 0 if status else int(address or 0)
