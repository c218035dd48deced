from collections.abc import Mapping
from typing import Any, final

from fdx.kernels.arguments import Arg as Arg

@final
class Signature:
    def __new__(cls, /, **args: Arg) -> Signature: ...
    @property
    def args(self) -> Mapping[str, Arg]: ...
    # Each item is a Tensor, or None for an optional argument that was left out.
    def __call__(
        self, /, *arrays: object, stream: object = None, **named: object
    ) -> tuple[Any, ...]: ...
