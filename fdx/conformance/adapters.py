"""What the suites need to know about a library."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass
from typing import Any

from numpy.typing import NDArray


class AdapterError(Exception):
    """The library cannot be checked at all, or the request to check it is wrong.

    Examples:
        >>> from fdx.conformance import AdapterError, load_adapter
        >>> try:
        ...     load_adapter("math:pi")
        ... except AdapterError as error:
        ...     print(error)
        pi is float, not an fdx.conformance.Adapter
    """


class NoGpuError(AdapterError):
    """The adapter is for CUDA, and no GPU is visible."""


def _assign(array: Any, value: float) -> None:
    array[...] = value


@dataclass(frozen=True)
class Adapter:
    """How to make and read a library's arrays. It says nothing of what the library should pass.

    Args:
        name: One word, without `#`, for reports and files of expected failures.
        to_numpy: Gives an array's values, read without DLPack. A type that NumPy lacks may come
            as signed or unsigned integers with the same bits.
        from_numpy: Makes an array of a NumPy array's values, shared or copied. It may raise for
            anything but a float32 vector. Without it, the producer's cases are skipped.
        from_dlpack: The library's importer, which gets a producer and at times `copy` or `device`.
            Without it, the consumer's cases are skipped.
        version: The library's version, for reports.
        device: "cpu", or "cuda" for the first visible GPU.
        fill: Overwrites each element of an array with a number, in place, or raises.
        readonly: Like `from_numpy`, for an array that nobody may write to. It gets read-only
            values.
        use_stream: Gives a context in which the library works on the CUDA stream with this handle.
        give_up_memory: Makes an array let go of its memory in place, as a resize or an explicit
            delete does. It may raise.
        special_arrays: Gives arrays whose bytes are not simply their values, such as masked or
            quantized ones. Each name maps to the array and its values, or to the array and None
            if no export could be right.

    Raises:
        ValueError: The name or the device is not allowed, or there is neither `from_numpy` nor
            `from_dlpack`.

    Examples:
        >>> import numpy as np
        >>> from fdx.conformance import Adapter
        >>> adapter = Adapter(
        ...     "mylib", from_numpy=np.array, to_numpy=np.asarray, from_dlpack=np.from_dlpack
        ... )
        >>> adapter.dl_device
        (1, 0)
    """

    name: str
    _: KW_ONLY
    to_numpy: Callable[[Any], Any]
    from_numpy: Callable[[NDArray[Any]], Any] | None = None
    from_dlpack: Callable[..., Any] | None = None
    version: str = ""
    device: str = "cpu"
    fill: Callable[[Any, float], object] = _assign
    readonly: Callable[[NDArray[Any]], Any] | None = None
    use_stream: Callable[[int], AbstractContextManager[Any]] | None = None
    give_up_memory: Callable[[Any], object] | None = None
    special_arrays: Callable[[], Mapping[str, tuple[Any, NDArray[Any] | None]]] | None = None

    def __post_init__(self) -> None:
        if self.name.split() != [self.name] or "#" in self.name:
            raise ValueError(f"the name {self.name!r} must be one word, without '#'")
        if self.device not in ("cpu", "cuda"):
            raise ValueError(f"device is {self.device!r}; it must be 'cpu' or 'cuda'")
        if self.from_numpy is None and self.from_dlpack is None:
            raise ValueError("there is nothing to check; give from_numpy, from_dlpack or both")

    @property
    def dl_device(self) -> tuple[int, int]:
        """The device as DLPack's type and id."""
        return (2, 0) if self.device == "cuda" else (1, 0)
