from collections.abc import Mapping
from typing import Any, final

from fdx.kernels.arguments import Arg as Arg

@final
class Signature:
    """The array arguments of a kernel, checked against their declarations and against each other.

    Call it with arrays of any framework, by position or by name. It returns a tuple with a Tensor
    for each argument, in the order of declaration, or None for an optional one that is absent.

    The Tensors are on one device. On a GPU they are ready on one stream, which `Tensor.stream`
    names. That is the call's `stream=` if it has one, and otherwise the stream of the leading
    argument: the first writable one, or else the first that allows no copy, or else the first.

    Args:
        **args: An `Arg` for each argument, under its name. There may be up to 256.

    Returns:
        The signature, to be made once and called many times.

    Raises:
        BadArgumentError: A declaration is not valid. From a call: an array has the wrong shape,
            or cannot be written to.
        ExchangeError: From a call: another subclass, such as UnsupportedDTypeError, for any other
            array that does not fit. The message names the argument.
        TypeError: From a call: an argument is missing, unknown or given twice.

    Examples:
        >>> import numpy as np
        >>> import fdx
        >>> matmul = fdx.Signature(a=fdx.Arg("float32", "m k"), b=fdx.Arg("float32", "k n"))
        >>> a, b = matmul(np.ones((2, 3), "float32"), np.ones((3, 4), "float32"))
        >>> a.shape, b.strides
        ((2, 3), (4, 1))
        >>> try:
        ...     matmul(a, a)
        ... except ValueError as error:
        ...     print(error)
        argument 'b': expected shape (k, n) with k = 3 as in argument 'a', and got (2, 3)
    """
    def __new__(cls, /, **args: Arg) -> Signature: ...
    @property
    def args(self) -> Mapping[str, Arg]: ...
    # Each item is a Tensor, or None for an optional argument that was left out.
    def __call__(
        self, /, *arrays: object, stream: object = None, **named: object
    ) -> tuple[Any, ...]: ...
