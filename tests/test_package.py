"""The command, the import, and the public fallbacks."""

import json

import numpy as np
from support import PLACES, ROOT, run_python, run_script

from fdx.commands import matrix
from fdx.commands.main import main

WITHOUT_FRAMEWORKS = "import sys; sys.modules.update(torch=None, jax=None, cupy=None, cuda=None)\n"


def test_import_loads_nothing_optional():
    script = """
        import sys
        before = set(sys.modules)  # cuda-bindings 12 loads itself at start-up.
        import fdx
        loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
        print(sorted({"torch", "jax", "cupy", "cuda", "ml_dtypes", "pyarrow"} & loaded))
    """
    assert run_script(script) == "[]"


def test_matrix_works_with_numpy_alone():
    output = run_script(
        WITHOUT_FRAMEWORKS + "from fdx.commands.main import main; sys.exit(main(['matrix']))"
    )
    assert "numpy -> fdx" in output and "torch" not in output
    assert output.endswith("0 copied, 0 refused, 0 WRONG")


def test_matrix_as_json(torch, jax):
    output = run_python("-m", "fdx", "matrix", "--json", "--dtype", "BFloat16", "--dtype", "int64")
    cells = {(c["source"], c["target"], c["dtype"]): c for c in json.loads(output)}
    assert {source for source, _, _ in cells} == set(PLACES)
    assert cells["torch", "numpy", "int64"]["own_ns"] > 0
    if np.lib.NumpyVersion(np.__version__) < "2.5.0":  # Later ones may import bfloat16.
        assert cells["torch", "numpy", "bfloat16"]["own_route"] is None
    assert cells["numpy", "torch", "bfloat16"]["outcome"] == "shared"
    assert cells["jax", "torch", "bfloat16"]["outcome"] == "copied"
    assert cells["numpy", "jax", "int64"]["outcome"] == "refused"


def test_matrix_notices_wrong_values(monkeypatch, capsys):
    monkeypatch.setattr(matrix.calls, "from_dlpack", lambda array: array[1:])
    monkeypatch.setattr(matrix.samples, "installed_places", lambda: ["numpy"])
    assert main(["matrix", "--dtype", "int8"]) == 1
    assert "the values changed" in capsys.readouterr().out


def test_public_routes_give_the_same_results(torch):
    files = [ROOT / "tests" / "exchange" / f"test_{name}.py" for name in ("torch", "jax", "values")]
    options = ["-q", "-p", "no:cacheprovider", "-m", "not gpu", "-k", "not random and not large"]
    assert " passed" in run_python("-m", "pytest", *options, *files, FDX_SHORTCUTS="0")
