"""How CUDA, HIP and Metal spell types and maths functions."""

import re
from enum import Enum

from fdx.capability.names import look_up
from fdx.core.device import DeviceType, as_device
from fdx.core.dtypes import as_dtype
from fdx.errors import BadArgumentError, UnsupportedDeviceError, UnsupportedDTypeError

_TYPE_NAMES: dict[str, tuple[str | None, str | None, str | None]] = {
    # dtype: CUDA, HIP, Metal
    "bool": ("bool", "bool", "bool"),
    "int8": ("signed char", "signed char", "char"),
    "int16": ("short", "short", "short"),
    "int32": ("int", "int", "int"),
    "int64": ("long long", "long long", "long"),
    "uint8": ("unsigned char", "unsigned char", "uchar"),
    "uint16": ("unsigned short", "unsigned short", "ushort"),
    "uint32": ("unsigned int", "unsigned int", "uint"),
    "uint64": ("unsigned long long", "unsigned long long", "ulong"),
    "float16": ("__half", "__half", "half"),
    "float16x2": ("__half2", "__half2", "half2"),
    "bfloat16": ("__nv_bfloat16", "__hip_bfloat16", "bfloat"),
    "bfloat16x2": ("__nv_bfloat162", "__hip_bfloat162", "bfloat2"),
    "float32": ("float", "float", "float"),
    "float32x2": ("float2", "float2", "float2"),
    "float32x4": ("float4", "float4", "float4"),
    "float64": ("double", "double", None),
    "complex64": ("float2", "float2", "float2"),
    "complex128": ("double2", "double2", None),
    "float8_e4m3fn": ("__nv_fp8_e4m3", "__hip_fp8_e4m3", None),
    "float8_e5m2": ("__nv_fp8_e5m2", "__hip_fp8_e5m2", None),
    "float8_e4m3fnuz": (None, "__hip_fp8_e4m3_fnuz", None),
    "float8_e5m2fnuz": (None, "__hip_fp8_e5m2_fnuz", None),
    "float8_e8m0fnu": ("__nv_fp8_e8m0", None, None),
    # CUDA's single 4- and 6-bit floats take a byte each, so they would misread packed memory.
    "float4_e2m1fn_x2": ("__nv_fp4x2_e2m1", None, None),
}
_HEADER_STEMS = {"float16": "fp16", "bfloat16": "bf16", "float8": "fp8", "float4": "fp4"}
_HALVES = ("float16", "bfloat16")
_PAIRS = ("float16x2", "bfloat16x2")

_PREFIXED = "ceil cos exp exp2 floor log log10 log2 rint rsqrt sin sqrt tanh trunc"
_NO_HALF_FORM = "acos acosh asin asinh atan atanh cosh erf expm1 log1p sinh tan"
_HALF_FORMS: dict[str, tuple[str | None, str | None]] = {
    # function: for a half, for a pair; "{}" stands for the prefix
    **{name: ("{}" + name, "{}" + name) for name in _PREFIXED.split()},
    **dict.fromkeys(_NO_HALF_FORM.split(), (None, None)),
    "abs": ("__habs", "__habs2"),
    "isnan": ("__hisnan", "__hisnan2"),
    "isinf": ("__hisinf", None),
}
MATH_FUNCTIONS = tuple(sorted(_HALF_FORMS))
_NOT_IN_METAL = ("erf", "expm1", "log1p")
_NO_HALF_FORM_IN_HIP = ("tanh",)

_NAME = r"[A-Za-z_]\w*"
_OPERAND = re.compile(rf"{_NAME}(\[({_NAME}|\d+)\])*", re.ASCII)


class Target(Enum):
    """A dialect of C++ for GPU kernels, and how it spells types and maths functions.

    Examples:
        >>> target = fdx.capability.Target.of("cuda:0")
        >>> target.type_name("float16"), target.call("exp", "float16", "x[i]")
        ('__half', 'hexp(x[i])')
    """

    CUDA = "cuda"
    HIP = "hip"
    METAL = "metal"

    @classmethod
    def of(cls, device: object) -> "Target":
        """The dialect of kernels that work on a device's memory."""
        known = as_device(device)
        if known.device_type not in _TARGETS:
            raise UnsupportedDeviceError(
                f"{known} has no kernel dialect; use a CUDA, ROCm or Metal device"
            )
        return _TARGETS[known.device_type]

    @property
    def half_prefix(self) -> str:
        """What goes before a maths function's name for a 16-bit float."""
        return "" if self is Target.METAL else "h"

    @property
    def half2_prefix(self) -> str:
        """What goes before a maths function's name for a pair of 16-bit floats."""
        return "" if self is Target.METAL else "h2"

    def prefix(self, dtype: object) -> str:
        """What goes before a maths function's name for that dtype."""
        name = as_dtype(dtype).name
        return self.half_prefix if name in _HALVES else self.half2_prefix if name in _PAIRS else ""

    def type_name(self, dtype: object) -> str:
        """The C++ type with the dtype's size and bits."""
        name, column = as_dtype(dtype).name, list(Target).index(self)
        spellings = {key: text for key, row in _TYPE_NAMES.items() if (text := row[column])}
        if name not in spellings:
            raise UnsupportedDTypeError(
                f"{self.name} has no type for {name}; use one of {', '.join(spellings)}"
            )
        return spellings[name]

    def includes(self, *dtypes: object) -> str:
        """The lines that a source file needs before it uses those dtypes."""
        for dtype in dtypes:
            self.type_name(dtype)
        if self is Target.METAL:
            return "#include <metal_stdlib>\nusing namespace metal;\n"
        names = tuple(as_dtype(dtype).name for dtype in dtypes)
        stems = [s for start, s in _HEADER_STEMS.items() if any(n.startswith(start) for n in names)]
        if self is Target.HIP:
            return "".join(f"#include <hip/hip_{stem}.h>\n" for stem in ("runtime", *stems))
        return "".join(f"#include <cuda_{stem}.h>\n" for stem in stems)

    def function_name(self, function: str, dtype: object) -> str:
        """The maths function that takes the dtype as it is, such as hexp for exp of float16."""
        name = self._direct_form(function, as_dtype(dtype).name)
        if name is None:
            raise UnsupportedDTypeError(
                f"{self.name} has no {function} for {as_dtype(dtype)}; "
                "Target.call widens the operand to float"
            )
        return name

    def call(self, function: str, dtype: object, operand: str) -> str:
        """An expression for the function of a variable or an element, widened if need be."""
        if not (isinstance(operand, str) and _OPERAND.fullmatch(operand)):
            raise BadArgumentError(
                f"operand {operand!r} is not a variable or an element, such as x or x[i]"
            )
        name = as_dtype(dtype).name
        if direct := self._direct_form(function, name):
            return f"{direct}({operand})"
        wide = self.function_name(function, "float32")
        if self is Target.METAL:
            widened = f"{wide}(float{'2' if name in _PAIRS else ''}({operand}))"
            return widened if function.startswith("is") else f"{self.type_name(name)}({widened})"
        half = self.type_name(name.removesuffix("x2"))
        if name in _HALVES:
            return f"{half}({wide}(float({operand})))"
        lanes = (f"{half}(float({wide}(float({operand}.{lane}))))" for lane in "xy")
        return f"{self.type_name(name)}({', '.join(lanes)})"

    def _direct_form(self, function: str, dtype: str) -> str | None:
        """The function's name, or None if the operand must be widened first."""
        half_forms = look_up("maths function", function, _HALF_FORMS)
        self.type_name(dtype)
        if dtype not in (*_HALVES, *_PAIRS, "float32", "float64"):
            raise UnsupportedDTypeError(
                f"{self.name} has no {function} for {dtype}; convert the operand to float32"
            )
        if self is Target.METAL:
            if function in _NOT_IN_METAL:
                raise BadArgumentError(f"METAL has no function {function}, for any dtype")
            return None if dtype.startswith("bfloat") else function
        if not (prefix := self.prefix(dtype)):
            return "fabs" if function == "abs" else function
        if self is Target.HIP and function in _NO_HALF_FORM_IN_HIP:
            return None
        form = half_forms[dtype in _PAIRS]
        return form and form.format(prefix)


_TARGETS: dict[int, Target] = {
    DeviceType.CUDA: Target.CUDA,
    DeviceType.CUDA_HOST: Target.CUDA,
    DeviceType.CUDA_MANAGED: Target.CUDA,
    DeviceType.ROCM: Target.HIP,
    DeviceType.ROCM_HOST: Target.HIP,
    DeviceType.METAL: Target.METAL,
}
