"""Builds a nanobind extension without CMake, for the tests and the benchmark."""

from pathlib import Path

import nanobind
from setuptools import Extension, setup

home = Path(nanobind.include_dir()).parent
extension = Extension(
    "bound",
    ["bound.cpp", str(home / "src" / "nb_combined.cpp")],
    include_dirs=[nanobind.include_dir(), str(home / "ext" / "robin_map" / "include")],
    extra_compile_args=["-std=c++17", "-fvisibility=hidden", "-fno-strict-aliasing", "-DNDEBUG"],
)
setup(name="bound", ext_modules=[extension])
