"""Build with: python setup.py build_ext --inplace"""

from setuptools import Extension, setup

import fdx

setup(name="axpy", ext_modules=[Extension("axpy", ["axpy.c"], include_dirs=[fdx.get_include()])])
