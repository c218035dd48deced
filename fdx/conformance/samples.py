"""Arrays of known bits in each framework, made and read back without fdx's converters."""

from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fdx.capability.libraries import LIBRARIES, Library
from fdx.core.device import Device, as_device
from fdx.core.dtypes import FLOAT8_NAMES, NUMPY_NAMES, as_dtype
from fdx.errors import UnsupportedDeviceError
from fdx.frameworks.registry import REGISTRY

DTYPES = (*NUMPY_NAMES, "bfloat16", "complex32", *FLOAT8_NAMES, "float4_e2m1fn")


@cache
def library_at(place: str) -> Library:
    """For a name such as "torch", or "torch@cuda" for its first GPU."""
    name, _, device = place.partition("@")
    kind = LIBRARIES[name]
    return kind(Device(as_device(device).device_type if device else kind.device_types[0], 0))


def library_of(array: Any) -> Library:
    package = type(array).__module__.partition(".")[0]
    owners = (entry.packages[0] for entry in REGISTRY.values() if package in entry.packages)
    return library_at(next((name for name in owners if name in LIBRARIES), "numpy"))


def installed_places(every_library: bool = False) -> list[str]:
    """Each installed array framework on the CPU, and with "@cuda" each that can use a GPU."""
    places = []
    for name, kind in LIBRARIES.items():
        wanted = kind.namespace or (every_library and name != "fdx")
        for device in kind.device_types if wanted and find_spec(name) else ():
            place = f"{name}@{device.name.lower()}".removesuffix("@cpu")
            with suppress(UnsupportedDeviceError):
                library_at(place)
                places.append(place)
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
    try:
        return library_at(place).from_host(values)
    except (BufferError, TypeError, ValueError, RuntimeError):  # Each refuses in its own way.
        return None


def read_values(array: Any) -> NDArray[Any]:
    return library_of(array).to_host(array)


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
    return library_of(array).address(array)
