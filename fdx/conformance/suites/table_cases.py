"""Cases for the C exchange table, __dlpack_c_exchange_api__."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from fdx.conformance import ledger, structs
from fdx.conformance.adapters import Adapter
from fdx.conformance.suites import exporting, raw_memory
from fdx.conformance.suites.cases import (
    Failure,
    Unsupported,
    case,
    eventually,
    optional,
    require,
    require_values,
)
from fdx.conformance.suites.exporting import checked, counting, make, values_in
from fdx.conformance.suites.release_cases import call_deleter, require_release
from fdx.conformance.synthetic import NegotiatingProducer, SyntheticProducer
from fdx.conformance.validate.inspection import accessible

_MAX_TABLES = 64
_BORROWING_SLOT = "dltensor_from_py_object_no_sync"
_VIEWS = ("row-major", "transposed", "offset", "0-d", "conjugated", "negated")
_UNKNOWN_DTYPE = (200, 32, 1)
_Managed = ctypes.POINTER(structs.DLManagedTensorVersioned)


def find_table(adapter: Adapter) -> structs.DLPackExchangeAPI:
    kind = type(make(adapter, counting()))
    if not hasattr(kind, "__dlpack_c_exchange_api__"):
        raise Unsupported("its array type has no exchange table")
    try:
        table = structs.table_of(kind)
    except ValueError:
        raise Failure("the table is not in a capsule named 'dlpack_exchange_api'") from None
    for _ in range(_MAX_TABLES):
        if table.header.version.major == 1:
            return table
        if not accessible(table.header.prev_api or 0):
            break
        table = structs.DLPackExchangeAPI.from_address(table.header.prev_api)
    raise Failure("no table along prev_api has major version 1")


def _slot(table: structs.DLPackExchangeAPI, name: str) -> Callable[..., None]:
    """The slot as a call that raises the exception which it sets."""
    function = getattr(table, name)
    if not function and name == _BORROWING_SLOT:
        raise Unsupported(f"{name} is NULL")
    require(function, f"{name} is NULL")

    def call(*arguments: Any) -> None:
        status = function(*arguments)
        require(status == 0, f"{name} returned {status} and set no exception")

    return call


def _as_capsule(managed: Any) -> Any:
    """A capsule that only points to the tensor, for validate."""
    require(managed, "it reported success and gave NULL")
    return ledger.new_capsule(ctypes.addressof(managed.contents), b"dltensor_versioned", False)


def export_managed(table: structs.DLPackExchangeAPI, array: Any) -> Any:
    managed = _Managed()
    _slot(table, "managed_tensor_from_py_object_no_sync")(array, ctypes.byref(managed))
    return managed


def header(adapter: Adapter) -> None:
    """The table is in a rightly named capsule, has major version 1, and fills its four slots."""
    table = find_table(adapter)
    for name, *_ in structs.DLPackExchangeAPI._fields_[1:]:
        if name != _BORROWING_SLOT:
            _slot(table, name)


def managed(adapter: Adapter, layout: str) -> None:
    """managed_tensor_from_py_object_no_sync describes the array's values, or raises."""
    table = find_table(adapter)
    array, values = exporting.make_layout(adapter, layout)
    with optional("it refuses to export it"):
        capsule = _as_capsule(export_managed(table, array))
    require_values(values_in(capsule), values)


def borrowed(adapter: Adapter, layout: str) -> None:
    """dltensor_from_py_object_no_sync describes the array's values, or raises."""
    table = find_table(adapter)
    borrow = _slot(table, _BORROWING_SLOT)
    array, values = exporting.make_layout(adapter, layout)
    holder = structs.DLManagedTensorVersioned(version=table.header.version)
    with optional("it refuses to export it"):
        borrow(array, ctypes.byref(holder.dl_tensor))
    require_values(values_in(_as_capsule(ctypes.pointer(holder))), values)


def readonly(adapter: Adapter) -> None:
    """The table flags a read-only array as READ_ONLY."""
    table, array = find_table(adapter), exporting.make_readonly(adapter)
    with optional("it refuses to export it"):
        capsule = _as_capsule(export_managed(table, array))
    flags = checked(capsule).flags
    require(flags & (structs.READ_ONLY | structs.IS_COPIED), "it exported the memory as writable")


def released(adapter: Adapter) -> None:
    """The deleter of a tensor from the table releases the array, without the GIL."""
    table = find_table(adapter)

    def hand_out(array: Any) -> tuple[int, Callable[[], object]]:
        pointer = export_managed(table, array)
        seen, address = checked(_as_capsule(pointer)), ctypes.addressof(pointer.contents)
        return raw_memory.first_address(seen), lambda: call_deleter(
            seen.deleter, address, gil=False
        )

    require_release(adapter, hand_out)


def _import(table: structs.DLPackExchangeAPI, source: SyntheticProducer) -> Any:
    result = ctypes.c_void_p()
    slot = _slot(table, "managed_tensor_to_py_object_no_sync")
    slot(ctypes.pointer(source.managed), ctypes.byref(result))
    require(result, "it reported success and gave NULL")
    return structs.steal_object(result)


def imported(adapter: Adapter) -> None:
    """managed_tensor_to_py_object_no_sync makes an array that calls the deleter once."""
    table = find_table(adapter)
    source = NegotiatingProducer(counting(), device=adapter.dl_device).describe()
    array = _import(table, source)
    require_values(adapter.to_numpy(array), counting())
    del array
    eventually(lambda: source.deletions)
    require(source.deletions == 1, f"the deleter ran {source.deletions} times")


def import_refused(adapter: Adapter) -> None:
    """Importing an unknown dtype sets an exception, and calls the deleter at most once."""
    table = find_table(adapter)
    producer = NegotiatingProducer(counting(), device=adapter.dl_device, dtype=_UNKNOWN_DTYPE)
    source = producer.describe()
    try:
        with optional("refused"):
            _import(table, source)
    except Unsupported:
        require(source.deletions <= 1, f"the deleter ran {source.deletions} times")
    else:
        raise Failure(f"it accepted dtype {_UNKNOWN_DTYPE}")


def _allocate(adapter: Adapter, **fields: Any) -> tuple[int, Any, list[str]]:
    table, errors, result = find_table(adapter), [], _Managed()
    _slot(table, "managed_tensor_allocator")
    prototype = SyntheticProducer(counting((4, 6)), data=None, device=adapter.dl_device, **fields)
    set_error = structs.SetError(lambda _, kind, message: errors.append(repr(message)[:200]))
    view = ctypes.byref(prototype.managed.dl_tensor)
    status = table.managed_tensor_allocator(view, ctypes.byref(result), None, set_error)
    return status, result, errors


def allocated(adapter: Adapter) -> None:
    """managed_tensor_allocator gives writable memory of the prototype's dtype, shape and device."""
    status, pointer, errors = _allocate(adapter)
    if status and len(errors) == 1:
        raise Unsupported(f"it does not allocate: {errors[0]}")
    require(not status and not errors, f"it returned {status}, with the errors {errors}")
    seen = checked(_as_capsule(pointer))
    found = (seen.shape, seen.dtype_name, seen.device, seen.flags & structs.READ_ONLY)
    require(found == ((4, 6), "float32", adapter.dl_device, 0), f"it allocated {found}")
    assert seen.span is not None
    raw_memory.write(seen.device, seen.span[0], bytes(seen.span[1] - seen.span[0]))
    require_values(raw_memory.values_of(seen), np.zeros((4, 6), np.float32))
    call_deleter(seen.deleter, ctypes.addressof(pointer.contents))


def allocation_refused(adapter: Adapter) -> None:
    """An allocator that fails calls SetError exactly once."""
    status, _, errors = _allocate(adapter, shape=(-1, 6), strides=(6, 1))
    require(status, "it accepted a negative extent")
    require(len(errors) == 1, f"it called SetError {len(errors)} times")


def work_stream(adapter: Adapter) -> int:
    stream = ctypes.c_void_p()
    _slot(find_table(adapter), "current_work_stream")(*adapter.dl_device, ctypes.byref(stream))
    return stream.value or 0


def stream(adapter: Adapter) -> None:
    """current_work_stream answers for the library's device, with NULL on the CPU."""
    handle = work_stream(adapter)
    require(adapter.device == "cuda" or not handle, f"it names stream {handle:#x} for the CPU")


CASES = [
    case("producer.table.header", header),
    *(case(f"producer.table.managed-{name}", managed, layout=name) for name in _VIEWS),
    *(case(f"producer.table.borrowed-{name}", borrowed, layout=name) for name in _VIEWS),
    case("producer.table.readonly", readonly),
    case("producer.table.release", released),
    case("producer.table.import", imported),
    case("producer.table.import-refused", import_refused),
    case("producer.table.allocate", allocated),
    case("producer.table.allocate-refused", allocation_refused),
    case("producer.table.stream", stream),
]
