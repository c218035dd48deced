"""Finding an Adapter by its name."""

import pkgutil
import runpy

from fdx.capability.libraries import LIBRARIES
from fdx.conformance.adapters import Adapter, AdapterError, NoGpuError
from fdx.conformance.samples import library_at
from fdx.core.device import DeviceType
from fdx.errors import UnsupportedDeviceError, type_name

_BUILT_IN = [
    place
    for name, kind in LIBRARIES.items()
    for place in (name, *[f"{name}@cuda"] * (DeviceType.CUDA in kind.device_types))
]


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
        return _built_in(name)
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


def _built_in(place: str) -> Adapter:
    try:
        library = library_at(place)
    except UnsupportedDeviceError as error:
        raise NoGpuError(f"{place} needs a CUDA GPU: {error}") from error
    return Adapter(
        place if len(library.device_types) > 1 else library.name,
        version=library.version,
        device=DeviceType(library.device.device_type).name.lower(),
        from_numpy=library.as_it_comes,
        to_numpy=library.to_host,
        from_dlpack=library.from_dlpack,
        fill=library.fill,
        readonly=library.read_only if library.has_read_only else None,
        use_stream=library.use_stream,
    )
