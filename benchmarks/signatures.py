"""Signature and the C borrow, against no-ops of tvm-ffi and nanobind that check nothing.

It builds two extensions into build/kernels. With --gpu, the arrays are on a GPU.
"""

import argparse
import os
import shutil
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timing import describe_machine, duration, heading, race, row

import fdx

ROOT = Path(__file__).resolve().parent.parent
CALLS = 1000
MATMUL_SHAPES = [(64, 8), (8, 16), (64, 16)]

BORROW = """
#include <fdx_api.h>

static PyObject *borrow(PyObject *module, PyObject *array) {
  static const FDXNeeds needs = {"x", {kDLFloat, 32, 1}, FDX_ANY_NDIM, 0, 0, 0};
  FDXView view;
  if (fdx_borrow(array, &needs, NULL, &view) < 0) return NULL;
  fdx_release(&view);
  Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"borrow", borrow, METH_O}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "axpy", NULL, 0, methods};
PyMODINIT_FUNC PyInit_axpy(void) { return PyModule_Create(&definition); }
"""


def build(project: Path, file: str, source: str) -> Any:
    """Build a copy of a project that has a setup.py, with this source in place of its own."""
    name = Path(file).stem
    folder = ROOT / "build" / "kernels" / name
    shutil.copytree(project, folder, dirs_exist_ok=True)
    (folder / file).write_text(source)
    search_path = os.pathsep.join(map(os.path.abspath, sys.path))
    subprocess.run(
        [sys.executable, "setup.py", "-q", "build_ext", "--inplace"],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": search_path, "MODULE": name},
        check=True,
    )
    sys.path.append(str(folder))
    return import_module(name)


def build_casters(binder: str) -> Any:
    source = (ROOT / "benchmarks" / "casters.cpp").read_text()
    return build(ROOT / "tests" / "kernels" / "bindings", f"with_{binder}.cpp", source)


def call_all(function: Callable[..., Any], arguments: list[tuple[Any, ...]]) -> None:
    deque(starmap(function, arguments), maxlen=0)


def compare(label: str, functions: list[Callable[..., Any]], arguments: list[Any]) -> None:
    arguments = arguments * (CALLS // len(arguments))
    calls = [partial(call_all, function) for function in functions]
    ours, *peers = (time / CALLS for time in race(calls, lambda: [arguments], rounds=31))
    row(label, *map(duration, (ours, *peers)), f"{min(peers) / ours:.1f}x")


def thin(array: Any, step: int) -> Any:
    return array if step == 1 else array[..., ::step]


def kinds(gpu: bool) -> Iterator[tuple[str, Callable[..., Any]]]:
    if gpu:
        yield "torch, CUDA", lambda shape: torch.empty(shape, device="cuda")
        yield "CuPy", lambda shape: import_module("cupy").empty(shape, "f4")
    else:
        yield "NumPy", lambda shape: np.empty(shape, "f4")
        yield "torch", lambda shape: torch.empty(shape)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true")
    gpu = parser.parse_args().gpu
    bound = build_casters("nanobind")
    borrow = build(ROOT / "examples" / "c_extension", "axpy.c", BORROW).borrow
    nops = []
    if find_spec("tvm_ffi"):
        import_module("tvm_ffi.testing")
        nops.append(import_module("tvm_ffi").get_global_func("testing.nop"))
    matmul = fdx.Signature(
        a=fdx.Arg("float32", "m k"),
        b=fdx.Arg("float32", "k n"),
        out=fdx.Arg("float32", "m n", writable=True),
    )
    batched = fdx.Signature(
        a=fdx.Arg({"float16", "float32"}, "*batch m k"),
        b=fdx.Arg(shape="*batch k n", dtype_of="a"),
        out=fdx.Arg(shape="*batch m n", dtype_of="a", writable=True),
    )
    describe_machine("numpy", "torch", "nanobind", *["apache-tvm-ffi"] * len(nops))
    peers = ["tvm-ffi"] * len(nops) + ["nanobind"]
    heading("Checking arguments", "Work", "fdx", *peers, "Against the faster")
    for name, new in kinds(gpu):
        for label, ours, peer, shapes, step in [
            ("Signature of three matrices", matmul, bound.three, MATMUL_SHAPES, 1),
            ("the same, strided with 5 axes", batched, bound.three, [(2, 3, 4, 32, 64)] * 3, 2),
            ("C borrow of one matrix", borrow, bound.one, [(64, 32)], 1),
        ]:
            arguments = [tuple(thin(new(shape), step) for shape in shapes) for _ in range(50)]
            compare(f"{name}: {label}", [ours, *nops, peer], arguments)


if __name__ == "__main__":
    main()
