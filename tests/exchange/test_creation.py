"""empty, from_pointer, to_like, plan, and the spellings of their arguments."""

import ctypes
import pickle
import weakref

import numpy as np
import pytest
from support import PLACES, SOURCES, assert_same

import fdx
from fdx import SupportLevel, errors
from fdx.conformance.samples import make_array

VALUES = np.arange(6, dtype="f4").reshape(2, 3)


@pytest.mark.parametrize("shape", [(), 5, [2, 3], (0, 4), np.array([1] * 9), (1 << 22,)])
def test_empty_is_aligned_and_writable(shape):
    tensor = fdx.empty(shape, "bfloat16")
    array = fdx.to_numpy(tensor, copy=False)
    array[...] = 1
    assert (tensor.data_ptr % 256, tensor.is_copied) == (0, False)
    assert array.shape == np.empty(shape).shape and array.flags.c_contiguous


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (((2, -1), "f4"), "negative"),
        (((2**40, 2**40), "f4"), "overflows"),
        (((2**70,), "f4"), "64-bit"),
        (([1] * 65, "f4"), "64 axes"),
        ((2.0, "f4"), "integers"),
        ((2, "flaot32"), "unknown dtype"),
        ((2, None), "unknown dtype"),
        ((2, "float"), "different width"),
        ((2, ">f4"), "byte order"),
    ],
)
def test_empty_refuses(arguments, message):
    with pytest.raises(errors.ExchangeError, match=message):
        fdx.empty(*arguments)


def test_empty_runs_out_of_memory_cleanly():
    with pytest.raises(MemoryError):
        fdx.empty(2**60, "uint8")


def test_dtype_spellings(torch, jax):
    spellings = ["float32", " Float32 ", "torch.float32", "f4", "SINGLE", np.float32, np.dtype("f")]
    for spelling in (*spellings, torch.float32, jax.numpy.float32):
        assert str(fdx.as_dtype(spelling)) == "float32"
    assert fdx.as_dtype(jax.numpy.bfloat16) == torch.bfloat16 != fdx.as_dtype("float16")
    assert fdx.as_dtype("int8x4").lanes == 4
    assert {fdx.as_dtype("bool"): 1}["bool"] == 1
    assert pickle.loads(pickle.dumps(fdx.as_dtype("uint4"))) == "uint4"


def test_device_spellings(torch, jax):
    for spelling in ("cpu", " CPU", "cpu:0", (1, 0), torch.device("cpu"), jax.devices("cpu")[0]):
        assert fdx.empty(1, "f4", device=spelling).device == (1, 0)
    assert fdx.as_device(torch.device("cuda", 1)) == fdx.as_device("GPU:1") == "cuda:1"
    assert fdx.as_device("cuda:1") != "cuda:0"
    for spelling in ("cuda:x", "cuda:-1", 0, (2, -1), "abacus"):
        with pytest.raises(errors.BadArgumentError):
            fdx.as_device(spelling)


def test_from_pointer_keeps_its_owner():
    owner = VALUES.copy()
    alive, address = weakref.ref(owner), ctypes.c_void_p(owner.ctypes.data)
    view = fdx.to_numpy(
        fdx.from_pointer(address, (3, 2), "f4", strides=(1, 3), owner=owner, readonly=True)
    )
    del owner
    assert_same(view, VALUES.T)
    assert alive() is not None and not view.flags.writeable
    del view
    assert alive() is None


@pytest.mark.parametrize(
    ("pointer", "strides", "message"),
    [(0, None, "NULL"), (-4, None, "ptr"), ("8", None, "ptr"), (64, (1, 1), "each axis")],
)
def test_from_pointer_refuses(pointer, strides, message):
    with pytest.raises(errors.ExchangeError, match=message):
        fdx.from_pointer(pointer, 2, "f4", strides=strides, owner=None)


@pytest.mark.parametrize("place", SOURCES)
def test_like_gives_the_framework_and_the_device(place):
    like = make_array(place, np.ones(1, "i1"))
    result = fdx.to_like(VALUES, like)
    assert_same(result, VALUES)
    assert type(result) is type(like)
    assert result.__dlpack_device__() == like.__dlpack_device__()
    fresh = fdx.empty((2, 3), "f4", like=like)
    assert (fresh.device, fresh.data_ptr % 256) == (like.__dlpack_device__(), 0)
    assert type(fdx.to_like(fresh, like, copy=False)) is type(like)
    assert fdx.to_like(VALUES, fresh).device == fresh.device


def test_like_must_be_an_array():
    with pytest.raises(errors.NotAnArrayError, match="list"):
        fdx.to_like(VALUES, [1])


def test_plan_gives_a_level_and_a_reason(torch):
    assert fdx.plan(VALUES, "Torch").level is fdx.plan(VALUES, torch).level is SupportLevel.NATIVE
    level, reason = fdx.plan(VALUES[::-1], "torch")
    assert level is SupportLevel.FALLBACK_COPY and "negative strides" in reason
    level, reason = fdx.plan(VALUES[::-1], "torch", copy=False)
    assert level is SupportLevel.UNSUPPORTED and "copy=False" in reason
    with pytest.raises(errors.BadArgumentError, match="unknown target"):
        fdx.plan(VALUES, "theano")


@pytest.mark.skipif(any("@" in place for place in PLACES), reason="needs a machine with no GPU")
def test_a_call_that_needs_cuda_says_what_to_install():
    for call in (
        lambda: fdx.empty(1, "f4", device="cuda"),
        lambda: fdx.from_dlpack(VALUES, device="cuda:0"),
    ):
        with pytest.raises(errors.CudaUnavailableError, match="cuda-bindings"):
            call()


def test_a_remembered_spelling_keeps_its_meaning():
    class Holder:
        dtype = np.dtype("f4")

    for _ in range(2):
        spellings = ["f4", " Float32", np.float32, np.dtype("f4"), "i2", np.int16, "B", "b"]
        names = [fdx.empty([2], spelling).dtype.name for spelling in spellings]
        assert names == ["float32"] * 4 + ["int16"] * 2 + ["uint8", "int8"]
    assert fdx.as_dtype(Holder) == "float32"
    Holder.dtype = np.dtype("i1")
    assert fdx.as_dtype(Holder) == "int8"
