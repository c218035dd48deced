from collections.abc import Callable
from typing import Any, TypeAlias

from fdx.core.tensor import Tensor

_Manifest: TypeAlias = tuple[list[Any], list[Any], list[Any]]

def place(
    buffers: list[Tensor], copy: bool | None, blame: Callable[[int, Exception], Exception]
) -> tuple[_Manifest, list[Tensor], list[Any]]: ...
def open_buffers(manifest: _Manifest, lease: object) -> list[Tensor]: ...
def allocate(nbytes: int, device: object) -> Tensor: ...
