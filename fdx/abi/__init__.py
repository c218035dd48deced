"""Cython declarations of the public headers."""
