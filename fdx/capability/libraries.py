"""What a probe needs from each array library: arrays in, arrays out, and its own functions."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fdx.core.device import CURRENT, Device, DeviceType
from fdx.core.dtypes import as_dtype
from fdx.errors import UnsupportedDeviceError, UnsupportedDTypeError


class InconclusiveError(Exception):
    """The trial says nothing about the operation."""


class Library(ABC):
    """One library on one device. It bypasses fdx's exchange, so answers are the library's own."""

    name: ClassVar[str]
    namespace: ClassVar[str]
    device_types: ClassVar[tuple[DeviceType, ...]]
    renamed: ClassVar[dict[str, str]] = {}
    """The full paths of functions that are not in `namespace` under NumPy's name."""
    accumulate_matmul: Callable[[Any, Any, Any, int, int], None] | None = None
    """(a, b, out, alpha, beta), if one call does out = alpha * (a @ b) + beta * out."""

    def __init__(self, device: Device | None) -> None:
        if device is not None and device.device_type not in self.device_types:
            raise UnsupportedDeviceError(
                f"{self.name} is not probed on {device}; choose "
                + " or ".join(kind.name.lower() for kind in self.device_types)
            )
        self.module: Any = importlib.import_module(self.name)
        kind, index = device or (self._default_device_type(), CURRENT)
        count = 1 if kind == DeviceType.CPU else self._gpu_count()
        if max(index, 0) >= count:
            raise UnsupportedDeviceError(
                f"{self.name} cannot reach {Device(kind, index)}: it sees {count} such devices"
            )
        if index == CURRENT:
            index = 0 if kind == DeviceType.CPU else self._current_gpu()
        self.device = Device(kind, index)

    def _default_device_type(self) -> DeviceType:
        return self.device_types[0]

    def _gpu_count(self) -> int:
        return 0

    def _current_gpu(self) -> int:
        return 0

    def function(self, name: str) -> Callable[..., Any] | None:
        """The function that does what NumPy's `name` does, if there is one."""
        module, _, name = self.renamed.get(name, f"{self.namespace}.{name}").rpartition(".")
        try:
            return getattr(importlib.import_module(module), name, None)
        except ImportError as error:
            raise InconclusiveError(f"{module} does not load: {error}") from error

    def settings(self) -> Hashable:
        """The library's current options on which answers depend."""
        return None

    def scope(self) -> AbstractContextManager[object]:
        """Shields the trials from this thread's modes, and restores them."""
        return nullcontext()

    @abstractmethod
    def from_host(self, values: NDArray[Any]) -> Any: ...

    @abstractmethod
    def to_host(self, array: Any) -> NDArray[Any]: ...

    @abstractmethod
    def address(self, array: Any) -> int: ...


class NumPy(Library):
    name = namespace = "numpy"
    device_types = (DeviceType.CPU,)

    def from_host(self, values: NDArray[Any]) -> Any:
        return values.copy()

    def to_host(self, array: Any) -> NDArray[Any]:
        return np.asarray(array)

    def address(self, array: Any) -> int:
        return int(array.ctypes.data)


class Torch(Library):
    name = namespace = "torch"
    device_types = (DeviceType.CPU, DeviceType.CUDA)
    renamed: ClassVar = {"power": "torch.pow", "conjugate": "torch.conj_physical"}

    def _gpu_count(self) -> int:
        return int(self.module.cuda.device_count())

    def _current_gpu(self) -> int:
        cuda = self.module.cuda
        return int(cuda.current_device()) if cuda.is_initialized() else 0

    @contextmanager
    def scope(self) -> Iterator[None]:
        torch, on_gpu = self.module, self.device.device_type == DeviceType.CUDA
        with (
            torch.cuda.device(self.device.device_id) if on_gpu else nullcontext(),
            torch.autocast("cuda" if on_gpu else "cpu", enabled=False),
        ):
            if on_gpu and torch.cuda.is_current_stream_capturing():
                raise InconclusiveError("a CUDA graph is being captured")
            yield

    # Both ways go as bytes, since a dtype may lack even a copy kernel.
    def from_host(self, values: NDArray[Any]) -> Any:
        dtype = getattr(self.module, values.dtype.name, None)
        if dtype is None:
            raise UnsupportedDTypeError(f"torch has no dtype {values.dtype.name}")
        return self.module.from_numpy(values.view(np.uint8).copy()).to(str(self.device)).view(dtype)

    def to_host(self, array: Any) -> NDArray[Any]:
        raw = array.contiguous().view(self.module.uint8).cpu().numpy()
        return np.asarray(raw.view(as_dtype(array.dtype).numpy))

    def address(self, array: Any) -> int:
        return int(array.data_ptr())

    def accumulate_matmul(self, a: Any, b: Any, out: Any, alpha: int, beta: int) -> None:
        out.addmm_(a, b, alpha=alpha, beta=beta)


class CuPy(Library):
    name = namespace = "cupy"
    device_types = (DeviceType.CUDA,)
    renamed: ClassVar = {"rsqrt": "cupyx.rsqrt", "erf": "cupyx.scipy.special.erf"}

    def _gpu_count(self) -> int:
        runtime = self.module.cuda.runtime
        try:
            return int(runtime.getDeviceCount())
        except runtime.CUDARuntimeError:
            return 0

    def _current_gpu(self) -> int:
        return int(self.module.cuda.runtime.getDevice())

    @contextmanager
    def scope(self) -> Iterator[None]:
        cuda = self.module.cuda
        with cuda.Device(self.device.device_id):
            if cuda.get_current_stream().is_capturing():
                raise InconclusiveError("a CUDA graph is being captured")
            yield

    def from_host(self, values: NDArray[Any]) -> Any:
        return self.module.asarray(values)

    def to_host(self, array: Any) -> NDArray[Any]:
        return np.asarray(array.get())

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def accumulate_matmul(self, a: Any, b: Any, out: Any, alpha: int, beta: int) -> None:
        importlib.import_module("cupy.cublas").gemm("N", "N", a, b, out, alpha, beta)


class Jax(Library):
    name, namespace = "jax", "jax.numpy"
    device_types = (DeviceType.CPU, DeviceType.CUDA)
    renamed: ClassVar = {"rsqrt": "jax.lax.rsqrt", "erf": "jax.lax.erf"}

    def _default_device_type(self) -> DeviceType:
        return DeviceType.CUDA if self._gpu_count() else DeviceType.CPU

    def _gpu_count(self) -> int:
        try:
            return len(self.module.local_devices(backend="cuda"))
        except RuntimeError:
            return 0

    def settings(self) -> Hashable:
        config = self.module.config
        return config.jax_enable_x64, config.jax_numpy_dtype_promotion

    @contextmanager
    def scope(self) -> Iterator[None]:
        jax = self.module
        # Inside jit, the trials would otherwise be traced and not run.
        with (
            jax.ensure_compile_time_eval(),
            jax.transfer_guard("allow"),
            jax.debug_nans(False),
            jax.debug_infs(False),
        ):
            yield

    def from_host(self, values: NDArray[Any]) -> Any:
        kind, index = self.device
        device = self.module.local_devices(backend=DeviceType(kind).name.lower())[index]
        array = self.module.device_put(values, device)
        if array.dtype != values.dtype:
            raise UnsupportedDTypeError(
                f"jax narrows {values.dtype} to {array.dtype} while jax_enable_x64 is off"
            )
        return array

    def to_host(self, array: Any) -> NDArray[Any]:
        return np.asarray(array)

    def address(self, array: Any) -> int:
        return int(array.unsafe_buffer_pointer())


LIBRARIES: dict[str, type[Library]] = {kind.name: kind for kind in (NumPy, Torch, CuPy, Jax)}
