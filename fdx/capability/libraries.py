"""One adapter for each array library: how to drive it without fdx's conversions.

The capability probes, `fdx check`, `fdx matrix` and the tests all use these.
"""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.metadata import distributions
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fdx.core.device import CURRENT, Device, DeviceType
from fdx.core.dtypes import NUMPY_NAMES, as_dtype
from fdx.errors import UnsupportedDeviceError, UnsupportedDTypeError


def _bytes_of(values: NDArray[Any]) -> NDArray[np.uint8]:
    return np.array(values, order="C").reshape(-1).view(np.uint8)


class InconclusiveError(Exception):
    """The trial says nothing about the operation."""


class Library(ABC):
    """One library on one device. It bypasses fdx's exchange, so answers are the library's own."""

    name: ClassVar[str]
    namespace: ClassVar[str | None] = None
    """The module with NumPy's functions. Without one, its operations are not probed."""
    has_read_only: ClassVar[bool] = False
    prefers_gpu: ClassVar[bool] = False
    device_types: ClassVar[tuple[DeviceType, ...]]
    renamed: ClassVar[dict[str, str]] = {}
    """The full paths of functions that are not in `namespace` under NumPy's name."""
    accumulate_matmul: Callable[[Any, Any, Any, int, int], None] | None = None
    """(a, b, out, alpha, beta), if one call does out = alpha * (a @ b) + beta * out."""
    use_stream: Callable[[int], AbstractContextManager[Any]] | None = None
    """A context in which the library works on the CUDA stream with this handle."""

    def __init__(self, device: Device | None) -> None:
        if device is not None and device.device_type not in self.device_types:
            raise UnsupportedDeviceError(
                f"{self.name} does not run on {device}; choose "
                + " or ".join(kind.name.lower() for kind in self.device_types)
            )
        self.module: Any = importlib.import_module(self.name)
        on_gpu = device is None and self.prefers_gpu and self._gpu_count()
        kind, index = device or (DeviceType.CUDA if on_gpu else self.device_types[0], CURRENT)
        count = 1 if kind == DeviceType.CPU else self._gpu_count()
        if max(index, 0) >= count:
            raise UnsupportedDeviceError(
                f"{self.name} cannot reach {Device(kind, index)}: it sees {count} such devices"
            )
        if index == CURRENT:
            index = 0 if kind == DeviceType.CPU else self._current_gpu()
        self.device = Device(kind, index)

    @property
    def version(self) -> str:
        return str(self.module.__version__)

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
    def as_it_comes(self, values: NDArray[Any]) -> Any:
        """The values by the library's usual call, which may keep their memory and layout."""

    def from_host(self, values: NDArray[Any]) -> Any:
        """The values in new, row-major memory. UnsupportedDTypeError if it lacks the dtype."""
        return self.as_it_comes(values.copy())

    def read_only(self, values: NDArray[Any]) -> Any:
        """For read-only values, if the library has read-only arrays."""
        return self.as_it_comes(values)

    def to_host(self, array: Any) -> NDArray[Any]:
        return np.asarray(array)

    def fill(self, array: Any, value: float) -> None:
        array[...] = value

    @abstractmethod
    def address(self, array: Any) -> int: ...

    @property
    def from_dlpack(self) -> Callable[..., Any] | None:
        return self.function("from_dlpack") if self.namespace else None

    def own_routes(self, source: "Library") -> dict[str, Callable[[Any], Any]]:
        """What a user would call, without fdx, to bring an array of `source` here."""
        importer = self.from_dlpack
        return {} if importer is None else {f"{self.namespace}.from_dlpack": importer}

    def routes_to_numpy(self) -> dict[str, Callable[[Any], Any]]:
        return {"numpy.asarray": np.asarray}


class NumPy(Library):
    name = namespace = "numpy"
    device_types = (DeviceType.CPU,)
    has_read_only = True

    def as_it_comes(self, values: NDArray[Any]) -> Any:
        return values

    def address(self, array: Any) -> int:
        return int(array.ctypes.data)

    def own_routes(self, source: Library) -> dict[str, Callable[[Any], Any]]:
        return super().own_routes(source) | source.routes_to_numpy()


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
    def as_it_comes(self, values: NDArray[Any]) -> Any:
        dtype = getattr(self.module, values.dtype.name, None)
        # torch 2.14 has bcomplex32, and can neither export nor import it.
        if dtype is None or as_dtype(values.dtype).bits < 8 or values.dtype.name == "bcomplex32":
            raise UnsupportedDTypeError(f"torch has no dtype {values.dtype.name}")
        raw = self.module.tensor(_bytes_of(values), device=str(self.device))
        return raw.view(dtype).reshape(values.shape)

    def to_host(self, array: Any) -> NDArray[Any]:
        """float4 pairs become single values."""
        plain = array.detach().resolve_conj().resolve_neg()
        if plain.itemsize <= 8:
            plain = plain.view(getattr(self.module, f"int{8 * plain.itemsize}"))
        bits = plain.cpu().numpy()
        if array.dtype is getattr(self.module, "float4_e2m1fn_x2", None):
            nibbles: Any = np.stack([bits & 15, (bits >> 4) & 15], axis=-1)
            single = as_dtype("float4_e2m1fn").numpy
            return np.asarray(nibbles.reshape(*bits.shape[:-1], -1).view(single))
        return np.asarray(bits.view(as_dtype(array.dtype).numpy))

    def use_stream(self, handle: int) -> Any:
        return self.module.cuda.stream(self.module.cuda.ExternalStream(handle))

    def own_routes(self, source: Library) -> dict[str, Callable[[Any], Any]]:
        name = {"numpy": "from_numpy", "cupy": "as_tensor"}.get(source.name, "from_dlpack")
        return super().own_routes(source) | {f"torch.{name}": getattr(self.module, name)}

    def routes_to_numpy(self) -> dict[str, Callable[[Any], Any]]:
        if self.device.device_type == DeviceType.CPU:
            return {"Tensor.numpy": self.module.Tensor.numpy}
        return {"Tensor.cpu().numpy": lambda tensor: tensor.cpu().numpy()}

    def address(self, array: Any) -> int:
        """data_ptr() would make a copy-on-write tensor copy."""
        return int(getattr(array, "const_data_ptr", array.data_ptr)())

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

    def as_it_comes(self, values: NDArray[Any]) -> Any:
        return self.module.asarray(_bytes_of(values)).view(values.dtype).reshape(values.shape)

    def to_host(self, array: Any) -> NDArray[Any]:
        if array.dtype.isbuiltin == 1:
            return np.asarray(array.get())
        return np.asarray(array.view(f"u{array.itemsize}").get().view(array.dtype))

    def use_stream(self, handle: int) -> Any:
        return self.module.cuda.ExternalStream(handle)

    def own_routes(self, source: Library) -> dict[str, Callable[[Any], Any]]:
        return super().own_routes(source) | {"cupy.asarray": self.module.asarray}

    def routes_to_numpy(self) -> dict[str, Callable[[Any], Any]]:
        return {"cupy.asnumpy": self.module.asnumpy}

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def accumulate_matmul(self, a: Any, b: Any, out: Any, alpha: int, beta: int) -> None:
        importlib.import_module("cupy.cublas").gemm("N", "N", a, b, out, alpha, beta)


class Jax(Library):
    name, namespace = "jax", "jax.numpy"
    device_types = (DeviceType.CPU, DeviceType.CUDA)
    renamed: ClassVar = {"rsqrt": "jax.lax.rsqrt", "erf": "jax.lax.erf"}
    has_read_only = prefers_gpu = True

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

    def as_it_comes(self, values: NDArray[Any]) -> Any:
        kind, index = self.device
        device = self.module.local_devices(backend=DeviceType(kind).name.lower())[index]
        return self.module.device_put(values, device)

    def from_host(self, values: NDArray[Any]) -> Any:
        array = self.as_it_comes(values.copy())
        if array.dtype != values.dtype:
            raise UnsupportedDTypeError(
                f"jax narrows {values.dtype} to {array.dtype} while jax_enable_x64 is off"
            )
        return array.copy().block_until_ready()

    def address(self, array: Any) -> int:
        return int(array.unsafe_buffer_pointer())


class PyArrow(Library):
    name = "pyarrow"
    device_types = (DeviceType.CPU,)
    has_read_only = True

    def as_it_comes(self, values: NDArray[Any]) -> Any:
        return (self.module.array if values.ndim == 1 else self.module.Tensor.from_numpy)(values)

    def from_host(self, values: NDArray[Any]) -> Any:
        if values.dtype == bool and values.ndim != 1:
            raise UnsupportedDTypeError("an Arrow Tensor calls booleans uint8")
        return super().from_host(values)

    def read_only(self, values: NDArray[Any]) -> Any:
        return self.module.array(values)

    def to_host(self, array: Any) -> NDArray[Any]:
        if isinstance(array, self.module.FixedShapeTensorArray):
            flat = array.storage.flatten().to_numpy(zero_copy_only=False)
            return np.asarray(flat.reshape(len(array), *array.type.shape))
        is_column = isinstance(array, self.module.Array)
        return np.asarray(array.to_numpy(zero_copy_only=False) if is_column else array.to_numpy())

    def address(self, array: Any) -> int:
        return int(self.to_host(array).ctypes.data)

    @property
    def from_dlpack(self) -> Callable[..., Any] | None:
        return getattr(self.module.Tensor, "from_dlpack", None)


class TensorFlow(Library):
    name = "tensorflow"
    device_types = (DeviceType.CPU,)
    has_read_only = True

    def as_it_comes(self, values: NDArray[Any]) -> Any:
        with self.module.device("CPU"):
            return self.module.constant(values)

    def from_host(self, values: NDArray[Any]) -> Any:
        if values.dtype.name not in (*NUMPY_NAMES, "bfloat16"):
            raise UnsupportedDTypeError(f"TensorFlow cannot export {values.dtype.name}")
        return super().from_host(values)

    def address(self, array: Any) -> int:
        return int(array._numpy().ctypes.data)

    @property
    def from_dlpack(self) -> Callable[..., Any]:
        return lambda array: self.module.experimental.dlpack.from_dlpack(array.__dlpack__())

    def own_routes(self, source: Library) -> dict[str, Callable[[Any], Any]]:
        """Its from_dlpack aborts on most other libraries' alignment."""
        return {"tf.convert_to_tensor": self.module.convert_to_tensor}


class Mlx(Library):
    name = "mlx"
    device_types = (DeviceType.CPU,)

    @property
    def core(self) -> Any:
        return importlib.import_module("mlx.core")

    @property
    def version(self) -> str:
        return str(self.core.__version__)

    def as_it_comes(self, values: NDArray[Any]) -> Any:
        dtype = getattr(self.core, values.dtype.name.replace("bool", "bool_"), None)
        if dtype is None:
            raise UnsupportedDTypeError(f"MLX has no dtype {values.dtype.name}")
        return self.core.array(values, dtype=dtype)

    def to_host(self, array: Any) -> NDArray[Any]:
        if array.dtype == self.core.bfloat16:
            return np.asarray(array.view(self.core.uint16)).view(
                np.dtype(as_dtype("bfloat16").numpy)
            )
        return np.asarray(array)

    def address(self, array: Any) -> int:
        return int(self.to_host(array).ctypes.data)

    @property
    def from_dlpack(self) -> Any:
        return self.core.from_dlpack

    def own_routes(self, source: Library) -> dict[str, Callable[[Any], Any]]:
        return {"mx.from_dlpack": self.from_dlpack}


class Warp(Library):
    name = "warp"
    device_types = (DeviceType.CPU,)

    def as_it_comes(self, values: NDArray[Any]) -> Any:
        dtype = getattr(self.module, values.dtype.name, None)
        if dtype is None:
            raise UnsupportedDTypeError(f"Warp has no dtype {values.dtype.name}")
        if values.dtype.name == "bfloat16":
            return self.as_it_comes(values.view("u2")).view(dtype)
        return self.module.array(values, dtype=dtype, device="cpu")

    def to_host(self, array: Any) -> NDArray[Any]:
        return np.asarray(array.numpy().view(as_dtype(array.dtype.__name__).numpy))

    def fill(self, array: Any, value: float) -> None:
        array.fill_(value)

    def address(self, array: Any) -> int:
        return int(array.ptr or 0)

    @property
    def from_dlpack(self) -> Any:
        return self.module.from_dlpack

    def own_routes(self, source: Library) -> dict[str, Callable[[Any], Any]]:
        return {"warp.from_dlpack": self.from_dlpack}


class Numba(Library):
    name = "numba"
    device_types = (DeviceType.CUDA,)

    @property
    def cuda(self) -> Any:
        return importlib.import_module("numba.cuda")

    def _gpu_count(self) -> int:
        return len(self.cuda.gpus) if self.cuda.is_available() else 0

    def as_it_comes(self, values: NDArray[Any]) -> Any:
        if values.dtype.name not in NUMPY_NAMES:
            raise UnsupportedDTypeError(f"Numba has no dtype {values.dtype.name}")
        return self.cuda.to_device(values)

    def to_host(self, array: Any) -> NDArray[Any]:
        return np.asarray(array.copy_to_host())

    def address(self, array: Any) -> int:
        return int(array.__cuda_array_interface__["data"][0])

    def own_routes(self, source: Library) -> dict[str, Callable[[Any], Any]]:
        return {"cuda.as_cuda_array": self.cuda.as_cuda_array, "cuda.to_device": self.as_it_comes}

    def routes_to_numpy(self) -> dict[str, Callable[[Any], Any]]:
        return {"copy_to_host": self.to_host}


class Fdx(Library):
    """fdx as the library under test, through its public calls."""

    name = "fdx"
    device_types = (DeviceType.CPU, DeviceType.CUDA)
    has_read_only = True
    _stream: object = None

    @property
    def version(self) -> str:
        return next((found.version for found in distributions(name="fdx")), "")

    def _gpu_count(self) -> int:
        return len(self.module.devices())

    @contextmanager
    def use_stream(self, handle: int) -> Iterator[None]:
        self._stream = SimpleNamespace(__cuda_stream__=lambda: (0, handle))
        try:
            yield
        finally:
            self._stream = None

    @property
    def from_dlpack(self) -> Callable[..., Any]:
        return lambda producer, **more: self.module.from_dlpack(
            producer, stream=self._stream, **more
        )

    def as_it_comes(self, values: NDArray[Any]) -> Any:
        return self.from_dlpack(values, device=self.device)

    def read_only(self, values: NDArray[Any]) -> Any:
        own = self.as_it_comes(values)
        return self.module.from_pointer(
            own.data_ptr, own.shape, own.dtype, device=own.device, owner=own, readonly=True
        )

    def fill(self, array: Any, value: float) -> None:
        np.asarray(array).fill(value)

    def address(self, array: Any) -> int:
        return int(array.data_ptr)

    def own_routes(self, source: Library) -> dict[str, Callable[[Any], Any]]:
        return {"numpy.from_dlpack": np.from_dlpack} if source.name == "numpy" else {}


LIBRARIES: dict[str, type[Library]] = {
    kind.name: kind
    for kind in (NumPy, Torch, CuPy, Jax, PyArrow, TensorFlow, Mlx, Warp, Numba, Fdx)
}
