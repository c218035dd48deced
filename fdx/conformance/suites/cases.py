"""What a case is, and how it ends."""

import gc
import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fdx.conformance.adapters import Adapter
from fdx.conformance.samples import same_bits
from fdx.conformance.validate.validation import summarize

Status = Literal["pass", "fail", "unsupported", "skipped"]
_RELEASE_SECONDS = 1.0


class Failure(AssertionError):
    """The library did something wrong."""


class Unsupported(Exception):
    """The library cleanly lacks something that the standard leaves optional."""


class Skipped(Exception):
    """The case does not apply to this adapter, or the adapter gives no way to try it."""


class Case(NamedTuple):
    """A call of `function(adapter, **arguments)`. The arguments are literals."""

    id: str
    function: Callable[..., None]
    arguments: dict[str, Any]

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.function) or "").partition("\n")[0]

    def run(self, adapter: Adapter) -> tuple[Status, str]:
        """Run it in this process."""
        needed = "from_dlpack" if self.id.startswith("consumer") else "from_numpy"
        if getattr(adapter, needed) is None:
            return "skipped", f"the adapter has no {needed}"
        try:
            self.function(adapter, **self.arguments)
        except Skipped as reason:
            return "skipped", str(reason)
        except Unsupported as reason:
            return "unsupported", str(reason)
        except Failure as reason:
            return "fail", str(reason)
        except Exception as error:
            return "fail", f"it raised {summarize(error)}"
        return "pass", ""

    def script(self, target: str) -> str:
        """Python that runs this case alone, with no isolation."""
        module = self.function.__module__.rpartition(".")[2]
        arguments = "".join(f", {name}={value!r}" for name, value in self.arguments.items())
        return (
            f"# {self.summary}\n"
            "from fdx.conformance import load_adapter, suites\n"
            f"suites.{module}.{self.function.__name__}(load_adapter({target!r}){arguments})\n"
        )


def case(name: str, function: Callable[..., None], /, **arguments: Any) -> Case:
    return Case(name, function, arguments)


def require(condition: object, fault: str) -> None:
    if not condition:
        raise Failure(fault)


def require_device(adapter: Adapter, device: str) -> None:
    if adapter.device != device:
        raise Skipped(f"it is for {device} arrays")


def same_values(found: Any, expected: NDArray[Any]) -> bool:
    """An adapter may give a type that NumPy lacks as unsigned integers of the same bits."""
    found = np.asarray(found)
    if expected.dtype.isbuiltin != 1 and found.dtype == f"u{expected.itemsize}":
        found = found.view(expected.dtype)
    return same_bits(found, expected)


def require_values(found: Any, expected: NDArray[Any], fault: str = "the values are wrong") -> None:
    found = np.asarray(found)
    if same_values(found, expected):
        return
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        got, wanted = (f"{array.dtype} of shape {array.shape}" for array in (found, expected))
        raise Failure(f"{fault}: got {got}, expected {wanted}")
    at = next(i for i in np.ndindex(found.shape) if found[i].tobytes() != expected[i].tobytes())
    raise Failure(f"{fault}: element {list(at)} is {found[at]}, expected {expected[at]}")


@contextmanager
def optional(what: str, *refusals: type[Exception]) -> Iterator[None]:
    """Within this, such an exception (by default, any) means "unsupported"."""
    refusals = refusals or (Exception,)
    try:
        yield
    except (Failure, Unsupported, Skipped):
        raise
    except refusals as error:
        raise Unsupported(f"{what}: {summarize(error)}") from error


def eventually(condition: Callable[[], object]) -> bool:
    """A library may release at the next collection, or on another thread."""
    deadline = time.monotonic() + _RELEASE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            return False
        gc.collect()
        time.sleep(0.002)
    return True
