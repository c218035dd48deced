"""Calling a library's __dlpack__, and looking into what it exports."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from numpy.typing import NDArray

from fdx.conformance import structs
from fdx.conformance.suites import raw_memory, steps
from fdx.conformance.suites.verdicts import Failure, optional, refusal_of
from fdx.conformance.validate.inspection import Snapshot, inspect_capsule
from fdx.conformance.validate.validation import summarize, validate

# A consumer refuses these, or reads past them. Any other error sends it to the wrong memory.
_RULES_OF_FORM = {
    "capsule-type", "capsule-name", "capsule-consumed", "version-major", "flags-unknown",
    "strides-null", "device-id",
}  # fmt: skip
_DeleterWithGil = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)


def call_dlpack(array: Any, **keywords: Any) -> Any:
    steps.begin("__dlpack__", *(name for name in keywords if name != "max_version"))
    return array.__dlpack__(**keywords)


def export(array: Any, **keywords: Any) -> Any:
    """The newest capsule on offer. Keywords that the producer does not know are "unsupported"."""
    try:
        return call_dlpack(array, max_version=structs.VERSION, **keywords)
    except (TypeError, NotImplementedError):
        if not keywords:
            return call_dlpack(array)
    return export_with(array, **keywords)


def export_with(array: Any, **keywords: Any) -> Any:
    with optional(f"it does not take {', '.join(keywords)}", TypeError, NotImplementedError):
        return call_dlpack(array, **keywords)


def export_as(array: Any, legacy: bool, **keywords: Any) -> Any:
    """With `legacy`, the capsule that a consumer from before DLPack 1.0 gets."""
    if not legacy:
        return export(array, **keywords)
    with optional("it has dropped the legacy form", BufferError):
        return export_with(array, **keywords) if keywords else call_dlpack(array)


def require_refusal(array: Any, kind: type[Exception], **keywords: Any) -> None:
    refusal = refusal_of(lambda: call_dlpack(array, **keywords))
    if refusal is None:
        raise Failure(f"it accepted the keywords {keywords}")
    if not isinstance(refusal, kind):
        raise Failure(f"it refuses with something other than {kind.__name__}", summarize(refusal))


def checked(capsule: Any) -> Snapshot:
    """What is in a capsule, which must be valid. The caller keeps the capsule alive."""
    errors = validate(capsule).errors
    if errors:
        structs.keep_forever(capsule)
        rules = [error.rule for error in errors]
        raise Failure(
            f"the tensor is invalid [{', '.join(rules)}]",
            "; ".join(f"{error.field} is {error.value}" for error in errors),
            "form" if _RULES_OF_FORM.issuperset(rules) else "values",
        )
    return inspect_capsule(capsule)


def values_in(capsule: Any) -> NDArray[Any]:
    return raw_memory.values_of(checked(capsule))


def address_in(capsule: Any) -> int:
    return raw_memory.first_address(checked(capsule))


def managed_address(capsule: Any) -> int:
    checked(capsule)
    return ctypes.addressof(structs.managed_in(capsule))


def consume(capsule: Any) -> int:
    """Rename a capsule as a consumer does, and return the address of its managed tensor."""
    address, legacy = managed_address(capsule), checked(capsule).version is None
    structs.rename_capsule(capsule, b"used_dltensor" if legacy else b"used_dltensor_versioned")
    return address


def call_deleter(deleter: int | None, managed: int, gil: bool = True) -> None:
    steps.begin("the deleter" if gil else "the deleter, without the GIL")
    if deleter and gil:
        _DeleterWithGil(deleter)(managed)
    elif deleter:
        with ThreadPoolExecutor(1) as thread:
            thread.submit(structs.Deleter(deleter), managed).result()
