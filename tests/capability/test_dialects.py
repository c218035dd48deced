"""Kernel dialects. CUDA's is compiled; HIP's and Metal's are only compared as text."""

import runpy
import shutil
import subprocess
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from fdx.capability import MATH_FUNCTIONS, Target
from fdx.capability.dialects import _TYPE_NAMES
from fdx.core.dtypes import as_dtype
from fdx.errors import BadArgumentError, UnsupportedDeviceError, UnsupportedDTypeError

CUDA, HIP, METAL = Target
EXAMPLE = str(Path(__file__).parents[2] / "examples" / "dialect_kernel.py")
FLOATS = ("float16", "float16x2", "bfloat16", "bfloat16x2", "float32", "float64")


def test_the_target_of_a_device():
    devices = ("cuda:1", "cuda_managed", (10, 0), "metal")
    assert [Target.of(device) for device in devices] == [CUDA, CUDA, HIP, METAL]
    with pytest.raises(UnsupportedDeviceError, match="cpu has no kernel dialect"):
        Target.of("cpu")


@pytest.mark.parametrize(
    ("target", "half", "prefixes"),
    [
        (CUDA, "__half", ["h", "h2", "h", "h2", "", ""]),
        (HIP, "__half", ["h", "h2", "h", "h2", "", ""]),
        (METAL, "half", [""] * 6),
    ],
)
def test_prefixes(target, half, prefixes):
    assert target.type_name(np.float16) == half
    assert [target.prefix(dtype) for dtype in FLOATS] == prefixes
    assert [target.half_prefix, target.half2_prefix] == prefixes[:2]
    assert target.function_name("exp", "float16x2") == prefixes[1] + "exp"


@pytest.mark.parametrize(
    ("target", "function", "dtype", "text"),
    [
        (CUDA, "exp", "float16", "hexp(x[i])"),
        (CUDA, "abs", "bfloat16x2", "__habs2(x[i])"),
        (CUDA, "isnan", "float16", "__hisnan(x[i])"),
        (CUDA, "abs", "float64", "fabs(x[i])"),
        (CUDA, "erf", "float16", "__half(erf(float(x[i])))"),
        (HIP, "tanh", "float16", "__half(tanh(float(x[i])))"),
        (METAL, "tan", "float16", "tan(x[i])"),
        (METAL, "exp", "bfloat16x2", "bfloat2(exp(float2(x[i])))"),
    ],
)
def test_calls(target, function, dtype, text):
    assert target.call(function, dtype, "x[i]") == text


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: METAL.type_name("float64"), UnsupportedDTypeError, "METAL has no type"),
        (lambda: CUDA.includes("float6_e2m3fn"), UnsupportedDTypeError, "CUDA has no type"),
        (lambda: CUDA.function_name("tan", "float16"), UnsupportedDTypeError, "Target.call widens"),
        (lambda: CUDA.call("exp", "int32", "x"), UnsupportedDTypeError, "convert the operand"),
        (lambda: METAL.call("erf", "float32", "x"), BadArgumentError, "no function erf"),
        (lambda: CUDA.function_name("exp(0);", "float32"), BadArgumentError, "unknown maths"),
        (lambda: CUDA.call("exp", "float32", "x); trap("), BadArgumentError, "not a variable"),
        (lambda: CUDA.call("exp", "float32", "x\n"), BadArgumentError, "not a variable"),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def every_cuda_name() -> str:
    dtypes = [dtype for dtype, (cuda, _, _) in _TYPE_NAMES.items() if cuda]
    lines = [CUDA.includes(*dtypes), "#include <type_traits>"]
    for dtype in dtypes:
        size = as_dtype(dtype).itemsize
        lines.append(f'static_assert(sizeof({CUDA.type_name(dtype)}) == {size}, "{dtype}");')
    for dtype in FLOATS:
        element = CUDA.type_name(dtype)
        lines.append(f"__global__ void on_{dtype}({element}* x) {{")
        for index, function in enumerate(MATH_FUNCTIONS):
            lines.append(f"x[{index}] = {element}({CUDA.call(function, dtype, f'x[{index}]')});")
        lines.append("}")
    for function, dtype in product(MATH_FUNCTIONS, FLOATS):
        # An implicit conversion would let a wrong name compile, but would change the type.
        with suppress(UnsupportedDTypeError):
            name, element = CUDA.function_name(function, dtype), CUDA.type_name(dtype)
            if not function.startswith("is"):
                lines.append(
                    f"__device__ void {function}_{dtype}({element} x) {{ static_assert("
                    f'std::is_same<decltype({name}(x)), {element}>::value, "{name}"); }}'
                )
    return "\n".join(lines)


@pytest.mark.skipif(shutil.which("nvcc") is None, reason="needs nvcc on PATH")
@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_every_cuda_name_and_the_example_compile(architecture, tmp_path):
    source, output = tmp_path / "names.cu", tmp_path / "names.ptx"
    source.write_text(
        runpy.run_path(EXAMPLE)["softplus_source"](CUDA, "float16") + every_cuda_name()
    )
    command = ["nvcc", f"-arch={architecture}", "-ptx", source, "-o", output]
    run = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr
    assert output.read_text().count(".entry") == len(FLOATS) + 1


@pytest.mark.gpu
def test_the_example_runs(capsys):
    runpy.run_path(EXAMPLE, run_name="__main__")
    printed = capsys.readouterr().out
    assert "hexp(x[i])" in printed
    assert "agrees with torch" in printed
