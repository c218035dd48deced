"""Small random edits to numbers, plain data and arrays."""

from collections.abc import Iterator
from copy import deepcopy
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fdx import as_dtype

EDGES = [(1 << bits) + step for bits in (7, 8, 16, 20, 31, 32, 60, 62, 63, 64) for step in (-1, 0)]
DTYPES = ["uint8", "int8", "int32", "uint32", "int64", "float16", "bfloat16", "float32", "bool"]
NAMES = [*DTYPES, "int4", "uint1", "float6_e2m3fn", "float4_e2m1fn_x2", "complex128", "", "a\0"]
MISFITS: list[Any] = [None, True, 0.5, 1e400, float("nan"), "x", "\ud800"]
MISFITS += [[], {}, [[]], [1] * 65, {"": 0}]


def near(random: Random, value: int) -> int:
    """A number close to `value`, a small one, or one at the edge of an integer type."""
    edge = random.choice(EDGES)
    close = [value + 1, value - 1, value * 2, value // 2, -value, value ^ 1 << random.randrange(8)]
    return random.choice([*close, 0, 1, random.randrange(20), edge, edge, -edge])


def _places(data: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(data, dict | list):
        for key in data if isinstance(data, dict) else range(len(data)):
            yield data, key
            yield from _places(data[key])


def edit_data(random: Random, data: Any, donor: Any) -> None:
    """Change one place of JSON data, perhaps to a part of `donor`."""
    places = list(_places(data))
    if not places:
        return
    parent, key = random.choice(places)
    value, choice = parent[key], random.random()
    if choice < 0.08:
        del parent[key]
    elif choice < 0.2:
        parent[key] = deepcopy(random.choice(MISFITS))
    elif choice < 0.35 or isinstance(value, dict):
        source, name = random.choice(list(_places(donor)))
        alike = [held for held, other in places if other == name and isinstance(held, dict)]
        if alike:
            parent, key = random.choice(alike), name
        elif isinstance(value, dict) and isinstance(name, str):
            parent, key = value, name
        parent[key] = deepcopy(source[name])
    elif isinstance(value, int):
        parent[key] = near(random, value)
    elif isinstance(value, list):
        value.insert(random.randint(0, len(value)), deepcopy(random.choice([*value, 0, 1])))
        if random.random() < 0.3:
            random.shuffle(value)
    else:
        parent[key] = random.choice(NAMES)


def noise(random: Random, shape: Any, dtype: Any = "uint8") -> NDArray[Any]:
    """Random bits in an allocation of exactly their size, so that a sanitizer sees its ends."""
    array = np.empty(shape, as_dtype(dtype).numpy)
    array.reshape(-1).view("u1")[:] = np.frombuffer(random.randbytes(array.nbytes), "u1")
    return array


def edit_array(random: Random, array: NDArray[Any]) -> NDArray[Any]:
    """Other contents, or another shape, dtype or layout. `array` stays as it is."""
    shape, choice = list(array.shape), random.randrange(8)
    axis = random.randrange(len(shape)) if shape else None
    if choice == 0 or axis is None:
        return noise(random, shape, random.choice([array.dtype, *DTYPES]))
    if choice == 1:
        shape[axis] = random.choice([0, 1, shape[axis] + 1, shape[axis] // 2, shape[axis] * 2])
        return np.resize(array, shape).copy()
    if choice == 2:
        return np.flip(np.flip(array, axis).copy(), axis)
    if choice == 3:
        return array.T.copy().T
    if choice == 4:
        return np.repeat(array, 2, axis)[(slice(None),) * axis + (slice(None, None, 2),)]
    if choice == 5 and array.size:
        return np.broadcast_to(array.take([0], axis), shape)
    if choice == 6:
        return random.choice([array.reshape(-1), array[None], array.T]).copy()
    array = array.copy()
    if array.size:
        array.reshape(-1).view("u1")[random.randrange(array.nbytes)] = near(random, 1) % 256
    return array
