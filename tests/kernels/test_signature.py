"""Signature and Arg, on the CPU."""

import pickle
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided
from support import SOURCES, assert_same

import fdx
from fdx import Arg, Signature, errors
from fdx.conformance.samples import make_array
from fdx.conformance.synthetic import SyntheticProducer

MATMUL = Signature(a=Arg("float32", "m k"), b=Arg("float32", "k n"))
VALUES = np.arange(24, dtype="f4").reshape(2, 3, 4)


def ones(*shape, dtype="f4"):
    return np.ones(shape, dtype)


def one(array, *args, **keywords):
    (tensor,) = Signature(x=Arg(*args, **keywords))(array)
    return tensor


def unaligned(values):
    array = np.zeros(values.nbytes + 1, "u1")[1:].view(values.dtype).reshape(values.shape)
    array[...] = values
    return array


@pytest.mark.parametrize("place", SOURCES)
def test_every_framework_is_shared(place):
    arrays = make_array(place, VALUES[0]), make_array(place, VALUES[1].T.copy())
    for tensor, array in zip(MATMUL(*arrays), arrays, strict=True):
        assert type(tensor) is fdx.Tensor and not tensor.is_copied
        assert tensor.data_ptr == fdx.from_dlpack(array).data_ptr
        assert (tensor.stream is None) == ("@" not in place)


def test_frameworks_mix(torch, jax):
    a, b = MATMUL(b=jax.device_put(ones(3, 4), jax.devices("cpu")[0]), a=torch.ones(2, 3))
    assert (a.shape, b.shape, a.readonly, b.readonly) == ((2, 3), (3, 4), False, True)


@pytest.mark.parametrize(
    ("b", "kind", "message"),
    [
        (ones(4, 2), ValueError, "shape (k, n) with k = 3 as in argument 'a', and got (4, 2)"),
        (ones(3), ValueError, "expected shape (k, n), and got (3,)"),
        (ones(3, 2, dtype="f8"), errors.UnsupportedDTypeError, "dtype float32, and got float64"),
        ([[1.0]], errors.CopyRequiredError, "list"),
        (None, errors.NotAnArrayError, "NoneType"),
        (ones(3, 2, dtype=">f4"), errors.CopyRequiredError, "byte order"),
        (unaligned(ones(3, 2)), errors.CopyRequiredError, "aligned to 4 bytes"),
        (np.ma.masked_equal(ones(3, 2), 1), errors.HiddenMeaningError, "masked"),
    ],
)
def test_a_mismatch_names_the_argument_and_leaks_nothing(b, kind, message):
    a = ones(2, 3)
    before = sys.getrefcount(a)
    with pytest.raises(kind) as caught:
        MATMUL(a, b)
    text = str(caught.value)
    assert isinstance(caught.value, errors.ExchangeError)
    assert text.startswith("argument 'b': ") and message in text and "copy=None" not in text
    assert sys.getrefcount(a) == before


def test_a_malformed_tensor_is_refused_and_deleted():
    producer = SyntheticProducer(ones(2, 3), data=None)
    with pytest.raises(errors.MalformedTensorError, match=r"argument 'a'.*NULL"):
        MATMUL(producer, ones(3, 2))
    assert producer.deletions == 1


@pytest.mark.parametrize(
    ("first", "second", "good", "bad"),
    [
        ("", "", [(), ()], [(), (1,)]),
        ("n n", None, [(2, 2), (5,)], [(2, 3), ()]),
        ("_ _", "_n _n", [(1, 2), (3, 4)], [(1, 2), (3,)]),
        ("... 3", "2 ... n", [(3,), (2, 7, 7, 1)], [(3,), (2,)]),
        ("n ... m", "m, n", [(2, 9, 9, 3), (3, 2)], [(2, 9, 9, 3), (9, 2)]),
        ("*batch k", "k *batch", [(2, 3, 4), (4, 2, 3)], [(2, 3, 4), (4, 3, 2)]),
        ("*batch", "*batch", [(), ()], [(2,), (2, 1)]),
        ("#n", "n #4", [(1,), (5, 1)], [(2,), (5, 4)]),
        ("rows=2 n", "n", [(2, 0), (0,)], [(2, 0), (1,)]),
        ((2, "n", ...), [None, "n"], [(2, 3), (9, 3)], [(3, 3), (9, 3)]),
        (4, (), [(4,), ()], [(5,), ()]),
    ],
)
def test_shapes(first, second, good, bad):
    signature = Signature(a=Arg(shape=first), b=Arg(shape=second))
    assert [tensor.shape for tensor in signature(*map(np.ones, good))] == good
    with pytest.raises(errors.BadArgumentError, match="expected shape"):
        signature(*map(np.ones, bad))


def test_dtypes(torch):
    signature = Signature(
        a=Arg(dtype_of="c"), b=Arg({"Float16", torch.bfloat16}, optional=True), c=Arg(dtype_of="b")
    )
    half, brain = ones(1, dtype="f2"), torch.ones(1, dtype=torch.bfloat16)
    assert {tensor.dtype for tensor in signature(brain, brain, brain)} == {"bfloat16"}
    assert signature(ones(1), None, ones(1))[1] is None
    with pytest.raises(errors.UnsupportedDTypeError, match="bfloat16 or float16, and got float32"):
        signature(half, ones(1), half)
    with pytest.raises(errors.UnsupportedDTypeError, match=r"'c'.* float16 as in argument 'a'"):
        signature(half, None, brain)


def test_calling_conventions():
    signature, x = Signature(self=Arg(), bias=Arg(optional=True)), ones(1)
    for result in (signature(x), signature(self=x, stream=None), signature.__call__(x, None)):
        assert result[0].shape == (1,) and result[1] is None
    for arrays, named, message in [
        ((), {"bias": x}, "'self' is missing"),
        ((x, x, x), {}, "got 3"),
        ((x,), {"self": x}, "twice"),
        ((x,), {"bais": x}, "unexpected argument 'bais'"),
    ]:
        with pytest.raises(TypeError, match=message):
            signature(*arrays, **named)
    with pytest.raises(errors.StreamError, match="no streams on cpu"):
        signature(x, stream=1)


def test_a_signature_prints_and_pickles():
    signature = Signature(x=Arg(["f4", "f2"], "", device="cpu", contiguous="f", align=64))
    assert eval(repr(signature)).args == pickle.loads(pickle.dumps(signature)).args
    assert eval(repr(signature)).args == signature.args


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Arg("flaot32"), "unknown dtype"),
        (lambda: Arg(set()), "empty"),
        (lambda: Arg(shape="n+1"), "arithmetic"),
        (lambda: Arg(shape=(-1,)), "cannot read"),
        (lambda: Arg(shape="... *b"), "at most one"),
        (lambda: Arg(shape="n " * 65), "64 axes"),
        (lambda: Arg(align=24), "power of two"),
        (lambda: Arg(contiguous="K"), "contiguous"),
        (lambda: Arg(writable=True, copy=True), "writes would be lost"),
        (lambda: Signature(x="float32"), "must be an fdx.Arg"),
        (lambda: Signature(stream=Arg()), "rename"),
        (lambda: Signature(x=Arg(dtype_of="y")), "give one of x"),
        (lambda: Signature(x=Arg(dtype_of="y"), y=Arg(dtype_of="x")), "back to itself"),
        (lambda: Signature(**{f"x{n}": Arg() for n in range(257)}), "256 arguments"),
        (lambda: Signature(**{f"x{n}": Arg(None, f"a{n} b{n} c{n}") for n in range(171)}), "512"),
    ],
)
def test_bad_declarations(make, message):
    with pytest.raises(errors.BadArgumentError, match=message):
        make()


LAYOUTS = {
    "rows": VALUES,
    "columns": np.asfortranarray(VALUES),
    "permuted": VALUES.transpose(1, 0, 2),
    "stepped": VALUES[:, ::2],
    "reversed": VALUES[::-1],
    "broadcast": np.broadcast_to(VALUES[0], VALUES.shape),
    "swapped": np.asfortranarray(VALUES).astype(">f4"),
    "unaligned": unaligned(VALUES),
    "vector": VALUES[:1, 0],
    "empty": VALUES[:0, ::2],
}


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("array", LAYOUTS.values(), ids=LAYOUTS)
def test_it_copies_only_if_needed_and_allowed(array, order):
    fits = array.flags[order] and array.flags.aligned and array.dtype.isnative
    tensor = one(array, contiguous=order, copy=True)
    assert_same(tensor, array.astype("f4"))
    assert np.asarray(tensor).flags[order] and tensor.is_copied != fits
    if not fits:
        with pytest.raises(errors.CopyRequiredError, match="allows no copy"):
            one(array, contiguous=order)


def test_alignment():
    block = fdx.to_numpy(fdx.empty(64, "f4"))
    assert not one(block[16:], align=64, copy=True).is_copied
    assert one(block[8:], align=64, copy=True).data_ptr % 64 == 0
    with pytest.raises(errors.CopyRequiredError, match=r"64 bytes.*never copied"):
        one(block[8:], align=64, writable=True)


def test_narrow_elements_arrive_packed():
    import ml_dtypes

    array = np.arange(6).astype(ml_dtypes.int4).reshape(2, 3).T
    tensor = one(array, "int4", copy=True, contiguous=True)
    assert (tensor.nbytes, tensor.strides) == (3, (2, 1))
    assert_same(fdx.to_numpy(tensor), array)
    with pytest.raises(errors.CopyRequiredError, match="packs int4 differently"):
        one(array)


def test_lazy_views_and_autograd(torch):
    lazy = torch.tensor([1 + 2j]).conj()
    assert_same(one(lazy, copy=True), np.array([1 - 2j], "c8"))
    assert_same(one(lazy.imag, copy=True), np.array([-2], "f4"))
    for keywords in ({}, {"writable": True}):
        with pytest.raises(errors.CopyRequiredError, match="lazy conj"):
            one(lazy, **keywords)
    with pytest.raises(errors.AutogradError, match="argument 'x'"):
        one(torch.ones(1, requires_grad=True))


def test_writable(torch, jax):
    array = torch.zeros(4, 6)
    np.asarray(one(array.T[::2], writable=True))[...] = 1
    assert array.sum() == 12
    for refused, message in [
        (jax.numpy.ones(2), "read-only"),
        (np.frombuffer(b"abcd", "u1"), "read-only"),
        (torch.ones(3).expand(2, 3), "overlap"),
        (torch.ones(5).unfold(0, 2, 1), "overlap"),
        (ones(2).__dlpack__(max_version=(1, 0), copy=True), "writes would be lost"),
    ]:
        with pytest.raises(errors.ExchangeError, match=message):
            one(refused, writable=True)


@given(st.lists(st.tuples(st.integers(1, 3), st.integers(-7, 7)), max_size=4))
def test_an_accepted_writable_array_never_overlaps(axes):
    shape, steps = [extent for extent, _ in axes], [8 * step for _, step in axes]
    array = as_strided(np.arange(200)[100:], shape, steps)
    try:
        one(array, writable=True)
    except errors.BadArgumentError:
        assert not array.flags.forc
    else:
        assert len(np.unique(array)) == array.size


@given(st.permutations(range(3)), st.tuples(*[st.slices(n) for n in VALUES.shape]))
def test_any_slice_is_writable(order, slices):
    array = VALUES[slices].transpose(order)
    assert one(array, writable=True).shape == array.shape


def test_devices():
    def on(device):
        return SyntheticProducer(ones(3, 3), device=device)

    assert MATMUL(on((3, 0)), ones(3, 3))[0].device == "cuda_host"
    assert one(on((8, 1)), device="metal:1").device == "metal:1"
    for call, message in [
        (lambda: one(ones(1), device="cuda"), "'x': expected device cuda, and got cpu"),
        (lambda: one(on((8, 1)), device="metal:0"), "expected device metal:0, and got metal:1"),
        (lambda: MATMUL(ones(3, 3), on((8, 0))), "'b': expected device cpu as in argument 'a'"),
        (lambda: MATMUL(on((8, 1)), on((8, 0))), "metal:1 as in argument 'a', and got metal:0"),
    ]:
        with pytest.raises(errors.UnsupportedDeviceError, match=message):
            call()


def test_autograd_sees_a_kernels_write(torch):
    weights, factors = torch.ones(2, requires_grad=True), torch.ones(2)
    product = (weights * factors).sum()
    fdx.Signature(x=fdx.Arg())(factors)
    product.backward(retain_graph=True)
    fdx.Signature(x=fdx.Arg(writable=True))(factors)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()
