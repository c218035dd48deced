"""Finding an Adapter by its name."""

import pkgutil
import runpy

from fdx.conformance.adapters import Adapter, AdapterError
from fdx.conformance.built_in import adapter_named
from fdx.errors import type_name


def load_adapter(target: str) -> Adapter:
    """Find an adapter by its name, and import its library into this process.

    Args:
        target: A library that fdx knows, such as "torch" or "torch@cuda"; any other module that
            has `from_dlpack`; or "module:name" or "file.py:name", where the name is that of an
            `Adapter` or of a function that returns one.

    Returns:
        The adapter.

    Raises:
        AdapterError: There is no such adapter, or it needs a GPU and none is visible.
        ImportError: The library or the adapter's module does not import.

    Examples:
        >>> from fdx.conformance import load_adapter
        >>> load_adapter("np").name
        'numpy'
    """
    source, colon, attribute = target.rpartition(":")
    if not colon:
        return adapter_named(target.strip())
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
