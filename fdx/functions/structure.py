"""Splitting arguments and results into their arrays and a hashable description of the rest.

Neither framework's pytrees will do alone: torch.compile cannot trace JAX's, JAX does not know
torch's result tuples, and a program may have only one of them. torch.compile traces this module.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any

from fdx.errors import BadArgumentError, type_name

Structure = Any
"""ARRAY, or (STATIC, a value, what tells it from equal values), or (a type, keys, children)."""

ARRAY, STATIC = "array", "static"
NUMBERS = (bool, int, float, complex)
PLAIN = (*NUMBERS, str, bytes, type(None), type)
_NEVER_ARRAYS = (tuple, list, dict, str, bytes, type(None), type)


def flatten(
    value: Any, arrays: list[Any], numbers_are_arrays: bool = False, asks_frameworks: bool = True
) -> Structure:
    """Append the arrays in `value` to `arrays`, and describe where they were.

    Without `asks_frameworks`, a class that is only registered as a pytree node is static.
    """
    if is_array(value) or (numbers_are_arrays and isinstance(value, NUMBERS)):
        arrays.append(value)
        return ARRAY
    node = _split(value, asks_frameworks)
    if node is None:
        # 1, 1.0 and True are equal, as are 0.0 and -0.0, and a function can tell them apart.
        is_zero = isinstance(value, (float, complex)) and value == 0
        return STATIC, value, str(value) if is_zero else type(value)
    kind, keys, items = node
    children = [flatten(item, arrays, numbers_are_arrays, asks_frameworks) for item in items]
    return kind, keys, tuple(children)


def rebuild(structure: Structure, arrays: Iterator[Any]) -> Any:
    if structure == ARRAY:
        return next(arrays)
    kind, keys, children = structure
    if isinstance(kind, str):
        return keys
    return _join(kind, keys, [rebuild(child, arrays) for child in children])


def arrays_at(structure: Structure, value: Any, what: str, partial: bool = False) -> list[Any]:
    """What `value` has in the places where `structure` has arrays. `what` names it in an error.

    A `partial` value may have None for any branch, and anything in place of a static value.
    """
    if structure == ARRAY:
        if is_array(value) or isinstance(value, NUMBERS) or (partial and value is None):
            return [value]
        raise BadArgumentError(f"{what} has a {type_name(value)} where an array is expected")
    kind, keys, children = structure
    if kind == STATIC:
        if partial or (type(value) is type(keys) and value == keys):
            return []
        raise BadArgumentError(f"{what} has {value!r} where {keys!r} is expected")
    node = (kind, keys, [None] * len(children)) if partial and value is None else _split(value)
    if node is None or len(node[2]) != len(children) or set(node[1] or ()) != set(keys or ()):
        wanted = f"the keys {list(keys)}" if keys else f"{len(children)} items"
        raise BadArgumentError(
            f"{what} has a {type_name(value)} where a container with {wanted} is expected"
        )
    items = node[2] if node[1] == keys else [node[2][node[1].index(key)] for key in keys]
    return [
        array
        for child, item in zip(children, items, strict=True)
        for array in arrays_at(child, item, what, partial)
    ]


def is_array(value: Any) -> bool:
    if isinstance(value, _NEVER_ARRAYS):
        return False
    if isinstance(value, NUMBERS):  # JAX's transforms can hand on a scalar as a subclass of float.
        return type(value) not in NUMBERS and type(value).__module__.startswith("jax")
    return hasattr(value, "shape") and hasattr(value, "dtype")


def require_hashable(structure: Structure) -> None:
    if structure == ARRAY:
        return
    kind, value, children = structure
    if kind != STATIC:
        for child in children:
            require_hashable(child)
        return
    try:
        hash(value)
    except TypeError:
        raise BadArgumentError(
            f"an argument of the type {type_name(value)} is neither an array, a container nor "
            "hashable; bind it with functools.partial before you wrap the function"
        ) from None


def _split(value: Any, asks_frameworks: bool = True) -> tuple[Any, Any, Sequence[Any]] | None:
    """A container's type, its keys if it has any, and its items."""
    kind = type(value)
    if isinstance(value, PLAIN):
        return None
    if isinstance(value, (tuple, list)):
        return kind, None, value
    if isinstance(value, dict):
        return dict if kind is defaultdict else kind, tuple(value), tuple(value.values())
    if hasattr(kind, "__dataclass_fields__"):
        names = tuple(
            vars(value) if hasattr(value, "__dict__") else [f.name for f in fields(value)]
        )
        return kind, names, [getattr(value, name) for name in names]
    node = _split_registered(value) if asks_frameworks else None
    if node is None and isinstance(value, Mapping):  # A tokenizer's output, for one.
        return dict, tuple(value), [value[key] for key in value]
    return node


def _split_registered(value: Any) -> tuple[Any, Any, Sequence[Any]] | None:
    """For a pytree node of torch or JAX, whose description of it then stands for its type."""
    for name in ("torch.utils._pytree", "jax.tree_util"):
        trees = sys.modules.get(name)
        if trees is not None:
            children, node = trees.tree_flatten(value, is_leaf=lambda item: item is not value)
            if len(children) != 1 or children[0] is not value:
                return node, None, children
    return None


def _join(kind: Any, keys: Any, children: list[Any]) -> Any:
    if not isinstance(kind, type):
        return kind.unflatten(children)
    if keys is None:
        return kind(*children) if hasattr(kind, "_fields") else kind(children)
    items = dict(zip(keys, children, strict=True))
    if issubclass(kind, dict):
        return kind(items)
    value: Any = object.__new__(kind)  # A dataclass's __init__ may take other arguments.
    for name, child in items.items():
        object.__setattr__(value, name, child)
    return value
