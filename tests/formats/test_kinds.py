"""A kind is one row of kinds.h, and an incomplete row does not build."""

import shutil
import subprocess

import pytest
from support import ROOT

ROW = "X(NEW, 99, 32, 34, 0, fdx_half_at(b), 0, fdx_bytes(FDX_RUN, 2))"


@pytest.mark.parametrize(
    ("row", "builds"),
    [
        (ROW, True),
        (ROW.replace("fdx_bytes", "fdx_unwritten"), False),
        (ROW.replace(" 34,", ""), False),
    ],
)
def test_a_new_row(tmp_path, row, builds):
    for header in (ROOT / "fdx" / "formats").rglob("*.h"):
        shutil.copy(header, tmp_path)
    table, head = tmp_path / "kinds.h", "#define FDX_BLOCK_KINDS(X)"
    table.write_text(table.read_text().replace(head, f"{head} {row}"))
    flags = ["-fsyntax-only", "-Werror=implicit-function-declaration", "-xc"]
    result = subprocess.run(["cc", *flags, tmp_path / "cpu_loops.h"], capture_output=True)
    assert (result.returncode == 0) == builds, result.stderr
