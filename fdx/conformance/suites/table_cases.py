"""Cases for the C exchange table, __dlpack_c_exchange_api__."""

import ctypes
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from fdx.conformance import ledger, structs
from fdx.conformance.adapters import Adapter
from fdx.conformance.suites import arrays, importing, raw_memory, release_cases, steps
from fdx.conformance.suites.arrays import LAYOUTS, counting, make
from fdx.conformance.suites.cases import case
from fdx.conformance.suites.device_cases import ROCM, RemoteProducer, require_kept_on
from fdx.conformance.suites.exporting import call_deleter, checked, values_in
from fdx.conformance.suites.verdicts import (
    Failure,
    Unsupported,
    optional,
    refusal_of,
    require,
    require_device,
    require_values,
)
from fdx.conformance.synthetic import SyntheticProducer
from fdx.conformance.validate.inspection import accessible

_ATTRIBUTE, _MAX_TABLES = "__dlpack_c_exchange_api__", 64
_BORROWING_SLOT = "dltensor_from_py_object_no_sync"
_VIEWS = ("row-major", "transposed", "offset", "gaps", "0-d", "conjugated", "negated")
_UNKNOWN_DTYPE = (200, 32, 1)
_ERROR_CONTEXT = 0x5EED
_Managed = ctypes.POINTER(structs.DLManagedTensorVersioned)


def find_table(adapter: Adapter) -> structs.DLPackExchangeAPI:
    kind = type(make(adapter, counting()))
    if not hasattr(kind, _ATTRIBUTE):
        raise Unsupported("its array type has no exchange table")
    before = steps.current
    steps.begin(_ATTRIBUTE)
    try:
        table = structs.table_of(kind)
    except ValueError:
        raise Failure("the table is not in a capsule named 'dlpack_exchange_api'") from None
    for _ in range(_MAX_TABLES):
        if table.header.version.major == 1:
            steps.enter(before)
            return table
        if not accessible(table.header.prev_api or 0):
            break
        table = structs.DLPackExchangeAPI.from_address(table.header.prev_api)
    raise Failure("no table along prev_api has major version 1")


def _slot(table: structs.DLPackExchangeAPI, name: str) -> Callable[..., None]:
    """The slot as a call that raises the exception which it sets."""
    steps.begin(_ATTRIBUTE)
    function = getattr(table, name)
    if not function and name == _BORROWING_SLOT:
        raise Unsupported(f"{name} is NULL")
    require(function, f"{name} is NULL")

    def call(*arguments: Any) -> None:
        steps.begin(name)
        status = function(*arguments)
        require(status == 0, f"{name} returned {status} and set no exception")

    return call


def _as_capsule(managed: Any) -> Any:
    """A capsule that only points to the tensor, for validate."""
    require(managed, "it reported success and gave NULL", harm="crash")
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
    older = table.header.prev_api
    require(not older or accessible(older), "prev_api is neither NULL nor a table")


def managed(adapter: Adapter, layout: str) -> None:
    """managed_tensor_from_py_object_no_sync describes the array's values, or raises."""
    table = find_table(adapter)
    array, values = arrays.make_layout(adapter, layout)
    with optional("it refuses to export it"):
        capsule = _as_capsule(export_managed(table, array))
    require_values(values_in(capsule), values, LAYOUTS[layout].cause)


def borrowed(adapter: Adapter, layout: str) -> None:
    """dltensor_from_py_object_no_sync describes the array's values, or raises."""
    table = find_table(adapter)
    array, values = arrays.make_layout(adapter, layout)
    borrow = _slot(table, _BORROWING_SLOT)
    holder = structs.DLManagedTensorVersioned(version=table.header.version)
    with optional("it refuses to export it"):
        borrow(array, ctypes.byref(holder.dl_tensor))
    require_values(values_in(_as_capsule(ctypes.pointer(holder))), values, LAYOUTS[layout].cause)


def dtype(adapter: Adapter, name: str) -> None:
    """managed_tensor_from_py_object_no_sync keeps the dtype, or raises."""
    table = find_table(adapter)
    array, values = arrays.make_dtype(adapter, name)
    with optional("it refuses to export it"):
        capsule = _as_capsule(export_managed(table, array))
    require_values(values_in(capsule), values)


def readonly(adapter: Adapter) -> None:
    """The table flags a read-only array as READ_ONLY."""
    table, array = find_table(adapter), arrays.make_readonly(adapter)
    with optional("it refuses to export it"):
        capsule = _as_capsule(export_managed(table, array))
    safe = checked(capsule).flags & (structs.READ_ONLY | structs.IS_COPIED)
    require(safe, "it exports read-only memory as writable", harm="values")


def released(adapter: Adapter) -> None:
    """The deleter of a tensor from the table releases the array, without the GIL."""
    table = find_table(adapter)

    def hand_out(array: Any) -> tuple[int, Callable[[], object]]:
        pointer = export_managed(table, array)
        seen, address = checked(_as_capsule(pointer)), ctypes.addressof(pointer.contents)
        return raw_memory.first_address(seen), lambda: call_deleter(
            seen.deleter, address, gil=False
        )

    release_cases.require_release(adapter, hand_out)


def outlives_array(adapter: Adapter) -> None:
    """A managed tensor from the table stays valid after the array is gone."""
    capsule = _as_capsule(export_managed(find_table(adapter), make(adapter, counting())))
    release_cases.require_intact(adapter, capsule, counting(), release_cases.NOT_HELD)


def _import(table: structs.DLPackExchangeAPI, source: SyntheticProducer) -> Any:
    result = ctypes.c_void_p()
    slot = _slot(table, "managed_tensor_to_py_object_no_sync")
    slot(ctypes.pointer(source.managed), ctypes.byref(result))
    require(result, "it reported success and gave NULL", harm="crash")
    return structs.steal_object(result)


def imported(adapter: Adapter, **fields: Any) -> None:
    """managed_tensor_to_py_object_no_sync makes an array that calls the deleter once, not early."""
    table, producer = find_table(adapter), importing.offer(adapter, **fields)
    source, expected = producer.describe(), importing.offered_values(producer)
    with optional("it refuses it") if fields else nullcontext():
        array = _import(table, source)
    cause = importing.cause_for(fields)
    if source.deletions:
        importing.overwrite(producer)  # As an allocator would.
        cause = "it reads memory that it has released"
    require_values(arrays.read(adapter, array), expected, cause)
    del array
    importing.require_one_deletion([source])


def import_refused(adapter: Adapter, **fields: Any) -> None:
    """Importing a malformed tensor sets an exception, and calls the deleter at most once."""
    table, source = find_table(adapter), importing.offer(adapter, **fields).describe()
    refusal = refusal_of(lambda: structs.keep_forever(_import(table, source)))
    require(refusal is not None, "it accepts a malformed tensor", harm="unchecked")
    require(source.deletions <= 1, f"the deleter ran {source.deletions} times", harm="values")


def import_elsewhere(adapter: Adapter) -> None:
    """Importing a tensor on another device is refused, or leaves it there."""
    require_device(adapter, "cpu")
    table, producer, taken = find_table(adapter), RemoteProducer(ROCM), list[Any]()
    if refusal_of(lambda: taken.append(_import(table, producer.describe()))) is None:
        require_kept_on(adapter, taken[0], producer)


def _allocate(adapter: Adapter, **fields: Any) -> tuple[Any, list[str]]:
    """The new tensor, or None, and the errors that were set."""
    table, errors, contexts, result = find_table(adapter), [], [], _Managed()
    _slot(table, "managed_tensor_allocator")
    # The strides and the offset are not part of the request.
    fields = {"device": adapter.dl_device, "strides": (1, 100), "byte_offset": 64, **fields}
    prototype = SyntheticProducer(np.zeros((4, 6), np.int16), data=None, **fields)

    @structs.SetError  # type: ignore[untyped-decorator]
    def set_error(context: int, kind: bytes, message: bytes) -> None:
        contexts.append(context)
        errors.append(repr(message)[:200])

    view = ctypes.byref(prototype.managed.dl_tensor)
    steps.begin("managed_tensor_allocator")
    status = table.managed_tensor_allocator(view, ctypes.byref(result), _ERROR_CONTEXT, set_error)
    calls = f"it returned {status}, and called SetError {len(errors)} times"
    require(len(errors) == bool(status), "SetError is not called once for each failure", calls)
    require(set(contexts) <= {_ERROR_CONTEXT}, "it does not pass error_ctx on", harm="crash")
    return None if status else result, errors


def allocated(adapter: Adapter) -> None:
    """managed_tensor_allocator gives writable memory of the prototype's dtype, shape and device."""
    pointer, errors = _allocate(adapter)
    if pointer is None:
        raise Unsupported(f"it does not allocate: {errors[0]}")
    seen = checked(_as_capsule(pointer))
    found = (seen.shape, seen.dtype_name, seen.device, seen.flags & structs.READ_ONLY)
    expected = ((4, 6), "int16", adapter.dl_device, 0)
    require(found == expected, "it allocates something else", f"{found}", "values")
    require(seen.dense, "it copies the prototype's strides", f"{seen.strides}", "values")
    assert seen.span is not None
    raw_memory.write(seen.device, seen.span[0], bytes(seen.span[1] - seen.span[0]))
    require_values(raw_memory.values_of(seen), np.zeros((4, 6), np.int16))
    call_deleter(seen.deleter, ctypes.addressof(pointer.contents))


def allocation_refused(adapter: Adapter, **fields: Any) -> None:
    """An allocator that cannot serve a request fails, and calls SetError exactly once."""
    if "device" in fields:
        require_device(adapter, "cpu")
    pointer, _ = _allocate(adapter, **fields)
    require(pointer is None, "it allocates for an impossible request", f"{fields}", "unchecked")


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
    case("producer.table.managed-int16", dtype, name="int16"),
    case("producer.table.readonly", readonly),
    case("producer.table.release", released),
    case("producer.table.outlives-array", outlives_array),
    case("producer.table.import", imported),
    case("producer.table.import-transposed", imported, **importing.VIEWS["transposed"]),
    case("producer.table.import-offset", imported, shape=(20,), byte_offset=8),
    case("producer.table.import-rocm", import_elsewhere),
    case("producer.table.import-refused", import_refused, dtype=_UNKNOWN_DTYPE),
    case("producer.table.import-version-major", import_refused, version=(2, 0)),
    case("producer.table.allocate", allocated),
    case("producer.table.allocate-refused", allocation_refused, shape=(-1, 6)),
    case("producer.table.allocate-rocm", allocation_refused, device=ROCM),
    case("producer.table.stream", stream),
]
