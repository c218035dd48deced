"""Extensions are built once, in a temporary folder, the way that a user would build them."""

import importlib.util
import shutil
from pathlib import Path

import pytest
from support import ROOT, run_script

QUICK = "-O0 -g0"


def load(folder, name):
    (path,) = folder.glob(f"{name}.*.so")
    spec = importlib.util.spec_from_file_location(name, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    def run(source, name, script="setup.py", flags=""):
        folder = tmp_path_factory.mktemp(name)
        shutil.copytree(source, folder, dirs_exist_ok=True)
        run_script(
            f"""
            import os, runpy, sys
            os.chdir({str(folder)!r})
            sys.argv = [{script!r}, "build_ext", "--inplace"]
            runpy.run_path({script!r}, run_name="__main__")
            """,
            CFLAGS=f"{QUICK} {flags}",
            CXXFLAGS=QUICK,
        )
        return load(folder, name)

    return run


@pytest.fixture(scope="session")
def probe(build):
    return build(Path(__file__).parent / "probe", "probe")


@pytest.fixture(scope="session")
def silu(build):
    if shutil.which("nvcc") is None:
        pytest.skip("needs nvcc")
    return build(ROOT / "examples" / "cuda_extension", "silu", "build.py")
