"""Making a library's arrays, and looking into what it exports."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fdx.conformance import samples, structs
from fdx.conformance.adapters import Adapter
from fdx.conformance.suites import raw_memory
from fdx.conformance.suites.cases import Skipped, Unsupported, optional, require, same_values
from fdx.conformance.validate.inspection import Snapshot, inspect_capsule
from fdx.conformance.validate.validation import validate
from fdx.core.dtypes import SUBBYTE_NAMES

DTYPES = tuple(dict.fromkeys((*samples.DTYPES, *SUBBYTE_NAMES)))

# The shape of an array, and a view of it in terms that most libraries share with NumPy.
LAYOUTS: dict[str, tuple[tuple[int, ...], Callable[[Any], Any]]] = {
    "row-major": ((4, 6), lambda x: x),
    "transposed": ((4, 6), lambda x: x.T),
    "offset": ((24,), lambda x: x[5:]),
    "gaps": ((4, 6), lambda x: x[:, 1::2]),
    "reversed": ((24,), lambda x: x[::-1]),
    "broadcast": ((1, 6), lambda x: _broadcast(x, (4, 6))),
    "unit-axes": ((1, 4, 1, 6), lambda x: x),
    "many-axes": ((2,) * 8, lambda x: x),
    "empty": ((0, 6), lambda x: x),
    "0-d": ((), lambda x: x),
    "conjugated": ((24,), lambda x: x.conj()),
    "negated": ((24,), lambda x: x.conj().imag),
}
_OF_COMPLEX = ("conjugated", "negated")


def _broadcast(array: Any, shape: tuple[int, ...]) -> Any:
    method = getattr(array, "broadcast_to", None)
    if method is not None:
        return method(shape)
    view = np.broadcast_to(array, shape)
    if not isinstance(view, type(array)):
        raise TypeError("it has no broadcast_to")
    return view


def counting(shape: tuple[int, ...] = (24,), start: int = 1) -> NDArray[Any]:
    """Distinct float32 values, in memory of their own."""
    count = np.prod(shape, dtype=int)
    return np.arange(start, start + count, dtype=np.float32).reshape(shape).copy()


def random_bits(dtype: str) -> NDArray[Any]:
    values = samples.sample_values(dtype, (24,))
    if values is None:
        raise Skipped(f"the installed ml_dtypes has no {dtype}")
    return values.copy()


def make(adapter: Adapter, values: NDArray[Any]) -> Any:
    assert adapter.from_numpy is not None
    array = adapter.from_numpy(values)
    if array is None:
        raise TypeError(f"it has no {values.dtype} arrays")
    return array


def make_readonly(adapter: Adapter) -> Any:
    if adapter.readonly is None:
        raise Skipped("the adapter makes no read-only arrays")
    values = counting()
    values.flags.writeable = False
    return adapter.readonly(values)


def make_dtype(adapter: Adapter, dtype: str) -> tuple[Any, NDArray[Any]]:
    values = random_bits(dtype)
    with optional("it has no such array"):
        return _holding(adapter, make(adapter, values.copy()), values)


def make_layout(adapter: Adapter, layout: str) -> tuple[Any, NDArray[Any]]:
    """The library's own view if it can take one, and otherwise its array for NumPy's view."""
    shape, view = LAYOUTS[layout]
    base = counting(shape)
    if layout in _OF_COMPLEX:
        base = base * np.complex64(1 + 2j)
    with optional("it has no such array"):
        try:
            array = view(make(adapter, base.copy()))
        except Exception:  # Each library refuses with a different type.
            array = make(adapter, view(base.copy()))
        return _holding(adapter, array, view(base))


def _holding(adapter: Adapter, array: Any, values: NDArray[Any]) -> tuple[Any, NDArray[Any]]:
    if not same_values(adapter.to_numpy(array), values):
        raise Unsupported("it has no such array: it changes the values or their type")
    return array, values


def export(array: Any, **keywords: Any) -> Any:
    """The newest capsule on offer. Keywords that the producer does not know are "unsupported"."""
    try:
        return array.__dlpack__(max_version=structs.VERSION, **keywords)
    except (TypeError, NotImplementedError):
        if not keywords:
            return array.__dlpack__()
    return export_with(array, **keywords)


def export_with(array: Any, **keywords: Any) -> Any:
    with optional(f"it does not take {', '.join(keywords)}", TypeError, NotImplementedError):
        return array.__dlpack__(**keywords)


def checked(capsule: Any) -> Snapshot:
    """What is in a capsule, which must be valid. The caller keeps the capsule alive."""
    errors = validate(capsule).errors
    if errors:
        structs.keep_forever(capsule)
    require(not errors, "; ".join(f"[{e.rule}] {e.field} is {e.value}" for e in errors))
    return inspect_capsule(capsule)


def values_in(capsule: Any) -> NDArray[Any]:
    return raw_memory.values_of(checked(capsule))


def address_in(capsule: Any) -> int:
    return raw_memory.first_address(checked(capsule))


def consume(capsule: Any) -> int:
    """Rename a capsule as a consumer does, and return the address of its managed tensor."""
    legacy = checked(capsule).version is None
    address = ctypes.addressof(structs.managed_in(capsule))
    structs.rename_capsule(capsule, b"used_dltensor" if legacy else b"used_dltensor_versioned")
    return address
