"""python target_sweep.py LIBRARY: every dtype and layout into it, where an abort harms no test."""

import gc
import sys

import numpy as np
from support import assert_same

import fdx
from fdx import SupportLevel, errors
from fdx.conformance.samples import DTYPES, address_of, sample_values

name = sys.argv[1]


def layouts(values):
    aligned = np.asarray(fdx.to_numpy(fdx.empty(values.size + 16, values.dtype)))
    for offset in (0, 16 // values.itemsize):
        view = aligned[offset : offset + values.size].reshape(values.shape)
        view[...] = values
        yield view
    yield from (values.T, values[:, ::2], values[::-1], values[0], values[:0], values[:1, None])
    yield np.broadcast_to(values[0], values.shape)
    yield np.frombuffer(values.tobytes(), values.dtype)


accepted, shared = [], 0
for dtype in DTYPES:
    values = sample_values(dtype)
    if fdx.plan(values, name).level is SupportLevel.UNSUPPORTED:
        continue
    accepted.append(dtype)
    for source in layouts(values):
        for copy in (None, True, False):
            level = fdx.plan(source, name, copy=copy).level
            try:
                result = fdx.to(source, name, copy=copy)
            except errors.CopyRequiredError:
                assert level is SupportLevel.UNSUPPORTED
                continue
            assert_same(result, source)
            assert_same(fdx.to_numpy(result), source)
            if source.size:
                is_shared = address_of(result) == address_of(source)
                assert is_shared == (level is SupportLevel.NATIVE), (dtype, source.strides, copy)
                shared += is_shared

like = fdx.to(np.ones(3, "f4"), name)
assert fdx.to(like, name) is like and type(fdx.to_like([1.5], like)) is type(fdx.to([1.5], name))
assert name == "pyarrow" or fdx.as_dtype(like.dtype) == "float32"
(argument,) = fdx.Signature(x=fdx.Arg("float32", "n"))(like)
output = fdx.from_dlpack(np.full(3, 2, "f4"), device=argument.device, copy=True)
if argument.device == "cpu":
    output = fdx.empty(argument.shape, argument.dtype, like=like)
    np.asarray(output)[...] = 2
result = fdx.to_like(output, like)
del output
gc.collect()
assert type(result) is type(like)
assert_same(result, np.full(3, 2, "f4"))
print(f"\n{len(accepted)} dtypes, shared {shared > 0}")
