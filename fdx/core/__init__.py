"""Dtypes, devices, layout checks, ownership, Tensor and capsules."""
