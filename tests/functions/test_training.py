"""The two examples, each of which compares its loss curve with a twin's."""

import re
import runpy

import pytest
from support import ROOT


@pytest.mark.parametrize("name", ["jax_solver_in_torch", "torch_module_in_jax"])
def test_an_example_trains_like_its_twin(torch, jax, capsys, name):
    precision = jax.config.jax_default_matmul_precision
    try:
        runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    finally:
        jax.config.update("jax_default_matmul_precision", precision)
    first, last = map(float, re.findall(r"\d\.\d+", capsys.readouterr().out))
    assert last < first / 4
