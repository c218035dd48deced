"""The broad families of element types."""

from enum import Enum

from fdx.core.dtypes import DType


class Kind(Enum):
    """Each value is how the family's dtype names begin."""

    BOOL = ("bool",)
    INTEGER = ("int", "uint")
    FLOAT = ("float", "bfloat")
    COMPLEX = ("complex",)
    HANDLE = ("handle",)


def kind_of(dtype: DType) -> Kind:
    return next(kind for kind in Kind if dtype.name.startswith(kind.value))
