"""`fdx check`, `fdx abi`, and the suites under a user's pytest."""

import json
import re
import subprocess
from pathlib import Path
from shutil import which

import pytest
from support import ROOT, run_python

from fdx.commands.main import main
from fdx.conformance.reports.expectations import Expectations
from fdx.conformance.suites import gpu
from fdx.conformance.suites.suite import CASES

BROKEN = Path(__file__).with_name("broken.py")
NARROWS = [f"{BROKEN}:narrows", "-k", "consumer.dtype.int64", "-k", "consumer.dtype.int32"]
HEADER = re.sub(r".*since 1\.4.*\n", "", (ROOT / "include" / "dlpack.h").read_text())  # As of 1.3.


@pytest.fixture
def fdx(capsys):
    def run(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def test_summary_and_progress(fdx):
    status, output, progress = fdx("check", "numpy", *NARROWS)
    assert status == 1 and "FAIL narrows consumer.dtype.int64" in output
    assert "consumer_cases.dtype(load_adapter(" in output
    assert output.split()[-7:] == ["1", "1", "1", "0", "0", "0", "0"]
    assert progress.split() == ["numpy", "..", "2/2", "narrows", ".F", "2/2"]


def test_expected_failures(fdx, tmp_path):
    listed = tmp_path / "expected.txt"
    assert fdx("check", *NARROWS, "--write-expected", listed)[0] == 1
    status, output, _ = fdx("check", *NARROWS, "--expected", listed, "--json")
    (run,) = json.loads(output)
    assert status == 0 and run["ok"] and run["counts"]["expected"] == 1

    listed.write_text("# All of them\n\nNarrows consumer.dtype.*  # known\n")
    status, output, _ = fdx("check", *NARROWS, "--expected", listed)
    assert status == 0 and "PASSES NOW narrows consumer.dtype.int32" in output
    listed.write_text("torch consumer.dtype.int64\n")
    assert fdx("check", *NARROWS, "--expected", listed)[0] == 1
    listed.write_text("consumer.dtype.int64\n")
    status, _, error = fdx("check", *NARROWS, "--expected", listed)
    assert status == 2 and "expected.txt:1: give a library" in error


def test_any_name_round_trips(fdx, tmp_path):
    listed, arguments = (
        tmp_path / "expected.txt",
        [f"{BROKEN}:garbles_with_brackets", "-k", "plain"],
    )
    assert fdx("check", *arguments, "--write-expected", listed)[0] == 1
    assert fdx("check", *arguments, "--expected", listed)[0] == 0
    assert not Expectations(listed).covers("libc", "consumer.capsule.plain")
    listed.write_text("lib[cpu] consumer.*")
    assert Expectations(listed).covers("lib[cpu]", "consumer.capsule.plain")


def test_reports_rank_and_group(fdx, tmp_path):
    cases = ["errors.not-a", "layout.empty-null", "consumer.offset", "consumer.capsule.plain"]
    targets = [f"{BROKEN}:{name}" for name in ("reader_raises", "hides_errors", "exits", "narrows")]
    patterns = [word for case in cases for word in ("-k", case)]
    status, output, _ = fdx("check", *targets, *patterns, "--html", tmp_path / "page.html")
    titles = ["Wrong values and", "Crashes and hangs", "Matters of form", "Not DLPack faults"]
    for report in (output, (tmp_path / "page.html").read_text()):
        assert sorted(titles, key=report.index) == titles
    assert status == 1 and output.count("BLOCKED reader_raises") == 1
    assert output.count("FAIL narrows") == 1 and "6 more in the same way: consumer.layout" in output


def test_a_broken_adapter_is_no_pass_and_no_failure(fdx, tmp_path):
    listed, arguments = tmp_path / "expected.txt", [f"{BROKEN}:reader_raises", "-k", "plain"]
    status, output, _ = fdx("check", *arguments, "--json", "--write-expected", listed)
    (run,) = json.loads(output)
    assert (status, run["ok"], run["counts"]["fail"], run["counts"]["blocked"]) == (2, False, 0, 2)
    assert fdx("check", *arguments, "--expected", listed)[0] == 0


def test_page_is_self_contained_and_escaped(fdx, tmp_path):
    path = tmp_path / "matrix.html"
    fdx("check", "numpy", f"{BROKEN}:markup", "-k", "capsule.plain", "--html", path)
    page = path.read_text()
    assert "&lt;script&gt;alert" in page and page.count('<td class="fail">') == 2
    assert not any(text in page for text in ("<script", "<b>bold", "<i><", "http", "src="))


@pytest.mark.parametrize(
    "arguments, reason",
    [
        ([], "name a library"),
        (["numpy", "-k", "nonsense"], "no case matches"),
        (["numpy", "--timeout", "0"], "positive number"),
        (["numpy", "--expected", "no-such-file"], "no-such-file"),
        (["numpy", "--html", "no-such-folder/page.html"], "cannot write"),
        (["nunpy", "numpy", "-k", "plain"], "cannot check nunpy"),
    ],
)
def test_bad_arguments(fdx, arguments, reason):
    status, _, error = fdx("check", *arguments)
    assert status == 2 and reason in error


def test_a_library_that_needs_a_missing_gpu(fdx, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    status, _, error = fdx("check", "fdx@cuda", "numpy", "-k", "plain")
    assert status == 0 and "skipped: fdx@cuda needs a CUDA GPU" in error
    assert fdx("check", "fdx@cuda")[0] == 2


def test_list(fdx):
    assert [line.split()[0] for line in fdx("check", "--list")[1].splitlines()] == list(CASES)


def test_under_pytest(tmp_path):
    (tmp_path / "known.txt").write_text("narrows consumer.dtype.int64\n")
    (tmp_path / "test_user.py").write_text(
        "from fdx.conformance import pytest_suite\n"
        f"test_dlpack = pytest_suite({NARROWS[0]!r}, expected={str(tmp_path / 'known.txt')!r})\n"
    )
    chosen = "dtype.int64 or consumer.dtype.int32 or consumer.dtype.int16"
    output = run_python("-m", "pytest", "-q", tmp_path, "-k", chosen, status=1)
    assert "1 failed, 1 passed, 1 skipped" in output and "1 xfailed" in output
    assert "name='int16'" in output


def test_the_stall_kernel_assembles(tmp_path):
    if which("ptxas") is None:
        pytest.skip("needs ptxas")
    (tmp_path / "stall.ptx").write_bytes(gpu._STALL_PTX.rstrip(b"\0"))
    subprocess.run(["ptxas", "-arch=sm_90", "stall.ptx"], cwd=tmp_path, check=True)


def test_abi_layouts(fdx):
    status, output, _ = fdx("abi")
    assert status == 0 and "DLManagedTensorVersioned: 80 bytes" in output
    tensor = json.loads(fdx("abi", "--json")[1])["structs"]["DLTensor"]
    assert tensor["fields"]["byte_offset"] == {"offset": 40, "size": 8}


def test_abi_of_torch(fdx, torch):
    status, output, _ = fdx("abi", Path(torch.__file__).parent / "include" / "ATen" / "dlpack.h")
    assert status == 0 and output.endswith("breaking 0\n")


@pytest.mark.parametrize(
    "old, new, status, expected",
    [
        ("", "", 0, {}),
        ("<stdint.h>", "<cstdint>", 0, {}),
        ("kDLMetal = 8", "kDLMetal = 6", 1, {"kDLMetal": (8, 6)}),
        ("kDLTrn = 18", "kDLNew = 19", 0, {"kDLTrn": (18, None), "kDLNew": (None, 19)}),
        ("MINOR_VERSION 3", "MINOR_VERSION 4", 0, {"DLPACK_MINOR_VERSION": (3, 4)}),
        ("uint64_t flags", "uint32_t flags", 1, {"size of DLManagedTensorVersioned.flags": (8, 4)}),
        ("} DLPackExchangeAPI;", "} Other;", 0, {"size of DLPackExchangeAPI": (56, None)}),
        (
            "uint32_t major, minor",
            "uint32_t minor, major",
            1,
            {"offset of DLPackVersion.major": (0, 4), "offset of DLPackVersion.minor": (4, 0)},
        ),
        (
            "int32_t ndim",
            "int32_t rank",
            1,
            {"offset of DLTensor.ndim": (16, None), "size of DLTensor.ndim": (4, None)},
        ),
    ],
)
def test_abi_differences(fdx, tmp_path, old, new, status, expected):
    header = tmp_path / 'a "quoted" name.h' if old == "" else tmp_path / "dlpack.h"
    header.write_text(HEADER.replace(old, new))
    found, output, _ = fdx("abi", header, "--json")
    differences = {d["name"]: (d["ours"], d["theirs"]) for d in json.loads(output)["differences"]}
    assert (found, differences) == (status, expected)


@pytest.mark.parametrize(
    "text, reason", [("nonsense(", "does not compile"), ("", "not a dlpack.h"), (None, "No such")]
)
def test_abi_of_something_else(fdx, tmp_path, text, reason):
    if text is not None:
        (tmp_path / "other.h").write_text(text)
    status, _, error = fdx("abi", tmp_path / "other.h")
    assert status == 2 and reason in error
