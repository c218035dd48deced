"""What the suites need to know about a library."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass
from typing import Any

from numpy.typing import NDArray


class AdapterError(Exception):
    """The library cannot be checked at all."""


class NoGpuError(AdapterError):
    """The adapter is for CUDA, and no GPU is visible."""


def _assign(array: Any, value: float) -> None:
    array[...] = value


@dataclass(frozen=True)
class Adapter:
    """How to make and read a library's arrays. It says nothing of what the library should pass."""

    name: str
    _: KW_ONLY
    to_numpy: Callable[[Any], Any]
    """The array's values, read without DLPack."""
    from_numpy: Callable[[NDArray[Any]], Any] | None = None
    """An array of these values, shared or copied. It may raise. None skips the producer suite."""
    from_dlpack: Callable[..., Any] | None = None
    """The library's importer. None skips the consumer suite."""
    version: str = ""
    device: str = "cpu"
    """"cpu", or "cuda" for the first visible GPU."""
    fill: Callable[[Any, float], object] = _assign
    """Overwrite every element in place, or raise."""
    readonly: Callable[[NDArray[Any]], Any] | None = None
    """Like from_numpy, for an array that nobody may write to. It is given read-only values."""
    use_stream: Callable[[int], AbstractContextManager[Any]] | None = None
    """A context in which the library works on the CUDA stream with this handle."""

    def __post_init__(self) -> None:
        if self.name.split() != [self.name] or "#" in self.name:
            raise ValueError(f"the name {self.name!r} must be one word, without '#'")
        if self.device not in ("cpu", "cuda"):
            raise ValueError(f"device is {self.device!r}; it must be 'cpu' or 'cuda'")
        if self.from_numpy is None and self.from_dlpack is None:
            raise ValueError("there is nothing to check; give from_numpy, from_dlpack or both")

    @property
    def dl_device(self) -> tuple[int, int]:
        return (2, 0) if self.device == "cuda" else (1, 0)
