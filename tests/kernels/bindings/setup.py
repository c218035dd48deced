"""Builds with_nanobind.cpp or with_pybind11.cpp, whichever $MODULE names, without CMake."""

import os
from importlib import import_module
from pathlib import Path

from setuptools import Extension, setup

import fdx

name = os.environ["MODULE"]
home = Path(import_module(name.removeprefix("with_")).__file__).parent
sources, folders = [f"{name}.cpp"], [home / "include"]
if name == "with_nanobind":
    sources.append(str(home / "src" / "nb_combined.cpp"))
    folders.append(home / "ext" / "robin_map" / "include")
extension = Extension(
    name,
    sources,
    include_dirs=[fdx.get_include(), *map(str, folders)],
    extra_compile_args=["-std=c++17", "-fvisibility=hidden", "-fno-strict-aliasing", "-DNDEBUG"],
)
setup(name=name, ext_modules=[extension])
