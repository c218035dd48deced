"""Whatever a program does after a conversion, each array shows the values of a plain model."""

from pathlib import Path

import pytest
from support import POISON, run_python

SCRIPT = Path(__file__).with_name("sharing_model.py")


@pytest.mark.parametrize("shortcuts", ["1", "0"])
def test_on_the_cpu(torch, jax, shortcuts):
    if shortcuts == "0" and not hasattr(torch.UntypedStorage, "_swap_data_ptr_"):
        pytest.skip("this torch has no public way to take over a storage's bytes")
    environment = {**POISON, "FDX_SHORTCUTS": shortcuts, "JAX_PLATFORMS": "cpu"}
    output = run_python(SCRIPT, "cpu", 0, 200, **environment)
    assert output == "200 programs agree with the model"


@pytest.mark.gpu
def test_on_a_gpu_whose_streams_are_late(jax):
    assert run_python(SCRIPT, "cuda", 0, 150) == "150 programs agree with the model"
