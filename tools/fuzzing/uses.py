"""What users do with a Tensor that fdx has accepted. Each call may refuse, and nothing else."""

import pickle
from contextlib import suppress
from random import Random
from typing import Any

import numpy as np

import fdx
from fdx.conformance.samples import same_bits
from fdx.errors import ExchangeError
from fuzzing.mutations import near

MAX_ELEMENTS = 1 << 22  # A valid broadcast can stand for more values than fit in memory.


def use(random: Random, tensor: fdx.Tensor) -> None:
    repr(tensor), repr(tensor.origin)
    if (sidecar := tensor.sidecar) is not None:
        hash(sidecar), sidecar.extents, sidecar.views, sidecar.gather
        assert fdx.formats.findings(tensor) == [] or sidecar.gather
        assert fdx.from_dlpack(tensor.export(accept="all")).shape == tensor.shape
        for name in sidecar.slot_names:
            with suppress(ExchangeError):
                use(random, sidecar.slot(name))
        if sidecar.symbols and random.random() < 0.5:
            with suppress(ExchangeError):
                tensor = tensor.bind({key: near(random, n) for key, n in sidecar.symbols.items()})
    if (tensor.size or 0) > MAX_ELEMENTS:
        return
    with suppress(ExchangeError):
        tensor.decode(random.choice([None, "float16", "bfloat16", "float32"]))
    with suppress(ExchangeError):
        tensor.__dlpack__()
    try:
        values = fdx.to_numpy(tensor, copy=True)
    except ExchangeError:
        return
    if random.random() < 0.3:  # A pickle has other strides, and so takes other loops.
        again = fdx.to_numpy(pickle.loads(pickle.dumps(tensor)))
        assert same_bits(again, values) or agree_but_for_nans(again, values)


def take_rows(random: Random, tensor: Any) -> None:
    """Rows of packed or quantized data equal those of its values."""
    decoded = tensor.sidecar and (tensor.sidecar.quant or tensor.sidecar.dtype_ext)
    if not (decoded and tensor.ndim and 0 < tensor.size <= MAX_ELEMENTS):
        return
    values, (first, last) = fdx.to_numpy(tensor), (random.randrange(len(tensor)) for _ in range(2))
    for key in (first, slice(first, last + 1), [last, first]):
        assert agree_but_for_nans(fdx.to_numpy(tensor[key]), np.asarray(values[key])), key


def agree_but_for_nans(one: Any, other: Any) -> bool:
    return one.shape == other.shape and bool(
        ((one == other) | (one != one) & (other != other)).all()
    )
