"""The suites find the faults of real and of deliberately broken libraries, and none in fdx."""

from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from conformance.broken import FAULTS
from conformance.mutants import MUTATED
from support import ROOT, need_versioned_numpy, run_python

from fdx.conformance import (
    AdapterError,
    NegotiatingProducer,
    check,
    load_adapter,
    pytest_suite,
    structs,
)
from fdx.conformance.reports.expectations import Expectations
from fdx.conformance.suites import producer_cases
from fdx.conformance.suites.runner import Worker
from fdx.conformance.suites.suite import CASES
from fdx.frameworks.registry import REGISTRY

BROKEN = Path(__file__).with_name("broken.py")
GPU_FAULTS = {
    "producer.device.to-host": "not on the CPU",
    "producer.stream.handle": "read the old values",
    "producer.stream.unordered": "element [0] is -1.0",
    "producer.stream.copy": "read the old values",
    "producer.stream.table": "read the old values",
    "consumer.stream.own": "read early",
}

test_fdx = pytest_suite("fdx")


def failures(target, cases=(), **keywords):
    return {r.case: r.detail for r in check(target, cases=cases, **keywords).failures}


@pytest.fixture(scope="module")
def try_broken(tmp_path_factory):
    need_versioned_numpy()  # The broken libraries wrap it.
    choice = tmp_path_factory.mktemp("broken") / "name"

    def run(name, case):
        choice.write_text(name)
        return worker.run(CASES[case], Expectations())

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BROKEN_LIBRARY", str(choice))
        with closing(Worker("conformance.mutants:switch")) as worker:
            yield run


@pytest.mark.parametrize("name", FAULTS)
def test_a_broken_library_fails_its_case(try_broken, name):
    case, reason = FAULTS[name]
    result = try_broken(name, case)
    assert result.status == "fail" and reason in result.detail, result


@pytest.mark.parametrize(
    "name, case, status, detail",
    [
        ("reader_raises", "producer.copy.true", "blocked", "the adapter's to_numpy: it raised OSE"),
        ("reader_aborts", "consumer.layout.gaps", "blocked", "the adapter's to_numpy: crashed"),
        ("reader_widens", "consumer.capsule.plain", "blocked", "the adapter: from_numpy and"),
        ("only_reader_raises", "consumer.offset.in-data", "blocked", "the adapter's to_numpy: it"),
        ("reader_casts", "consumer.dtype.int16", "skipped", "the adapter's to_numpy turns int16"),
        ("slicing_aborts", "producer.layout.gaps", "blocked", "the library's own slicing: crashed"),
        ("signed_bits", "consumer.dtype.float8_e5m2", "pass", ""),
        ("bits_of_bfloat16", "producer.dtype.uint16", "unsupported", "it has no such array"),
        ("no_dlpack", "producer.capsule.plain", "fail", "__dlpack__: it raised AttributeError"),
        ("no_dlpack", "producer.copy.true", "skipped", "its arrays have no __dlpack__"),
        ("consumer-needs-manager_ctx", "consumer.capsule.plain", "pass", ""),
        ("consumer-ignores-deleter", "consumer.malformed.data-null", "pass", ""),
    ],
)
def test_a_broken_library_fails_its_case_and_no_other(try_broken, name, case, status, detail):
    result = try_broken(name, case)
    assert result.status == status and result.detail.startswith(detail), result


def test_the_library_behind_the_mutants_is_right():
    run = check("conformance.mutants:right")
    passed = {result.case for result in run.results if result.status == "pass"}
    mutated = {
        case for name, (case, _) in FAULTS.items() if name.startswith(("producer-", "consumer-"))
    }
    assert run.causes == [] and mutated - passed == set()


def test_every_field_and_keyword_has_a_mutant():
    def fields(kind, prefix=""):
        for name, member in kind._fields_:
            if hasattr(member, "_fields_"):
                yield from fields(member, "" if name == "dl_tensor" else f"{name}.")
            else:
                yield prefix + name

    subjects = [
        *fields(structs.DLManagedTensorVersioned),
        "stream",
        "max_version",
        "dl_device",
        "copy",
    ]
    wanted = {(side, subject) for side in ("producer", "consumer") for subject in subjects}
    assert wanted | {("consumer", "device")} == MUTATED


def test_every_kind_of_case_has_a_broken_library():
    tripped = {CASES[case].function for case in [*dict(FAULTS.values()), *GPU_FAULTS]}
    tripped.add(producer_cases.writable)  # It passes or is unsupported.
    assert [case.id for case in CASES.values() if case.function not in tripped] == []


def test_fdx_supports_everything():
    lacking = [r.case for r in check("fdx").results if r.status in ("unsupported", "fail")]
    assert lacking == []


@pytest.mark.parametrize(
    "library, case, reason",
    [
        ("numpy", "consumer.malformed.data-null", "accepts"),
        ("torch", "consumer.layout.reversed", "SIGABRT: Storage size"),
        ("torch", "producer.layout.negated", "is 2.0, expected -2.0"),
        ("torch", "consumer.readonly.write", "ignores READ_ONLY"),
        ("jax", "consumer.deleter.null", "crashed"),
        ("jax", "consumer.copy.true", "under copy=True"),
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


EXAMPLES = {name: f"{ROOT / 'examples' / 'adapter.py'}:{name}" for name in ("onnxruntime", "warp")}
BUILT_IN = {entry.packages[0]: name for name, entry in REGISTRY.items() if entry.is_target}
BUILT_IN |= {"array_api_strict": "array-api-strict", "tvm_ffi": "tvm_ffi"}


@pytest.mark.parametrize("package, target", [*EXAMPLES.items(), *BUILT_IN.items()])
def test_example_adapters_and_built_in_ones(package, target):
    if find_spec(package) is None or package in ("cupy", "numba"):
        pytest.skip(f"needs {package} on the CPU")
    run = check(target, cases="capsule.plain")
    assert [result.status for result in run.results] == ["pass", "pass"]


@pytest.mark.parametrize(
    "name, reason",
    [
        ("aborts", "from_dlpack: crashed with SIGABRT"),
        ("aborts_threaded", "from_dlpack: crashed with SIGABRT"),
        ("exits", "from_dlpack: exited with 0"),
        ("hangs", "from_dlpack: hung for 2 s"),
        ("hangs_threaded", "from_dlpack: hung for 2 s"),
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
        ("no such library", "not one of numpy"),
        ("json", "has no from_dlpack"),
        ("numpy@cuda", "runs on cpu"),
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
