"""Cases for the `copy` keyword of both sides. A write shows whether memory is shared."""

from typing import Any

import numpy as np

from fdx.conformance import structs
from fdx.conformance.adapters import Adapter
from fdx.conformance.samples import same_bits
from fdx.conformance.suites import arrays, importing, raw_memory
from fdx.conformance.suites.arrays import LAYOUTS, counting
from fdx.conformance.suites.cases import case
from fdx.conformance.suites.exporting import address_in, checked, export, export_as, values_in
from fdx.conformance.suites.importing import VIEWS, offer, offered_values, overwrite, take
from fdx.conformance.suites.verdicts import (
    WRONG_VALUES,
    Failure,
    Unsupported,
    optional,
    refusal_of,
    require,
    require_values,
)
from fdx.conformance.synthetic import NegotiatingProducer
from fdx.conformance.validate.validation import summarize

_COPIED_ANYWAY = "it copies under copy=False"
_SHARED_ANYWAY = "it shares the memory under copy=True"
_NEEDLESS_COPY = "it copies memory that it shares under copy=False"
_NEEDLESS_REFUSAL = "it refuses copy=False for memory that it shares by default"
_VIEW_NAMES = ("transposed", "offset", "gaps", "reversed", "broadcast", "conjugated")


def _try_export(
    adapter: Adapter, layout: str, legacy: bool = False, **keywords: Any
) -> tuple[bool, int | None]:
    """Whether the export is a copy, and its flags if it has any."""
    if layout == "readonly":
        array, values, cause = arrays.make_readonly(adapter), counting(), WRONG_VALUES
    else:
        (array, values), cause = arrays.make_layout(adapter, layout), LAYOUTS[layout].cause
    with optional("it refuses to export it"):
        export(array)
    with optional("it refuses it", BufferError):
        capsule, again = (export_as(array, legacy, **keywords) for _ in range(2))
    seen = checked(capsule)
    require_values(values_in(capsule), values, cause)
    copied = address_in(capsule) != address_in(again)
    is_writable = not seen.flags & structs.READ_ONLY and layout != "readonly"
    if is_writable and not copied and not keywords.get("copy"):
        # One address twice may still be a copy that the producer keeps.
        raw_memory.write(seen.device, address_in(capsule), np.float32(-7).tobytes())
        copied = arrays.holds(adapter, array, values)
    return copied, None if seen.version is None else seen.flags


def producer_shares(adapter: Adapter, layout: str, legacy: bool = False) -> None:
    """copy=False exports the array's own memory, or is a BufferError."""
    try:
        copied, flags = _try_export(adapter, layout, legacy, copy=False)
    except Unsupported as refusal:
        # The keyword is newer than the legacy form, so a producer may refuse the two together.
        if isinstance(refusal.__cause__, BufferError) and not legacy:
            require(_try_export(adapter, layout)[0], _NEEDLESS_REFUSAL, str(refusal))
        raise
    require(not copied, _COPIED_ANYWAY, harm="values")
    _require_flag(flags, False)


def producer_chooses(adapter: Adapter, layout: str) -> None:
    """Without `copy`, memory is shared if it can be, and a copy carries IS_COPIED."""
    copied, flags = _try_export(adapter, layout)
    _require_flag(flags, copied)
    if copied:
        producer_shares(adapter, layout)
        raise Failure(_NEEDLESS_COPY)


def producer_copies(adapter: Adapter, layout: str, legacy: bool = False) -> None:
    """copy=True gives the same values in other memory."""
    copied, _ = _try_export(adapter, layout, legacy, copy=True)
    require(copied, _SHARED_ANYWAY, harm="values")


def copy_is_flagged(adapter: Adapter) -> None:
    """The result of copy=True carries IS_COPIED."""
    copied, flags = _try_export(adapter, "row-major", copy=True)
    require(copied, _SHARED_ANYWAY, harm="values")
    if flags is None:
        raise Unsupported("a legacy capsule has no flags")
    _require_flag(flags, True)


def _require_flag(flags: int | None, copied: bool) -> None:
    if flags is None:
        return
    flagged = flags & structs.IS_COPIED
    # A consumer may write to what is flagged, since it takes it for its own.
    require(copied or not flagged, "IS_COPIED is set on shared memory", harm="values")
    require(flagged or not copied, "a copy lacks IS_COPIED", f"the flags are {flags:#x}")


def _follows_a_write(adapter: Adapter, producer: NegotiatingProducer, array: Any) -> bool:
    before = offered_values(producer)
    overwrite(producer)
    with importing.if_readable():
        found = arrays.read(adapter, array)
    if same_bits(found, before):
        return False
    require_values(found, offered_values(producer), importing.cause_for(producer.fields))
    return True


def consumer_shares(adapter: Adapter, **fields: Any) -> None:
    """copy=False gives an array that follows a later write, or is a BufferError or ValueError."""
    importing.require_support(adapter, **fields)
    producer = offer(adapter, **fields)
    try:
        array = take(adapter, producer, copy=False)
    except (BufferError, ValueError) as error:
        shares = _follows_a_write(adapter, producer, take(adapter, producer))
        require(not shares, _NEEDLESS_REFUSAL, summarize(error))
        raise Unsupported(f"it cannot share it: {summarize(error)}") from error
    require(_follows_a_write(adapter, producer, array), _COPIED_ANYWAY, harm="values")


def consumer_chooses(adapter: Adapter) -> None:
    """Without `copy`, aligned and contiguous memory is shared if it can be."""
    producer = offer(adapter)
    if not _follows_a_write(adapter, producer, take(adapter, producer)):
        consumer_shares(adapter)
        raise Failure(_NEEDLESS_COPY)


class _CopyingProducer(NegotiatingProducer):
    """It cannot share its memory."""

    def __dlpack__(self, **keywords: Any) -> Any:
        if keywords.get("copy") is False:
            raise BufferError("this array can be exported only as a copy")
        return super().__dlpack__(**{**keywords, "copy": True})


def consumer_forbids(adapter: Adapter) -> None:
    """copy=False is an exception if the producer can give only a copy."""
    producer = _CopyingProducer(counting(), device=adapter.dl_device)
    refusal = refusal_of(lambda: take(adapter, producer, copy=False))
    require(refusal is not None, "it lets the producer copy under copy=False", harm="values")


def consumer_copies(adapter: Adapter, old: bool = False, **fields: Any) -> None:
    """copy=True gives an array that a later write to the source does not reach."""
    importing.require_support(adapter, **fields)
    kind = importing.OldProducer if old else NegotiatingProducer
    producer = kind(counting(), device=adapter.dl_device, **fields)
    with optional("it does not copy it", Exception if old else BufferError):
        array = take(adapter, producer, copy=True)
    with importing.if_readable():
        found = arrays.read(adapter, array)  # This also lets a copy that is under way finish.
    require_values(found, offered_values(producer), importing.cause_for(fields))
    require(not _follows_a_write(adapter, producer, array), _SHARED_ANYWAY, harm="values")
    del array
    importing.require_release(producer)


PRODUCER_CASES = [
    case("producer.copy.omitted", producer_chooses, layout="row-major"),
    case("producer.copy.omitted-transposed", producer_chooses, layout="transposed"),
    case("producer.copy.omitted-gaps", producer_chooses, layout="gaps"),
    case("producer.copy.false", producer_shares, layout="row-major"),
    case("producer.copy.false-legacy", producer_shares, layout="row-major", legacy=True),
    *(
        case(f"producer.copy.false-{name}", producer_shares, layout=name)
        for name in (*_VIEW_NAMES, "readonly")
    ),
    case("producer.copy.true", producer_copies, layout="row-major"),
    case("producer.copy.true-legacy", producer_copies, layout="row-major", legacy=True),
    *(
        case(f"producer.copy.true-{name}", producer_copies, layout=name)
        for name in (*_VIEW_NAMES, "readonly")
    ),
    case("producer.flags.copied", copy_is_flagged),
]
CONSUMER_CASES = [
    case("consumer.copy.omitted", consumer_chooses),
    case("consumer.copy.false", consumer_shares),
    *(case(f"consumer.copy.false-{name}", consumer_shares, **view) for name, view in VIEWS.items()),
    case("consumer.copy.false-unaligned", consumer_shares, shape=(20,), start=4),
    case("consumer.copy.false-readonly", consumer_shares, flags=structs.READ_ONLY),
    case("consumer.copy.false-passed-on", consumer_forbids),
    case("consumer.copy.true", consumer_copies),
    case("consumer.copy.true-transposed", consumer_copies, **VIEWS["transposed"]),
    case("consumer.copy.true-old-signature", consumer_copies, old=True),
]
