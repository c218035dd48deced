"""The stubs match the compiled modules, and tell a user's type checker what comes back."""

import pytest
from support import ROOT, run_python

pytest.importorskip("mypy")

# Users see what these define, so their stubs must be whole. Others declare what Python code uses.
PUBLIC = [
    *(f"fdx.core.{name}" for name in ("dtypes", "tensor")),
    *(f"fdx.exchange.{name}" for name in ("calls", "creation", "origins", "planning")),
    "fdx.kernels.signature",
]
ALLOWED = r"""
.*\.(__pyx_capi__|__test__)  # Cython's own.
fdx\.core\.tensor\.Tensor\.__buffer__  # Python shows this slot as a method from 3.12.
fdx\.core\.dtypes\.DType\.__init__  # It only raises.
fdx\.kernels\.signature\.Parameter  # Internal: a Cython class cannot be hidden.
"""


def stubbed_modules():
    """Only the compiled modules that Python code imports have a stub."""
    for stub in sorted((ROOT / "fdx").rglob("*.pyi")):
        yield ".".join(stub.relative_to(ROOT).with_suffix("").parts)


@pytest.mark.parametrize(
    "arguments",
    [PUBLIC, [*stubbed_modules(), "--ignore-missing-stub"]],
    ids=["public", "internal"],
)
def test_the_stubs_match_the_modules(arguments, tmp_path):
    allowlist = tmp_path / "allowlist.txt"
    allowlist.write_text(ALLOWED)
    options = ["--allowlist", allowlist, "--ignore-unused-allowlist", "--concise"]
    options += ["--mypy-config-file", ROOT / "pyproject.toml"]
    run_python("-m", "mypy.stubtest", *options, *arguments)


def test_a_users_mypy_sees_the_type_of_each_result(torch, tmp_path, monkeypatch):
    (tmp_path / "user.py").write_text(
        "import fdx, torch\n"
        "reveal_type(fdx.to_torch(b''))\n"
        "reveal_type(fdx.to_like(b'', torch.ones(1)))\n"
        "reveal_type(fdx.from_dlpack(b''))\n"
        "reveal_type(fdx.to_numpy(b''))\n"
    )
    monkeypatch.chdir(tmp_path)  # Away from this project's settings, which skip torch.
    lines = run_python("-m", "mypy", "--strict", "user.py").splitlines()
    found = [line.split('"')[1].partition("[")[0] for line in lines if "Revealed type" in line]
    assert found == [*["torch._tensor.Tensor"] * 2, "fdx.core.tensor.Tensor", "numpy.ndarray"]
