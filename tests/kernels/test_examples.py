"""The examples, and the libraries that take a Tensor as it is."""

from pathlib import Path

import numpy as np
import pytest
from support import HOST_PLACES, ROOT, assert_same, run_script

import fdx
from fdx import errors
from fdx.conformance.samples import make_array

VALUES = np.arange(6, dtype="f4")
FROZEN = np.frombuffer(VALUES.tobytes(), "f4")


@pytest.fixture(scope="module")
def axpy(build):
    return build(ROOT / "examples" / "c_extension", "axpy", flags="-Wall -Wextra -Werror")


@pytest.fixture(scope="module")
def matmul(build):
    return build(ROOT / "examples" / "cython_extension", "matmul")


@pytest.mark.parametrize("place", HOST_PLACES)
def test_c_extension(axpy, place):
    x = make_array(place, VALUES)
    result = axpy.axpy(2, x[::2], VALUES[::-2])
    assert type(result) is type(x)
    assert_same(result, 2 * VALUES[::2] + VALUES[::-2])
    with pytest.raises(errors.UnsupportedDTypeError, match="argument 'y'"):
        axpy.axpy(2, x, np.arange(6))
    with pytest.raises(errors.BadArgumentError, match="n = 6 as in argument 'x'"):
        axpy.axpy(2, x, VALUES[1:])


@pytest.mark.parametrize("place", HOST_PLACES)
def test_cython_extension(matmul, place):
    values = VALUES.reshape(2, 3)
    a = make_array(place, values)
    result = matmul.matmul(a, a.T)
    assert type(result) is type(a)
    assert_same(result, values @ values.T)
    assert_same(matmul.matmul(a[:, :0], a.T[:0]), np.zeros((2, 2), "f4"))
    assert matmul.trace(a.T) == 4
    with pytest.raises(errors.BadArgumentError, match="k = 3"):
        matmul.matmul(a, a)


def test_the_headers_and_the_pxd_are_packaged(tmp_path):
    run_script(f"""
        import os, runpy, sys, Cython.Build
        Cython.Build.cythonize = lambda *extensions, **options: []
        os.chdir({str(ROOT)!r})
        folder = {str(tmp_path)!r}
        sys.argv = ["setup.py", "egg_info", "-e", folder, "build_py", "-d", folder]
        runpy.run_path("setup.py", run_name="__main__")
    """)
    script = f"import runpy; print(runpy.run_path({str(tmp_path / 'fdx/kernels/headers.py')!r})"
    include = Path(run_script(script + "['get_include']())"))
    assert include == (tmp_path / "fdx" / "include").resolve()
    assert {"dlpack.h", "fdx.h", "fdx_api.h"} <= {path.name for path in include.iterdir()}
    assert (tmp_path / "fdx/api.pxd").exists() and (tmp_path / "fdx/abi/api.pxd").exists()


@pytest.mark.parametrize("array", [VALUES, FROZEN], ids=["writable", "read-only"])
def test_tvm_ffi_takes_a_tensor(array):
    tvm_ffi = pytest.importorskip("tvm_ffi")
    pytest.importorskip("tvm_ffi.testing")
    tensor = fdx.from_dlpack(array)
    assert tvm_ffi.from_dlpack(tensor).data_ptr() == tensor.data_ptr
    echoed = tvm_ffi.get_global_func("testing.echo")(tensor)
    assert (type(echoed), echoed.data_ptr) == (fdx.Tensor, tensor.data_ptr)


@pytest.mark.parametrize("array", [VALUES, FROZEN], ids=["writable", "read-only"])
def test_cuda_core_takes_a_tensor(array):
    kind = pytest.importorskip("cuda.core.utils", exc_type=ImportError).StridedMemoryView
    view = kind.from_any_interface(fdx.from_dlpack(array[::2]), stream_ptr=-1)
    assert (view.ptr, view.shape, view.strides) == (array.ctypes.data, (3,), (2,))
    assert view.readonly == (array is FROZEN)


def test_nanobind_takes_a_tensor(with_nanobind):
    bound, array = with_nanobind, VALUES + 1
    assert bound.last(fdx.from_dlpack(FROZEN[::2])) == 4
    bound.clear_first(fdx.from_dlpack(array))
    assert array[0] == 0
    with pytest.raises(TypeError):
        bound.clear_first(fdx.from_dlpack(FROZEN))
