"""Cases for from_dlpack: unusual tensors, malformed ones, and who calls the deleter."""

import gc
from contextlib import suppress
from typing import Any

import numpy as np

from fdx.conformance import structs
from fdx.conformance.adapters import Adapter
from fdx.conformance.suites import exporting, raw_memory
from fdx.conformance.suites.cases import (
    Failure,
    Skipped,
    Unsupported,
    case,
    eventually,
    optional,
    require,
    require_values,
)
from fdx.conformance.suites.exporting import counting
from fdx.conformance.synthetic import NegotiatingProducer
from fdx.conformance.validate.validation import summarize
from fdx.core.dtypes import as_dtype


def _offer(adapter: Adapter, **fields: Any) -> NegotiatingProducer:
    """A producer over the float32 values 1 to 24."""
    return NegotiatingProducer(counting(), device=adapter.dl_device, **fields)


def _take(adapter: Adapter, producer: Any, **keywords: Any) -> Any:
    assert adapter.from_dlpack is not None
    return adapter.from_dlpack(producer, **keywords)


def _refusal(adapter: Adapter, producer: NegotiatingProducer) -> str | None:
    """Import, compare and release. Return the consumer's exception, if it raised one."""
    expected, refusal = exporting.values_in(producer.describe().capsule()), None
    try:
        found = np.array(adapter.to_numpy(_take(adapter, producer)))
    except Exception as error:
        refusal = summarize(error)
    else:
        require_values(found, expected)
    _require_one_deletion(producer)
    return refusal


def _require_one_deletion(producer: NegotiatingProducer) -> None:
    if producer.requests and not producer.exports:
        raise Unsupported("it asks only for legacy capsules")
    producer.capsules.clear()
    counted = [export for export in producer.exports if export.managed.deleter]
    eventually(lambda: all(export.deletions for export in counted))
    gc.collect()
    for export in counted:
        require(export.deletions == 1, f"the deleter ran {export.deletions} times")


def _require_support(adapter: Adapter, producer: NegotiatingProducer) -> None:
    refusal = _refusal(adapter, producer)
    if refusal is not None:
        raise Unsupported(f"it refuses it: {refusal}")


def may_import(adapter: Adapter, **fields: Any) -> None:
    """A valid tensor is read rightly or refused, and its deleter runs once."""
    _require_support(adapter, _offer(adapter, **fields))


def must_import(adapter: Adapter, **fields: Any) -> None:
    """A tensor that every consumer has to take is read rightly, and its deleter runs once."""
    if "shape" in fields:
        may_import(adapter, shape=fields["shape"])
    refusal = _refusal(adapter, _offer(adapter, **fields))
    require(refusal is None, f"it refused a valid tensor: {refusal}")


def dtype(adapter: Adapter, name: str, padded: bool = False) -> None:
    """A dtype keeps its type and every bit, or is refused. Narrow types are packed by default."""
    values, bits = exporting.random_bits(name), as_dtype(name).bits
    if bits < 8 and not padded:
        stream = np.unpackbits(values.view(np.uint8)[:, None], axis=1, bitorder="little")[:, :bits]
        packed = np.packbits(stream, bitorder="little")
        values = np.pad(packed, (0, values.size - packed.size)).view(values.dtype)
    flags = structs.IS_PADDED * padded
    _require_support(adapter, NegotiatingProducer(values, device=adapter.dl_device, flags=flags))


def refuses(adapter: Adapter, **fields: Any) -> None:
    """A malformed tensor is an exception, and its deleter runs once."""
    may_import(adapter)
    producer = _offer(adapter, **fields)
    _require_refusal(adapter, producer)
    _require_one_deletion(producer)


def refuses_capsule(adapter: Adapter, name: bytes | None) -> None:
    """A capsule of another name is an exception, and its tensor is left alone."""
    may_import(adapter)
    producer = _offer(adapter, name=name)
    _require_refusal(adapter, producer)
    require(not any(export.deletions for export in producer.exports), "it called the deleter")


def _require_refusal(adapter: Adapter, producer: NegotiatingProducer) -> None:
    try:
        structs.keep_forever(_take(adapter, producer))
    except Exception:
        return
    raise Failure("it accepted a malformed tensor")


class _OldProducer(NegotiatingProducer):
    def __dlpack__(self, stream: Any = None) -> Any:  # type: ignore[override]
        return super().__dlpack__(stream=stream)


def old_signature(adapter: Adapter) -> None:
    """A producer from before max_version is asked again without it."""
    _require_support(adapter, _OldProducer(counting(), device=adapter.dl_device))


def renames(adapter: Adapter, **fields: Any) -> None:
    """The capsule that was taken is renamed "used_" and its old name."""
    may_import(adapter, **fields)
    producer = _offer(adapter, **fields)
    array = _take(adapter, producer)
    require(producer.capsules, "it never called __dlpack__")
    legacy = isinstance(producer.exports[-1].managed, structs.DLManagedTensor)
    name = structs.capsule_name(producer.capsules[-1])
    require(name == b"used_dltensor" + b"_versioned" * (not legacy), f"the name is {name!r}")
    del array


def keeps_alive(adapter: Adapter, view: bool) -> None:
    """The deleter does not run while the result, or a view of it, still reads the memory."""
    producer, expected = _offer(adapter), counting()
    array = _take(adapter, producer)
    if view:
        with optional("it has no slices"):
            array, expected = array[1:], expected[1:]
    producer.capsules.clear()
    gc.collect()
    if all(export.deletions for export in producer.exports):
        _overwrite(producer)  # As an allocator would.
    require_values(adapter.to_numpy(array), expected, "it reads memory that it has released")


def _overwrite(producer: NegotiatingProducer) -> None:
    raw_memory.write(producer.device, producer.address, counting(start=100).tobytes())


def _take_with(adapter: Adapter, producer: NegotiatingProducer, **keywords: Any) -> Any:
    refusals = (TypeError, NotImplementedError)
    with optional(f"it does not take {', '.join(keywords)}", *refusals):
        return _take(adapter, producer, **keywords)


def shares(adapter: Adapter, **keywords: Any) -> None:
    """Aligned, contiguous memory is shared: a later write to it shows in the result."""
    producer = _offer(adapter)
    array = _take_with(adapter, producer, **keywords) if keywords else _take(adapter, producer)
    _overwrite(producer)
    require_values(adapter.to_numpy(array), counting(start=100), "it copied")


def copies(adapter: Adapter) -> None:
    """copy=True gives memory that a later write to the source does not reach."""
    producer = _offer(adapter)
    array = _take_with(adapter, producer, copy=True)
    require_values(adapter.to_numpy(array), counting())
    _overwrite(producer)
    require_values(adapter.to_numpy(array), counting(), "it shared the memory")


def _take_readonly(adapter: Adapter) -> tuple[NegotiatingProducer, Any]:
    may_import(adapter, flags=structs.READ_ONLY)
    producer = _offer(adapter, flags=structs.READ_ONLY)
    return producer, _take(adapter, producer)


def protects(adapter: Adapter) -> None:
    """A write to the result never reaches memory that is flagged READ_ONLY."""
    guarded, array = _take_readonly(adapter)
    writable = _offer(adapter)
    for target in (_take(adapter, writable), array):
        with suppress(Exception):
            adapter.fill(target, 0)
    require(guarded.read() == counting().tobytes(), "it wrote to read-only memory")
    if writable.read() == counting().tobytes():
        raise Skipped("the adapter's fill does not reach even writable memory")


def passes_flag_on(adapter: Adapter) -> None:
    """Memory that came in as READ_ONLY is not exported again as writable."""
    producer, array = _take_readonly(adapter)
    with optional("it does not export it again"):
        capsule = exporting.export(array)
    seen = exporting.checked(capsule)
    shared = raw_memory.first_address(seen) == producer.address
    require(seen.flags & structs.READ_ONLY or not shared, "it dropped the READ_ONLY flag")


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
    "version-major": {"version": (2, 0)},
}

CASES = [
    case("consumer.capsule.plain", must_import),
    case("consumer.capsule.legacy", may_import, version=None),
    case("consumer.capsule.old-signature", old_signature),
    case("consumer.capsule.newer-minor", must_import, version=(1, 99)),
    case("consumer.capsule.rename", renames),
    case("consumer.capsule.rename-legacy", renames, version=None),
    case("consumer.deleter.null", must_import, deleter=False),
    case("consumer.deleter.not-early", keeps_alive, view=False),
    case("consumer.deleter.not-under-view", keeps_alive, view=True),
    case("consumer.copy.omitted", shares),
    case("consumer.copy.false", shares, copy=False),
    case("consumer.copy.true", copies),
    case("consumer.readonly.values", may_import, flags=structs.READ_ONLY),
    case("consumer.readonly.write", protects),
    case("consumer.readonly.export", passes_flag_on),
    case("consumer.layout.row-major", may_import, shape=(4, 6)),
    case("consumer.layout.transposed", may_import, shape=(6, 4), strides=(1, 6)),
    case("consumer.layout.gaps", may_import, shape=(4, 3), strides=(6, 2)),
    case("consumer.layout.reversed", may_import, strides=(-1,), start=92),
    case("consumer.layout.zero-strides", may_import, shape=(4, 6), strides=(0, 1)),
    case("consumer.layout.unit-axes", may_import, shape=(1, 24, 1), strides=(77, 1, 99)),
    case("consumer.layout.null-strides", must_import, shape=(4, 6), strides=None, version=(1, 0)),
    case("consumer.layout.empty", may_import, shape=(0, 6)),
    case("consumer.layout.empty-null-data", must_import, shape=(0, 6), data=None),
    case("consumer.layout.0-d", may_import, shape=()),
    case("consumer.layout.0-d-null-axes", may_import, ndim=0, shape=None, strides=None),
    case("consumer.offset.in-data", must_import, shape=(20,), start=4),
    case("consumer.offset.byte-offset", must_import, shape=(20,), byte_offset=8),
    case("consumer.offset.0-d", must_import, shape=(), strides=None, byte_offset=8),
    case(
        "consumer.offset.null-strides",
        must_import,
        shape=(20,),
        strides=None,
        byte_offset=8,
        version=(1, 0),
    ),
    *(case(f"consumer.dtype.{name}", dtype, name=name) for name in exporting.DTYPES),
    case("consumer.dtype.float4-padded", dtype, name="float4_e2m1fn", padded=True),
    *(case(f"consumer.malformed.{name}", refuses, **fields) for name, fields in _MALFORMED.items()),
    case("consumer.malformed.capsule-name", refuses_capsule, name=b"something_else"),
    case("consumer.malformed.capsule-used", refuses_capsule, name=b"used_dltensor"),
]
