from collections.abc import Iterable
from ctypes import c_void_p

from fdx.core.tensor import Tensor

def empty(
    shape: int | Iterable[int], dtype: object, *, device: object = None, like: object = None
) -> Tensor: ...
def from_pointer(
    ptr: int | c_void_p,
    shape: int | Iterable[int],
    dtype: object,
    *,
    strides: Iterable[int] | None = None,
    device: object = None,
    owner: object,
    readonly: bool = False,
) -> Tensor: ...
