"""examples/engines.py, with the real engines."""

import shutil
import subprocess
from importlib.util import find_spec

import pytest
from support import ROOT, run_python

EXAMPLE = ROOT / "examples" / "engines.py"
RESULT = "bfloat16 6.0, (2, 32) 496.0"


def run_isolated(engine, package):
    from loopback import UNSHARE

    if not find_spec(package):
        pytest.skip(f"needs {package}")
    if not shutil.which(UNSHARE[0]) or subprocess.run([*UNSHARE, "true"]).returncode:
        pytest.skip("needs a network namespace")
    return run_python(ROOT / "tests" / "loopback.py", EXAMPLE, engine).splitlines()


def test_multiprocessing(torch):
    assert run_python(EXAMPLE, "multiprocessing") == RESULT


def test_ray(torch):
    assert run_isolated("ray", "ray")[-2:] == ["zero-copy: True, read-only: True", RESULT]


def test_dask(torch):
    assert run_isolated("dask", "distributed")[-1] == RESULT
