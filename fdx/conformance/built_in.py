"""The adapters that need no code from the user: one for each library that is a target of fdx."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fdx.capability.libraries import LIBRARIES, Library
from fdx.conformance.adapters import Adapter, AdapterError, NoGpuError
from fdx.conformance.samples import library_at
from fdx.core.device import DeviceType
from fdx.errors import UnsupportedDeviceError
from fdx.frameworks.registry import REGISTRY

Specials = dict[str, tuple[Any, NDArray[Any] | None]]

PLACES = [
    place
    for name, kind in LIBRARIES.items()
    for place in (name, *[f"{name}@cuda"] * (len(kind.device_types) > 1))
]
_ALIASES = {
    alias: entry.packages[0] for name, entry in REGISTRY.items() for alias in (name, *entry.aliases)
}


def adapter_named(target: str) -> Adapter:
    spelling, _, device = target.lower().partition("@")
    name = _ALIASES.get(spelling, spelling)
    if name in LIBRARIES:
        devices = [kind.name.lower() for kind in LIBRARIES[name].device_types]
        if device not in ("", *devices):
            raise AdapterError(f"the adapter for {name} runs on {' or '.join(devices)}")
        return _known(name if device in ("", devices[0]) else f"{name}@{device}")
    module = target.replace("-", "_")
    if not all(map(str.isidentifier, module.split("."))) or not find_spec(module.split(".")[0]):
        raise AdapterError(
            f"it is not one of {', '.join(PLACES)}, nor an installed module; "
            "name any other adapter as package.module:adapter or file.py:adapter"
        )
    return _of_module(import_module(module))


def _known(place: str) -> Adapter:
    try:
        library = library_at(place)
    except UnsupportedDeviceError as error:
        raise NoGpuError(f"{place} needs a CUDA GPU: {error}") from error
    specials = _SPECIAL_ARRAYS.get(library.name)
    return Adapter(
        place,
        version=library.version,
        device=DeviceType(library.device.device_type).name.lower(),
        from_numpy=library.as_it_comes,
        to_numpy=library.to_host,
        from_dlpack=library.from_dlpack,
        fill=library.fill,
        readonly=library.read_only if library.has_read_only else None,
        use_stream=library.use_stream,
        give_up_memory=_GIVE_UP_MEMORY.get(library.name),
        special_arrays=specials and partial(specials, library),
    )


def _of_module(module: Any) -> Adapter:
    """For a module in the manner of the array API, which fdx.to also takes as a target."""
    if not hasattr(module, "from_dlpack"):
        raise AdapterError(
            f"{module.__name__} has no from_dlpack; write an fdx.conformance.Adapter for it, "
            "and name that as package.module:adapter or file.py:adapter"
        )
    return Adapter(
        module.__name__,
        version=str(getattr(module, "__version__", "")),
        from_numpy=getattr(module, "asarray", module.from_dlpack),
        to_numpy=_values_of,
        from_dlpack=module.from_dlpack,
    )


def _values_of(array: Any) -> NDArray[Any]:
    """DLPack is the last resort, since it is what is being tested."""
    with suppress(TypeError):
        values = np.asarray(array)
        if values.dtype != object:
            return values
    return np.from_dlpack(array)


def _numpy_specials(_: Library) -> Specials:
    return {"a masked array": (np.ma.array([1.0, 2.0], mask=[False, True]), None)}


def _torch_specials(library: Library) -> Specials:
    torch, values = library.module, np.array([[1, 0], [0, 2]], np.float32)
    dense = library.from_host(values)
    leaf = dense.clone().requires_grad_()
    (lazy_zeros,) = torch.autograd.grad(leaf.sgn().sum(), leaf)
    return {"a sparse tensor": (dense.to_sparse(), values), "lazy zeros": (lazy_zeros, values * 0)}


def _arrow_specials(library: Library) -> Specials:
    arrow, stored = library.module, np.arange(24, dtype=np.float32).reshape(1, 2, 3, 4)

    def column(cells: Any, shape: tuple[int, ...], **keywords: Any) -> Any:
        kind = arrow.fixed_shape_tensor(arrow.float32(), shape, **keywords)
        return arrow.ExtensionArray.from_storage(kind, arrow.array(cells, kind.storage_type))

    permuted = column([stored.ravel()], (2, 3, 4), permutation=[2, 0, 1])
    return {
        "a column with a null": (arrow.array([1.0, None]), None),
        "a tensor column with a null": (column([[1, None], [3, 4]], (2,)), None),
        "a permuted tensor column": (permuted, stored.transpose(0, 3, 1, 2)),
    }


_SPECIAL_ARRAYS: dict[str, Callable[[Library], Specials]] = {
    "numpy": _numpy_specials,
    "torch": _torch_specials,
    "pyarrow": _arrow_specials,
}
_GIVE_UP_MEMORY: dict[str, Callable[[Any], object]] = {
    "numpy": lambda array: array.resize(4096),
    "torch": lambda tensor: tensor.resize_(4096),
    "jax": lambda array: array.delete(),
}
