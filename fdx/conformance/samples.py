"""Arrays of known bits in each framework, made and read back without fdx's converters."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fdx.core.dtypes import as_dtype


def installed_places() -> list[str]:
    """Each installed framework, and with "@cuda" each one that can also use a GPU."""
    places = ["numpy"]
    if find_spec("torch"):
        places += ["torch"] + ["torch@cuda"] * import_module("torch").cuda.is_available()
    if find_spec("cupy") and import_module("cupy").cuda.is_available():
        places += ["cupy@cuda"]
    if find_spec("jax"):
        places += ["jax"] + ["jax@cuda"] * (import_module("jax").default_backend() == "gpu")
    return places


def sample_values(dtype: str, shape: tuple[int, ...] = (4, 6)) -> NDArray[Any] | None:
    """Seeded random bits, NaN payloads included; None if NumPy cannot hold the dtype."""
    kind = as_dtype(dtype)
    if kind.numpy is None:
        return None
    limit = 2 if dtype == "bool" else 1 << min(kind.bits, 8)
    count = int(np.prod(shape)) * kind.itemsize
    raw = np.random.default_rng(count).integers(limit, size=count, dtype=np.uint8)
    return raw.view(kind.numpy).reshape(shape)


def make_array(place: str, values: NDArray[Any]) -> Any:
    """The values in new memory of that framework, or None if it lacks the dtype."""
    name, _, device = place.partition("@")
    module = import_module(name)
    raw = np.array(values, order="C").reshape(-1).view(np.uint8)
    if name == "numpy":
        return raw.view(values.dtype).reshape(values.shape)
    if name == "cupy":
        return module.asarray(raw).view(values.dtype).reshape(values.shape)
    if name == "torch":
        dtype = getattr(module, values.dtype.name, None)
        if dtype is None or as_dtype(values.dtype).bits < 8:
            return None
        return module.tensor(raw, device=device or "cpu").view(dtype).reshape(values.shape)
    try:
        array = module.device_put(values.copy(), module.devices(device or "cpu")[0]).copy()
        array.block_until_ready()
    except (TypeError, ValueError, RuntimeError):
        return None
    return array if array.dtype == values.dtype else None


def read_values(array: Any) -> NDArray[Any]:
    """Any framework's array as a NumPy array. torch's float4 pairs become single values."""
    library = type(array).__module__.partition(".")[0]
    if library == "cupy":
        if array.dtype.isbuiltin == 1:
            return np.asarray(array.get())
        return np.asarray(array.view(f"u{array.itemsize}").get().view(array.dtype))
    if library != "torch":
        return np.asarray(array)
    torch = import_module("torch")
    plain = array.detach().resolve_conj().resolve_neg()
    if plain.itemsize <= 8:
        plain = plain.view(getattr(torch, f"int{8 * plain.itemsize}"))
    bits = plain.cpu().numpy()
    if array.dtype is getattr(torch, "float4_e2m1fn_x2", None):
        nibbles: Any = np.stack([bits & 15, (bits >> 4) & 15], axis=-1)
        single = as_dtype("float4_e2m1fn").numpy
        return np.asarray(nibbles.reshape(*bits.shape[:-1], -1).view(single))
    return np.asarray(bits.view(as_dtype(array.dtype).numpy))


def same_bits(found: NDArray[Any], expected: NDArray[Any]) -> bool:
    """Equal in shape, dtype and every bit, whatever the strides and byte order."""
    found, expected = (
        a if a.dtype.isnative else a.byteswap().view(a.dtype.newbyteorder())
        for a in (found, expected)
    )
    same_kind = (found.shape, found.dtype) == (expected.shape, expected.dtype)
    return same_kind and found.tobytes() == expected.tobytes()


def address_of(array: Any) -> int:
    """Where the first element is, by the framework's own account."""
    if isinstance(array, np.ndarray):
        return array.ctypes.data
    if hasattr(array, "unsafe_buffer_pointer"):
        return int(array.unsafe_buffer_pointer())
    if hasattr(array, "data_ptr"):
        return int(array.data_ptr() if callable(array.data_ptr) else array.data_ptr)
    return int(array.data.ptr)
