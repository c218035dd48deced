"""Cases for from_dlpack: unusual tensors, malformed ones, and who calls the deleter."""

import gc
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import numpy as np

from fdx.conformance import structs
from fdx.conformance.adapters import Adapter
from fdx.conformance.suites import arrays, exporting, importing, raw_memory, steps
from fdx.conformance.suites.arrays import counting
from fdx.conformance.suites.cases import case
from fdx.conformance.suites.importing import (
    VIEWS,
    cause_for,
    offer,
    offered_values,
    require_release,
    require_support,
    take,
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
from fdx.conformance.synthetic import NegotiatingProducer
from fdx.conformance.validate.validation import summarize
from fdx.core.dtypes import as_dtype

_DROPPING = "dropping the imported array"
_KEYWORDS = {"stream", "max_version", "dl_device", "copy"}


def _refusal(adapter: Adapter, producer: NegotiatingProducer, cause: str) -> str | None:
    """Import, compare and release. Return the consumer's exception, if it raised one."""
    expected, taken = offered_values(producer), list[Any]()
    refusal = refusal_of(lambda: taken.append(take(adapter, producer)))
    if refusal is None:
        importing.require_import(adapter, taken[0], expected, cause)
        steps.begin(_DROPPING)
    reason = None if refusal is None else summarize(refusal)
    del refusal, taken[:]
    require_release(producer)
    return reason


def _require_optional(adapter: Adapter, producer: NegotiatingProducer, cause: str) -> None:
    with importing.if_readable():
        refusal = _refusal(adapter, producer, cause)
    if refusal is not None:
        raise Unsupported(f"it refuses it: {refusal}")


def may_import(adapter: Adapter, **fields: Any) -> None:
    """A valid tensor is read rightly or refused, and its deleter runs once."""
    _require_optional(adapter, offer(adapter, **fields), cause_for(fields))


def must_import(adapter: Adapter, **fields: Any) -> None:
    """A tensor that every consumer has to take is read rightly, and its deleter runs once."""
    if "shape" in fields:
        require_support(adapter, shape=fields["shape"])
    refusal = _refusal(adapter, offer(adapter, **fields), cause_for(fields))
    require(refusal is None, f"it refuses a valid tensor with {refusal}")


def far_offset(adapter: Adapter) -> None:
    """A byte_offset that does not fit in 32 bits is added in full, or refused."""
    require_device(adapter, "cpu")  # CUDA would not know the address in `data`.
    may_import(adapter, shape=(20,), byte_offset=8)
    may_import(adapter, shape=(20,), start=-(2**32), byte_offset=2**32 + 8)


def dtype(adapter: Adapter, name: str, padded: bool = False) -> None:
    """A dtype keeps its type and every bit, or is refused. Narrow types are packed by default."""
    values, bits = arrays.random_bits(name), as_dtype(name).bits
    if bits < 8 and not padded:
        stream = np.unpackbits(values.view(np.uint8)[:, None], axis=1, bitorder="little")[:, :bits]
        packed = np.packbits(stream, bitorder="little")
        values = np.pad(packed, (0, values.size - packed.size)).view(values.dtype)
    flags = structs.IS_PADDED * padded
    producer = NegotiatingProducer(values, device=adapter.dl_device, flags=flags)
    _require_optional(adapter, producer, f"{WRONG_VALUES} for some dtypes")


def lanes(adapter: Adapter, **fields: Any) -> None:
    """A vector type is refused, or keeps every lane, in whatever shape the library gives it."""
    producer = offer(adapter, **fields)
    expected = offered_values(producer).ravel()
    with optional("it refuses it"):
        array = take(adapter, producer)
    try:
        found = arrays.read(adapter, array)
    except Blocked:  # NumPy has no such type.
        with optional("it takes it, and gives it neither to NumPy nor to DLPack"):
            found = exporting.values_in(exporting.export(array))
    cause = "it misreads dtype.lanes"
    sizes = f"got {found.nbytes} bytes for {expected.nbytes}"
    require(found.nbytes == expected.nbytes, cause, sizes, "values")
    require_values(found.ravel(), expected, cause)


def refuses(adapter: Adapter, **fields: Any) -> None:
    """A malformed tensor is an exception, and its deleter runs once."""
    require_support(adapter)
    producer = offer(adapter, **fields)
    _require_refusal(adapter, producer)
    require_release(producer)


def refuses_capsule(adapter: Adapter, name: bytes | None) -> None:
    """A capsule of another name is an exception, and its tensor is left alone."""
    require_support(adapter)
    producer = offer(adapter, name=name)
    _require_refusal(adapter, producer)
    deleted = any(export.deletions for export in producer.exports)
    require(not deleted, "it deletes a tensor that is not its own", harm="values")


def refuses_object(adapter: Adapter) -> None:
    """A result of __dlpack__ that is no capsule is an exception."""
    require_support(adapter)
    _require_refusal(adapter, _answering(adapter, lambda **_: 5))


def _answering(adapter: Adapter, export: Any) -> Any:
    members = {"__dlpack__": staticmethod(export), "__dlpack_device__": lambda _: adapter.dl_device}
    return type("Producer", (), members)()


def _require_refusal(adapter: Adapter, producer: Any) -> None:
    refusal = refusal_of(lambda: structs.keep_forever(take(adapter, producer)))
    require(refusal is not None, "it accepts a malformed tensor", harm="unchecked")


def propagates(adapter: Adapter) -> None:
    """The producer's BufferError reaches the caller as a BufferError."""

    def export(**_: Any) -> None:
        raise BufferError("this array cannot be exported")

    _require_exception(adapter, _answering(adapter, export), BufferError)


def not_a_producer(adapter: Adapter) -> None:
    """An object without __dlpack__ is an AttributeError or a TypeError."""
    _require_exception(adapter, SimpleNamespace(), AttributeError, TypeError)


def _require_exception(adapter: Adapter, source: Any, *kinds: type[Exception]) -> None:
    refusal = refusal_of(lambda: take(adapter, source))
    found = "it raised nothing" if refusal is None else summarize(refusal)
    require(isinstance(refusal, kinds), f"the caller gets no {kinds[0].__name__}", found)


def requests(adapter: Adapter) -> None:
    """The consumer passes only the standard's keywords, with values that it allows."""
    producer = offer(adapter)
    take(adapter, producer)
    for request in producer.requests:
        version = request.get("max_version")
        is_pair = isinstance(version, tuple) and list(map(type, version)) == [int, int]
        for name, is_right in {
            "a keyword": _KEYWORDS.issuperset(request),
            "max_version": version is None or (is_pair and version[0] <= structs.VERSION[0]),
            "stream": adapter.device != "cpu" or request.get("stream") in (None, -1),
            "copy": request.get("copy") is None or isinstance(request["copy"], bool),
        }.items():
            require(is_right, f"{name} in its call of __dlpack__ is not allowed", f"{request}")


def old_signature(adapter: Adapter) -> None:
    """A producer from before max_version is asked again without it."""
    producer = importing.OldProducer(counting(), device=adapter.dl_device)
    _require_optional(adapter, producer, WRONG_VALUES)


def renames(adapter: Adapter, **fields: Any) -> None:
    """The capsule that was taken is renamed "used_" and its old name."""
    require_support(adapter, **fields)
    producer = offer(adapter, **fields)
    array = take(adapter, producer)
    require(producer.capsules, "it never called __dlpack__")
    legacy = isinstance(producer.exports[-1].managed, structs.DLManagedTensor)
    name = structs.capsule_name(producer.capsules[-1])
    expected = b"used_dltensor" + b"_versioned" * (not legacy)
    require(name == expected, "it does not rename the capsule rightly", f"the name is {name!r}")
    del array


def keeps_alive(adapter: Adapter, holder: str) -> None:
    """The deleter does not run while the array, a view or an export still reads the memory."""
    producer, expected = offer(adapter), counting()
    held = take(adapter, producer)
    if holder == "view":
        with optional("it has no slices", Blocked):
            held, expected = arrays.own_view(held, lambda x: x[1:]), expected[1:]
    elif holder == "export":
        with optional("it does not export it again"):
            held = exporting.export(held)
    producer.capsules.clear()
    gc.collect()
    if all(export.deletions for export in producer.exports):
        importing.overwrite(producer)  # As an allocator would.
    found = exporting.values_in(held) if holder == "export" else arrays.read(adapter, held)
    require_values(found, expected, "it reads memory that it has released")


def _take_readonly(adapter: Adapter) -> tuple[NegotiatingProducer, Any]:
    producer = offer(adapter, flags=structs.READ_ONLY)
    with optional("it refuses it"):
        return producer, take(adapter, producer)


def protects(adapter: Adapter) -> None:
    """A write to the result never reaches memory that is flagged READ_ONLY."""
    guarded, array = _take_readonly(adapter)
    writable = offer(adapter)
    for target in (take(adapter, writable), array):
        with suppress(Blocked), outside("the adapter's fill"):
            adapter.fill(target, 0)
    unchanged = guarded.read() == counting().tobytes()
    require(unchanged, "it ignores READ_ONLY", "it wrote to the memory", "values")
    if writable.read() == counting().tobytes():
        raise Skipped("the adapter's fill does not reach even writable memory")


def passes_flag_on(adapter: Adapter) -> None:
    """Memory that came in as READ_ONLY is not exported again as writable."""
    producer, array = _take_readonly(adapter)
    with optional("it does not export it again"):
        capsule = exporting.export(array)
    seen = exporting.checked(capsule)
    if raw_memory.first_address(seen) == producer.address and not seen.flags & structs.READ_ONLY:
        raise Failure("it ignores READ_ONLY", "it exports the memory again as writable", "values")


_HUGE = 2**62
_MALFORMED: dict[str, dict[str, Any]] = {
    "shape-null": {"shape": None, "strides": (1,)},
    "data-null": {"data": None},
    "ndim-negative": {"ndim": -1},
    "extent-negative": {"shape": (-3,)},
    "count-overflow": {"shape": (_HUGE, 8), "strides": (8, 1)},
    "span-overflow": {"shape": (4,), "strides": (_HUGE,)},
    "dtype-code": {"dtype": (200, 32, 1)},
    "dtype-bits": {"dtype": (2, 0, 1)},
    "dtype-lanes": {"dtype": (2, 32, 0)},
    "float4-bits": {"dtype": (17, 8, 1)},
    "float6-bits": {"dtype": (15, 8, 1)},
    "version-major": {"version": (2, 0)},
    # Another major version has another layout, so the version must be read first.
    "version-major-layout": {"version": (2, 0), "shape": None, "strides": None},
}
_NULL_STRIDES: dict[str, Any] = {"strides": None, "version": (1, 0)}

CASES = [
    case("consumer.capsule.plain", must_import),
    case("consumer.capsule.legacy", may_import, version=None),
    case("consumer.capsule.legacy-strided", may_import, version=None, **VIEWS["transposed"]),
    case("consumer.capsule.old-signature", old_signature),
    case("consumer.capsule.older-minor", must_import, version=(1, 0)),
    case("consumer.capsule.newer-minor", must_import, version=(1, 99)),
    case("consumer.capsule.copied-flag", must_import, flags=structs.IS_COPIED),
    case("consumer.capsule.rename", renames),
    case("consumer.capsule.rename-legacy", renames, version=None),
    case("consumer.keywords.request", requests),
    case("consumer.errors.buffer-error", propagates),
    case("consumer.errors.not-a-producer", not_a_producer),
    case("consumer.deleter.null", must_import, deleter=False),
    case("consumer.deleter.context-null", must_import, manager_ctx=None),
    case("consumer.deleter.context-opaque", must_import, manager_ctx=16),
    case("consumer.deleter.not-early", keeps_alive, holder="array"),
    case("consumer.deleter.not-under-view", keeps_alive, holder="view"),
    case("consumer.deleter.not-under-export", keeps_alive, holder="export"),
    case("consumer.readonly.values", may_import, flags=structs.READ_ONLY),
    case("consumer.readonly.write", protects),
    case("consumer.readonly.export", passes_flag_on),
    case("consumer.layout.row-major", may_import, shape=(4, 6)),
    *(case(f"consumer.layout.{name}", may_import, **view) for name, view in VIEWS.items()),
    case("consumer.layout.permuted", may_import, shape=(3, 4, 2), strides=(4, 1, 12)),
    case("consumer.layout.unit-axes", may_import, shape=(1, 24, 1), strides=(77, 1, 99)),
    case("consumer.layout.many-axes", may_import, shape=(2, 1, 3, 1, 1, 2, 1, 1, 2)),
    case("consumer.layout.null-strides", must_import, shape=(4, 6), **_NULL_STRIDES),
    case("consumer.layout.empty", may_import, shape=(0, 6)),
    case("consumer.layout.empty-null-data", must_import, shape=(0, 6), data=None),
    case("consumer.layout.long-axis", may_import, shape=arrays.LONG_AXIS),
    case("consumer.layout.0-d", may_import, shape=()),
    case("consumer.layout.0-d-null-axes", may_import, ndim=0, shape=None, strides=None),
    case("consumer.offset.in-data", must_import, shape=(20,), start=4),
    case("consumer.offset.byte-offset", must_import, shape=(20,), byte_offset=8),
    case("consumer.offset.0-d", must_import, shape=(), strides=None, byte_offset=8),
    case("consumer.offset.null-strides", must_import, shape=(20,), byte_offset=8, **_NULL_STRIDES),
    case("consumer.offset.far", far_offset),
    *(case(f"consumer.dtype.{name}", dtype, name=name) for name in arrays.DTYPES),
    case("consumer.dtype.float4-padded", dtype, name="float4_e2m1fn", padded=True),
    case("consumer.dtype.float32x4", lanes, dtype=(2, 32, 4), shape=(6,)),
    case("consumer.dtype.uint8x4", lanes, dtype=(1, 8, 4), shape=(4, 6)),
]
MALFORMED_CASES = [
    *(case(f"consumer.malformed.{name}", refuses, **fields) for name, fields in _MALFORMED.items()),
    case("consumer.malformed.capsule-name", refuses_capsule, name=b"something_else"),
    case("consumer.malformed.capsule-used", refuses_capsule, name=b"used_dltensor"),
    case("consumer.malformed.not-a-capsule", refuses_object),
]
