from typing import Any, TypeVar

import cupy
import jax
import torch
from numpy.typing import NDArray

from fdx.core.tensor import Tensor

_Array = TypeVar("_Array")

def from_dlpack(
    x: object, /, *, copy: bool | None = None, device: object = None, stream: object = None
) -> Tensor: ...
def to_numpy(x: object, /, *, copy: bool | None = None) -> NDArray[Any]: ...
def to_torch(
    x: object, /, *, copy: bool | None = None, device: object = None, allow_readonly: bool = False
) -> torch.Tensor: ...
def to_cupy(
    x: object, /, *, copy: bool | None = None, device: object = None, allow_readonly: bool = False
) -> cupy.ndarray: ...
def to_jax(x: object, /, *, copy: bool | None = None, device: object = None) -> jax.Array: ...
def to_like(x: object, like: _Array, /, *, copy: bool | None = None) -> _Array: ...
def to(
    x: object,
    target: object,
    /,
    *,
    copy: bool | None = None,
    device: object = None,
    allow_readonly: bool = False,
) -> Any: ...
