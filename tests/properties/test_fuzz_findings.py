"""Each input that tools/fuzz.py has found a fault with, and a moment of the fuzzer itself."""

import json
import re
import sys
from zlib import crc32

import numpy as np
import pytest
from described_samples import described
from support import ROOT, run_python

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


@pytest.mark.skipif(sys.platform != "linux", reason="the fuzzer needs Linux")
def test_the_fuzzer_runs():
    printed = run_python(ROOT / "tools" / "fuzz.py", "--seconds=1")
    assert len(re.findall(r"\w+: [1-9]\d* inputs, \d+ accepted, 0 findings", printed)) == 3
