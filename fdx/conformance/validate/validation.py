"""fdx.validate: everything that is wrong with a capsule, or with what a producer exports."""

import operator
import sys
from collections.abc import Iterator
from datetime import datetime_CAPI
from typing import Any

from fdx.conformance.structs import LAST_DTYPE_CODE, READ_ONLY, VERSION, keep_forever
from fdx.conformance.validate import addresses
from fdx.conformance.validate.findings import Finding, finding
from fdx.conformance.validate.inspection import Snapshot, inspect_capsule
from fdx.conformance.validate.report import Report
from fdx.core.device import Device, DeviceType
from fdx.core.tensor import Tensor
from fdx.errors import CudaError, type_name

_Capsule = type(datetime_CAPI)  # The type has no public name before Python 3.13.
_COMPLEX = 5
_SEVERITY = operator.attrgetter("severity")
_UNSAFE_TO_RELEASE = {"name-wild", "struct-wild", "deleter-wild", "fdx-context"}
_ON_HOST = (DeviceType.CPU, DeviceType.CUDA_HOST, DeviceType.ROCM_HOST, DeviceType.TPU_HOST)


def validate(x: Any, /) -> Report:
    """Report everything that is wrong with a DLPack tensor, without trusting any pointer in it.

    Nothing is consumed or changed. A bad tensor gives findings, not an exception or a crash.

    Args:
        x: A DLPack capsule, or an object with `__dlpack__`, of which a fresh export is checked.

    Returns:
        The findings, with errors first. The report is true if there is no error.

    Examples:
        >>> import numpy as np
        >>> import fdx
        >>> fdx.validate(np.arange(4.0)).ok
        True
        >>> [found.rule for found in fdx.validate([1, 2]).errors]
        ['not-a-producer']
    """
    if type(x) is _Capsule:
        return _check_capsule(x)
    try:
        if not hasattr(x, "__dlpack__"):
            return Report([finding("not-a-producer", "the type", type_name(x))])
        sidecar = x.sidecar if type(x) is Tensor else None
        try:
            if sidecar is not None:  # A blind export would be a decoded copy.
                capsule = x.export(accept=sidecar.tokens)
            else:
                capsule = x.__dlpack__(max_version=VERSION)
        except TypeError:
            capsule = x.__dlpack__()
    except Exception as error:
        return Report([finding("export-failed", "the result of __dlpack__", summarize(error))])
    report = _check_capsule(capsule)
    if any(found.rule in _UNSAFE_TO_RELEASE for found in report.findings):
        keep_forever(capsule)  # Its destructor would follow the bad pointer.
    report.findings += _check_producer(x, report.device)
    report.findings.sort(key=_SEVERITY)
    return report


def summarize(error: BaseException) -> str:
    """One line, since torch appends a C++ backtrace."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:300]}"


def _check_capsule(capsule: object) -> Report:
    seen = inspect_capsule(capsule)
    report = Report(
        [_struct_finding(seen, *fault) for fault in seen.faults],
        version=seen.version,
        shape=seen.shape,
        strides=seen.strides,
        dtype=seen.dtype_name,
        device=seen.device,
        flags=seen.flags,
        deleter_is_fdx=seen.from_fdx,
    )
    if seen.deleter:
        try:
            report.deleter_library = addresses.library_of(seen.deleter)
        except LookupError:
            report.findings.append(finding("deleter-wild", "deleter", hex(seen.deleter)))
    if seen.span is not None and seen.device is not None:
        _check_memory(report, seen.span, seen.device)
    if seen.from_fdx and report.ok:
        report.findings += _check_sidecar(capsule)
    report.findings += _hazards(seen)
    report.findings.sort(key=_SEVERITY)
    return report


def _check_sidecar(capsule: object) -> Iterator[Finding]:
    from fdx.formats import findings  # Slow to import, and most exports are not fdx's.

    for error in findings(capsule):
        yield finding("fdx-sidecar", f"rule {error.rule}", type(error).__name__, error.message)


def _struct_finding(
    seen: Snapshot, rule: str, field: str, value: object, requirement: str | None = None
) -> Finding:
    newer = seen.version is not None and seen.version > VERSION
    if rule == "dtype-unknown" and newer and seen.dtype and seen.dtype[0] > LAST_DTYPE_CODE:
        return finding("dtype-newer", field, value)
    return finding(rule, field, value, requirement)


def _check_memory(report: Report, span: tuple[int, int], device: tuple[int, int]) -> None:
    if device[0] in _ON_HOST:
        report.findings += addresses.check_host(span, bool(report.flags & READ_ONLY))
    if device[0] in addresses.CUDA_KINDS:
        try:
            report.findings += addresses.check_cuda(span, device)
        except CudaError as error:
            report.unchecked.append(f"the CUDA memory, because {error}")
    elif device[0] not in _ON_HOST:
        report.unchecked.append(f"the memory, because fdx cannot reach {Device(*device)}")


def _hazards(seen: Snapshot) -> Iterator[Finding]:
    """What is legal, and still goes wrong in some consumer."""
    if seen.device is None or seen.dtype is None:
        return
    kind, (code, bits, lanes) = seen.device[0], seen.dtype
    if seen.version is None:
        yield finding("capsule-legacy", "the capsule's name", "'dltensor'")
    if not seen.deleter:
        yield finding("deleter-null", "deleter", "NULL")
    if seen.flags & READ_ONLY:
        yield finding("readonly-ignored", "flags", "READ_ONLY")
    if kind == DeviceType.CUDA_HOST:
        yield finding("device-pinned", "device", Device(*seen.device))
    if kind == DeviceType.CUDA_MANAGED:
        yield finding("device-managed", "device", Device(*seen.device))
    if lanes > 1:
        yield finding("dtype-lanes", "dtype.lanes", lanes)
    if seen.span is None:
        return
    if seen.reversed:
        yield finding("strides-negative", "strides", seen.strides)
    elif not seen.dense:
        yield finding("strides-gaps", "strides", f"{seen.strides} for shape {seen.shape}")
    if seen.byte_offset and (not seen.strides or seen.byte_offset % -(-bits * lanes // 8)):
        yield finding("byte-offset", "byte_offset", seen.byte_offset)
    first, alignment = seen.data + seen.byte_offset, bits // (16 if code == _COMPLEX else 8)
    if (kind in _ON_HOST or kind in addresses.CUDA_KINDS) and first % max(alignment, 1):
        yield finding("data-misaligned", "data + byte_offset", hex(first))


def _check_producer(producer: Any, device: tuple[int, int] | None) -> Iterator[Finding]:
    field, answer = "the result of __dlpack_device__", None
    try:
        answer = producer.__dlpack_device__()
        kind, index = map(operator.index, answer)
    except Exception as error:
        yield finding("device-method", field, summarize(error) if answer is None else repr(answer))
    else:
        if device is not None and (kind, index) != device:
            both = f"{Device(*device)}, and __dlpack_device__ says {Device(kind, index)}"
            yield finding("device-mismatch", "device", both)
    # torch leaves this out of the capsule, so only the tensor can tell.
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(producer, torch.Tensor) and producer.is_neg():
        yield finding("lazy-sign", "is_neg()", True)
