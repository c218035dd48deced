"""Turning described Tensors into values, on the CPU and on a GPU."""
