"""Compile each .pyx file under fdx/ into an extension module of its own."""

import os
import sysconfig
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py
from setuptools.errors import CCompilerError

HEADERS = sorted(str(path) for root in ("include", "fdx") for path in Path(root).rglob("*.h"))
# GCC's inline memset (rep stos) takes longer than all the rest of making a Tensor.
FLAGS = ["-O2", "-g0", "-fno-builtin-memset", "-fno-plt", "-Wno-unused-function"]
# A row of fdx/formats/kinds.h that names no function must not build.
FLAGS_FOR_C = ["-Werror=implicit-function-declaration"]
# On ARM, compilers fuse a * b + c by default, which would change decoded values.
FLAGS += ["-ffp-contract=off"]
FLAGS += ["-include", "fdx/core/whole_increments.h"]
# For the modules that loop over elements. Vector byte swaps need SSSE3 (2006).
LOOP_MODULES = {f"fdx/host/{name}.pyx" for name in ("booleans", "gather", "ranges", "subbyte")}
LOOP_FLAGS = ["-O3", *["-mssse3"] * sysconfig.get_platform().endswith("x86_64")]
DIRECTIVES = {
    "language_level": 3,
    "auto_pickle": False,
    "binding": False,  # Plain builtin functions take the interpreter's fastest call path.
    "cdivision": True,
    "freethreading_compatible": True,
    "embedsignature": True,
    "embedsignature.format": "clinic",
}


class BuildBesideSources(build_ext):
    """Build in parallel, and leave the modules in fdx/ too: it shadows the installed package."""

    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()

    def build_extension(self, ext: Extension) -> None:
        try:
            super().build_extension(ext)
        except (CCompilerError, OSError) as error:
            if ext.language != "c++":  # fdx works without those, so a C compiler is enough.
                raise
            ext.optional = True
            self.warn(f"{ext.name} is left out: {error}")

    def run(self) -> None:
        super().run()
        if not self.inplace:
            self.copy_extensions_to_source()


class BuildWithHeaders(build_py):
    """Ship include/ inside the package, where fdx.get_include() looks first."""

    def run(self) -> None:
        super().run()
        self.copy_tree("include", str(Path(self.build_lib, "fdx", "include")))


def extension(source: Path) -> Extension:
    flags = FLAGS + LOOP_FLAGS * (source.as_posix() in LOOP_MODULES)
    flags += [] if source.read_text().startswith("# distutils: language = c++") else FLAGS_FOR_C
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        include_dirs=[
            "include",
            "fdx/core",
            "fdx/formats",
            "fdx/formats/decode",
            numpy.get_include(),
        ],
        define_macros=[
            ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
            ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),
        ],
        extra_compile_args=[] if os.name == "nt" else flags,
        depends=[path for path in HEADERS if "formats" in source.parts or "formats" not in path],
    )


if __name__ == "__main__":
    setup(
        cmdclass={"build_ext": BuildBesideSources, "build_py": BuildWithHeaders},
        ext_modules=cythonize(
            [extension(source) for source in sorted(Path("fdx").rglob("*.pyx"))],
            build_dir="build/cython",
            compiler_directives=DIRECTIVES,
            nthreads=os.cpu_count() or 1,
        ),
    )
