"""The FDX validators and decoders: edited descriptions, buffers and exported sidecars."""

import ctypes
from random import Random
from typing import Any

import numpy as np

import fdx
from fdx import formats
from fdx.errors import ExchangeError
from fdx.formats.sidecar_structs import FDXSidecar
from fuzzing.mutations import edit_array, edit_data, near
from fuzzing.samples import described
from fuzzing.uses import take_rows, use

# No validator can tell whether a pointer leads to as many entries as its count says.
TRUSTED = [
    getattr(FDXSidecar, name + suffix)
    for name in ("extents", "buffers", "views")
    for suffix in ("", "_count")
]


def try_input(random: Random) -> bool:
    tensor = described(random)
    if random.random() < 0.2:
        return edit_export(random, tensor)
    description = tensor.sidecar.description()
    arrays = [np.asarray(array) for array in tensor.sidecar.arrays]
    donor = (described(random) if random.random() < 0.3 else tensor).sidecar.description()
    for _ in range(random.choice([0, 1, 1, 1, 2, 2, 4])):
        if random.random() < 0.6:
            edit_data(random, description, donor)
        else:
            index = random.randrange(len(arrays))
            arrays[index] = edit_array(random, arrays[index])
    try:
        tensor = formats.rebuild(description, arrays)
    except ExchangeError:
        return False
    use(random, tensor)
    take_rows(random, tensor)
    return True


def edit_export(random: Random, tensor: Any) -> bool:
    """A consumer writes to the sidecar of a capsule. That capsule must not be taken back."""
    capsule = tensor.export(accept="all")
    block = tensor.sidecar._assembly.memory
    memory = (ctypes.c_uint8 * ctypes.sizeof(block)).from_buffer(block)
    before = bytes(memory)
    used = [offset for offset, byte in enumerate(before) if byte]
    for _ in range(random.randint(1, 3)):
        offset = random.choice([random.choice(used), random.randrange(len(before))])
        if not any(0 <= offset - field.offset < field.size for field in TRUSTED):
            memory[offset] = near(random, memory[offset]) % 256
    formats.findings(capsule)
    try:
        fdx.from_dlpack(capsule)
    except ExchangeError:
        return False
    assert bytes(memory) == before
    return True
