"""How to take each kind of container apart, and make another like it."""

import copy
import dataclasses
import sys
from collections import Counter, UserDict, UserList, deque
from collections.abc import Callable, Mapping
from itertools import count
from types import SimpleNamespace
from typing import Any, NamedTuple

from fdx.errors import BadArgumentError

Build = Callable[[Any, Any, list[Any]], Any]
"""(template, keys, children) to a new container."""
_TABLES = (
    ("pyarrow", "Table"),
    ("pyarrow", "RecordBatch"),
    ("pandas", "DataFrame"),
    ("polars", "DataFrame"),
)


class Parts(NamedTuple):
    build: Build
    template: Any
    """The container itself, or else something that holds none of its children."""
    keys: list[Any] | None
    """None stands for positions."""
    children: list[Any]
    step: str = "[{!r}]"
    """How a path writes a key."""


def take_apart(value: Any) -> Parts | None:
    """None if it is no container."""
    kind = type(value)
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return Parts(_tuple, kind, list(value._fields), list(value), ".{}")  # type: ignore[attr-defined]
    if kind.__module__ not in ("builtins", "collections"):  # JAX would sort their keys.
        parts = _table(value) if is_table(value) else _registered(value)
        if parts is not None:
            return parts
    if isinstance(value, Mapping):
        keys = list(value)
        children = [value[key] for key in keys]
        # Any other class may keep its items somewhere that a shallow copy would share.
        if isinstance(value, (dict, UserDict)) and _copy_is_writable(value, keys, children):
            return Parts(_mapping_like, value, keys, children)
        return Parts(_mapping, kind, keys, children)
    if isinstance(value, tuple):
        return Parts(_tuple, kind, None, list(value))
    if isinstance(value, (list, UserList, deque)):
        return Parts(_sequence_like, value, None, list(value))
    if hasattr(value, "__array_interface__") or hasattr(value, "__cuda_array_interface__"):
        return None
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind) if hasattr(value, field.name)]
    elif isinstance(value, SimpleNamespace):
        names = list(vars(value))
    else:
        return None
    return Parts(_record_like, value, names, [getattr(value, name) for name in names], ".{}")


def is_table(value: Any) -> bool:
    return any(
        isinstance(value, getattr(sys.modules.get(library), name, ())) for library, name in _TABLES
    )


def _table(table: Any) -> Parts:
    names = list(table.column_names if hasattr(type(table), "column_names") else table.columns)
    if len(set(names)) < len(names):
        repeated, _ = Counter(names).most_common(1)[0]
        raise BadArgumentError(f"two columns are named {repeated!r}; rename one")
    return Parts(_mapping, dict, names, [table[name] for name in names])


def _registered(value: Any) -> Parts | None:
    for name in ("jax.tree_util", "torch.utils._pytree"):
        library = sys.modules.get(name)
        if library is not None:
            # They ask about the value itself first. All that follows is to be left whole.
            asked = count()
            children, shape = library.tree_flatten(value, lambda _, asked=asked: next(asked) > 0)
            if next(asked) != 1 or len(children) != 1:
                return Parts(_unflatten, shape, _registered_keys(library, value), children, "{}")
    return None


def _registered_keys(library: Any, value: Any) -> list[Any] | None:
    asked = count()
    try:
        found, _ = library.tree_flatten_with_path(value, lambda _: next(asked) > 0)
    except ValueError:  # torch's keys are optional.
        return None
    return [library.keystr(path) for path, _ in found]


def _unflatten(shape: Any, _: Any, children: list[Any]) -> Any:
    return shape.unflatten(children)


def _tuple(kind: Any, keys: Any, children: list[Any]) -> Any:
    if hasattr(kind, "n_fields") or kind.__module__ == "torch":  # Those that are written in C.
        return kind(children)
    return tuple.__new__(kind, children)


def _copy_is_writable(mapping: Any, keys: list[Any], children: list[Any]) -> bool:
    try:
        clone = copy.copy(mapping)
        if clone is not mapping and keys:
            clone[keys[0]] = children[0]
    except TypeError:
        return False
    return clone is not mapping


def _mapping_like(template: Any, keys: list[Any], children: list[Any]) -> Any:
    clone = copy.copy(template)
    if getattr(template, "__dict__", None) is template:  # Its items are its attributes.
        clone.__dict__ = clone
    for key, child in zip(keys, children, strict=True):
        clone[key] = child
    return clone


def _mapping(kind: Any, keys: list[Any], children: list[Any]) -> Any:
    """A plain dict stands in for a mapping that cannot hold arrays, such as an open file."""
    items = dict(zip(keys, children, strict=True))
    try:
        built = kind(items)
        return built if all(built[key] is child for key, child in items.items()) else items
    except Exception:  # Its constructor is for something else, and can fail in any way.
        return items


def _sequence_like(template: Any, _: Any, children: list[Any]) -> Any:
    clone = copy.copy(template)
    clone.clear()
    clone.extend(children)
    return clone


def _record_like(template: Any, names: list[str], children: list[Any]) -> Any:
    """__init__ is not run again, since it may compute from the fields, or refuse other types."""
    clone = copy.copy(template)
    for name, child in zip(names, children, strict=True):
        object.__setattr__(clone, name, child)
    return clone
