from collections.abc import Mapping
from typing import Any, final

from fdx.kernels.arguments import Arg as Arg

@final
class Signature:
    """Checks a kernel's arguments: Signature(a=Arg("float32", "m k"), b=Arg("float32", "k n")).

    Call it with arrays of any framework, by position or by name, to get a tuple of Tensors. They
    are on one device. On a GPU they are ready on one stream, which Tensor.stream names: `stream=`
    if given, or else that of the first writable argument, or else that of the first argument.
    """
    def __new__(cls, /, **args: Arg) -> Signature: ...
    @property
    def args(self) -> Mapping[str, Arg]: ...
    # Each item is a Tensor, or None for an optional argument that was left out.
    def __call__(
        self, /, *arrays: object, stream: object = None, **named: object
    ) -> tuple[Any, ...]: ...
