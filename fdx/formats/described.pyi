from collections.abc import Mapping, Sequence
from typing import Any

from fdx.core.tensor import Tensor

def rebuild(description: Mapping[str, Any], buffers: Sequence[object]) -> Tensor: ...
def restore(
    description: Mapping[str, Any], buffers: Sequence[Tensor], may_copy: bool
) -> Tensor: ...
def check_pages(tensor: Tensor, unused_too: bool) -> Tensor: ...
