"""Cases for __dlpack__: its capsules, its keywords, and the values that it describes."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fdx.conformance import structs
from fdx.conformance.adapters import Adapter
from fdx.conformance.suites import arrays, exporting
from fdx.conformance.suites.arrays import LAYOUTS, counting, make
from fdx.conformance.suites.cases import case
from fdx.conformance.suites.exporting import (
    address_in,
    call_dlpack,
    checked,
    export,
    export_as,
    export_with,
    require_refusal,
    values_in,
)
from fdx.conformance.suites.steps import Blocked, outside
from fdx.conformance.suites.verdicts import (
    WRONG_VALUES,
    Failure,
    Skipped,
    Unsupported,
    optional,
    refusal_of,
    require,
    require_device,
    require_values,
)
from fdx.conformance.validate.validation import summarize

_NOT_NUMBERS = {"text": "U2", "dates": "datetime64[s]", "records": "i4,f4"}


def plain(adapter: Adapter) -> None:
    """A float32 vector is exported as a valid capsule with the right values."""
    require_values(values_in(export(make(adapter, counting()))), counting())


def independent(adapter: Adapter) -> None:
    """Each call gives a tensor of its own, which later calls leave as it is."""
    array, other = make(adapter, counting()), make(adapter, counting((5,), start=100))
    capsules = [export(array), export(array), export(other)]
    tensors = {exporting.managed_address(capsule) for capsule in capsules}
    require(len(tensors) == len(capsules), "two exports are one managed tensor", harm="values")
    require_values(values_in(capsules[0]), counting(), "a later export changes an earlier one")


def legacy(adapter: Adapter, layout: str | None = None, **keywords: Any) -> None:
    """A consumer from before DLPack 1.0 gets a capsule named "dltensor", or a BufferError."""
    array, values, cause = make(adapter, counting()), counting(), WRONG_VALUES
    if layout is not None:
        (array, values), cause = arrays.make_layout(adapter, layout), LAYOUTS[layout].cause
        with optional("it refuses to export it"):
            export(array)
    capsule = export_as(array, True, **keywords)
    require(checked(capsule).version is None, "it gave a versioned capsule to an older consumer")
    require_values(values_in(capsule), values, cause)


def versioned(adapter: Adapter, max_version: tuple[int, int]) -> None:
    """A consumer of DLPack 1.0 or later gets a 1.x capsule named "dltensor_versioned"."""
    capsule = export_with(make(adapter, counting()), max_version=max_version)
    require_values(values_in(capsule), counting())
    if checked(capsule).version is None:
        raise Unsupported("it gives only legacy capsules")


def defaults(adapter: Adapter) -> None:
    """Each of the four keywords accepts None."""
    array = make(adapter, counting())
    require_values(values_in(export(array, stream=None, dl_device=None, copy=None)), counting())


def unknown_keyword(adapter: Adapter) -> None:
    """An unknown keyword is a TypeError, which is how consumers learn to fall back."""
    require_refusal(make(adapter, counting()), TypeError, from_the_future=True)


def stream_on_cpu(adapter: Adapter) -> None:
    """A CPU array refuses to order a stream."""
    require_device(adapter, "cpu")
    values = counting()
    # Every alignment, since a library may adopt only some memory.
    for array in [make(adapter, values[start:]) for start in range(16)]:
        require_refusal(array, Exception, stream=1)


def writable(adapter: Adapter) -> None:
    """An ordinary array is exported without READ_ONLY."""
    capsule = export(make(adapter, counting()))
    if checked(capsule).flags & structs.READ_ONLY:
        raise Unsupported("it exports its ordinary arrays as read-only")


def readonly(adapter: Adapter, legacy: bool) -> None:
    """A read-only array is flagged, copied or refused, and never exported as writable."""
    array = arrays.make_readonly(adapter)
    with suppress(BufferError):
        capsule, other = (call_dlpack(array) if legacy else export(array) for _ in range(2))
        seen = checked(capsule)
        if seen.version is None and not legacy:
            raise Unsupported("a legacy capsule has no flags")
        safe = seen.flags & structs.READ_ONLY or address_in(capsule) != address_in(other)
        require(safe, "it shares read-only memory, and the capsule does not say so", harm="values")
        require_values(values_in(capsule), counting())


def dtype(adapter: Adapter, name: str) -> None:
    """The export has the array's dtype and every bit of its values."""
    _require_export(*arrays.make_dtype(adapter, name), f"{WRONG_VALUES} for some dtypes")


def layout(adapter: Adapter, name: str) -> None:
    """The export of a view describes the values that the library itself reads in it."""
    _require_export(*arrays.make_layout(adapter, name), LAYOUTS[name].cause)


def _require_export(array: Any, values: NDArray[Any], cause: str) -> None:
    with optional("it refuses to export it"):
        capsule = export(array)
    require_values(values_in(capsule), values, cause)


def not_numbers(adapter: Adapter, dtype: str) -> None:
    """An array of a type for which DLPack has no code is an exception."""
    values = np.ones(24, dtype)
    with suppress(Blocked):
        array = make(adapter, values)
        if arrays.read(adapter, array).dtype.kind in "OSUTMV":
            refusal = refusal_of(lambda: export(array))
            require(refusal is not None, "it exports what are not numbers", dtype, "values")
            return
    raise Skipped(f"it has no arrays of {values.dtype}")


def special(adapter: Adapter) -> None:
    """An array whose bytes are not simply its values is refused, or exported by its values."""
    if adapter.special_arrays is None:
        raise Skipped("the adapter has no special_arrays")
    with outside("the adapter's special_arrays"):
        examples = [(name, *pair) for name, pair in adapter.special_arrays().items()]
    faults = []
    for name, array, values in examples:
        try:
            with optional("refused"):
                capsule = export(array)
            require(values is not None, "DLPack cannot describe it")
            require_values(values_in(capsule), np.asarray(values))
        except Unsupported:
            continue
        except Failure as fault:
            faults.append(f"{name} ({fault})")
    require(not faults, "it exports bytes that are not the values", "; ".join(faults), "values")


def refusals(adapter: Adapter) -> None:
    """A dtype or a layout that cannot be exported is a BufferError."""
    made = {}
    for build, names in ((arrays.make_dtype, arrays.DTYPES), (arrays.make_layout, tuple(LAYOUTS))):
        for name in names:
            with suppress(Unsupported, Skipped):
                made[name] = build(adapter, name)[0]
    for name, array in made.items():
        try:
            export(array)
        except BufferError:
            continue
        except Exception as error:
            cause = "it refuses with something other than BufferError"
            raise Failure(cause, f"for {name}, {summarize(error)}") from error


CASES = [
    case("producer.capsule.plain", plain),
    case("producer.capsule.independent", independent),
    case("producer.version.omitted", legacy),
    case("producer.version.none", legacy, max_version=None),
    case("producer.version.0.8", legacy, max_version=(0, 8)),
    case("producer.version.legacy-offset", legacy, layout="offset"),
    case("producer.version.legacy-gaps", legacy, layout="gaps"),
    case("producer.version.1.0", versioned, max_version=(1, 0)),
    case("producer.version.1.3", versioned, max_version=(1, 3)),
    case("producer.version.2.0", versioned, max_version=(2, 0)),
    case("producer.keywords.defaults", defaults),
    case("producer.keywords.unknown", unknown_keyword),
    case("producer.keywords.stream-on-cpu", stream_on_cpu),
    case("producer.flags.writable", writable),
    case("producer.flags.readonly", readonly, legacy=False),
    case("producer.flags.readonly-legacy", readonly, legacy=True),
    *(case(f"producer.dtype.{name}", dtype, name=name) for name in arrays.DTYPES),
    *(case(f"producer.dtype.{name}", not_numbers, dtype=to) for name, to in _NOT_NUMBERS.items()),
    *(case(f"producer.layout.{name}", layout, name=name) for name in LAYOUTS),
    case("producer.layout.special", special),
    case("producer.errors.buffer-error", refusals),
]
