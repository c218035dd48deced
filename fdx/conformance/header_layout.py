"""The layout of the DLPack structs, and how another project's dlpack.h differs from it."""

import ctypes
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from fdx.conformance import structs
from fdx.core.device import DeviceType
from fdx.core.dtypes import FLOAT8_NAMES

STRUCTS: tuple[Any, ...] = (
    structs.DLPackVersion,
    structs.DLDevice,
    structs.DLDataType,
    structs.DLTensor,
    structs.DLManagedTensor,
    structs.DLManagedTensorVersioned,
    structs.DLPackExchangeAPIHeader,
    structs.DLPackExchangeAPI,
)
_DEVICES = (  # Those of DLPack 1.3. DeviceType goes on with 1.4's.
    *("CPU", "CUDA", "CUDAHost", "OpenCL", "Vulkan", "Metal", "VPI", "ROCM", "ROCMHost"),
    *("ExtDev", "CUDAManaged", "OneAPI", "WebGPU", "Hexagon", "MAIA", "Trn"),
)
_CODES = (
    *("Int", "UInt", "Float", "OpaqueHandle", "Bfloat", "Complex", "Bool"),
    *(name.capitalize() for name in FLOAT8_NAMES),
    *("Float6_e2m3fn", "Float6_e3m2fn", "Float4_e2m1fn"),
)
CONSTANTS = {
    "DLPACK_MAJOR_VERSION": structs.VERSION[0],
    "DLPACK_MINOR_VERSION": structs.VERSION[1],
    "DLPACK_FLAG_BITMASK_READ_ONLY": structs.READ_ONLY,
    "DLPACK_FLAG_BITMASK_IS_COPIED": structs.IS_COPIED,
    "DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED": structs.IS_PADDED,
    **{f"kDL{name}": int(kind) for name, kind in zip(_DEVICES, DeviceType, strict=False)},
    **{f"kDL{name}": code for code, name in enumerate(_CODES)},
}


class HeaderError(Exception):
    """The header cannot be measured."""


class Fact(NamedTuple):
    expression: str
    """In C."""
    value: int | None
    struct: str | None = None
    """For a field, the name of the fact that is its struct's size."""


class Difference(NamedTuple):
    """A value is None on the side that lacks the name."""

    name: str
    ours: int | None
    theirs: int | None
    breaking: bool
    """False for what an older or a newer minor version may lack or add."""

    def __str__(self) -> str:
        theirs, ours = ("absent" if value is None else value for value in (self.theirs, self.ours))
        kind = "BREAKS" if self.breaking else "compatible"
        return f"{kind:<11}{self.name}: {theirs} in the header, {ours} in DLPack 1.3"


def layouts() -> dict[str, dict[str, Any]]:
    return {
        kind.__name__: {
            "size": ctypes.sizeof(kind),
            "alignment": ctypes.alignment(kind),
            "fields": {
                name: {"offset": getattr(kind, name).offset, "size": getattr(kind, name).size}
                for name, _ in kind._fields_
            },
        }
        for kind in STRUCTS
    }


def layout_lines() -> Iterator[str]:
    for struct, layout in layouts().items():
        yield f"{struct}: {layout['size']} bytes, aligned to {layout['alignment']}"
        yield "  offset  size  field"
        for name, place in layout["fields"].items():
            yield f"  {place['offset']:>6}  {place['size']:>4}  {name}"
        yield ""


def _facts() -> dict[str, Fact]:
    facts = {name: Fact(name, value) for name, value in CONSTANTS.items()}
    for struct, layout in layouts().items():
        whole = f"size of {struct}"
        facts[whole] = Fact(f"sizeof({struct})", layout["size"])
        for name, place in layout["fields"].items():
            offset, size = f"offsetof({struct}, {name})", f"sizeof((({struct} *)0)->{name})"
            facts[f"offset of {struct}.{name}"] = Fact(offset, place["offset"], whole)
            facts[f"size of {struct}.{name}"] = Fact(size, place["size"], whole)
    return facts


def compare(header: str | os.PathLike[str]) -> list[Difference]:
    """Compile the header with $CC, as C or else as C++, and list what differs."""
    path, facts = Path(header).resolve(), _facts()
    for name in re.findall(r"\b(?:kDL|DLPACK_FLAG_)\w+", path.read_text(errors="replace")):
        facts.setdefault(name, Fact(name, None))
    found = _measure(path, {name: fact.expression for name, fact in facts.items()})
    if "size of DLTensor" not in found:
        raise HeaderError(f"{header} does not define DLTensor, so it is not a dlpack.h")
    differences = []
    for name, (_, ours, struct) in facts.items():
        theirs = found.get(name)
        if theirs != ours and (struct is None or struct in found):
            changed = None not in (ours, theirs) and name != "DLPACK_MINOR_VERSION"
            differences.append(Difference(name, ours, theirs, changed or struct is not None))
    return differences


def _measure(header: Path, expressions: dict[str, str]) -> dict[str, int]:
    """The value of each expression that compiles."""
    with tempfile.TemporaryDirectory() as folder:
        program, names = Path(folder, "measure"), list(expressions)
        language = "c++" if _compile(header, "c", [], program) else "c"
        while errors := _compile(header, language, [expressions[n] for n in names], program):
            absent = {names[int(line) - 1] for line in re.findall(r"fdx-fact:(\d+)", errors)}
            if not absent or _compile(header, language, [], program):
                raise HeaderError(f"{header} does not compile:\n{errors[:2000].rstrip()}")
            names = [name for name in names if name not in absent]
        output = subprocess.run([program], capture_output=True, text=True, check=True).stdout
    return dict(zip(names, map(int, output.split()), strict=True))


def _compile(header: Path, language: str, expressions: list[str], program: Path) -> str:
    """The compiler's errors. Each expression has a line to itself, which the errors then name."""
    lines = "".join(f'printf("%lld\\n", (long long)({code}));\n' for code in expressions)
    source = (
        "#include <stddef.h>\n#include <stdio.h>\nint main(void) {\n"
        f'#line 1 "fdx-fact"\n{lines}#line 1 "fdx-end"\nreturn 0; }}\n'
    )
    compiler = shlex.split(os.environ.get("CC") or "cc")
    options = ["-w", "-I", str(header.parent.parent), "-include", str(header), "-x", language]
    try:
        result = subprocess.run(
            [*compiler, *options, "-", "-o", str(program)],
            input=source,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except FileNotFoundError:
        raise HeaderError(f"there is no compiler {compiler[0]!r}; set CC to gcc or clang") from None
    return (result.stderr or "the compiler failed") if result.returncode else ""
