"""include/dlpack.h and its Cython and ctypes declarations, against the header that torch ships."""

import ctypes
import os
import re
import subprocess
from pathlib import Path

import pytest
from support import ROOT, run_python

from fdx.conformance import structs

OURS = ROOT / "include" / "dlpack.h"


@pytest.fixture(scope="module")
def upstream():
    torch = pytest.importorskip("torch", minversion="2.10")
    return Path(torch.__file__).parent / "include" / "ATen" / "dlpack.h"


@pytest.fixture(scope="module")
def names(upstream):
    """Every constant, and every struct with its fields, that the upstream header declares."""
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", upstream.read_text(), flags=re.S)
    constants = re.findall(r"\b(kDL\w+) =", text)
    constants += re.findall(r"#define (DLPACK_(?:FLAG\w+|M\w+_VERSION))", text)
    fields = {
        name: [
            (re.search(r"\(\*(\w+)\)", line) or re.search(r"(\w+)\s*$", line))[1]
            for line in body.split(";")[:-1]
        ]
        for body, name in re.findall(r"typedef struct \w*\s*{(.*?)}\s*(\w+);", text, flags=re.S)
    }
    assert len(constants) >= 39 and len(fields) == 8
    return constants, fields


def measure(folder, names, headers, language):
    constants, fields = names
    facts = {name: name for name in constants}
    for struct, members in fields.items():
        facts[struct] = f"sizeof({struct})"
        for member in members:
            facts[f"{struct}.{member}@"] = f"offsetof({struct}, {member})"
            facts[f"{struct}.{member}"] = f"sizeof((({struct} *)0)->{member})"
    source = folder / f"measure.{language}"
    source.write_text(
        "".join(f'#include "{header}"\n' for header in headers)
        + "#include <stdio.h>\nint main(void) {\n"
        + "".join(f'printf("{name} %ld\\n", (long)({code}));\n' for name, code in facts.items())
        + "return 0; }\n"
    )
    compiler = ["cc", "-std=c99"] if language == "c" else ["c++", "-std=c++11"]
    program = folder / "measure"
    subprocess.run([*compiler, "-Wall", "-Werror", "-pedantic", source, "-o", program], check=True)
    lines = subprocess.run([program], check=True, capture_output=True, text=True).stdout
    return {name: int(value) for name, value in map(str.split, lines.splitlines())}


@pytest.fixture(scope="module")
def expected(tmp_path_factory, names, upstream):
    return measure(tmp_path_factory.mktemp("upstream"), names, [upstream], "c")


@pytest.mark.parametrize("language", ["c", "cpp"])
@pytest.mark.parametrize("order", ["alone", "first", "second"])
def test_header_matches_upstream(tmp_path, names, upstream, expected, language, order):
    headers = {"alone": [OURS], "first": [OURS, upstream], "second": [upstream, OURS]}[order]
    assert measure(tmp_path, names, headers, language) == expected


def test_known_sizes(expected):
    kinds = ["DLDevice", "DLDataType", "DLPackVersion", "DLTensor", "DLManagedTensorVersioned"]
    assert [expected[kind] for kind in kinds] == [8, 4, 8, 48, 80]


def test_function_types_match_upstream(tmp_path, upstream):
    """C11 allows a typedef to be repeated only with the same type."""
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", upstream.read_text(), flags=re.S)
    typedefs = re.findall(r"typedef int \(\*.*?\);", text, flags=re.S)
    assert len(typedefs) == 5
    (tmp_path / "again.c").write_text(f'#include "{OURS}"\n' + "\n".join(typedefs))
    subprocess.run(["cc", "-std=c11", "-fsyntax-only", tmp_path / "again.c"], check=True)


def test_ctypes_structs_match_upstream(names, expected):
    for struct, members in names[1].items():
        kind = getattr(structs, struct)
        assert ctypes.sizeof(kind) == expected[struct]
        for member in members:
            field, key = getattr(kind, member), f"{struct}.{member}"
            assert (field.offset, field.size) == (expected[f"{key}@"], expected[key])


def test_cython_declarations_match_upstream(tmp_path, names, expected):
    constants, fields = names
    lines = ["from fdx.abi cimport dlpack as dl", "facts = {}"]
    lines += [f"facts['{name}'] = <long>dl.{name}" for name in constants]
    for struct, members in fields.items():
        lines += [f"cdef dl.{struct} a{struct}", f"facts['{struct}'] = sizeof(dl.{struct})"]
        for member in members:
            place, key = f"a{struct}.{member}", f"{struct}.{member}"
            lines += [f"facts['{key}@'] = <char*>&{place} - <char*>&a{struct}"]
            # The temporary has the declared type, so C rejects a declaration that differs.
            lines += [f"def size_{struct}_{member}():\n    p = &{place}\n    return sizeof(p[0])"]
            lines += [f"facts['{key}'] = size_{struct}_{member}()"]
    (tmp_path / "declared.pyx").write_text("\n".join(lines) + "\n")
    flags = f"-O0 -Werror=incompatible-pointer-types -I{ROOT / 'include'}"
    run_python("-m", "Cython.Build.Cythonize", "-3i", tmp_path / "declared.pyx", CFLAGS=flags)
    script = f"import sys; sys.path.append({os.fspath(tmp_path)!r}); import declared"
    assert run_python("-c", f"{script}; print(sorted(declared.facts.items()))") == str(
        sorted(expected.items())
    )
