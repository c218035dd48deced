"""Cases for the lifetime of what a producer exports."""

import ctypes
import gc
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from fdx.conformance import structs
from fdx.conformance.adapters import Adapter
from fdx.conformance.suites import exporting, raw_memory
from fdx.conformance.suites.cases import (
    Failure,
    Skipped,
    case,
    eventually,
    require,
    require_values,
    same_values,
)
from fdx.conformance.suites.exporting import checked, counting, export, make

_ROUNDS, _MEBIBYTE = 64, (1 << 18,)
_DeleterWithGil = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)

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
    require(eventually(lambda: all(w() is None for w in held)), "the array is never released")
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
    raise Failure(f"the memory is never released: {_ROUNDS} exports in turn reused none of it")


def unconsumed(adapter: Adapter) -> None:
    """Dropping a capsule that nobody took releases the array."""

    def hand_out(array: Any) -> tuple[int, Callable[[], object]]:
        capsules = [export(array)]
        return exporting.address_in(capsules[0]), capsules.clear

    require_release(adapter, hand_out)


def consumed(adapter: Adapter, gil: bool) -> None:
    """The deleter releases the array, also from another thread that does not hold the GIL."""

    def hand_out(array: Any) -> tuple[int, Callable[[], object]]:
        capsule = export(array)
        seen = checked(capsule)
        managed = exporting.consume(capsule)
        return raw_memory.first_address(seen), lambda: call_deleter(seen.deleter, managed, gil)

    require_release(adapter, hand_out)


def call_deleter(deleter: int | None, managed: int, gil: bool = True) -> None:
    if deleter and gil:
        _DeleterWithGil(deleter)(managed)
    elif deleter:
        with ThreadPoolExecutor(1) as thread:
            thread.submit(structs.Deleter(deleter), managed).result()


def outlives_array(adapter: Adapter) -> None:
    """The exported memory stays valid after the array is gone."""
    capsule = export(make(adapter, counting()))
    neighbours = _churn(adapter)
    require_values(exporting.values_in(capsule), counting(), "the memory was reused")
    del neighbours


def renamed(adapter: Adapter) -> None:
    """The destructor of a consumed capsule leaves the tensor alone."""
    capsule = export(make(adapter, counting()))
    seen, calls, neighbours = checked(capsule), list[int](), _churn(adapter)
    if not same_values(raw_memory.values_of(seen), counting()):
        raise Skipped("the export does not keep the memory alive in the first place")
    kind = type(structs.managed_in(capsule))
    address = exporting.consume(capsule)
    managed = kind.from_address(address)
    spy = managed.deleter = structs.Deleter(calls.append)
    structs.keep_forever(spy)
    del capsule
    neighbours += _churn(adapter)
    require(not calls, "the destructor called the deleter, which the consumer will call again")
    require_values(raw_memory.values_of(seen), counting(), "the destructor released the memory")
    managed.deleter = structs.Deleter(seen.deleter or 0)
    call_deleter(seen.deleter, address)
    del neighbours


def during_exception(adapter: Adapter) -> None:
    """A capsule that is dropped while an exception is in flight leaves that exception alone."""
    array = make(adapter, counting())
    with suppress(KeyError):
        # The capsule is on the interpreter's stack when the look-up fails.
        _ = export(array), dict[str, int]()["missing"]


def _churn(adapter: Adapter) -> list[Any]:
    """Arrays that would take the place of one that was freed too early."""
    gc.collect()
    return [make(adapter, counting(start=1000)) for _ in range(16)]


CASES = [
    case("producer.release.unconsumed", unconsumed),
    case("producer.release.consumed", consumed, gil=True),
    case("producer.release.without-gil", consumed, gil=False),
    case("producer.release.outlives-array", outlives_array),
    case("producer.release.renamed", renamed),
    case("producer.release.during-exception", during_exception),
]
