"""How to take each kind of container apart, and make another like it."""

import copy
import dataclasses
import sys
from collections import Counter, UserDict, UserList, deque
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from itertools import count
from types import SimpleNamespace
from typing import Any

from fdx.errors import BadArgumentError

Build = Callable[[Any, Any, list[Any]], Any]
"""(template, keys, children) to a new container."""
_TABLES = (
    ("pyarrow", "Table"),
    ("pyarrow", "RecordBatch"),
    ("pandas", "DataFrame"),
    ("polars", "DataFrame"),
)


Parts = tuple[Build | None, Any, list[Any] | None, list[Any], Callable[[Any, Any], str]]
"""How to build it; a template, which is the container itself or else holds none of its children;
its keys, or None for positions; its children; and (container, key) to a step of a path."""
Opener = Callable[[Any], Parts | None]


def take_apart(value: Any) -> Parts | None:
    """None if it is no container."""
    kind: type = type(value)
    opener, may_be_registered = _opener(kind)
    if may_be_registered:  # Asked each time, since a class can be registered at any moment.
        jax, torch = sys.modules.get("jax.tree_util"), sys.modules.get("torch.utils._pytree")
        if jax is not None and not jax.all_leaves([value]):
            return _open_registered(jax, value)
        if torch is not None and kind in torch.SUPPORTED_NODES:
            return _open_registered(torch, value)
    return None if opener is None else opener(value)


def is_table(kind: type) -> bool:
    return _opener(kind)[0] is _open_table


@lru_cache(256)
def _opener(kind: type) -> tuple[Opener | None, bool]:
    for library, name in _TABLES:
        if issubclass(kind, getattr(sys.modules.get(library), name, ())):
            return _open_table, False
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return _open_named_tuple, False
    is_standard = kind.__module__ in ("builtins", "collections")  # JAX would sort their keys.
    if issubclass(kind, Mapping):
        return _open_mapping, not is_standard
    if issubclass(kind, (tuple, list, UserList, deque)):
        return _open_sequence, not is_standard
    if dataclasses.is_dataclass(kind):
        return partial(_open_record, [field.name for field in dataclasses.fields(kind)]), True
    return (partial(_open_record, None) if issubclass(kind, SimpleNamespace) else None), True


def item_step(_: Any, key: Any) -> str:
    return f"[{key!r}]"


def _attribute_step(_: Any, name: str) -> str:
    return f".{name}"


def _registered_step(library: Any, value: Any, position: int) -> str:
    try:
        found, _ = library.tree_flatten_with_path(value, _all_but_the_first())
    except ValueError:  # torch's keys are optional.
        return item_step(value, position)
    return str(library.keystr(found[position][0]))


def _open_table(table: Any) -> Parts:
    if hasattr(type(table), "column_names"):
        names, columns = table.column_names, table.columns
    else:
        names = list(table.columns)
        columns = [table[name] for name in names]
    if len(set(names)) < len(names):
        repeated, _ = Counter(names).most_common(1)[0]
        raise BadArgumentError(f"two columns are named {repeated!r}; rename one")
    return None, dict, names, columns, item_step


def _open_named_tuple(value: Any) -> Parts:
    return _tuple, type(value), list(value._fields), list(value), _attribute_step


def _open_mapping(value: Any) -> Parts:
    keys = list(value)
    children = [value[key] for key in keys]
    # Any other class may keep its items somewhere that a shallow copy would share.
    if isinstance(value, (dict, UserDict)):
        return _mapping_like, value, keys, children, item_step
    return _mapping, type(value), keys, children, item_step


def _open_sequence(value: Any) -> Parts:
    if isinstance(value, tuple):
        return _tuple, type(value), None, list(value), item_step
    return _sequence_like, value, None, list(value), item_step


def _open_record(fields: list[str] | None, value: Any) -> Parts | None:
    if hasattr(value, "__array_interface__") or hasattr(value, "__cuda_array_interface__"):
        return None
    names = list(vars(value)) if fields is None else [x for x in fields if hasattr(value, x)]
    return _record_like, value, names, [getattr(value, name) for name in names], _attribute_step


def _open_registered(library: Any, value: Any) -> Parts:
    children, shape = library.tree_flatten(value, _all_but_the_first())
    return _unflatten, shape, None, children, partial(_registered_step, library)


def _all_but_the_first() -> Callable[[Any], bool]:
    """An is_leaf that opens one level. The libraries ask about the container itself first."""
    asked = count()
    return lambda _: next(asked) > 0


def _unflatten(shape: Any, _: Any, children: list[Any]) -> Any:
    return shape.unflatten(children)


def _tuple(kind: Any, _: Any, children: list[Any]) -> Any:
    try:
        return tuple.__new__(kind, children)  # A subclass's own constructor may take anything.
    except TypeError:  # It is written in C.
        return kind(children)


def _mapping_like(template: Any, keys: list[Any], children: list[Any]) -> Any:
    try:
        clone = copy.copy(template)
        if clone is not template:
            if getattr(template, "__dict__", None) is template:  # Its items are its attributes.
                clone.__dict__ = clone
            for key, child in zip(keys, children, strict=True):
                clone[key] = child
            return clone
    except TypeError:
        pass
    return _mapping(type(template), keys, children)  # It is immutable.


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
