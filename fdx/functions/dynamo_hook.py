"""Doing something as soon as torch's compiler is imported, without importing it.

That takes a second or two, and torch has no hook of its own that runs before the first trace.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from warnings import warn

_DYNAMO = "torch._dynamo"
_waiting: list[Callable[[], object]] = []


class _Finder:
    """It finds the module as Python would, and adds a last step to its loading."""

    is_searching = False

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name != _DYNAMO or self.is_searching:
            return None
        self.is_searching = True  # Python holds its import lock around this call.
        try:
            spec = find_spec(name)
        finally:
            self.is_searching = False
        if spec is not None:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        vars(sys.modules["torch"])["_dynamo"] = module  # Python does this only afterwards.
        while _waiting:
            _waiting.pop(0)()


def when_dynamo_loads(action: Callable[[], object]) -> None:
    if sys.modules.get(_DYNAMO) is not None:
        action()
        return
    if not _waiting:
        sys.meta_path.insert(0, _Finder())
    _waiting.append(action)


def trace_conversions() -> None:
    """`import fdx` calls this."""
    when_dynamo_loads(_load_conversions)


def _load_conversions() -> None:
    try:
        import_module("fdx.functions.traced_conversions")
    except Exception as error:  # A change in torch must not make importing it, or fdx, fail.
        warn(f"torch.compile will break its graph at fdx's conversions: {error!r}", stacklevel=1)
