"""Cases for __dlpack__: its capsules, its keywords, and the values that it describes."""

from contextlib import suppress
from typing import Any

from fdx.conformance import structs
from fdx.conformance.adapters import Adapter
from fdx.conformance.suites import exporting, raw_memory
from fdx.conformance.suites.cases import (
    Failure,
    Skipped,
    Unsupported,
    case,
    optional,
    require,
    require_device,
    require_values,
    same_values,
)
from fdx.conformance.suites.exporting import (
    address_in,
    checked,
    counting,
    export,
    export_with,
    make,
    values_in,
)
from fdx.conformance.validate.validation import summarize, validate

_CPU, _OPENCL = (1, 0), (4, 0)


def plain(adapter: Adapter) -> None:
    """A float32 vector is exported as a valid capsule with the right values."""
    array = make(adapter, counting())
    require_values(adapter.to_numpy(array), counting(), "the adapter changes the values")
    require_values(values_in(export(array)), counting())


def legacy(adapter: Adapter, **keywords: Any) -> None:
    """A consumer from before DLPack 1.0 gets a capsule named "dltensor", or a BufferError."""
    array = make(adapter, counting())
    with optional("it has dropped the legacy form", BufferError):
        capsule = export_with(array, **keywords) if keywords else array.__dlpack__()
    require(checked(capsule).version is None, "it gave a versioned capsule")
    require_values(values_in(capsule), counting())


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
    array = make(adapter, counting())
    _require_refusal(array, TypeError, from_the_future=True)


def stream_on_cpu(adapter: Adapter) -> None:
    """A CPU array refuses to order a stream."""
    require_device(adapter, "cpu")
    values = counting()
    for start in range(16):  # Every alignment, since a library may adopt only some memory.
        _require_refusal(make(adapter, values[start:]), Exception, stream=1)


def own_device(adapter: Adapter) -> None:
    """dl_device may name the array's own device, and then nothing is copied."""
    array = make(adapter, counting())
    capsule, other = export(array, dl_device=adapter.dl_device), export(array)
    require(address_in(capsule) == address_in(other), "it copied")


def foreign_device(adapter: Adapter) -> None:
    """A dl_device that the producer cannot serve is a BufferError."""
    array = make(adapter, counting())
    with suppress(BufferError):
        found = validate(export(array, dl_device=_OPENCL)).device
        require(found == _OPENCL, f"asked for device {_OPENCL}, it exported on {found}")


def to_host(adapter: Adapter) -> None:
    """dl_device=CPU gives a host copy of a GPU array, and with copy=False a BufferError."""
    require_device(adapter, "cuda")
    array = make(adapter, counting())
    with optional("it does not copy to the host", BufferError):
        capsule = export(array, dl_device=_CPU, copy=True)
    require(checked(capsule).device == _CPU, "the capsule is not on the CPU")
    require_values(values_in(capsule), counting())
    _require_refusal(array, BufferError, max_version=structs.VERSION, dl_device=_CPU, copy=False)


def device_agrees(adapter: Adapter) -> None:
    """__dlpack_device__ names the device that is in the struct."""
    array = make(adapter, counting())
    report = validate(array)
    faults = [str(found) for found in report.errors if found.rule.startswith("device-")]
    require(not faults, "; ".join(faults))
    require(report.device == adapter.dl_device, f"the struct names device {report.device}")


def shares(adapter: Adapter, **keywords: Any) -> None:
    """The export is the array's own memory: a write through it shows in the array."""
    array = make(adapter, counting())
    capsule, other = export(array, **keywords), export(array, **keywords)
    seen = checked(capsule)
    require(address_in(capsule) == address_in(other), "each export is a new copy")
    require(not seen.flags & structs.IS_COPIED, "IS_COPIED is set on shared memory")
    if not seen.flags & structs.READ_ONLY:
        raw_memory.write(seen.device, address_in(capsule), counting(start=100).tobytes())
        require_values(adapter.to_numpy(array), counting(start=100), "the write was lost")


def copies(adapter: Adapter, layout: str) -> None:
    """copy=True gives the same values in other memory."""
    array, values = exporting.make_layout(adapter, layout)
    with optional("it does not copy", BufferError):
        capsule = export(array, copy=True)
    require_values(values_in(capsule), values)
    seen = checked(capsule)
    assert seen.span is not None
    if seen.flags & structs.READ_ONLY:
        original = export(array)
        require(address_in(capsule) != address_in(original), "it shared the memory")
    else:
        raw_memory.write(seen.device, seen.span[0], bytes(seen.span[1] - seen.span[0]))
        require(same_values(adapter.to_numpy(array), values), "it shared the memory")


def copy_is_flagged(adapter: Adapter) -> None:
    """A copy carries IS_COPIED."""
    with optional("it does not copy", BufferError):
        capsule = export(make(adapter, counting()), copy=True)
    seen = checked(capsule)
    if seen.version is None:
        raise Unsupported("a legacy capsule has no flags")
    require(seen.flags & structs.IS_COPIED, f"the flags are {seen.flags:#x}, without IS_COPIED")


def readonly(adapter: Adapter, legacy: bool) -> None:
    """A read-only array is flagged, copied or refused, and never exported as writable."""
    array = exporting.make_readonly(adapter)
    with suppress(BufferError):
        capsule, other = (array.__dlpack__() if legacy else export(array) for _ in range(2))
        seen = checked(capsule)
        if seen.version is None and not legacy:
            raise Unsupported("a legacy capsule has no flags")
        safe = seen.flags & structs.READ_ONLY or address_in(capsule) != address_in(other)
        require(safe, "it shares read-only memory, and nothing in the capsule says so")
        require_values(values_in(capsule), counting())


def dtype(adapter: Adapter, name: str) -> None:
    """The export has the array's dtype and every bit of its values."""
    _require_export(*exporting.make_dtype(adapter, name))


def layout(adapter: Adapter, name: str) -> None:
    """The export of a view describes the values that the library itself reads in it."""
    _require_export(*exporting.make_layout(adapter, name))


def _require_export(array: Any, values: Any) -> None:
    with optional("it refuses to export it"):
        capsule = export(array)
    require_values(values_in(capsule), values)


def refusals(adapter: Adapter) -> None:
    """A dtype or a layout that cannot be exported is a BufferError."""
    arrays = [(exporting.make_dtype, name) for name in exporting.DTYPES]
    for build, name in arrays + [(exporting.make_layout, name) for name in exporting.LAYOUTS]:
        try:
            export(build(adapter, name)[0])
        except (Unsupported, Skipped, BufferError):
            continue
        except Exception as error:
            raise Failure(f"for {name} it raised {summarize(error)}") from error


def _require_refusal(array: Any, kind: type[Exception], **keywords: Any) -> None:
    try:
        array.__dlpack__(**keywords)
    except kind:
        return
    raise Failure(f"it accepted the keywords {keywords}")


CASES = [
    case("producer.capsule.plain", plain),
    case("producer.version.omitted", legacy),
    case("producer.version.0.8", legacy, max_version=(0, 8)),
    case("producer.version.1.0", versioned, max_version=(1, 0)),
    case("producer.version.1.3", versioned, max_version=(1, 3)),
    case("producer.version.2.0", versioned, max_version=(2, 0)),
    case("producer.keywords.defaults", defaults),
    case("producer.keywords.unknown", unknown_keyword),
    case("producer.keywords.stream-on-cpu", stream_on_cpu),
    case("producer.device.agrees", device_agrees),
    case("producer.device.own", own_device),
    case("producer.device.foreign", foreign_device),
    case("producer.device.to-host", to_host),
    case("producer.copy.omitted", shares),
    case("producer.copy.false", shares, copy=False),
    case("producer.copy.true", copies, layout="row-major"),
    case("producer.copy.true-gaps", copies, layout="gaps"),
    case("producer.flags.copied", copy_is_flagged),
    case("producer.flags.readonly", readonly, legacy=False),
    case("producer.flags.readonly-legacy", readonly, legacy=True),
    *(case(f"producer.dtype.{name}", dtype, name=name) for name in exporting.DTYPES),
    *(case(f"producer.layout.{name}", layout, name=name) for name in exporting.LAYOUTS),
    case("producer.errors.buffer-error", refusals),
]
