"""Libraries beyond the four frameworks as targets."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from support import POISON, run_python

import fdx
from fdx import SupportLevel, errors

need = pytest.importorskip


@pytest.mark.parametrize(
    ("name", "summary"),
    [
        ("tensorflow", "15 dtypes, shared True"),
        ("mlx", "14 dtypes, shared False"),
        ("warp", "13 dtypes, shared True"),
        ("pyarrow", "12 dtypes, shared True"),
        pytest.param("numba", "14 dtypes, shared False", marks=pytest.mark.gpu),
    ],
)
def test_no_dtype_or_layout_aborts_or_changes(name, summary):
    if not find_spec(name):
        pytest.skip(f"needs {name}")
    assert run_python(Path(__file__).with_name("target_sweep.py"), name, **POISON).endswith(summary)


@pytest.mark.parametrize("name", ["tensorflow", "pyarrow", "mlx"])
def test_a_later_write_cannot_reach_an_immutable_array(name):
    need(name)
    source = fdx.to_numpy(fdx.empty(4, "float32"))
    source[:] = 1
    result = fdx.to(source, name)
    source[:] = 2
    back = fdx.to_numpy(result)
    assert back.tolist() == [1] * 4 and not back.flags.writeable


@pytest.mark.parametrize(("name", "shape"), [("warp", ()), ("warp", (1,) * 5), ("pyarrow", ())])
def test_a_shape_that_the_library_lacks(name, shape):
    need(name)
    assert "reshape" in fdx.plan(np.ones(shape), name).reason
    with pytest.raises(errors.BadArgumentError, match="reshape"):
        fdx.to(np.ones(shape), name)
    assert fdx.to_numpy(fdx.to(np.ones(shape).reshape(1), name)).shape == (1,)


@pytest.mark.gpu
def test_numba_shares_and_waits_for_a_late_stream(torch):
    from gpu_support import delay

    need("numba")
    fdx.to(torch.ones(1, device="cuda"), "numba")
    with torch.cuda.stream(torch.cuda.Stream()):
        source = torch.zeros(1 << 16, device="cuda")
        delay(torch.cuda.current_stream().cuda_stream, 200_000_000)
        result = fdx.to(source.add_(1), "numba")
    assert result.__cuda_array_interface__["data"][0] == source.data_ptr()
    assert result.copy_to_host().min() == 1


@pytest.mark.parametrize("name", ["array_api_strict", "tvm_ffi"])
def test_a_library_that_fdx_does_not_know(name):
    module = need(name)
    like, values = module.from_dlpack(np.ones(1)), np.arange(6).reshape(2, 3)
    for source in (values.T, values[::-1], np.broadcast_to(values, (2, 2, 3))):
        for result in (fdx.to(source, module), fdx.to(source, name), fdx.to_like(source, like)):
            assert type(result) is type(like) and np.array_equal(np.from_dlpack(result), source)
    output = fdx.empty(3, "float32", like=like)
    assert fdx.from_dlpack(fdx.to_like(output, like)).data_ptr == output.data_ptr


def make_box():
    class Box:
        def __init__(self, array):
            self.array = array

        def __dlpack__(self, **keywords):
            return self.array.__dlpack__(**keywords)

        def __dlpack_device__(self):
            return self.array.__dlpack_device__()

    return Box


def test_register():
    box, values = make_box(), np.arange(6, dtype="f4").reshape(2, 3)
    with pytest.raises(errors.NotAnArrayError, match=r"fdx\.register"):
        fdx.to_like(values, box(values))
    fdx.register("Box", box, lambda t: box(np.asarray(t)), dtypes=["float32"], alignment=None)
    assert np.shares_memory(fdx.to(values, "box").array, values)
    assert fdx.to_like(values.T, box(values)).array.flags.c_contiguous
    assert fdx.empty(2, "float32", like=box(values)).device == "cpu"
    assert fdx.plan(values.astype("f8"), "BOX").level is SupportLevel.UNSUPPORTED


def test_a_registered_library_that_narrows_is_found_out():
    box = make_box()
    fdx.register("narrow", box, lambda tensor: box(np.asarray(tensor, "f4")))
    with pytest.raises(errors.UnsupportedDTypeError, match='dtype="float32"'):
        fdx.to([0.1], "narrow")
    assert fdx.to([0.5], "narrow", dtype="float32").array == 0.5


@pytest.mark.gpu
def test_a_registered_library_orders_its_own_stream(torch, cupy):
    from gpu_support import delay

    box = make_box()
    fdx.register("gpu_box", box, lambda tensor: box(cupy.from_dlpack(tensor)), devices=["cuda"])
    assert fdx.to(np.ones(2), "gpu_box").array.sum() == 2
    source = torch.zeros(1 << 16, device="cuda", dtype=torch.float64)
    with cupy.cuda.Stream(non_blocking=True):
        delay(torch.cuda.current_stream().cuda_stream, 200_000_000)
        result = fdx.to(source.add_(1), "gpu_box")
        assert result.array.data.ptr == source.data_ptr() and result.array.sum() == 1 << 16


@pytest.mark.parametrize(
    "change",
    [{"name": "Torch"}, {"array_types": 1}, {"build": 1}, {"layout": "C"}, {"alignment": 3}],
    ids=str,
)
def test_bad_registrations(change):
    with pytest.raises(errors.BadArgumentError):
        fdx.register(**{"name": "bad", "array_types": make_box(), "build": id, **change})


def test_a_tracer_is_returned_as_it_is(jax):
    concrete = jax.numpy.ones(2)

    @jax.jit
    def function(x):
        assert fdx.to_jax(x) is fdx.to_like(x, x) is fdx.to_like(x, concrete) is x
        return fdx.to_jax(x, dtype="float32") * fdx.to_like(np.full(2, 3, "f4"), x)

    assert jax.grad(lambda x: function(x).sum())(concrete).tolist() == [3, 3]
