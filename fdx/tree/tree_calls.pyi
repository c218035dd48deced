from typing import Any, Literal, TypeAlias

_Order: TypeAlias = Literal["C", "F"] | None

def from_dlpack(
    tree: object,
    /,
    *,
    copy: bool | None = None,
    device: object = None,
    stream: object = None,
    dtype: object = None,
    order: _Order = None,
) -> Any: ...
def to_numpy(
    tree: object, /, *, copy: bool | None = None, dtype: object = None, order: _Order = None
) -> Any: ...
def to_torch(
    tree: object,
    /,
    *,
    copy: bool | None = None,
    device: object = None,
    allow_readonly: bool = False,
    dtype: object = None,
    order: _Order = None,
) -> Any: ...
def to_cupy(
    tree: object,
    /,
    *,
    copy: bool | None = None,
    device: object = None,
    allow_readonly: bool = False,
    dtype: object = None,
    order: _Order = None,
) -> Any: ...
def to_jax(
    tree: object,
    /,
    *,
    copy: bool | None = None,
    device: object = None,
    dtype: object = None,
    order: _Order = None,
) -> Any: ...
def to_like(
    tree: object,
    like: object,
    /,
    *,
    copy: bool | None = None,
    dtype: object = None,
    order: _Order = None,
) -> Any: ...
def to(
    tree: object,
    target: object,
    /,
    *,
    copy: bool | None = None,
    device: object = None,
    allow_readonly: bool = False,
    dtype: object = None,
    order: _Order = None,
) -> Any: ...
