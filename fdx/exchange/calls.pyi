from typing import Any, Literal, TypeAlias, TypeVar

import cupy
import jax
import torch
from numpy.typing import NDArray

from fdx.core.tensor import Tensor

_Array = TypeVar("_Array")
_Order: TypeAlias = Literal["C", "F"] | None

def from_dlpack(
    x: object,
    /,
    *,
    copy: bool | None = None,
    device: object = None,
    stream: object = None,
    dtype: object = None,
    order: _Order = None,
) -> Tensor: ...
def to_numpy(
    x: object, /, *, copy: bool | None = None, dtype: object = None, order: _Order = None
) -> NDArray[Any]: ...
def to_torch(
    x: object,
    /,
    *,
    copy: bool | None = None,
    device: object = None,
    allow_readonly: bool = False,
    dtype: object = None,
    order: _Order = None,
) -> torch.Tensor: ...
def to_cupy(
    x: object,
    /,
    *,
    copy: bool | None = None,
    device: object = None,
    allow_readonly: bool = False,
    dtype: object = None,
    order: _Order = None,
) -> cupy.ndarray: ...
def to_jax(
    x: object,
    /,
    *,
    copy: bool | None = None,
    device: object = None,
    dtype: object = None,
    order: _Order = None,
) -> jax.Array: ...
def to_like(
    x: object,
    like: _Array,
    /,
    *,
    copy: bool | None = None,
    dtype: object = None,
    order: _Order = None,
) -> _Array: ...
def to(
    x: object,
    target: object,
    /,
    *,
    copy: bool | None = None,
    device: object = None,
    allow_readonly: bool = False,
    dtype: object = None,
    order: _Order = None,
) -> Any: ...
