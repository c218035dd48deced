"""The examples of trees, as a user would run them."""

import sys

import pytest
from support import ROOT, places, run_python

EXAMPLES = ROOT / "examples"


def test_checkpoint(torch, jax):
    pytest.importorskip("transformers")
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download("distilbert/distilgpt2", "config.json")
    except OSError:
        pytest.skip("needs distilgpt2, from the model hub")
    printed = run_python(EXAMPLES / "checkpoint.py", JAX_PLATFORMS="cpu")
    assert printed.splitlines()[-2:] == ["close in JAX: True", "equal in torch: True"]


@pytest.mark.parametrize("place", places("jax", "jax@cuda"))
def test_data_loader(place, torch):
    platforms = "cuda,cpu" if "@" in place else "cpu"
    assert run_python(EXAMPLES / "data_loader.py", JAX_PLATFORMS=platforms) == "[1.0, -2.0, 3.0]"


@pytest.mark.skipif(sys.platform != "linux", reason="fdx.share needs Linux")
@pytest.mark.parametrize("place", places("torch", "torch@cuda"))
def test_weight_updates(place):
    hidden = {} if "@" in place else {"CUDA_VISIBLE_DEVICES": ""}
    assert run_python(EXAMPLES / "weight_updates.py", **hidden).split() == ["True"] * 3
