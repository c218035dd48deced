"""What a build is told, and what the C++ headers accept and refuse when they are compiled."""

import re
import shlex
import shutil
import subprocess
import sysconfig

import pytest
from support import ROOT, run_python

import fdx
from fdx.commands.main import main
from fdx.kernels.headers import include_flags

STRICT = ["-Wall", "-Wextra", "-Wshadow", "-pedantic", "-Werror"]
PLAIN_MODULE = """
#include <fdx.hpp>

PyObject *first(PyObject *, PyObject *array) {
  try {
    auto work = [](const fdx::View<const float, 1> &x, int scale) {
      auto out = fdx::empty<double>(x, {1});
      out(0) = scale * x(0);
      return out;
    };
    static const auto checked = fdx::checked(work, fdx::Arg("x", "n"));
    return checked(array, 2).to_python();
  } catch (const fdx::Error &error) {
    return error.restore();
  }
}

PyMethodDef methods[] = {{"first", first, METH_O, nullptr}, {}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "plain", "", 0, methods, {}, {}, {}, {}};
PyMODINIT_FUNC PyInit_plain() { return PyModule_Create(&definition); }
"""


def run(*command, source=None):
    return subprocess.run(command, input=source, capture_output=True, text=True)


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_the_flags_build_a_module_with_no_binding_library(tmp_path, compiler):
    if shutil.which(compiler) is None:
        pytest.skip(f"needs {compiler}")
    flags = shlex.split(run_python("-m", "fdx", "--includes"))
    flags += ["-DPy_LIMITED_API=0x030a0000"] * (not sysconfig.get_config_var("Py_GIL_DISABLED"))
    flags += ["-std=c++17", "-shared", "-fPIC", "-o", tmp_path / "plain.so"]
    assert run(compiler, *flags, *STRICT, "-xc++", "-", source=PLAIN_MODULE).stderr == ""
    (tmp_path / "use.py").write_text(
        "import fdx, numpy, plain\n"
        "print(repr(plain.first(numpy.ones(2, 'f4'))))\n"
        "try: plain.first(numpy.ones(2))\n"
        "except fdx.errors.UnsupportedDTypeError as error: print(error)\n"
    )
    assert run_python(tmp_path / "use.py").startswith("array([2.])\nargument 'x': expected dtype")


def test_an_option_and_a_command_exclude_each_other(capsys):
    for arguments in ([], ["--includes", "doctor"]):
        with pytest.raises(SystemExit, match="2"):
            main(arguments)
        assert "either a command, or --includes" in capsys.readouterr().err


def test_the_cmake_package(tmp_path):
    if shutil.which("cmake") is None:
        pytest.skip("needs cmake")
    (tmp_path / "unit.c").write_text("#include <fdx.h>\nFDXContext context;\n")
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.18)
        project(unit C)
        set(folder "{run_python("-m", "fdx", "--cmake-dir")}")
        find_package(fdx 99 CONFIG QUIET PATHS "${{folder}}" NO_DEFAULT_PATH)
        message(STATUS "too new: ${{fdx_FOUND}}")
        find_package(fdx 0.1 CONFIG REQUIRED PATHS "${{folder}}" NO_DEFAULT_PATH)
        message(STATUS "found ${{fdx_VERSION}} in ${{fdx_INCLUDE_DIR}}")
        add_library(unit OBJECT unit.c)
        target_link_libraries(unit PRIVATE fdx::c)
    """)
    output = run("cmake", "-S", tmp_path, "-B", tmp_path / "build")
    assert "too new: 0" in output.stdout, output.stderr
    assert f"found {fdx.__version__} in {fdx.get_include()}" in output.stdout
    assert run("cmake", "--build", tmp_path / "build").returncode == 0


def test_misuse_does_not_compile():
    pybind11 = pytest.importorskip("pybind11")
    misuses = {
        "fdx::View<float, 1, fdx::may_copy> view;": "the writes would be lost",
        "fdx::View<float, 1, fdx::on_cuda>()(0);": "may be on a GPU; use its span()",
        "fdx::View<float, 2>().span()(0);": "one index for each axis",
        "fdx::View<const float, 1>()(0) = 1;": "assign",
        "fdx::View<fdx::OneOf<float, int>>().data();": "name one type",
        'fdx::checked([](fdx::View<int>, fdx::View<int>) {}, "a");': "one fdx::Arg for each View",
        'm.def("f", [](fdx::View<int, 1, fdx::on_cuda>) {});': "through fdx::checked",
    }
    source = "#include <fdx_pybind11.hpp>\n"
    source += "".join(
        f"void f{n}(pybind11::module_ m) {{ {code} }}\n" for n, code in enumerate(misuses)
    )
    flags = [*shlex.split(include_flags()), f"-I{pybind11.get_include()}", "-std=c++17"]
    output = run("c++", *flags, "-fsyntax-only", "-xc++", "-", source=source).stderr
    errors = "\n".join(line for line in output.splitlines() if "error" in line)
    for message in misuses.values():
        assert message in errors


def test_the_guides_cpp_compiles():
    nanobind = pytest.importorskip("nanobind")
    source = re.search("```cpp\n(.*?)```", (ROOT / "docs" / "kernels.md").read_text(), re.S)[1]
    flags = [*shlex.split(include_flags()), f"-I{nanobind.include_dir()}", "-std=c++17"]
    assert run("c++", *flags, "-fsyntax-only", "-xc++", "-", source=source).stderr == ""
