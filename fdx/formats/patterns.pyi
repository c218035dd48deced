from collections.abc import Callable
from typing import Any

from fdx.core.tensor import Tensor

def recall(
    describe: Callable[..., Tensor],
    arrays: tuple[str, ...],
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
) -> Tensor: ...
