"""Each input that tools/fuzz.py has found a fault with, and a moment of the fuzzer itself."""

import json
from zlib import crc32

import numpy as np
import pytest
from described_samples import described
from support import ROOT, run_script

import fdx
from fdx import errors, formats
from fdx.conformance.synthetic import SyntheticProducer
from fdx.sharing import StoredFormError, stored


def load(text, buffers):
    return stored.load(1, text, crc32(text.encode()), *buffers)


def test_the_lowest_extent():
    """The check overflowed, which only tools/sanitize shows."""
    producer = SyntheticProducer(np.ones(1), shape=[-(2**63)], strides=[1])
    with pytest.raises(errors.MalformedTensorError, match="negative"):
        fdx.from_dlpack(producer)


@pytest.mark.parametrize(("data", "stride"), [(64, -100), (2**64 - 64, 100)])
def test_rocm_host_memory_that_leaves_the_address_space(data, stride):
    producer = SyntheticProducer(np.ones(2), data=data, strides=[stride], device=(11, 0))
    assert "data-unreadable" in [found.rule for found in fdx.validate(producer).findings]


def test_an_empty_described_tensor_comes_back_from_its_capsule():
    tensor = formats.annotate(np.ones((4, 0), "f4"), session_id=5)
    assert fdx.from_dlpack(tensor.export(accept="all")).sidecar == tensor.sidecar


@pytest.mark.parametrize(
    "edit",
    [
        {"values": [[1, 2, 3]]},
        {"symbol_ids": 1},
        {"symbol_ids": {"length": {}}},
        {"tiling": {"tile_shape": {"": 0}}},
        {"tiling": {"tile_shape": "x"}},
    ],
    ids=str,
)
def test_a_malformed_description(edit):
    sidecar = described()["symbolic"].sidecar
    with pytest.raises(errors.BadArgumentError, match="malformed"):
        formats.rebuild(sidecar.description() | edit, sidecar.arrays)


def test_a_stored_description_of_endless_depth():
    with pytest.raises(StoredFormError, match="corrupt"):
        load("[" * 200_000, [])


def test_a_stored_description_with_a_dtype_that_fdx_cannot_decode_to():
    _, text, _, *buffers = described()["ggml"].__reduce_ex__(4)[1]
    record = json.loads(text)
    record["sidecar"]["logical"]["dtype"] = "uint8"
    with pytest.raises(StoredFormError, match="uint8"):
        load(json.dumps(record), buffers)


def test_an_empty_tensor_without_an_address_goes_to_arrow():
    """PyArrow aborted the process."""
    pytest.importorskip("pyarrow")
    script = """
        import fdx
        for shape in (0, (0, 3), (3, 0)):
            print(len(fdx.to(fdx.from_pointer(0, shape, "float32", owner=None), "pyarrow")))
    """
    assert run_script(script).split() == ["0", "0", "3"]


@pytest.mark.parametrize(
    ("method", "settings", "culprit"),
    [
        ({}, {}, "quant_method"),
        ("gptq", {"bits": "4"}, "bits"),
        ("gptq", {"group_size": 0.5}, "group_size"),
        ("awq", {"q_group_size": {}}, "q_group_size"),
        ("fp8", {"weight_block_size": 0.5}, "weight_block_size"),
        ("fp8", {"weight_block_size": [[], 4]}, "weight_block_size"),
        ("compressed-tensors", {"config_groups": 1}, "config_groups"),
        ("compressed-tensors", {"config_groups": {"first": "x"}}, "first"),
        ("compressed-tensors", {"config_groups": {"first": {"weights": 0.5}}}, "weights"),
        ("compressed-tensors", {"config_groups": {"0": {"weights": {"group_size": []}}}}, "size"),
        ("compressed-tensors", {"sparsity_config": "x"}, "sparsity_config"),
    ],
    ids=str,
)
def test_a_setting_of_the_wrong_type(method, settings, culprit):
    state = dict.fromkeys(["qweight", "qzeros", "scales", "weight_scale"], np.ones((1, 8), "i4"))
    with pytest.raises(errors.BadArgumentError, match=f"{culprit} in quantization_config"):
        formats.checkpoint(state, {"quant_method": method, **settings})


@pytest.mark.parametrize("shape", [[[[1, 8]], [[1, 8]]], [], 8, [1, np.nan]], ids=str)
def test_a_weight_shape_that_is_not_two_integers(shape):
    state = {"weight_packed": np.ones((1, 1), "i4"), "weight_scale": np.ones((1, 1), "f4")}
    state["weight_shape"] = np.array(shape)
    with pytest.raises(errors.HiddenMeaningError, match="a packed weight of the shape"):
        formats.checkpoint(state, {"quant_method": "compressed-tensors"})


@pytest.mark.parametrize("target", ["decoders", "arrow", "stored", "formats", "capsules"])
def test_seeded_inputs(target):
    """Without libFuzzer, but with the compiler and the sanitizers of the build under test."""
    needs = {"decoders": "gguf", "formats": "gguf", "arrow": "pyarrow"}
    pytest.importorskip(needs.get(target, "numpy"))
    script = f"""
        import random, sys
        sys.path.append({str(ROOT / "tools")!r})
        from fuzzing.choices import Choices
        from fuzzing.{target} import try_input
        print(sum(try_input(Choices(random.Random(seed).randbytes(99))) for seed in range(500)))
    """
    assert 50 < int(run_script(script)) < 500
