"""A linear recurrence along each row of a matrix, as in recurrent and state-space layers.

`scan` takes the arrays of NumPy, CuPy, torch and JAX as they are. For gradients and for a
framework's compiler, take it from `decay_scan.in_torch` or `decay_scan.in_jax` instead.
"""

from decay_scan._native import scan, scan_backward

__all__ = ["scan", "scan_backward"]
