"""Extensions are built once, in a temporary folder, the way that a user would build them."""

import importlib.util
import shutil
from pathlib import Path

import pytest
from support import ROOT, run_python, run_script

import fdx

HERE = Path(__file__).parent
QUICK = "-O0 -g0"


def load(folder, name):
    (path,) = folder.glob(f"{name}.*.so")
    spec = importlib.util.spec_from_file_location(name, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    def run(source, name, flags=""):
        folder = tmp_path_factory.mktemp(name)
        shutil.copytree(source, folder, dirs_exist_ok=True)
        run_script(
            f"""
            import os, runpy, sys
            os.chdir({str(folder)!r})
            sys.argv = ["setup.py", "build_ext", "--inplace"]
            runpy.run_path("setup.py", run_name="__main__")
            """,
            CFLAGS=f"{QUICK} {flags}",
            CXXFLAGS=f"{QUICK} {flags}",
            MODULE=name,
        )
        return load(folder, name)

    return run


@pytest.fixture(scope="session")
def current_probe(build):
    return build(HERE / "probe", "probe")


@pytest.fixture(scope="session")
def released_probe(build, tmp_path_factory):
    """The probe as it would have been built against fdx 0.1.0. That header never changes."""
    include = shutil.copytree(fdx.get_include(), tmp_path_factory.mktemp("released") / "include")
    shutil.copy(HERE / "released" / "fdx_api.h", include)
    return build(HERE / "probe", "probe", f"-I{include}")


@pytest.fixture(params=["current", "released"])
def probe(request):
    return request.getfixturevalue(f"{request.param}_probe")


@pytest.fixture(scope="session")
def with_nanobind(build):
    pytest.importorskip("nanobind")
    return build(HERE / "bindings", "with_nanobind")


@pytest.fixture(scope="session")
def with_pybind11(build):
    pytest.importorskip("pybind11")
    return build(HERE / "bindings", "with_pybind11")


@pytest.fixture(scope="session")
def decay_scan(tmp_path_factory):
    """The C++ example, installed by pip and scikit-build-core. It has CUDA code if nvcc is here."""
    pytest.importorskip("scikit_build_core"), pytest.importorskip("nanobind")
    folder = tmp_path_factory.mktemp("decay_scan")
    run_python(
        *("-m", "pip", "install", "--no-build-isolation", "--no-deps", "--no-index"),
        *("--target", folder, "-Ccmake.build-type=Debug", ROOT / "examples" / "cpp_extension"),
        # What fdx's entry point tells scikit-build-core, for a checkout that is not installed.
        CMAKE_PREFIX_PATH=str(Path(fdx.__file__).parent),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        return importlib.import_module("decay_scan")
