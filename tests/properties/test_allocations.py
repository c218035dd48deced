"""A failed allocation leaks nothing."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, run_python

SCRIPT = Path(__file__).with_name("failing_allocations.py")
CONTROL = """
import _testcapi, json
record = {"order": "little", "buffers": [{"gpu": None, "shape": [2] * 7}]}
for failing in list(range(200)) * 5:
    _testcapi.set_nomemory(failing, failing + 1)
    try:
        %s
    except (MemoryError, SystemError):
        pass
    finally:
        _testcapi.remove_mem_hooks()
"""


def skip_if_python_crashes(statement):
    """Some releases cannot survive a failed allocation even without fdx."""
    pytest.importorskip("_testcapi")
    command = [sys.executable, "-X", "dev", "-c", CONTROL % statement]
    status = subprocess.run(command, capture_output=True).returncode
    assert status != 1, "the control itself raised"
    if status:
        pytest.skip(f"this Python crashes if an allocation fails in {statement}")


@pytest.mark.parametrize(("place", "shortcuts"), [("numpy", "1"), ("torch", "1"), ("torch", "0")])
def test_every_allocation_of_the_main_calls_may_fail(place, shortcuts):
    pytest.importorskip(place)
    skip_if_python_crashes("[[failing, failing] for _ in range(200)]")
    assert run_python(SCRIPT, place, FDX_SHORTCUTS=shortcuts) == "nothing leaked"


def test_every_allocation_of_the_calls_that_use_json_may_fail():
    skip_if_python_crashes("json.loads(json.dumps(record))")
    assert run_python(SCRIPT, "json") == "nothing leaked"


def test_no_compiled_module_has_a_list_comprehension():
    """If the list cannot grow, Cython 3.3 frees the new item twice."""
    comprehension = re.compile(r"\[(?:[^][]|\[[^][]*\]){1,150}?\sfor\s[\w, ]+\sin\s")
    assert comprehension.search("[rule[1:] for rule in rules]")
    sources = sorted((ROOT / "fdx").rglob("*.pyx"))
    assert sources
    assert [source.name for source in sources if comprehension.search(source.read_text())] == []
