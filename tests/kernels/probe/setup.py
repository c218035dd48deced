"""Builds the probe of the C API that $MODULE names."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

import fdx

name = os.environ["MODULE"]
setup(
    name=name,
    ext_modules=cythonize(
        Extension(name, [f"{name}.pyx"], include_dirs=[fdx.get_include()]),
        # Cython looks for fdx/api.pxd on sys.path, which misses an editable install.
        include_path=[str(Path(fdx.__file__).parent.parent)],
    ),
)
