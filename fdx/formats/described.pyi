from collections.abc import Mapping, Sequence
from typing import Any

from fdx.core.tensor import Tensor

def rebuild(description: Mapping[str, Any], buffers: Sequence[object]) -> Tensor: ...
