"""Every rule of fdx.validate, tripped by a tensor that breaks it."""

import ctypes
import json
import mmap
import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from support import ROOT, SOURCES, need_versioned_numpy, run_script

import fdx
from fdx.conformance import SyntheticProducer, ledger, samples, structs
from fdx.conformance.validate import findings

WILD = 0x1000
PAGE = mmap.PAGESIZE
Axes = ctypes.POINTER(ctypes.c_int64)


def synthetic(**fields):
    return SyntheticProducer(np.arange(24, dtype=np.float32), **fields)


def wild(field, address=WILD):
    producer = synthetic()
    if field == "deleter":
        producer.managed.deleter = structs.Deleter(address)
    else:
        setattr(producer.managed.dl_tensor, field, ctypes.cast(address, Axes))
    return producer


def exporting(make):
    return SimpleNamespace(__dlpack__=lambda **_: make(), __dlpack_device__=lambda: (1, 0))


def page_before(protection):
    """The address of a writable page. The next one has this protection."""
    pages = mmap.mmap(-1, 2 * PAGE)
    structs.keep_forever(pages)
    address = np.frombuffer(pages, np.uint8).ctypes.data
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address + PAGE), PAGE, protection) == 0
    return address


def wild_name():
    capsule = ledger.new_capsule(WILD, None, False)
    arguments = (ctypes.c_int, ctypes.py_object, ctypes.c_void_p)
    structs.python_api("PyCapsule_SetName", *arguments)(capsule, WILD)
    return capsule


def wild_context():
    capsule = fdx.empty(3, "float32").__dlpack__(max_version=(1, 3))
    structs.managed_in(capsule).manager_ctx = WILD
    return capsule


def stale_block_table():
    table = np.zeros((1, 2), np.int32)
    cache = fdx.formats.paged(np.zeros((2, 4, 3), "f4"), table, np.array([8], np.int32))
    assert fdx.validate(cache).ok
    table[0, 1] = 9
    return cache


def negated():
    return pytest.importorskip("torch").tensor([1 + 2j]).conj().imag


TRIPS = {
    "not-a-producer": lambda: [1, 2],
    "export-failed": lambda: np.zeros(3, ">f4"),
    "device-method": lambda: synthetic(claimed_device="cpu"),
    "device-mismatch": lambda: synthetic(claimed_device=(3, 0)),
    "lazy-sign": negated,
    "fdx-sidecar": stale_block_table,
    "capsule-type": lambda: exporting(lambda: 5),
    "capsule-name": lambda: synthetic(name=None),
    "capsule-consumed": lambda: synthetic(name=b"used_dltensor_versioned"),
    "name-wild": lambda: exporting(wild_name),
    "struct-wild": lambda: exporting(lambda: ledger.new_capsule(WILD, b"dltensor", True)),
    "version-major": lambda: synthetic(version=(2, 0)),
    "flags-unknown": lambda: synthetic(flags=8),
    "shape-wild": lambda: wild("shape"),
    "strides-wild": lambda: wild("strides", page_before(0) + PAGE - 4),
    "strides-null": lambda: synthetic(strides=None),
    "deleter-wild": lambda: wild("deleter", page_before(0)),
    "fdx-context": lambda: exporting(wild_context),
    "data-unreadable": lambda: synthetic(data=page_before(0) + PAGE - 92),
    "data-unwritable": lambda: synthetic(data=page_before(mmap.PROT_READ) + PAGE - 92),
    "cuda-device": lambda: synthetic(device=(2, 99)),
    "ndim-range": lambda: synthetic(ndim=-1),
    "shape-null": lambda: synthetic(shape=None, strides=(1,)),
    "dtype-unknown": lambda: synthetic(dtype=(19, 8, 1)),
    "dtype-padded-lanes": lambda: synthetic(dtype=(17, 4, 2), flags=4),
    "device-type": lambda: synthetic(device=(99, 0)),
    "device-id": lambda: synthetic(device=(1, -1)),
    "extent-negative": lambda: synthetic(shape=(-1,)),
    "count-overflow": lambda: synthetic(shape=(2**62, 4)),
    "span-overflow": lambda: synthetic(strides=(2**62,)),
    "data-null": lambda: synthetic(data=None),
    "address-overflow": lambda: synthetic(byte_offset=2**64 - 4),
    "capsule-legacy": lambda: synthetic(version=None, strides=None),
    "deleter-null": lambda: synthetic(deleter=False),
    "readonly-ignored": lambda: synthetic(data=page_before(mmap.PROT_READ) + PAGE, flags=1),
    "strides-negative": lambda: np.arange(4)[::-1],
    "strides-gaps": lambda: np.arange(4)[::2],
    "byte-offset": lambda: synthetic(shape=(), byte_offset=8),
    "data-misaligned": lambda: np.zeros(9, np.uint8)[1:].view(np.float32),
    "dtype-lanes": lambda: synthetic(dtype=(2, 32, 4), shape=(6,)),
    "dtype-newer": lambda: synthetic(dtype=(19, 8, 1), version=(1, 4)),
    "device-pinned": lambda: synthetic(device=(3, 0), shape=(0,)),
    "device-managed": lambda: synthetic(device=(13, 0), shape=(0,)),
}
ON_A_GPU = {"cuda-address", "cuda-allocation", "cuda-kind", "cuda-managed-label"}


def rules_in(report):
    return [found.rule for found in report.findings]


def in_own_process(code):
    return run_script(f"from conformance.test_validate import *\n{code}")


@pytest.fixture(scope="module")
def reports():
    """A pointer that validate did follow would end the process."""
    code = "print(json.dumps({r: fdx.validate(make()).to_dict() for r, make in TRIPS.items()"
    return json.loads(in_own_process(f"{code} if r != 'lazy-sign'}}))"))


@pytest.mark.parametrize("rule", TRIPS)
def test_rule(reports, rule):
    if rule in ("strides-negative", "strides-gaps", "data-misaligned"):
        need_versioned_numpy()
    report = reports.get(rule) or fdx.validate(TRIPS[rule]()).to_dict()
    found = report["findings"][0]
    warning = rule in findings.WARNINGS
    assert (found["rule"], found["severity"]) == (rule, "warning" if warning else "error")
    assert all(found.values()) and report["ok"] == warning
    assert all(other["severity"] == "warning" for other in report["findings"][1:])


def test_every_rule_is_tripped_and_documented():
    importers = re.findall(r'\([A-Z_]+, "([a-z-]+)", "', (ROOT / "fdx/core/layout.pyx").read_text())
    known = {*findings.ERRORS, *findings.WARNINGS, *importers}
    assert known == {*TRIPS, *ON_A_GPU}
    assert known == set(re.findall(r"^\| `([a-z-]+)` ", (ROOT / "docs/rules.md").read_text(), re.M))


def test_all_findings_are_reported():
    producer = synthetic(dtype=(99, 8, 1), device=(1, -1), data=None, flags=16, deleter=False)
    found = ["flags-unknown", "dtype-unknown", "device-id", "data-null", "deleter-null"]
    assert rules_in(fdx.validate(producer)) == found


def test_a_short_struct_of_a_later_major_version():
    """It ends with its deleter, at the end of the readable memory."""
    address = page_before(0) + PAGE - 24
    ctypes.memmove(address, ctypes.addressof(synthetic(version=(2, 0)).managed), 24)
    report = fdx.validate(
        exporting(lambda: ledger.new_capsule(address, b"dltensor_versioned", True))
    )
    deletions = ctypes.c_int64.from_address(address - 8).value
    assert (rules_in(report), report.version, deletions) == (["version-major"], (2, 0), 1)


def test_random_structs_never_crash():
    code = """
import random
random.seed(5)
invalid = 0
for _ in range(2000):
    producer = synthetic(shape=(2, 3, 4), version=random.choice([None, (1, 3), (1, 9)]))
    words = (ctypes.c_uint32 * (ctypes.sizeof(producer.managed) // 4)).from_buffer(producer.managed)
    for _ in range(random.randint(1, 3)):
        words[random.randrange(len(words))] = random.getrandbits(random.choice([1, 4, 8, 32]))
    report = fdx.validate(producer)
    invalid += not report.ok
    assert repr(report) and report.to_json() and report._repr_html_()
print(invalid)
"""
    assert 800 < int(in_own_process(code)) < 2000


@pytest.mark.parametrize("place", SOURCES)
def test_real_arrays_are_valid(place):
    report = fdx.validate(samples.make_array(place, samples.sample_values("float32")))
    assert report.ok and not report.unchecked, report
    assert (report.shape, report.dtype, report.deleter_is_fdx) == ((4, 6), "float32", False)
    assert place.partition("@")[0] in report.deleter_library


def test_fdx_is_recognised():
    tensor = fdx.empty((2, 3), "bfloat16")
    for report in map(fdx.validate, (tensor, tensor.__dlpack__())):
        assert report.ok and report.deleter_is_fdx and "export" in report.deleter_library


def test_nothing_is_consumed():
    need_versioned_numpy()
    array = np.arange(5)
    capsule = array.__dlpack__(max_version=(1, 3))
    references = sys.getrefcount(array)
    assert fdx.validate(capsule).findings == fdx.validate(array).findings == []
    assert sys.getrefcount(array) == references
    assert fdx.to_numpy(capsule).tolist() == [0, 1, 2, 3, 4]
    assert rules_in(fdx.validate(capsule)) == ["capsule-consumed"]


def test_the_write_probe_changes_nothing():
    for value in (0, 1, 255):
        array = np.full(9, value, np.uint8)
        assert fdx.validate(array[1:-1]).ok and array.tolist() == [value] * 9


def test_a_truncated_file_mapping(tmp_path):
    need_versioned_numpy()
    code = f"""
array = np.memmap({str(tmp_path / "data")!r}, np.uint8, "w+", shape=4 * PAGE)
open(array.filename, "r+b").truncate(PAGE)
print(rules_in(fdx.validate(array)))
"""
    assert in_own_process(code) == "['data-unreadable']"


def test_other_devices_are_not_touched():
    report = fdx.validate(synthetic(device=(8, 0), data=WILD + 1))
    assert report.findings == [] and "metal:0" in report.unchecked[0]


def test_forms_of_the_report():
    report = fdx.validate(synthetic(name=b"<b>"))
    assert not report and json.loads(report.to_json())["findings"][0]["value"] == "'<b>'"
    assert "1 error, 0 warnings\n  error [capsule-name]" in str(report)
    assert "&lt;b&gt;" in report._repr_html_()


@pytest.mark.gpu
def test_cuda_rules(torch, cupy):
    def over(address, kind=2, **fields):
        return rules_in(fdx.validate(synthetic(data=address, device=(kind, 0), **fields)))

    first, second = sorted((cupy.cuda.Memory(4 << 20) for _ in range(2)), key=lambda m: m.ptr)
    managed, pinned = cupy.cuda.ManagedMemory(4096), torch.zeros(24).pin_memory()
    found = {
        "device": over(first.ptr),
        "host as device": over(np.zeros(24).ctypes.data),
        "two allocations": over(first.ptr, shape=(2,), strides=((second.ptr - first.ptr) // 4,)),
        "device as managed": over(first.ptr, 13),
        "pinned as device": over(pinned.data_ptr()),
        "pinned": over(pinned.data_ptr(), 3),
        "managed as device": over(managed.ptr),
        "managed": over(managed.ptr, 13),
        "pool": rules_in(fdx.validate(fdx.empty(8 << 20, "uint8", device="cuda"))),
    }
    assert found == {
        "device": [],
        "host as device": ["cuda-address"],
        "two allocations": ["cuda-allocation", "strides-gaps"],
        "device as managed": ["cuda-kind", "device-managed"],
        "pinned as device": ["cuda-kind"],
        "pinned": ["device-pinned"],
        "managed as device": ["cuda-managed-label"],
        "managed": ["device-managed"],
        "pool": [],
    }
