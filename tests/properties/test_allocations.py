"""A failed allocation leaks nothing."""

import re
from pathlib import Path

import pytest
from support import ROOT, run_python


@pytest.mark.parametrize(("place", "shortcuts"), [("numpy", "1"), ("torch", "1"), ("torch", "0")])
def test_every_allocation_of_the_main_calls_may_fail(place, shortcuts):
    pytest.importorskip("_testcapi"), pytest.importorskip(place)
    script = Path(__file__).with_name("failing_allocations.py")
    assert run_python(script, place, FDX_SHORTCUTS=shortcuts) == "nothing leaked"


def test_no_compiled_module_has_a_list_comprehension():
    """If the list cannot grow, Cython 3.3 frees the new item twice."""
    comprehension = re.compile(r"\[(?:[^][]|\[[^][]*\]){1,150}?\sfor\s[\w, ]+\sin\s")
    assert comprehension.search("[rule[1:] for rule in rules]")
    sources = sorted((ROOT / "fdx").rglob("*.pyx"))
    assert sources
    assert [source.name for source in sources if comprehension.search(source.read_text())] == []
