"""The command, the import, and the public fallbacks."""

import json

import numpy as np
import pytest
from support import ROOT, run_python, run_script

import fdx
from fdx.commands import matrix
from fdx.commands.main import main
from fdx.conformance.samples import installed_places

OPTIONAL = ["torch", "jax", "cupy", "cuda", "pyarrow", "tensorflow", "mlx", "warp", "numba"]
WITHOUT_FRAMEWORKS = f"import sys; sys.modules.update(dict.fromkeys({OPTIONAL}))\n"


def test_import_loads_nothing_optional():
    script = """
        import sys
        before = set(sys.modules)  # cuda-bindings 12 loads itself at start-up.
        import fdx
        loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
        print(sorted({"torch", "jax", "cupy", "cuda", "ml_dtypes", "pyarrow", "pandas"} & loaded))
    """
    assert run_script(script) == "[]"


def test_matrix_works_with_numpy_alone():
    output = run_script(
        WITHOUT_FRAMEWORKS
        + "from fdx.commands.main import main; sys.exit(main(['matrix', '--list']))"
    )
    assert "numpy -> fdx" in output and "torch" not in output
    assert output.endswith("0 copied, 0 refused, 0 WRONG")


def test_matrix_as_json(torch, jax):
    output = run_python("-m", "fdx", "matrix", "--json", "--dtype", "BFloat16", "--dtype", "int64")
    cells = {(c["source"], c["target"], c["dtype"]): c for c in json.loads(output)}
    assert {source for source, _, _ in cells} == set(installed_places(every_library=True))
    assert cells["torch", "numpy", "int64"]["own_ns"] > 0
    if np.lib.NumpyVersion(np.__version__) < "2.5.0":  # Later ones may import bfloat16.
        assert cells["torch", "numpy", "bfloat16"]["own_route"] is None
    assert cells["numpy", "torch", "bfloat16"]["outcome"] == "shared"
    assert cells["numpy", "jax", "bfloat16"]["outcome"] == "copied"
    assert cells["numpy", "jax", "int64"]["outcome"] == "refused"


def test_matrix_notices_wrong_values(monkeypatch, capsys):
    monkeypatch.setattr(matrix.calls, "from_dlpack", lambda array: array[1:])
    monkeypatch.setattr(matrix.samples, "installed_places", lambda every_library: ["numpy"])
    assert main(["matrix", "--dtype", "int8"]) == 1
    assert "the values changed" in capsys.readouterr().out


def test_public_routes_give_the_same_results(torch):
    files = [ROOT / "tests" / "exchange" / f"test_{name}.py" for name in ("torch", "jax", "values")]
    options = ["-q", "-p", "no:cacheprovider", "-m", "not gpu", "-k", "not random and not large"]
    assert " passed" in run_python("-m", "pytest", *options, *files, FDX_SHORTCUTS="0")


def test_matrix_fits_one_screen_and_warns_of_nothing(torch, jax):
    lines = run_python("-W", "error::RuntimeWarning", "-m", "fdx", "matrix").splitlines()
    assert len(lines) < 20 and max(map(len, lines)) <= 132
    assert lines[0].split()[3:] == [*sorted(lines[0].split()[3:-1]), "fdx"]


def test_doctor_and_matrix_say_why_a_shortcut_is_off(torch):
    found = json.loads(run_python("-m", "fdx", "doctor", "--json", FDX_SHORTCUTS="0"))
    assert found["versions"]["torch"] == torch.__version__
    assert found["shortcuts"]["torch tensors"] == {"on": False, "reason": "FDX_SHORTCUTS is 0"}
    assert len(found["cuda"]["gpus"]) == len(fdx.devices())
    output = run_python("-m", "fdx", "matrix", "--dtype", "int8", FDX_SHORTCUTS="0")
    assert "The shortcut for torch tensors is off: FDX_SHORTCUTS is 0." in output


@pytest.mark.parametrize("library", ["torch", "jaxlib"])
def test_a_release_that_was_never_tested_gets_the_public_routes(torch, jax, library):
    script = f"""
        import {library}, numpy as np, torch, jax, fdx
        from fdx.commands.main import main
        {library}.__version__ = type({library}.__version__)("9.1.0")
        assert fdx.to_numpy(fdx.to_jax(fdx.to_torch(np.ones(2, "f4")))).sum() == 2
        main(["doctor"])
    """
    assert ", not 9.1.0" in run_script(script, FDX_SHORTCUTS="1")
