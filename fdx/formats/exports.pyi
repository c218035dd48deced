from typing import Any

from fdx.core.tensor import Tensor

def export_plain(tensor: Tensor, accept: Any, stream: Any, copy: bool | None) -> Any: ...
