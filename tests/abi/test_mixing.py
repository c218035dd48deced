"""fdx's headers in one file with those of other projects, which bring a dlpack.h of their own."""

import shlex
import subprocess
from pathlib import Path

import pytest

from fdx.kernels.headers import include_flags

# For each package: its include folder, a header, and code that needs what the header defines.
OTHERS = {
    "torch": ("include", "ATen/dlpack.h", "DLManagedTensorVersioned tensor;"),
    "tvm_ffi": ("include", "tvm/ffi/container/tensor.h", "tvm::ffi::Tensor tensor;"),
    "cuda.core": ("", "_include/dlpack.h", "DLPackExchangeAPI table;"),
}
USE = "int use(PyObject *x) { return fdx_import() + fdx::View<const float>(x).ndim(); }\n"


def errors_of(source, *options, language="c++", standard="c++17"):
    command = ["cc", f"-x{language}", f"-std={standard}", "-fsyntax-only", *options, "-"]
    result = subprocess.run(
        [*command, *shlex.split(include_flags())], input=source, capture_output=True, text=True
    )
    return result.stderr if result.returncode else ""


@pytest.mark.parametrize("first", ["fdx", "theirs"])
@pytest.mark.parametrize("package", OTHERS)
def test_either_order_compiles(package, first):
    folder, header, use = OTHERS[package]
    home = Path(pytest.importorskip(package, exc_type=ImportError).__file__).parent / folder
    found = sorted(home.glob(header)) or sorted(home.glob(f"cu*/{header}"))  # One per CUDA major.
    lines = ["#include <fdx.hpp>\n", f'#include "{found[-1]}"\n']
    source = "".join(lines if first == "fdx" else reversed(lines))
    assert errors_of(source + use + USE, f"-I{home}") == ""


@pytest.mark.parametrize(("language", "standard"), [("c", "c99"), ("c++", "c++11")])
@pytest.mark.parametrize(
    ("version", "message"),
    [
        ("DLPACK_VERSION 80", "older than DLPack 1.0"),
        ("DLPACK_MAJOR_VERSION 2", "another major version"),
    ],
)
def test_a_header_of_another_age_is_named_in_the_first_error(version, message, language, standard):
    source = f"#define DLPACK_DLPACK_H_\n#define {version}\n#include <fdx_api.h>\n"
    errors = errors_of(source, language=language, standard=standard).splitlines()
    assert message in next(line for line in errors if "error" in line)
