"""The built-in adapters, and finding any adapter by its name."""

import pkgutil
import runpy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import distributions
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fdx.conformance import samples
from fdx.conformance.adapters import Adapter, AdapterError
from fdx.errors import type_name
from fdx.exchange import calls
from fdx.exchange.creation import from_pointer


def load_adapter(target: str) -> Adapter:
    """A built-in adapter such as "torch" or "torch@cuda", "module:name" or "file.py:name".

    The name is that of an Adapter, or of a function that returns one.
    """
    source, colon, attribute = target.rpartition(":")
    if not colon:
        name = target.strip().lower().removesuffix("@cpu")
        if name not in _BUILT_IN:
            raise AdapterError(
                f"it is not one of {', '.join(_BUILT_IN)}; "
                "name any other adapter as package.module:adapter or file.py:adapter"
            )
        return _BUILT_IN[name](name, name.partition("@")[2] or "cpu")
    if source.endswith(".py"):
        found = runpy.run_path(source).get(attribute)
    else:
        found = pkgutil.resolve_name(target)
    if found is None:
        raise AdapterError(f"{source} does not define {attribute}")
    if callable(found):
        found = found()
    if not isinstance(found, Adapter):
        raise AdapterError(f"{attribute} is {type_name(found)}, not an fdx.conformance.Adapter")
    return found


def _numpy(name: str, device: str) -> Adapter:
    return Adapter(
        name,
        version=np.__version__,
        from_numpy=np.asarray,
        to_numpy=np.asarray,
        from_dlpack=np.from_dlpack,
        readonly=np.asarray,
    )


def _torch(name: str, device: str) -> Adapter:
    torch = import_module("torch")
    return Adapter(
        name,
        version=str(torch.__version__),
        device=device,
        from_numpy=lambda values: samples.make_array(name, values),
        to_numpy=samples.read_values,
        from_dlpack=torch.from_dlpack,
        use_stream=lambda handle: torch.cuda.stream(torch.cuda.ExternalStream(handle)),
    )


def _cupy(name: str, device: str) -> Adapter:
    cupy = import_module("cupy")
    return Adapter(
        "cupy",
        version=cupy.__version__,
        device="cuda",
        from_numpy=lambda values: samples.make_array("cupy", values),
        to_numpy=samples.read_values,
        from_dlpack=cupy.from_dlpack,
        use_stream=cupy.cuda.ExternalStream,
    )


def _jax(name: str, device: str) -> Adapter:
    jax = import_module("jax")

    def from_numpy(values: NDArray[Any]) -> Any:
        return jax.device_put(values, jax.devices(device)[0])

    return Adapter(
        name,
        version=jax.__version__,
        device=device,
        from_numpy=from_numpy,
        to_numpy=np.asarray,
        from_dlpack=jax.numpy.from_dlpack,
        readonly=from_numpy,
    )


def _pyarrow(name: str, device: str) -> Adapter:
    arrow = import_module("pyarrow")
    return Adapter(
        name,
        version=arrow.__version__,
        from_numpy=lambda values: (arrow.array if values.ndim == 1 else arrow.Tensor.from_numpy)(
            values
        ),
        to_numpy=lambda array: array.to_numpy(),
        from_dlpack=getattr(arrow.Tensor, "from_dlpack", None),
        readonly=arrow.array,
    )


def _fdx(name: str, device: str) -> Adapter:
    keywords: dict[str, Any] = {}

    @contextmanager
    def use_stream(handle: int) -> Iterator[None]:
        keywords["stream"] = SimpleNamespace(__cuda_stream__=lambda: (0, handle))
        try:
            yield
        finally:
            keywords.clear()

    def from_numpy(values: NDArray[Any]) -> Any:
        return calls.from_dlpack(values, device=device, **keywords)

    def readonly(values: NDArray[Any]) -> Any:
        own = from_numpy(values)
        return from_pointer(
            own.data_ptr, own.shape, own.dtype, device=own.device, owner=own, readonly=True
        )

    return Adapter(
        name,
        version=next((found.version for found in distributions(name="fdx")), ""),
        device=device,
        from_numpy=from_numpy,
        to_numpy=calls.to_numpy,
        from_dlpack=lambda producer, **more: calls.from_dlpack(producer, **keywords, **more),
        fill=lambda tensor, value: np.asarray(tensor).fill(value),
        readonly=readonly,
        use_stream=use_stream,
    )


_BUILT_IN: dict[str, Callable[[str, str], Adapter]] = {
    "numpy": _numpy,
    "torch": _torch,
    "torch@cuda": _torch,
    "jax": _jax,
    "jax@cuda": _jax,
    "cupy": _cupy,
    "cupy@cuda": _cupy,
    "pyarrow": _pyarrow,
    "fdx": _fdx,
    "fdx@cuda": _fdx,
}
