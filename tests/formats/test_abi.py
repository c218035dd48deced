"""The C, Cython and ctypes declarations of FDX v1, against the layout that the format fixes."""

import ctypes
import subprocess
from pathlib import Path

import pytest
from support import ROOT, run_python

from fdx.formats import codes, sidecar_structs


def read_layout():
    sizes, fields, constants = {}, {}, {}
    struct = None
    for word in Path(__file__).with_name("layout.txt").read_text().partition("\n")[2].split():
        name, value = word.split("=")
        if name.startswith("FDX_"):
            constants[name] = int(value)
        elif name.startswith("FDX"):
            struct, sizes[name] = name, int(value)
        else:
            fields[struct, name] = tuple(map(int, value.split(":")))
    return sizes, fields, constants


SIZES, FIELDS, CONSTANTS = read_layout()
PREFIXES = {
    "FLAG": codes.Flag, "TOKEN": codes.Token, "QUANT": codes.Family, "GGML": codes.Ggml,
    "DTYPE": codes.Element, "PACKING": codes.Packing, "PACK_ORDER": codes.PackOrder,
    "SCALE_GRAN": codes.Granularity, "SCALE_PLACEMENT": codes.Placement, "OPERAND": codes.Operand,
    "BUFFER_ROLE": codes.Role, "EXTENT": codes.ExtentKind, "SCOPE": codes.Scope,
    "TIER": codes.Tier, "STORAGE": codes.Storage,
}  # fmt: skip


@pytest.mark.parametrize("compiler", [["cc", "-std=c99", "-xc"], ["c++", "-std=c++11", "-xc++"]])
def test_header(compiler):
    assert SIZES["FDXSidecar"] == 1376 and len(SIZES) == 15
    facts = [(f"sizeof({struct})", size) for struct, size in SIZES.items()] + [*CONSTANTS.items()]
    logical = {
        ("FDXLogical", name): (field.offset, field.size)
        for name, _ in sidecar_structs.FDXLogical._fields_
        for field in [getattr(sidecar_structs.FDXLogical, name)]
    }
    for (struct, name), (offset, size) in (FIELDS | logical).items():
        facts += [
            (f"offsetof({struct}, {name})", offset),
            (f"sizeof((({struct}*)0)->{name})", size),
        ]
    for prefix, kind in PREFIXES.items():
        for name, value in kind.__members__.items():
            if name not in ("ALL", "F8E5M2"):
                spelled = name.replace("_K", "K") if prefix == "GGML" else name
                facts.append((f"FDX_{prefix}_{spelled}", int(value)))
    facts += [("offsetof(FDXContext, sidecar)", 8), ("FDX_MAGIC", codes.MAGIC)]
    source = '#include <stddef.h>\n#include "fdx.h"\n' + "".join(
        f"typedef char fact{n}[{code} == {value} ? 1 : -1];\n"
        for n, (code, value) in enumerate(facts)
    )
    flags = ["-Wall", "-Werror", "-pedantic", "-fsyntax-only", f"-I{ROOT / 'include'}", "-"]
    subprocess.run(compiler + flags, input=source, text=True, check=True)


def test_ctypes():
    assert {name: ctypes.sizeof(getattr(sidecar_structs, name)) for name in SIZES} == SIZES
    for (struct, name), expected in FIELDS.items():
        field = getattr(getattr(sidecar_structs, struct), name)
        assert (field.offset, field.size) == expected, (struct, name)


def test_cython(tmp_path):
    lines = ["from fdx.abi cimport sidecar as abi", "def measure():"]
    lines += [f"    cdef abi.{struct} a{struct}" for struct in SIZES] + ["    found = []"]
    for n, (struct, name) in enumerate(FIELDS):
        # The temporary has the declared type, so C rejects a declaration that differs.
        lines += [f"    p{n} = &a{struct}.{name}"]
        lines += [f"    found.append((<char*>p{n} - <char*>&a{struct}, sizeof(p{n}[0])))"]
    lines += [f"    return found + [{', '.join(f'abi.{name}' for name in CONSTANTS)}]"]
    (tmp_path / "declared.pyx").write_text("\n".join(lines) + "\n")
    flags = f"-O0 -Werror=incompatible-pointer-types -I{ROOT / 'include'}"
    run_python("-m", "Cython.Build.Cythonize", "-3i", tmp_path / "declared.pyx", CFLAGS=flags)
    script = "import declared; print(declared.measure())"
    found = run_python("-c", f"import sys; sys.path.append({str(tmp_path)!r}); {script}")
    assert found == str([*FIELDS.values(), *CONSTANTS.values()])
