"""Making and reading a library's arrays through its adapter. None of this is DLPack."""

import gc
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fdx.conformance import samples
from fdx.conformance.adapters import Adapter
from fdx.conformance.samples import same_bits
from fdx.conformance.suites.steps import Blocked, outside
from fdx.conformance.suites.verdicts import WRONG_VALUES, Skipped, Unsupported, as_meant, optional
from fdx.core.dtypes import SUBBYTE_NAMES

DTYPES = tuple(dict.fromkeys((*samples.DTYPES, *SUBBYTE_NAMES)))
WRONG_STRIDES = f"{WRONG_VALUES} for strided data"
WRONG_OFFSET = f"{WRONG_VALUES} for data at an offset"
LONG_AXIS = (0, 2**32 + 2)
"""A shape that does not fit in 32 bits, and takes no memory."""


class Layout(NamedTuple):
    shape: tuple[int, ...]
    view: Callable[[Any], Any] = lambda x: x
    """In terms that most libraries share with NumPy."""
    cause: str = WRONG_VALUES
    """What a report calls wrong values in this layout."""
    is_complex: bool = False
    numpy_only: bool = False


def _broadcast(array: Any) -> Any:
    method = getattr(array, "broadcast_to", None)
    return np.broadcast_to(array, (4, 6)) if method is None else method((4, 6))


def _field_of_records(values: NDArray[Any]) -> NDArray[Any]:
    records = np.zeros(values.shape, "f4,u1")
    records["f0"] = values
    return records["f0"]


def _swapped(values: NDArray[Any]) -> NDArray[Any]:
    return values.astype(values.dtype.newbyteorder())


LAYOUTS = {
    "row-major": Layout((4, 6)),
    "transposed": Layout((4, 6), lambda x: x.T, WRONG_STRIDES),
    "offset": Layout((24,), lambda x: x[5:], WRONG_OFFSET),
    "gaps": Layout((4, 6), lambda x: x[:, 1::2], WRONG_STRIDES),
    "reversed": Layout((24,), lambda x: x[::-1], WRONG_STRIDES),
    "broadcast": Layout((1, 6), _broadcast, WRONG_STRIDES),
    "unit-axes": Layout((1, 4, 1, 6)),
    "many-axes": Layout((2,) * 8),
    "empty": Layout((0, 6)),
    "long-axis": Layout(LONG_AXIS),
    "0-d": Layout(()),
    "conjugated": Layout((24,), lambda x: x.conj(), "a lazy conjugation is lost", is_complex=True),
    "negated": Layout((24,), lambda x: x.conj().imag, "a lazy negation is lost", is_complex=True),
    "uneven-strides": Layout((24,), _field_of_records, WRONG_STRIDES, numpy_only=True),
    "byte-swapped": Layout((24,), _swapped, "the byte order is lost", numpy_only=True),
}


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
    with outside("the adapter's from_numpy", rehearsed=True):
        array = adapter.from_numpy(values)
        if array is None:
            raise TypeError(f"it has no {values.dtype} arrays")
    return array


def read(adapter: Adapter, array: Any) -> NDArray[Any]:
    """A copy of the values, so that the result holds nothing of the library's."""
    with outside("the adapter's to_numpy", rehearsed=True):
        return np.array(adapter.to_numpy(array))


def holds(adapter: Adapter, array: Any, values: NDArray[Any]) -> bool:
    return same_bits(as_meant(read(adapter, array), values.dtype), values)


def rehearse(adapter: Adapter) -> Any:
    """A float32 vector, made and read back, which shows that the adapter itself works."""
    array = make(adapter, counting())
    if not holds(adapter, array, counting()):
        raise Blocked("the adapter", "from_numpy and to_numpy change a float32 vector")
    return array


def calls_itself(array: Any, dtype: str) -> bool:
    """Whether the array's own `dtype` attribute, if it has one, spells this name."""
    with suppress(Blocked), outside("the array's dtype attribute"):
        return dtype in re.findall(r"\w+", str(array.dtype).lower())
    return False


def make_readonly(adapter: Adapter) -> Any:
    if adapter.readonly is None:
        raise Skipped("the adapter makes no read-only arrays")
    values = counting()
    values.flags.writeable = False
    with outside("the adapter's readonly"):
        return adapter.readonly(values)


def make_dtype(adapter: Adapter, dtype: str) -> tuple[Any, NDArray[Any]]:
    values = random_bits(dtype)
    array = _verified(adapter, lambda: make(adapter, values.copy()), values)
    # Paddle, for one, takes uint16 values for the bits of bfloat16, and gives them back so.
    other = next((name for name in DTYPES if calls_itself(array, name)), dtype)
    if other != dtype:
        raise Unsupported(f"it has no such array: it makes {other} of it")
    return array, values


def make_layout(adapter: Adapter, name: str) -> tuple[Any, NDArray[Any]]:
    """The library's own view if it can take one, and otherwise its array for NumPy's view."""
    layout = LAYOUTS[name]
    base = counting(layout.shape)
    if layout.is_complex:
        base = base * np.complex64(1 + 2j)

    def build() -> Any:
        if not layout.numpy_only:
            with suppress(Blocked):
                return own_view(make(adapter, base.copy()), layout.view)
        return make(adapter, layout.view(base.copy()))

    values = layout.view(base)
    return _verified(adapter, build, values), values.astype(values.dtype.name)


def own_view(array: Any, view: Callable[[Any], Any]) -> Any:
    with outside("the library's own slicing"):
        result = view(array)
        if not isinstance(result, type(array)):
            raise TypeError(f"it gives a {type(result).__name__}")
    return result


def _verified(adapter: Adapter, build: Callable[[], Any], values: NDArray[Any]) -> Any:
    """It is a twin that is read, because a library may cache what it has read, as JAX does."""
    with optional("it has no such array", Blocked):
        if not holds(adapter, build(), values):
            raise Unsupported("it has no such array: it changes the values or their type")
        return build()


def churn(adapter: Adapter) -> list[Any]:
    """Arrays that would take the place of values, extents or strides that were freed too early."""
    gc.collect()
    made = []
    for shape in [(24,), (23,), (2, 12)] * 8:
        with suppress(Blocked):
            made.append(make(adapter, counting(shape, start=1000)))
    return made
