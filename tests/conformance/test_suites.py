"""The suites find the faults of real and of deliberately broken libraries, and none in fdx."""

import runpy
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, need_versioned_numpy, run_python

from fdx.conformance import AdapterError, NegotiatingProducer, check, load_adapter, pytest_suite
from fdx.conformance.suites.suite import CASES

BROKEN = Path(__file__).with_name("broken.py")
FAULTS = runpy.run_path(str(BROKEN))["FAULTS"]
GPU_FAULTS = {
    "producer.device.to-host": "not on the CPU",
    "producer.stream.handle": "read the old values",
    "producer.stream.unordered": "element [0] is -1.0",
    "producer.stream.table": "read the old values",
    "consumer.stream.own": "read early",
}

test_fdx = pytest_suite("fdx")


def failures(target, cases=(), **keywords):
    return {r.case: r.detail for r in check(target, cases=cases, **keywords).failures}


@pytest.mark.parametrize("name", FAULTS)
def test_a_broken_library_fails_its_case(name):
    need_versioned_numpy()  # The broken libraries wrap it.
    case, reason = FAULTS[name]
    assert reason in failures(f"{BROKEN}:{name}", case)[case]


def test_every_kind_of_case_has_a_broken_library():
    tripped = {CASES[case].function for case in [*dict(FAULTS.values()), *GPU_FAULTS]}
    assert [case.id for case in CASES.values() if case.function not in tripped] == []


def test_fdx_supports_everything():
    lacking = [r.case for r in check("fdx").results if r.status in ("unsupported", "fail")]
    assert lacking == []


@pytest.mark.parametrize(
    "library, case, reason",
    [
        ("numpy", "consumer.malformed.data-null", "accepted"),
        ("torch", "consumer.layout.reversed", "SIGABRT: Storage size"),
        ("torch", "producer.layout.negated", "is 2.0, expected -2.0"),
        ("torch", "consumer.readonly.write", "wrote to read-only"),
        ("jax", "consumer.deleter.null", "crashed"),
        ("jax", "consumer.copy.true", "shared the memory"),
    ],
)
def test_real_faults(library, case, reason):
    measured = {"numpy": "2.4.", "torch": "2.13.", "jax": "0.10."}[library]
    if not pytest.importorskip(library).__version__.startswith(measured):
        pytest.skip(f"the fault is known in {library} {measured}x")
    assert reason in failures(library, case)[case]


def test_what_is_optional_is_not_a_failure():
    if np.lib.NumpyVersion(np.__version__) >= "2.6.0":
        pytest.skip("NumPy 2.6 exports bfloat16")
    cases = ["producer.table.header", "producer.dtype.bfloat16", "consumer.dtype.int4"]
    run = check("NumPy", cases=cases)
    assert run.ok and [result.status for result in run.results] == ["unsupported"] * 3


@pytest.mark.parametrize("name", ["tvm_ffi", "warp", "onnxruntime"])
def test_example_adapters(name):
    if find_spec(name) is None:
        pytest.skip(f"needs {name}")
    run = check(f"{ROOT / 'examples' / 'adapter.py'}:{name}", cases="capsule.plain")
    assert [result.status for result in run.results] == ["pass", "pass"]


@pytest.mark.parametrize(
    "name, reason",
    [
        ("aborts", "crashed with SIGABRT"),
        ("aborts_threaded", "crashed with SIGABRT"),
        ("exits", "exited with 0"),
        ("hangs", "hung for 2 s"),
        ("hangs_threaded", "hung for 2 s"),
        ("chatters", ""),
    ],
)
def test_the_run_goes_on_after_a_crash_or_a_hang(name, reason):
    cases = [f"consumer.layout.{case}" for case in ("gaps", "empty-null-data", "0-d-null-axes")]
    run = check(f"{BROKEN}:{name}", cases=cases, timeout=2)
    assert [result.detail for result in run.results] == ["", reason, ""]


def test_the_script_reproduces_the_failure():
    (failure,) = check(f"{BROKEN}:calls_null", cases="consumer.deleter.null").failures
    assert len(failure.script.splitlines()) == 3 and "deleter=False" in failure.script
    run_python("-c", failure.script, status=-11)


def test_every_script_names_a_function_and_literals():
    for case in CASES.values():
        *imports, call = case.script("numpy").splitlines()
        names = {}
        exec("\n".join(imports), names)
        function, _, arguments = call.partition("(load_adapter('numpy')")
        assert eval(function, names) is case.function and case.summary
        assert eval(f"dict({arguments.lstrip(', ')}") == case.arguments


@pytest.mark.parametrize(
    "target, reason",
    [
        ("paddle", "not one of numpy"),
        ("no_such_module:adapter", "No module named"),
        ("math:pi", "not an fdx.conformance.Adapter"),
        (f"{BROKEN}:missing", "does not define missing"),
        (f"{BROKEN}:dies_loading", "loading it crashed with SIGABRT"),
    ],
)
def test_an_adapter_that_does_not_load(target, reason):
    with pytest.raises(AdapterError, match=reason):
        check(target)


def test_negotiating_producer():
    need_versioned_numpy()
    values = np.arange(6.0)
    producer = NegotiatingProducer(values, flags=1)
    shared, copied = np.from_dlpack(producer), np.from_dlpack(producer, copy=True)
    assert shared.ctypes.data == producer.address and not shared.flags.writeable
    assert copied.flags.writeable and not np.shares_memory(shared, copied)
    assert shared.tolist() == copied.tolist() == values.tolist()
    with pytest.raises(BufferError):
        producer.__dlpack__()
    del shared
    assert [export.deletions for export in producer.exports] == [1, 0]


def test_an_adapter_from_a_module():
    assert load_adapter("conformance.broken:narrows").name == "narrows"


@pytest.mark.gpu
def test_fdx_passes_on_a_gpu():
    run = check("fdx@cuda")
    assert run.failures == []
    assert {result.status for result in run.results if ".stream." in result.case} == {"pass"}


@pytest.mark.gpu
def test_cupy_orders_streams_and_corrupts_negative_strides(cupy):
    if not cupy.__version__.startswith("14.2."):
        pytest.skip("the fault is known in CuPy 14.2")
    cases = ["producer.stream.handle", "consumer.stream.own", "producer.layout.reversed"]
    found = failures("cupy", cases)
    assert list(found) == ["producer.layout.reversed"], found
    assert "span-overflow" in found["producer.layout.reversed"]


@pytest.mark.gpu
def test_missing_waits_are_found():
    found = failures(f"{BROKEN}:never_orders", list(GPU_FAULTS))
    assert all(reason in found.get(case, "") for case, reason in GPU_FAULTS.items()), found
