"""Build with: python setup.py build_ext --inplace"""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

import fdx

setup(
    name="matmul",
    ext_modules=cythonize(
        Extension("matmul", ["matmul.pyx"], include_dirs=[fdx.get_include()]),
        # Cython looks for fdx/api.pxd on sys.path, which misses an editable install.
        include_path=[str(Path(fdx.__file__).parent.parent)],
    ),
)
