"""The stored form: an edited description and edited buffers, under a valid checksum."""

import json
from random import Random
from typing import Any
from zlib import crc32

import fdx
from fdx.capability import Backend
from fdx.sharing import StoredFormError, stored
from fuzzing.mutations import NAMES, edit_data, near, noise
from fuzzing.samples import described
from fuzzing.uses import use

GPU_ORIGIN = {
    "device": [2, 3],
    "uuid": "GPU-00112233-4455-6677-8899-aabbccddeeff",
    "compute_capability": [9, 0],
    "extensions": 1,
    "backend": None,
}


def sample(random: Random) -> tuple[Any, list[bytearray]]:
    if random.random() < 0.5:
        tensor = described(random)
    else:
        shape = [random.randrange(5) for _ in range(random.randrange(4))]
        dtype = fdx.as_dtype(random.choice(NAMES[:12])).numpy or "uint8"  # For an old ml_dtypes.
        tensor = fdx.from_dlpack(noise(random, shape, dtype).T)
        if random.random() < 0.5:  # A legacy capsule packs what is narrower than a byte.
            tensor = fdx.from_dlpack(tensor.__dlpack__())
    if random.random() < 0.2:
        tensor = tensor.with_backend(Backend("mylib").declare("add", "float32"))
    _, text, _, *buffers = stored.reduce(tensor, 4)[1]
    record = json.loads(text)
    if random.random() < 0.2:
        record["origin"] = json.loads(json.dumps(GPU_ORIGIN))
    return record, buffers


def try_input(random: Random) -> bool:
    (record, buffers), (donor, _) = sample(random), sample(random)
    for _ in range(random.choice([1, 1, 1, 2, 4])):
        buffer, choice = random.choice(buffers), random.random()
        if choice < 0.8:
            edit_data(random, record, donor)
        elif choice < 0.9 and buffer:
            buffer[random.randrange(len(buffer))] = near(random, 1) % 256
        elif choice < 0.97:
            buffer[:] = random.randbytes(near(random, len(buffer)) % 4096)
        else:
            buffers = random.choices(buffers, k=random.randint(1, 4))
    text = json.dumps(record)
    if random.random() < 0.03:
        cut = random.randrange(len(text))
        text = text[:cut] + random.choice(["", "[" * 20000, "9" * 5000, "\0"]) + text[cut + 1 :]
    try:
        tensor = stored.load(1, text, crc32(text.encode()), *map(bytes, buffers))
    except StoredFormError:
        return False
    use(random, tensor)
    return True
