"""Offering tensors to a library's from_dlpack, and judging the array that it makes."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from numpy.typing import NDArray

from fdx.conformance.adapters import Adapter
from fdx.conformance.suites import arrays, exporting, raw_memory, steps
from fdx.conformance.suites.arrays import counting
from fdx.conformance.suites.steps import Blocked
from fdx.conformance.suites.verdicts import (
    WRONG_VALUES,
    Skipped,
    Unsupported,
    as_meant,
    eventually,
    optional,
    require,
    require_values,
    stands_in,
)
from fdx.conformance.synthetic import NegotiatingProducer, SyntheticProducer
from fdx.conformance.validate.validation import validate

VIEWS: dict[str, dict[str, Any]] = {
    "transposed": {"shape": (6, 4), "strides": (1, 6)},
    "gaps": {"shape": (4, 3), "strides": (6, 2)},
    "reversed": {"strides": (-1,), "start": 92},
    "zero-strides": {"shape": (4, 6), "strides": (0, 1)},
}
"""The fields that give strided views of the 24 values on offer."""


class OldProducer(NegotiatingProducer):
    """A producer from before the 2023 array API, whose only keyword is `stream`."""

    def __dlpack__(self, stream: Any = None) -> Any:  # type: ignore[override]
        return super().__dlpack__(stream=stream)


def offer(adapter: Adapter, **fields: Any) -> NegotiatingProducer:
    """A producer over the float32 values 1 to 24."""
    return NegotiatingProducer(counting(), device=adapter.dl_device, **fields)


def offered_values(producer: NegotiatingProducer) -> NDArray[Any]:
    return exporting.values_in(producer.describe().capsule())


def overwrite(producer: NegotiatingProducer) -> None:
    raw_memory.write(producer.device, producer.address, counting(start=100).tobytes())


def cause_for(fields: dict[str, Any]) -> str:
    """What a report calls wrong values in a tensor with these fields."""
    if fields.get("byte_offset"):
        return arrays.WRONG_OFFSET
    return arrays.WRONG_STRIDES if fields.get("strides") else WRONG_VALUES


def take(adapter: Adapter, producer: Any, **keywords: Any) -> Any:
    """The imported array. Keywords that the consumer does not know are "unsupported"."""
    assert adapter.from_dlpack is not None
    steps.begin("from_dlpack", *keywords)
    if not keywords:
        return adapter.from_dlpack(producer)
    with optional(f"it does not take {', '.join(keywords)}", TypeError, NotImplementedError):
        return adapter.from_dlpack(producer, **keywords)


def require_support(adapter: Adapter, **fields: Any) -> None:
    """For a case that builds on such an import. Another case judges the import itself."""
    with optional("it refuses it"):
        take(adapter, offer(adapter, **fields))


@contextmanager
def if_readable() -> Iterator[None]:
    """An adapter need not read every unusual array that its library can hold."""
    try:
        yield
    except Blocked as error:
        raise Skipped(f"it takes it, and the values cannot be read: {error}") from error


def require_import(adapter: Adapter, array: Any, expected: NDArray[Any], cause: str) -> None:
    """Compare the values. The library itself says whether a changed dtype is its doing."""
    found, name = arrays.read(adapter, array), expected.dtype.name
    if stands_in(found.dtype, expected.dtype):
        if not _is_really(array, found.dtype.name):
            found = as_meant(found, expected.dtype)
    elif found.dtype.name != name and arrays.calls_itself(array, name):
        raise Skipped(f"the adapter's to_numpy turns {name} into {found.dtype}")
    require_values(found, expected, cause)


def _is_really(array: Any, dtype: str) -> bool:
    if hasattr(array, "dtype"):
        return arrays.calls_itself(array, dtype)
    with suppress(Exception):
        return validate(array).dtype == dtype
    return False


def require_release(producer: NegotiatingProducer) -> None:
    """The caller has dropped the consumer's array."""
    if producer.requests and not producer.exports:
        raise Unsupported("it asks only for legacy capsules")
    producer.capsules.clear()
    require_one_deletion(producer.exports)


def require_one_deletion(exports: Sequence[SyntheticProducer]) -> None:
    counted = [export for export in exports if export.managed.deleter]
    eventually(lambda: all(export.deletions for export in counted))
    gc.collect()
    for export in counted:
        context = export.managed.manager_ctx
        require(context == export.manager_ctx, "it changed manager_ctx", harm="values")
        require(export.deletions < 2, f"the deleter ran {export.deletions} times", harm="values")
        require(export.deletions, "the deleter never ran", harm="leak")
