"""Described Tensors whose buffers, once copied, no longer fit their description as it stands."""

import mmap

import numpy as np

import fdx
from fdx import formats


def at_address(values, period, phase=0):
    block = np.frombuffer(mmap.mmap(-1, values.nbytes + period), "u1")
    start = (phase - block.ctypes.data) % period
    array = block[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    array[...] = values
    return array


def awkward():
    ramp = np.arange(48, dtype="f4")
    table = np.array([[2, 0, 1]], np.int32)
    stale = formats.paged(ramp.reshape(3, 2, 8), table, np.array([3], np.int32))
    table[0, 2] = 99  # A page past the sequence's end.
    one_head = np.broadcast_to(ramp.reshape(3, 2, 1, 8), (3, 2, 2, 8))
    odd_start = at_address(np.arange(11, dtype="u1"), 4, 1)
    return {
        "aligned-mapping": formats.annotate(mmap.mmap(-1, 4096), alignment=256),
        "aligned-to-pages": formats.annotate(at_address(ramp, 1 << 16), alignment=1 << 16),
        "stale-page": stale,
        "broadcast-pool": formats.paged(one_head, np.int32([[1]]), np.int32([2])),
        "odd-bundle": formats.bundle(odd_start, {"z": ("int32", (2,), 3)}),
        "read-only-aligned": formats.annotate(
            fdx.from_dlpack(memoryview(at_address(ramp, 512)).toreadonly()), alignment=512
        ),
    }
