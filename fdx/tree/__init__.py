"""Whole batches and state dicts: each conversion, for every array in a nest of containers."""

from fdx.tree.tree_calls import from_dlpack, to, to_cupy, to_jax, to_like, to_numpy, to_torch

__all__ = ["from_dlpack", "to", "to_cupy", "to_jax", "to_like", "to_numpy", "to_torch"]
