"""A failed allocation leaks nothing."""

from pathlib import Path

import pytest
from support import run_python


@pytest.mark.parametrize(("place", "shortcuts"), [("numpy", "1"), ("torch", "1"), ("torch", "0")])
def test_every_allocation_of_the_main_calls_may_fail(place, shortcuts):
    pytest.importorskip("_testcapi"), pytest.importorskip(place)
    script = Path(__file__).with_name("failing_allocations.py")
    assert run_python(script, place, FDX_SHORTCUTS=shortcuts) == "nothing leaked"
