"""Private shortcut: making a CuPy array without the Python layer of its constructor."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cupy

from fdx.core.shortcuts import SHORTCUTS_ALLOWED


def find_blank_maker() -> Callable[[], Any] | None:
    """A call that gives an array on which to run _init(shape, dtype, memptr, strides)."""
    if not SHORTCUTS_ALLOWED:
        return None
    memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(4096, 64, None, 0), 8)
    arguments = ((2, 3), cupy.dtype("int16"), memory, (2, 8))
    try:
        make_blank = partial(cupy._core.core._ndarray_base.__new__, cupy.ndarray)
        found = make_blank()
        found._init(*arguments)
    except (AttributeError, TypeError):
        return None
    expected = cupy.ndarray(*arguments)
    names = ("__class__", "shape", "strides", "dtype", "size", "data", "base")
    return make_blank if all(getattr(found, n) == getattr(expected, n) for n in names) else None
