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
) -> None: ...
