"""Build silu.cu into the current folder, with nvcc. It needs neither torch nor CuPy."""

import subprocess
import sysconfig
from pathlib import Path

import fdx

subprocess.run(
    [
        *("nvcc", "-O2", "-shared", "-Xcompiler", "-fPIC", "-arch=all-major"),
        *("-I", fdx.get_include(), "-I", sysconfig.get_path("include")),
        *("-o", f"silu{sysconfig.get_config_var('EXT_SUFFIX')}"),
        str(Path(__file__).with_name("silu.cu")),
    ],
    check=True,
)
