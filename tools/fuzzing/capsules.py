"""Managed tensors with random fields, against the rules worked out in Python's integers."""

import ctypes
from contextlib import suppress
from itertools import product
from math import prod
from operator import mul
from random import Random
from typing import Any

import fdx
from fdx.conformance.structs import IS_PADDED, python_api
from fdx.conformance.synthetic import SyntheticProducer
from fdx.errors import ExchangeError
from fuzzing.mutations import near, noise
from fuzzing.uses import use

# A SyntheticProducer holds a reference to itself for good, and millions would fill the memory.
release = python_api("Py_DecRef", None, ctypes.py_object)

DTYPES = [(0, 8), (1, 16), (2, 32), (2, 64), (4, 16), (5, 128), (6, 8), (10, 8)]
DTYPES += [(0, 4), (1, 1), (1, 2), (15, 6), (17, 4)]
SMALL = 1 << 16  # A span of up to this many bytes gets real memory, and is read.


def signed(value: int, bits: int = 64) -> int:
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def draw_fields(random: Random) -> dict[str, Any]:
    def rarely(value: int, chance: float = 0.03) -> int:
        return near(random, value) if random.random() < chance else value

    ndim = random.choice([0, 1, 1, 2, 2, 3, 3, 4, 6, 7, 63, 64, 65])
    lengths = [1, 2, 2, 3, 4, 5] if ndim < 8 else [1] * 15 + [2]
    chance = random.choice([0, 0.5]) / (ndim + 1)
    shape = [signed(rarely(random.choice(lengths), chance)) for _ in range(ndim)]
    strides = [prod(shape[axis + 1 :]) for axis in range(ndim)]
    if random.random() < 0.5:
        strides = [random.randint(-9, 9) for _ in shape]
    strides = [signed(rarely(stride, chance)) for stride in strides]
    code, bits = random.choice(DTYPES)
    lanes = random.choice([1] * 8 + [2, 3])
    return {
        "ndim": random.choice([ndim] * 60 + [-1, 65, 2**31 - 1, -(2**31)]),
        "shape": random.choice([shape] * 40 + [None]),
        "strides": random.choice([strides] * 6 + [None]),
        "dtype": (rarely(code) % 256, rarely(bits) % 256, rarely(lanes) % 65536),
        "device": (signed(rarely(1, 0.1), 32), signed(rarely(0), 32)),
        "byte_offset": rarely(0, 0.2) % 2**64,
        "version": random.choice([None, (rarely(1) % 2**32, rarely(3, 0.2) % 2**32)]),
        "flags": rarely(random.randrange(8)) % 2**64,
        "deleter": random.random() < 0.95,
        "manager_ctx": random.choice([None, 1]),
    }


def measure(fields: dict[str, Any]) -> tuple[int, int, list[int], int] | None:
    """The touched bytes [low, high), the strides and an element's bits; None if there are none."""
    shape, (_, bits, lanes) = fields["shape"] or [], fields["dtype"]
    if fields["ndim"] == 0:
        shape = []
    if len(shape) != fields["ndim"] or min(shape, default=1) <= 0:
        return None
    strides = fields["strides"] or [prod(shape[axis + 1 :]) for axis in range(len(shape))]
    width = (
        8 if 0 < bits < 8 and fields["version"] and fields["flags"] & IS_PADDED else bits * lanes
    )
    reaches = [(n - 1) * stride * width for n, stride in zip(shape, strides, strict=False)]
    low, high = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0) + width
    return low // 8, -(-high // 8), strides, width


def try_input(random: Random) -> bool:
    fields = draw_fields(random)
    span = measure(fields)
    low, high = span[:2] if span else (0, 0)
    real = high - low <= SMALL and random.random() < 0.9
    memory = noise(random, high - low if real else 0)
    data = memory.ctypes.data - low - fields["byte_offset"] if real else near(random, 4096)
    producer = SyntheticProducer(memory, data=data % 2**64, **fields)
    capsule = producer.capsule()
    str(fdx.validate(capsule))
    try:
        tensor = fdx.from_dlpack(capsule)
    except ExchangeError:
        accepted = False
    else:
        accepted = True
        assert tensor.shape == tuple(fields["shape"] or ())[: fields["ndim"]]
        assert tensor.size == prod(tensor.shape) < 2**63 and high - low < 2**63
        if tensor.size and tensor.device == "cpu":
            assert 0 < tensor.data_ptr + low < tensor.data_ptr + high < 2**64
        describe_again(tensor)
        if real and tensor.device == "cpu":
            use(random, tensor)
            if span and tensor.dtype.lanes == 1 and tensor.size <= 64:
                compare_values(tensor, memory.tobytes(), low, *span[2:])
        assert producer.deletions == 0
        del tensor
    del capsule
    assert producer.deletions == fields["deleter"]
    release(producer)
    return accepted


def describe_again(tensor: fdx.Tensor) -> None:
    """None of this may read the memory."""
    repr(tensor), tensor.nbytes, fdx.plan(tensor, "numpy")
    with suppress(ExchangeError):
        assert memoryview(tensor).shape == tensor.shape
    with suppress(ExchangeError):
        fdx.to_numpy(tensor, copy=False)
    try:
        capsule = tensor.__dlpack__(max_version=(1, 3), copy=False)
    except ExchangeError:
        return
    if tensor.device == "cpu":
        assert fdx.from_dlpack(capsule).strides == tensor.strides


def compare_values(
    tensor: fdx.Tensor, memory: bytes, low: int, strides: list[int], width: int
) -> None:
    try:
        found = fdx.to_numpy(tensor, copy=True)
    except ExchangeError:
        return
    everything, mask = int.from_bytes(memory, "little"), (1 << tensor.dtype.bits) - 1
    raw, size = found.tobytes(), found.itemsize
    for place, index in enumerate(product(*map(range, tensor.shape))):
        bit = sum(map(mul, index, strides)) * width - 8 * low
        element = int.from_bytes(raw[place * size : (place + 1) * size], "little")
        assert element & mask == everything >> bit & mask
