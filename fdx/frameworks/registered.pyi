from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeAlias

from typing_extensions import disjoint_base

from fdx.core.dtypes import DType
from fdx.core.tensor import Tensor

_Layout: TypeAlias = Literal["row-major", "dense", "strided"]
_Check: TypeAlias = Callable[[tuple[int, ...], DType], str | None]

LAYOUTS: tuple[str, ...]

@disjoint_base
class Registered:
    def __init__(
        self,
        name: str,
        array_types: tuple[type, ...],
        build: Callable[[Tensor], Any],
        *,
        dtypes: Iterable[object] = ...,
        layout: _Layout = "row-major",
        alignment: int | None = 64,
        devices: Iterable[str] = ("cpu",),
        immutable: bool = False,
        copies: bool = False,
        check: _Check | None = None,
        trusted: bool = True,
        host_view: Callable[[Any], Any] | None = None,
    ) -> None: ...
    @property
    def array_types(self) -> tuple[type, ...]: ...

def register(
    name: str,
    array_types: type | tuple[type, ...],
    build: Callable[[Tensor], Any],
    *,
    dtypes: Iterable[object] = ...,
    layout: _Layout = "row-major",
    alignment: int | None = 64,
    devices: Iterable[str] = ("cpu",),
    immutable: bool = False,
    copies: bool = False,
    check: _Check | None = None,
) -> None:
    """Make a library a target of `fdx.to`, `fdx.to_like`, `fdx.plan` and `fdx.empty`.

    The keywords say what the library can take as it is. fdx copies or refuses the rest.

    Args:
        name: The name that `fdx.to` will know it by, in any case.
        array_types: Its array class, or a tuple of them. fdx must be able to read these arrays,
            since it checks the dtype and the shape of each result.
        build: A function that makes such an array from a `fdx.Tensor`. On a GPU it must read the
            Tensor through `__dlpack__` or the CUDA array interface, which order the streams.
        dtypes: The types that it holds; by default NumPy's. Any other is refused.
        layout: `"row-major"`; `"dense"`, for no gaps in any order of the axes; or `"strided"`.
        alignment: The bytes to which an address must be aligned, or `None` for the element's size.
        devices: `"cpu"`, `"cuda"` or both.
        immutable: Whether its arrays never change. They are then read-only to other libraries,
            and it gets a copy of writable memory, as JAX does.
        copies: Whether `build` itself copies the data before it returns.
        check: A function of the shape and the dtype that gives a reason to refuse, or `None`.

    Raises:
        BadArgumentError: An argument is not valid.

    Examples:
        >>> class Image:
        ...     def __init__(self, tensor):
        ...         self.pixels = np.asarray(tensor)
        ...     def __array__(self, dtype=None, copy=None):
        ...         return self.pixels
        >>> fdx.register("image", Image, Image, dtypes=["uint8"])
        >>> fdx.to([[0, 255]], "image", dtype="uint8").pixels
        array([[  0, 255]], dtype=uint8)
    """
