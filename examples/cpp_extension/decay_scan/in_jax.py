"""scan under jax.grad, jax.vmap and jax.jit."""

import fdx
from decay_scan import _native

scan = fdx.for_jax(
    _native.scan, takes="tensor", backward=_native.scan_backward, outputs=lambda decay, x: x
)
