from collections.abc import Mapping, Sequence
from typing import Any

from fdx.core.tensor import Tensor

def rebuild(description: Mapping[str, Any], buffers: Sequence[object]) -> Tensor:
    """Make a described Tensor from the plain form of its sidecar, and validate it again.

    Args:
        description: What `Sidecar.description` gave.
        buffers: The arrays of `Sidecar.arrays`, or copies of them, in the same order.

    Returns:
        A `fdx.Tensor` over those buffers.

    Raises:
        ValidationError: The description breaks a rule of FDX, or does not fit the buffers.

    Examples:
        >>> sidecar = fdx.formats.affine(np.int8([2, 4]), np.float32([0.5])).sidecar
        >>> fdx.formats.rebuild(sidecar.description(), sidecar.arrays).tolist()
        [1.0, 2.0]
    """

def restore(
    description: Mapping[str, Any], buffers: Sequence[Tensor], may_copy: bool
) -> Tensor: ...
def check_pages(tensor: Tensor, unused_too: bool) -> Tensor: ...
