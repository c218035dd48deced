"""The C++ layer, through the same functions under nanobind and pybind11."""

import mmap
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
from support import HOST_PLACES, POISON, assert_same, run_script

import fdx
from fdx import errors
from fdx.conformance.samples import make_array
from fdx.conformance.synthetic import SyntheticProducer

VALUES = np.arange(12, dtype="f4").reshape(3, 4)
FROZEN = np.frombuffer(VALUES.tobytes(), "f4").reshape(3, 4)


@pytest.fixture(params=["nanobind", "pybind11"])
def bound(request):
    return request.getfixturevalue(f"with_{request.param}")


@pytest.mark.parametrize("place", HOST_PLACES)
def test_a_function_serves_each_framework(bound, place):
    x = make_array(place, VALUES)[:, 1:].T
    for function in (bound.scaled, bound.scaled_without_gil, bound.scaled_checked):
        result = function(x, 2)
        assert type(result) is type(x)
        assert_same(result, 2 * VALUES[:, 1:].T)


@pytest.mark.parametrize(
    "array",
    [VALUES[::-1, ::-2], np.broadcast_to(VALUES[0], (2, 4)), VALUES[:0], FROZEN],
    ids=["reversed", "broadcast", "empty", "read-only"],
)
def test_any_strides_are_read_in_place(bound, array):
    tensor = fdx.from_dlpack(array)
    assert bound.any_layout(array) == [tensor.data_ptr, *tensor.strides]
    assert_same(bound.scaled(array, 1), array)


def test_order_and_copies(bound):
    assert bound.by_rows(VALUES) == [VALUES.ctypes.data, 4, 1]
    assert bound.by_columns(VALUES.T) == [VALUES.ctypes.data, 1, 4]
    address, *strides = bound.by_columns(VALUES)
    assert address != VALUES.ctypes.data and strides == [1, 3]
    assert len(bound.any_layout(np.ones([1] * 9))) == 10


def test_writes_reach_the_array_and_autograd(bound, torch):
    target, scalar = torch.zeros(4, 3), np.ones((), "f4")
    bound.copy(VALUES, target.T)
    bound.clear(scalar)
    assert_same(target.T, VALUES)
    assert target._version == 1 and scalar == 0


def test_a_caster_gives_fdxs_reason_for_an_array_it_cannot_use(bound, torch):
    for function, array, kind, message in [
        (bound.clear, FROZEN[0, 0, ...], errors.BadArgumentError, "read-only"),
        (bound.by_rows, VALUES.T, errors.CopyRequiredError, "C-contiguous"),
        (bound.by_rows, torch.ones(1, 1, requires_grad=True), errors.AutogradError, "grad"),
        (bound.any_layout, torch.tensor([1j]).conj(), errors.CopyRequiredError, "lazy conj"),
    ]:
        with pytest.raises(kind, match=message):
            function(array)


def test_a_caster_lists_the_types_for_another_dtype_or_ndim(bound):
    for wrong in (VALUES.astype("f8"), VALUES[0], "text", None):
        with pytest.raises(TypeError, match="float32 array, ndim=2"):
            bound.scaled(wrong, 1)


def test_a_view_is_on_the_cpu_unless_it_says_otherwise(bound):
    on_metal = SyntheticProducer(VALUES, device=(8, 0))
    assert "expected device cpu, and got metal:0" in bound.why_not(on_metal)
    with pytest.raises(TypeError):
        bound.scaled(on_metal, 1)
    with pytest.raises(errors.UnsupportedDeviceError, match="'a': expected device cpu or cuda"):
        bound.streams(on_metal, on_metal)
    with pytest.raises(errors.UnsupportedDeviceError, match="'x': expected device cuda"):
        bound.on_cuda(VALUES[0])
    assert bound.streams(VALUES, b"bytes") == (0, 0)


def test_overloads(bound):
    arrays = [np.ones(1, dtype) for dtype in ("f2", "?", "i4", "c16")]
    assert list(map(bound.overloaded, [*arrays, 7])) == [16, 8, 32, 128, 0]
    assert [bound.overloaded(array, 7) for array in (VALUES[0], VALUES)] == [1, 2]


def test_sets_of_dtypes_and_optional_arguments(bound, torch):
    for x in (VALUES[0], VALUES[1].astype("f8"), torch.ones(4, dtype=torch.float64)):
        assert_same(bound.add(x), x)
        assert_same(bound.add(bias=x, x=x), 2 * x)


@pytest.mark.parametrize("place", HOST_PLACES)
def test_a_checked_function_raises_what_a_signature_does(bound, place):
    signature = fdx.Signature(
        x=fdx.Arg({"float32", "float64"}, "n", device="cpu"),
        bias=fdx.Arg({"float32", "float64"}, "n", device="cpu", dtype_of="x"),
    )
    x = make_array(place, VALUES[0])
    before = sys.getrefcount(x)
    for bias in (VALUES[:, 0], VALUES, np.ones(4), np.ones(4, "i4"), [1.0] * 4, "text"):
        with pytest.raises(errors.ExchangeError) as expected:
            signature(x, bias)
        with pytest.raises(expected.type) as found:
            bound.add(x, bias)
        assert str(found.value) == str(expected.value)
    assert sys.getrefcount(x) == before
    with pytest.raises(errors.CopyRequiredError, match=r"'to'.*aligned to 16 bytes"):
        bound.copy(VALUES, np.asarray(fdx.empty(13, "f4"))[1:].reshape(3, 4))


def test_views_in_containers(bound, torch):
    assert bound.firsts([*VALUES, torch.ones(1)]) == 13
    assert bound.firsts([], VALUES[1]) == 4
    with pytest.raises((TypeError, errors.AutogradError)):
        bound.firsts([torch.ones(1, requires_grad=True)])


@pytest.mark.parametrize("place", HOST_PLACES)
def test_results(bound, place):
    x = make_array(place, VALUES)
    same, new = bound.same_and_new(x)
    assert same is x and type(new) is type(x)
    assert (new.shape, fdx.as_dtype(new.dtype)) == ((4, 2), "int32")
    assert [bound.empty(x, shape).shape for shape in ([], [2, 0, 3])] == [(), (2, 0, 3)]
    with pytest.raises(errors.MalformedTensorError, match="negative"):
        bound.empty(x, [-1])


def test_errors_in_cpp(bound):
    assert bound.why_not(VALUES) == ""
    assert bound.why_not(VALUES[0]) == "argument 'by hand': expected ndim 2, and got shape (4,)"
    assert bound.misread(np.full(1, 3.0)) == 3
    for array, message in [(VALUES[0], "a type"), (np.ones((1, 1)), "number of axes")]:
        with pytest.raises(ValueError, match=message):
            bound.misread(array)
    with pytest.raises(errors.BadArgumentError, match="'x': it has ndim 2 and shape 'n'"):
        bound.declare("n")


def test_no_reference_is_left(bound, torch):
    for x in (VALUES[:, :3].copy(), torch.ones(3, 3)):
        before = sys.getrefcount(x)
        for function in (bound.scaled, bound.scaled_without_gil, bound.scaled_checked):
            function(x, 1)
        bound.same_and_new(x), bound.overloaded(x, 1), bound.copy(VALUES[:, :3], x)
        assert sys.getrefcount(x) == before


def test_a_kept_view_holds_its_array_until_any_thread_drops_it(bound):
    array = VALUES.copy()
    alive = weakref.ref(array)
    bound.keep(array)
    del array
    bound.scaled(VALUES.T, 1)  # It overwrites the stack on which the view was made.
    assert bound.read_kept() == 11
    bound.drop_on_a_thread()
    assert alive() is None


def test_a_kept_view_holds_its_mapping(bound):
    mapping = mmap.mmap(-1, 48)
    bound.keep(np.ndarray((3, 4), "f4", mapping))
    with pytest.raises(BufferError):
        mapping.close()
    bound.drop_on_a_thread()
    mapping.close()


def test_a_kept_view_outlasts_a_resize_and_python(bound, torch):
    script = f"""
        import sys, torch
        sys.path.append({str(Path(bound.__file__).parent)!r})
        import {bound.__name__} as bound
        for _ in range(2):  # The first may take the public route.
            x = torch.full((30, 40), 7.0)
            bound.keep(x)
            try:
                x.resize_(100_000)
            except RuntimeError:  # Without the shortcuts, a shared tensor cannot be resized.
                pass
            print(bound.read_kept())
    """
    assert run_script(script, **POISON).split() == ["7.0", "7.0"]
