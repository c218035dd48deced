"""How a case ends, and the checks that end it."""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Final, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fdx.conformance.adapters import Adapter
from fdx.conformance.samples import same_bits
from fdx.conformance.suites.steps import Blocked, Step
from fdx.conformance.validate.validation import summarize
from fdx.core.dtypes import as_dtype

Status = Literal["pass", "fail", "blocked", "unsupported", "skipped"]
Harm = Literal["values", "crash", "leak", "unchecked", "form"]
HARMS: Final[dict[Harm, str]] = {
    "values": "Wrong values and corrupted memory",
    "crash": "Crashes and hangs",
    "leak": "Leaks",
    "unchecked": "Malformed input that is accepted",
    "form": "Matters of form",
}
"""What a failure does to a user, the worst first."""
WRONG_VALUES = "the values are wrong"
RELEASE_SECONDS = 1.0


class Verdict(NamedTuple):
    status: Status
    detail: str = ""
    step: str = ""
    harm: Harm | None = None
    cause: str = ""

    @classmethod
    def of_fault(cls, step: Step, harm: Harm, cause: str, particulars: str = "") -> "Verdict":
        detail = ": ".join(filter(None, (step.name, cause, particulars)))
        if step.in_dlpack:
            return cls("fail", detail, step.name, harm, cause)
        return cls("blocked", detail, step.name, None, cause)


class Failure(AssertionError):
    """The library did something wrong. Reports group the failures that have the same `cause`."""

    def __init__(self, cause: str, particulars: str = "", harm: Harm = "form") -> None:
        super().__init__(f"{cause}: {particulars}" if particulars else cause)
        self.cause, self.particulars, self.harm = cause, particulars, harm


class Unsupported(Exception):
    """The library cleanly lacks something that the standard leaves optional."""


class Skipped(Exception):
    """The case does not apply to this adapter, or the adapter gives no way to try it."""


def require(condition: object, cause: str, particulars: str = "", harm: Harm = "form") -> None:
    if not condition:
        raise Failure(cause, particulars, harm)


def require_device(adapter: Adapter, device: str) -> None:
    if adapter.device != device:
        raise Skipped(f"it is for {device} arrays")


def stands_in(found: np.dtype[Any], expected: np.dtype[Any]) -> bool:
    """An adapter may give a type that NumPy lacks as integers of the same size."""
    is_integer = found.isbuiltin == 1 and found.kind in "iu"
    return expected.isbuiltin == 2 and is_integer and found.itemsize == expected.itemsize


def as_meant(found: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """What an adapter gave, with a stand-in turned back into `dtype`."""
    if not stands_in(found.dtype, dtype):
        return found
    if (bits := as_dtype(dtype).bits) < 8:  # A signed stand-in may extend the sign.
        found = found & (1 << bits) - 1
    return found.view(dtype)


def require_values(found: NDArray[Any], expected: NDArray[Any], cause: str = WRONG_VALUES) -> None:
    if same_bits(found, expected):
        return
    if found.dtype.name != expected.dtype.name:
        raise Failure("the dtype changes", f"got {found.dtype} for {expected.dtype}", "values")
    if found.shape != expected.shape:
        raise Failure("the shape changes", f"got {found.shape} for {expected.shape}", "values")
    at = next(i for i in np.ndindex(found.shape) if found[i].tobytes() != expected[i].tobytes())
    raise Failure(cause, f"element {list(at)} is {found[at]}, expected {expected[at]}", "values")


def refusal_of(call: Callable[[], object]) -> Exception | None:
    """The exception that the library raises, without the frames that hold its arrays."""
    try:
        call()
    except (Failure, Unsupported, Skipped, Blocked):
        raise
    except Exception as error:
        return error.with_traceback(None)
    return None


@contextmanager
def optional(what: str, *refusals: type[Exception]) -> Iterator[None]:
    """Within this, such an exception (by default, any from DLPack code) means "unsupported"."""
    refusals = refusals or (Exception,)
    try:
        yield
    except (Failure, Unsupported, Skipped):
        raise
    except Blocked as error:
        if Blocked not in refusals:
            raise
        raise Unsupported(f"{what}: {error}") from error
    except refusals as error:
        raise Unsupported(f"{what}: {summarize(error)}") from error


def eventually(condition: Callable[[], object]) -> bool:
    """A library may release at the next collection, or on another thread."""
    deadline = time.monotonic() + RELEASE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            return False
        gc.collect()
        time.sleep(0.002)
    return True
