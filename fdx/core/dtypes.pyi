from typing import Any, final

import numpy as np

INTEGER_NAMES: tuple[str, ...]
NUMPY_NAMES: tuple[str, ...]
FLOAT8_NAMES: tuple[str, ...]
SUBBYTE_NAMES: tuple[str, ...]
ML_DTYPES_NAMES: tuple[str, ...]

@final
class DType:
    """An element type. It equals its name, and the same type of any framework.

    Get one from `Tensor.dtype` or `fdx.as_dtype`. Its `name` is a string such as `"bfloat16"`.

    Examples:
        >>> dtype = fdx.as_dtype("float32")
        >>> dtype.name, dtype.bits, dtype == "float32", dtype == np.float32
        ('float32', 32, True, True)
    """
    @property
    def name(self) -> str: ...
    @property
    def code(self) -> int:
        """DLPack's type code."""
    @property
    def bits(self) -> int:
        """The bits of one lane."""
    @property
    def lanes(self) -> int:
        """How many values an element has. It is 1, except for vector types such as `float32x4`."""
    @property
    def itemsize(self) -> int:
        """The bytes of one element, rounded up."""
    @property
    def dtype(self) -> np.dtype[Any]:
        """The same as `numpy`, under the name that `np.dtype(...)` looks for."""
    @property
    def numpy(self) -> np.dtype[Any] | None:
        """The NumPy dtype, through ml_dtypes where needed, or `None` if there is none."""
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

def as_dtype(value: object) -> DType:
    """Parse a dtype. Every `dtype` argument in fdx goes through this.

    Args:
        value: A name in any case, such as `"bfloat16"`, or any framework's dtype.

    Returns:
        The `fdx.DType`.

    Raises:
        BadArgumentError: The name is unknown, or is `"float"` or `"int"`, on whose width the
            frameworks disagree.
        UnsupportedDTypeError: DLPack has no such type, as for strings and dates.

    Examples:
        >>> fdx.as_dtype("BFloat16"), fdx.as_dtype(np.int8)
        (DType('bfloat16'), DType('int8'))
    """
