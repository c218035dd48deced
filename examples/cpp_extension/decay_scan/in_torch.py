"""scan under autograd, torch.func and torch.compile."""

import fdx
from decay_scan import _native

scan = fdx.for_torch(
    _native.scan, takes="tensor", backward=_native.scan_backward, outputs=lambda decay, x: x
)
