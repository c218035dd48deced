"""What several test modules share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import fdx
from fdx.conformance.samples import installed_places, read_values, same_bits

ROOT = Path(__file__).parent.parent
PLACES = installed_places()
POISON = {"MALLOC_PERTURB_": "85"}  # glibc then overwrites what is freed.


def places(*names):
    """Parameters that skip, visibly, where a framework or a GPU is missing."""
    return [
        pytest.param(
            name,
            marks=[pytest.mark.gpu] * name.endswith("@cuda")
            + [
                pytest.mark.skipif(
                    name not in PLACES and not name.startswith("fdx"), reason=f"needs {name}"
                )
            ],
        )
        for name in names
    ]


HOST_PLACES = places("numpy", "torch", "jax")
SOURCES = HOST_PLACES + places("torch@cuda", "cupy@cuda", "jax@cuda")
TARGETS = SOURCES + places("fdx", "fdx@cuda")


def need_versioned_numpy():
    """For a test that uses NumPy's own exports or imports of versioned capsules."""
    if np.lib.NumpyVersion(np.__version__) < "2.1.0":
        pytest.skip("needs DLPack 1 in NumPy, which came in 2.1")


def convert_to(place, array, **keywords):
    name, _, device = place.partition("@")
    return fdx.to(array, name, device=device or "cpu", **keywords)


def assert_same(array, expected):
    found = read_values(array)
    assert same_bits(found, np.asarray(expected)), f"{found!r} is not {expected!r}"


def compile_library(source, path):
    command = ["cc", "-xc", "-", "-shared", "-fPIC", f"-I{ROOT / 'include'}", "-o", path]
    subprocess.run(command, input=source, text=True, check=True)


def run_python(*arguments, status=0, timeout=300, **environment):
    """Whatever may crash runs in a process of its own. Return what it printed."""
    search_path = [str(Path(fdx.__file__).parent.parent), str(ROOT / "tests")]
    search_path.append(os.environ.get("PYTHONPATH", ""))
    result = subprocess.run(
        [sys.executable, "-X", "faulthandler", *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=timeout,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, search_path)), **environment},
    )
    assert result.returncode == status, result.stdout[-4000:] + result.stderr[-4000:]
    assert "Exception ignored" not in result.stderr, result.stderr
    return result.stdout.strip()


def run_script(source, **keywords):
    return run_python("-c", textwrap.dedent(source), **keywords)
