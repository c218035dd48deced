"""Probed tables, against the real libraries."""

import pickle
import warnings

import ml_dtypes
import numpy as np
import pytest

from fdx.capability import (
    Axis,
    Backend,
    NotProbedError,
    ProbedBackend,
    SupportLevel,
    UnsupportedOperationError,
    backend,
)
from fdx.capability.libraries import LIBRARIES
from fdx.capability.recipes import FUNCTION_NAMES
from fdx.core.device import as_device
from fdx.errors import BadArgumentError, UnsupportedDeviceError

UNSUPPORTED, FALLBACK_COPY, NATIVE = SupportLevel
CPU_AND_GPU = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def fresh(name, device="cpu"):
    """A table with no answers yet."""
    pytest.importorskip(name)
    return ProbedBackend(LIBRARIES[name](as_device(device)))


def levels(entry):
    return "".join("?" if entry.axis(axis) is None else "UFN"[entry.axis(axis)] for axis in Axis)


@pytest.mark.parametrize(
    ("name", "device", "add", "matmul", "not_native"),
    [
        ("numpy", "cpu", "NNNN?", "NFNF?", {"erf", "rsqrt"}),
        ("torch", "cpu", "NNNN?", "NFNFN", set()),
        ("jax", "cpu", "NFUU?", "NFUU?", set()),
        pytest.param("torch", "cuda", "NNNN?", "NFNFN", set(), marks=pytest.mark.gpu),
        pytest.param("cupy", "cuda", "NNNN?", "NFNFN", set(), marks=pytest.mark.gpu),
        pytest.param("jax", "cuda", "NFUU?", "NFUU?", set(), marks=pytest.mark.gpu),
    ],
)
def test_float32(name, device, add, matmul, not_native):
    table = fresh(name, device)
    entries = {op: table.capability(op, "float32") for op in FUNCTION_NAMES}
    lesser = {op: str(entry) for op, entry in entries.items() if entry.result is not NATIVE}
    assert set(lesser) == {"reduce_sum_squares", *not_native}, lesser
    assert all(entry.read_inputs for entry in entries.values() if entry.result)
    assert (levels(entries["add"]), levels(entries["dot_general"])) == (add, matmul)
    assert entries["compare"].output_dtype == "bool"


@pytest.mark.parametrize("device", CPU_AND_GPU)
@pytest.mark.parametrize("dtype", ["uint32", "float8_e4m3fn", "int8", "bfloat16", "complex64"])
def test_torch_answers_as_torch_behaves(dtype, device):
    table, torch = fresh("torch", device), pytest.importorskip("torch")
    x = torch.ones(2, 2).to(getattr(torch, dtype)).to(device)
    for op, call in {
        "add": lambda: x + x,
        "mul": lambda: x * x,
        "neg": lambda: -x,
        "exp": x.exp,
        "maximum": lambda: x.maximum(x),
        "dot_general": lambda: x @ x,
        "reduce_max": lambda: x.amax(0),
    }.items():
        try:
            expected = NATIVE if call().dtype == x.dtype else FALLBACK_COPY
        except RuntimeError:
            expected = UNSUPPORTED
        entry = table.capability(op, x.dtype)
        assert entry.result is expected, str(entry)


def test_a_sum_that_works_only_by_widening_is_a_fallback():
    table, torch = fresh("torch"), pytest.importorskip("torch")
    assert table.capability("reduce_sum", "int8").result is NATIVE
    entry = table.capability("reduce_sum", "uint32")
    assert entry.result.is_supported
    assert entry.output_dtype in ("uint32", torch.ones(2, dtype=torch.uint32).sum().dtype)
    assert (entry.result is NATIVE) == (entry.output_dtype == "uint32")


@pytest.mark.gpu
def test_cupy_beyond_float32():
    table = backend("cupy")
    assert table.capability("add", "uint32").result is NATIVE
    assert table.capability("exp", "float16").result is NATIVE
    entry = table.capability("exp", "int32")
    assert (entry.result, entry.output_dtype) == (FALLBACK_COPY, "float64")
    assert table.capability("dot_general", "int32").accumulation is UNSUPPORTED


def test_promotion_is_not_native():
    x = np.ones((2, 2), ml_dtypes.bfloat16)
    entry = backend("numpy").capability("dot_general", x.dtype)
    assert entry.output_dtype == (x @ x).dtype
    assert (entry.result is NATIVE) == ((x @ x).dtype == x.dtype)
    entry = backend("numpy").capability("exp", "int32")
    assert (levels(entry), entry.note) == ("FFFF?", "the result is float64")


def test_jax_answers_follow_x64():
    table, jax = fresh("jax"), pytest.importorskip("jax")
    for enabled in (False, True, False):
        with jax.enable_x64(enabled):
            entry = table.capability("add", "float64")
            assert jax.config.jax_enable_x64 == enabled
        assert entry.result is (NATIVE if enabled else UNSUPPORTED)
    with jax.enable_x64(False), pytest.raises(UnsupportedOperationError, match="jax_enable_x64"):
        table.require("add", "float64")


def test_jax_can_be_asked_inside_jit():
    table, jax = fresh("jax"), pytest.importorskip("jax")
    assert jax.jit(lambda: int(table.capability("add", "float32").result))() == NATIVE


def test_torch_modes_neither_sway_the_answer_nor_change():
    table, torch = fresh("torch"), pytest.importorskip("torch")
    random_state, filters = torch.get_rng_state(), list(warnings.filters)
    with torch.autocast("cpu"), torch.device("meta"), torch.inference_mode():
        assert levels(table.capability("dot_general", "float32")) == "NFNFN"
        assert torch.is_autocast_enabled("cpu")
    assert torch.equal(torch.get_rng_state(), random_state)
    assert warnings.filters == filters


def test_strict_numpy_settings_neither_sway_the_answer_nor_change():
    with warnings.catch_warnings(), np.errstate(all="raise"):
        warnings.simplefilter("error")
        assert fresh("numpy").capability("exp", "float4_e2m1fn").result.is_supported
        assert np.geterr()["over"] == "raise"


def test_wrong_values_are_not_support(monkeypatch):
    table, torch = fresh("torch"), pytest.importorskip("torch")
    monkeypatch.setattr(torch, "exp", lambda x, **_: x.float().exp().to(x.dtype))
    assert "wrong values" in table.capability("exp", "float64").note
    assert levels(table.capability("exp", "float32")) == "NNUU?", "`out` was ignored"


@pytest.mark.parametrize("error", [MemoryError(), ImportError(), OSError("libm.so is missing")])
def test_an_accident_is_not_an_answer(error, monkeypatch):
    table, torch = fresh("torch"), pytest.importorskip("torch")

    def fail(*_, **__):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(torch, "exp", fail)
        assert levels(table.capability("exp", "float64")) == "?????"
    assert table.capability("exp", "float64").result is NATIVE


@pytest.mark.parametrize(
    ("op", "dtype", "axis"),
    [("gather", "float32", "result"), ("add", "int128", "result"), ("add", "int8", "accumulation")],
)
def test_what_is_not_tried_is_not_guessed(op, dtype, axis):
    table = backend("numpy")
    assert "not probed" in str(table.capability(op, dtype))
    with pytest.raises(NotProbedError, match=f"numpy was not probed on {op} for {dtype}"):
        table.require(op, dtype, axis)


def test_probing_is_lazy_and_pickles_as_far_as_it_got():
    table = fresh("numpy")
    assert table.capabilities() == ()
    entry = table.capability("add", "uint32")
    assert table.capability("add", np.uint32) is entry
    copy = pickle.loads(pickle.dumps(table))
    assert type(copy) is Backend
    assert copy.capabilities() == (entry,)
    with pytest.raises(NotProbedError):
        copy.require("mul", "uint32")


def test_one_table_for_each_library_and_device():
    assert backend("numpy") is backend("numpy", "cpu") is backend("numpy", (1, 0))


def test_unknown_libraries_and_devices_are_refused():
    with pytest.raises(BadArgumentError, match="numpy, torch, cupy, jax"):
        backend("os")
    with pytest.raises(UnsupportedDeviceError, match="numpy does not run on cuda"):
        backend("numpy", "cuda")


@pytest.mark.parametrize("name", ["torch", "cupy", "jax"])
def test_an_absent_gpu_is_refused(name):
    pytest.importorskip(name)
    with pytest.raises(UnsupportedDeviceError, match="cannot reach cuda:99"):
        backend(name, "cuda:99")
