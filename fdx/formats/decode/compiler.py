"""Compiling gpu_kernels.h with NVRTC, once for each form of job and each GPU."""

import re
from functools import cache
from importlib import import_module
from importlib.resources import files
from typing import Any

from fdx.capability import Target
from fdx.cuda import bindings
from fdx.cuda.gpus import devices
from fdx.errors import CudaError, CudaUnavailableError
from fdx.formats.decode.grids import grid_of
from fdx.formats.kind_table import GRID_SIZES

_PARTS = ("arithmetic", "ggml_blocks", "word_layouts", "jobs", "gpu_kernels")
_HEADERS = ("kinds.h", *(f"decode/{part}.h" for part in _PARTS))
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def source(form: tuple[int, ...], unit: int, narrow: bool = False) -> str:
    """A decode kernel, or with a unit of that many bytes a gather kernel.

    A narrow one takes only indices below 2**31.
    """
    lines = [f"typedef {Target.CUDA.type_name(name)} {name}_t;" for name in _INTEGERS]
    lines.append(f"#define FDX_FORM {{{', '.join(f'{value:d}' for value in form)}}}")
    lines += ["#define FDX_NARROW"] * narrow
    if unit:
        word = Target.CUDA.type_name("float32x4" if unit == 16 else f"uint{8 * unit}")
        lines += [f"#define FDX_UNIT {unit:d}", f"#define FDX_WORD {word}"]
    else:
        grid = grid_of(form[0]).astype(int).tolist() if form[0] in GRID_SIZES else [0]
        lines.append(f"#define FDX_GRID {{{','.join(map(str, grid))}}}")
    return "\n".join([*lines, '#include "gpu_kernels.h"\n'])


def _nvrtc() -> Any:
    try:
        nvrtc = import_module("cuda.bindings.nvrtc")
        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError, OSError) as error:
        raise CudaUnavailableError(
            "decoding on a GPU needs NVRTC: pip install cuda-bindings nvidia-cuda-nvrtc"
        ) from error
    return nvrtc


def compile_kernel(text: str, architecture: int, as_ptx: bool = False) -> bytes:
    nvrtc = _nvrtc()
    target, output = ("compute", "PTX") if as_ptx else ("sm", "CUBIN")
    headers = [(files("fdx.formats") / path).read_bytes() for path in _HEADERS]
    names = [path.rpartition("/")[2].encode() for path in _HEADERS]
    _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"fdx.cu", len(headers), headers, names)
    try:
        option = f"-arch={target}_{architecture}".encode()
        (status,) = nvrtc.nvrtcCompileProgram(program, 1, [option])
        if status:
            log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            raise CudaError(f"NVRTC could not compile for sm_{architecture}: {log[:-1].decode()}")
        image = bytearray(getattr(nvrtc, f"nvrtcGet{output}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{output}")(program, image)
        return bytes(image)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def image_for(text: str, architecture: int, driver_major: int) -> bytes:
    """Machine code if NVRTC knows the GPU and the driver can load it, and otherwise PTX."""
    nvrtc = _nvrtc()
    known = nvrtc.nvrtcGetSupportedArchs()[1]
    if architecture in known and nvrtc.nvrtcVersion()[1] <= driver_major:
        return compile_kernel(text, architecture)
    # A driver refuses PTX with a later version than its own. These kernels use nothing that came
    # after PTX 8.0, which every CUDA 12 driver reads, and whose newest target is 90.
    older = [other for other in known if other <= min(architecture, 90)]
    ptx = compile_kernel(text, max(older, default=architecture), as_ptx=True)
    return re.sub(rb"\n\.version [\d.]+", b"\n.version 8.0", ptx, count=1)


@cache
def load(device: int, form: tuple[int, ...], unit: int, narrow: bool) -> int:
    """The kernel's handle. The device's context must be current."""
    major, minor = devices()[device].compute_capability
    driver_major = bindings.call("cuDriverGetVersion") // 1000
    image = image_for(source(form, unit, narrow), 10 * major + minor, driver_major)
    module = bindings.call("cuModuleLoadData", image)
    return int(bindings.call("cuModuleGetFunction", module, b"run"))
