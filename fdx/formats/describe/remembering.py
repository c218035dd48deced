"""The decorator for calls that describe packed or quantized data."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec

from fdx.core.tensor import Tensor
from fdx.formats.patterns import recall

P = ParamSpec("P")


def remembered(*arrays: str) -> Callable[[Callable[P, Tensor]], Callable[P, Tensor]]:
    """Run the function only for options and layouts that it has not seen; see patterns.pyx.

    `arrays` names its first parameters, in the order of the result's buffers. The function gets
    them as Tensors, and must not read their elements.
    """

    def decorate(describe: Callable[P, Tensor]) -> Callable[P, Tensor]:
        @wraps(describe)
        def call(*arguments: P.args, **keywords: P.kwargs) -> Tensor:
            return recall(describe, arrays, arguments, keywords)

        return call

    return decorate
