"""Raw memory on the host or a GPU, and the values that a capsule describes in it."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fdx.conformance import structs
from fdx.conformance.suites import gpu
from fdx.conformance.validate.inspection import Snapshot
from fdx.core.device import DeviceType
from fdx.core.dtypes import as_dtype

_ALIGNMENT = 256


def _on_gpu(device: tuple[int, int] | None) -> bool:
    return device is not None and device[0] in (DeviceType.CUDA, DeviceType.CUDA_MANAGED)


def place(device: tuple[int, int], data: bytes) -> int:
    """The address of an aligned copy of the bytes, which is never freed."""
    if _on_gpu(device):
        address = gpu.allocate(len(data))
    else:
        block = ctypes.create_string_buffer(len(data) + _ALIGNMENT)
        structs.keep_forever(block)
        address = ctypes.addressof(block) + -ctypes.addressof(block) % _ALIGNMENT
    write(device, address, data)
    return address


def read(device: tuple[int, int] | None, address: int, size: int) -> bytes:
    return gpu.read(address, size) if _on_gpu(device) else ctypes.string_at(address, size)


def write(device: tuple[int, int] | None, address: int, data: bytes) -> None:
    if data and _on_gpu(device):
        gpu.write(address, data)
    else:
        ctypes.memmove(address, data, len(data))


def first_address(seen: Snapshot) -> int:
    return seen.data + seen.byte_offset


def values_of(seen: Snapshot) -> NDArray[Any]:
    """The values of a valid tensor, read bit by bit. Lanes lengthen the last axis."""
    assert seen.dtype is not None and seen.shape is not None and seen.dtype_name is not None
    _, bits, lanes = seen.dtype
    name = seen.dtype_name if lanes == 1 else seen.dtype_name.rpartition("x")[0].rstrip("_")
    scalar = as_dtype(name)
    dtype = scalar.numpy or np.dtype(f"V{scalar.itemsize}")
    shape = seen.shape if lanes == 1 else (*seen.shape[:-1], (seen.shape or (1,))[-1] * lanes)
    if seen.span is None:
        return np.empty(shape, dtype)

    if seen.strides is None:
        elements = np.arange(np.prod(seen.shape, dtype=np.int64))
    else:
        elements = np.zeros(1, np.int64)
        for extent, stride in zip(seen.shape, seen.strides, strict=True):
            elements = np.add.outer(elements, np.arange(extent) * stride).ravel()
    width = max(bits, 8) if seen.flags & structs.IS_PADDED else bits
    starts = np.add.outer(elements * lanes, np.arange(lanes)).ravel() * width
    starts += 8 * (first_address(seen) - seen.span[0])
    raw = np.frombuffer(read(seen.device, seen.span[0], seen.span[1] - seen.span[0]), np.uint8)
    picked = np.unpackbits(raw, bitorder="little")[np.add.outer(starts, np.arange(bits))]
    return np.packbits(picked, axis=1, bitorder="little").view(dtype).reshape(shape)
