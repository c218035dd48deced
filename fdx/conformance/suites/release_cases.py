"""Cases for the lifetime of what a producer exports."""

import gc
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from fdx.conformance import structs
from fdx.conformance.adapters import Adapter
from fdx.conformance.samples import same_bits
from fdx.conformance.suites import arrays, exporting, raw_memory, steps
from fdx.conformance.suites.arrays import churn, counting, make
from fdx.conformance.suites.cases import case
from fdx.conformance.suites.exporting import call_deleter, checked, export, export_as, values_in
from fdx.conformance.suites.steps import Blocked, outside
from fdx.conformance.suites.verdicts import (
    Failure,
    Skipped,
    eventually,
    optional,
    require,
    require_values,
)

_ROUNDS, _MEBIBYTE = 64, (1 << 18,)
_DESTRUCTOR = "the capsule's destructor"
NOT_HELD = "the export does not keep its memory alive"

Export = Callable[[Any], tuple[int, Callable[[], object]]]
"""Export an array, and return the address of its data and the call that releases it."""


def require_release(adapter: Adapter, hand_out: Export) -> None:
    """Watch the Python objects that the export holds. If it holds none, watch the allocator."""
    values = counting()
    array = make(adapter, values)
    witnesses = [weakref.ref(values)]
    with suppress(TypeError):
        witnesses.append(weakref.ref(array))
    _, release = hand_out(array)
    del values, array
    gc.collect()
    held = [witness for witness in witnesses if witness() is not None]
    release()
    released = eventually(lambda: all(witness() is None for witness in held))
    require(released, "the array is never released", harm="leak")
    if held:
        return
    addresses = set()
    for _ in range(_ROUNDS):
        address, release = hand_out(make(adapter, counting(_MEBIBYTE)))
        release()
        gc.collect()
        if address in addresses:
            return
        addresses.add(address)
    reuse = f"{_ROUNDS} exports in turn reused none of it"
    raise Failure("the memory is never released", reuse, "leak")


def _export(array: Any, legacy: bool, keywords: dict[str, Any]) -> Any:
    """The cases for `copy` and the legacy form judge whether a refusal is right."""
    if not keywords:
        return export_as(array, legacy)
    with optional("it does not copy"):
        return export_as(array, legacy, **keywords)


def unconsumed(adapter: Adapter, legacy: bool = False, **keywords: Any) -> None:
    """Dropping a capsule that nobody took releases its memory."""

    def hand_out(array: Any) -> tuple[int, Callable[[], object]]:
        capsules = [_export(array, legacy, keywords)]
        address = exporting.address_in(capsules[0])
        steps.begin(_DESTRUCTOR)
        return address, capsules.clear

    require_release(adapter, hand_out)


def consumed(adapter: Adapter, gil: bool, legacy: bool = False) -> None:
    """The deleter releases the array, also from another thread that does not hold the GIL."""

    def hand_out(array: Any) -> tuple[int, Callable[[], object]]:
        capsule = export_as(array, legacy)
        seen = checked(capsule)
        managed = exporting.consume(capsule)
        return raw_memory.first_address(seen), lambda: call_deleter(seen.deleter, managed, gil)

    require_release(adapter, hand_out)


def leaves_array(adapter: Adapter) -> None:
    """The deleter releases no more than the export held: the array stays as it was."""
    array = make(adapter, counting())
    for _ in range(8):
        capsule = export(array)
        call_deleter(checked(capsule).deleter, exporting.consume(capsule))
    neighbours = churn(adapter)
    require_values(arrays.read(adapter, array), counting(), "it releases the array's memory")
    del neighbours


def outlives_array(
    adapter: Adapter, layout: str | None = None, legacy: bool = False, **keywords: Any
) -> None:
    """The exported values, extents and strides stay valid after the array is gone."""
    array, values = make(adapter, counting()), counting()
    if layout is not None:
        array, values = arrays.make_layout(adapter, layout)
        with optional("it refuses to export it"):
            export(array)
    capsule = _export(array, legacy, keywords)
    if not same_bits(values_in(capsule), values):
        raise Skipped("the values are wrong in the first place")
    del array
    require_intact(adapter, capsule, values, NOT_HELD)


def outlives_memory(adapter: Adapter) -> None:
    """The export stays valid when the array gives up its memory, or that is an exception."""
    if adapter.give_up_memory is None:
        raise Skipped("the adapter has no give_up_memory")
    array = make(adapter, counting())
    capsule = export(array)
    with suppress(Blocked), outside("the adapter's give_up_memory"):
        adapter.give_up_memory(array)
    require_intact(adapter, capsule, counting(), "the array can free what it has exported")


def require_intact(adapter: Adapter, capsule: Any, values: Any, cause: str) -> None:
    neighbours = churn(adapter)
    try:
        require_values(values_in(capsule), values)
    except Failure as fault:
        raise Failure(cause, str(fault), "values") from None
    del neighbours


def renamed(adapter: Adapter, legacy: bool = False) -> None:
    """The destructor of a consumed capsule leaves the tensor alone."""
    capsule = export_as(make(adapter, counting()), legacy)
    seen, calls, neighbours = checked(capsule), list[int](), churn(adapter)
    if not same_bits(raw_memory.values_of(seen), counting()):
        raise Skipped("the export does not keep the memory alive in the first place")
    kind = type(structs.managed_in(capsule))
    address = exporting.consume(capsule)
    managed = kind.from_address(address)
    spy = managed.deleter = structs.Deleter(calls.append)
    structs.keep_forever(spy)
    steps.begin(_DESTRUCTOR)
    del capsule
    neighbours += churn(adapter)
    cause = "it releases a tensor that a consumer has taken"
    require(not calls, cause, "it called the deleter", "values")
    require_values(raw_memory.values_of(seen), counting(), cause)
    managed.deleter = structs.Deleter(seen.deleter or 0)
    call_deleter(seen.deleter, address)
    del neighbours


def during_exception(adapter: Adapter) -> None:
    """A capsule that is dropped while an exception is in flight leaves that exception alone."""
    array = make(adapter, counting())
    capsules = [export(array)]
    steps.begin(_DESTRUCTOR)
    with suppress(KeyError):
        # The capsule is on the interpreter's stack when the look-up fails.
        _ = capsules.pop(), dict[str, int]()["missing"]


CASES = [
    case("producer.release.unconsumed", unconsumed),
    case("producer.release.unconsumed-legacy", unconsumed, legacy=True),
    case("producer.release.unconsumed-copy", unconsumed, copy=True),
    case("producer.release.consumed", consumed, gil=True),
    case("producer.release.without-gil", consumed, gil=False),
    case("producer.release.without-gil-legacy", consumed, gil=False, legacy=True),
    case("producer.release.leaves-array", leaves_array),
    case("producer.release.outlives-array", outlives_array),
    case("producer.release.outlives-array-legacy", outlives_array, legacy=True),
    case("producer.release.outlives-array-copy", outlives_array, copy=True),
    case("producer.release.outlives-view", outlives_array, layout="gaps"),
    case("producer.release.outlives-memory", outlives_memory),
    case("producer.release.renamed", renamed),
    case("producer.release.renamed-legacy", renamed, legacy=True),
    case("producer.release.during-exception", during_exception),
]
