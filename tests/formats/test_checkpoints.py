"""Checkpoint layouts, against packers written from their definitions and against their owners."""

import ml_dtypes
import numpy as np
import pytest

import fdx
from fdx import formats
from fdx.errors import BadArgumentError, HiddenMeaningError
from fdx.formats import errors

RANDOM = np.random.default_rng(0)


def pack(codes, bits, axis, order=None):
    """Codes along an axis in int32 words, the first in the lowest bits."""
    each = 32 // bits
    codes = np.moveaxis(codes, axis, -1)
    codes = np.pad(codes, ((0, 0), (0, -codes.shape[1] % each))).reshape(len(codes), -1, each)
    words = (codes[..., order or list(range(each))] << np.arange(0, 32, bits)).sum(-1)
    return np.ascontiguousarray(np.moveaxis(words, -1, axis).astype("u4").view("i4"))


def layer(bits=4, inputs=80, outputs=24, group=32, shuffled=False, dtype="f2"):
    """Codes, zero points and scales, all with outputs first; each input's group; the weight."""
    groups = np.arange(inputs, dtype="i4") // group
    groups = RANDOM.permutation(groups) if shuffled else groups
    codes = RANDOM.integers(0, 2**bits, (outputs, inputs))
    zeros = RANDOM.integers(0, 2**bits, (outputs, groups.max() + 1))
    scales = RANDOM.standard_normal(zeros.shape).astype(dtype)
    weight = (
        ((codes - zeros[:, groups]) * scales[:, groups].astype("f8")).astype("f4").astype(dtype)
    )
    return codes, zeros, scales, groups, weight


def check(tensor, expected, data):
    found = fdx.to_numpy(tensor)
    assert found.dtype == expected.dtype and np.array_equal(found, expected)
    assert tensor.base.data_ptr == data.ctypes.data and formats.findings(tensor) == []


SIZES = [(80, 24, 32), (64, 8, 64), (1096, 1048, 128), (8200, 8, 8)]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("bits", [4, 8])
def test_gptq(bits, shuffled, size):
    codes, zeros, scales, groups, weight = layer(bits, *size, shuffled)
    qweight, qzeros = pack(codes.T, bits, 0), pack(zeros.T, bits, 1)
    ones = pack(np.ones((1, 8), int), bits, 1)[0, 0]
    for name, stored in (("gptq_v2", qzeros), ("gptq", qzeros - ones)):
        options = {"checkpoint_format": name, "group_size": size[2]}
        g_idx = groups if shuffled else None
        check(formats.gptq(qweight, scales.T.copy(), stored, g_idx, **options), weight, qweight)


@pytest.mark.parametrize("dtype", ["f2", "f4", ml_dtypes.bfloat16])
@pytest.mark.parametrize("size", SIZES)
def test_awq(size, dtype):
    codes, zeros, scales, _, weight = layer(4, *size, dtype=dtype)
    qweight, qzeros = (pack(part.T, 4, 1, [0, 2, 4, 6, 1, 3, 5, 7]) for part in (codes, zeros))
    state = {"a.qweight": qweight, "a.qzeros": qzeros, "a.scales": scales.T.copy()}
    config = {"quant_method": "awq", "bits": 4, "group_size": size[2], "version": "GEMM"}
    found = formats.checkpoint(state, config)
    assert list(found) == ["a.weight"]
    check(found["a.weight"], weight, qweight)


@pytest.mark.parametrize("size", [*SIZES, (40, 3, 16)])
@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("bits", [4, 8])
def test_pack_quantized(bits, shuffled, size):
    codes, zeros, scales, groups, weight = layer(bits, *size, shuffled)
    data, g_idx = pack(codes, bits, 1), groups if shuffled else None
    options = {"bits": bits, "group_size": size[2]}
    check(
        formats.pack_quantized(data, scales, pack(zeros, bits, 0), g_idx, **options), weight, data
    )


def gptq_state():
    codes, zeros, scales, groups, weight = layer(shuffled=True)
    arrays = (pack(codes.T, 4, 0), scales.T.copy(), pack(zeros.T, 4, 1), groups)
    return dict(zip(("qweight", "scales", "qzeros", "g_idx"), arrays, strict=True)), weight


def test_a_state_dict():
    state, weight = gptq_state()
    state = {f"mlp.{name}": array for name, array in state.items()} | {"mlp.bias": np.ones(24)}
    config = {"quant_method": "gptq", "bits": 4, "group_size": 32, "checkpoint_format": "gptq_v2"}
    found = formats.checkpoint(state, config)
    assert sorted(found) == ["mlp.bias", "mlp.weight"] and len(state) == 5
    check(found["mlp.weight"], weight, state["mlp.qweight"])
    assert formats.checkpoint(state, config, dtype="float32")["mlp.weight"].dtype == "float32"
    for change, message in (
        ({"quant_method": "hqq"}, "hqq"),
        ({"quant_method": "fp8"}, "mlp.qweight is part of a quantized layer"),
        ({"quant_method": "awq", "version": "gemv"}, "gemv"),
        ({"quant_method": "awq", "checkpoint_format": None}, "whole words"),
        ({"checkpoint_format": "marlin"}, "marlin"),
        ({"bits": 3}, "3 bits"),
        ({"bits": 8}, "shape"),
    ):
        with pytest.raises(BufferError, match=message):
            formats.checkpoint(state, config | change)
    with pytest.raises(HiddenMeaningError, match="marlin"):
        formats.checkpoint({"mlp.B": state["mlp.qweight"]}, config | {"is_marlin_format": True})
    del state["mlp.qzeros"]
    with pytest.raises(BadArgumentError, match=r"lacks mlp\.qzeros"):
        formats.checkpoint(state, config)


def test_what_does_not_fit_is_refused():
    state, _ = gptq_state()
    for change, message in (
        ({"g_idx": None}, "80 inputs in 3 groups"),
        ({"g_idx": None, "group_size": 16}, r"needs \(5, 24\)"),
        ({"g_idx": state["g_idx"] + 1}, "is 3, and the scales have 3 groups"),
        ({"g_idx": state["g_idx"] - 1}, "is -1"),
        ({"g_idx": state["g_idx"].astype("i8")}, "int64, not int32"),
        ({"g_idx": state["g_idx"][:-1]}, "group indices have the shape"),
        ({"scales": np.asfortranarray(state["scales"])}, "contiguous"),
        ({"qzeros": state["qzeros"][:2]}, "zero points have the shape"),
        ({"qweight": state["qweight"].view("f4")}, "float32"),
    ):
        with pytest.raises(BufferError, match=message):
            formats.gptq(**state | change)


def test_a_group_that_goes_bad_gives_nan():
    state, _ = gptq_state()
    rows = formats.pack_quantized(
        np.ones((24, 10), "i4"), np.ones((24, 3), "f4"), None, state["g_idx"]
    )
    weights = [formats.gptq(**state), rows]
    state["g_idx"][5] = 2**30
    for weight in weights:
        for found in (weight, weight[list(range(24))]):
            assert np.isnan(fdx.to_numpy(found)).tolist() == [[n == 5 for n in range(80)]] * 24


def test_block_fp8():
    data = RANDOM.standard_normal((200, 300)).astype(ml_dtypes.float8_e4m3fn)
    scales = RANDOM.random((2, 3), "f4")
    state = {"a.weight": data, "a.weight_scale_inv": scales}
    config = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    expected = data.astype("f4") * np.kron(scales, np.ones((128, 128), "f4"))[:200, :300]
    check(formats.checkpoint(state, config)["a.weight"], expected, data)
    with pytest.raises(BadArgumentError, match=r"\(64, 64\)"):
        formats.checkpoint(state, config | {"weight_block_size": [64, 64]})
    with pytest.raises(HiddenMeaningError, match=r"a\.weight is part"):
        formats.checkpoint({"a.weight": data}, config)


def test_nvfp4_with_both_scales():
    data = RANDOM.integers(0, 256, (70, 48), "u1")
    scales = RANDOM.random((70, 6)).astype(ml_dtypes.float8_e4m3fn)
    whole = np.array(0.37, "f4")
    elements = np.stack([data & 15, data >> 4], -1).view(ml_dtypes.float4_e2m1fn).astype("f4")
    elements, each = elements.reshape(70, 96), scales.astype("f4").repeat(16, 1)
    state = {"weight": data, "weight_scale": scales, "weight_scale_2": whole}
    found = formats.checkpoint(state, {"quant_method": "modelopt"}, dtype="float32")
    check(found["weight"], elements * (each * whole), data)
    check(formats.nvfp4(data, scales, whole, divide=True), elements * (each / whole), data)
    with pytest.raises(errors.ScaleShapeMismatch, match="one float32"):
        formats.nvfp4(data, scales, np.ones(2, "f4"))


@pytest.mark.parametrize(
    ("preset", "name"),
    [
        ("W4A16", "pack-quantized"),
        ("W4A16_ASYM", "pack-quantized"),
        ("W8A16", "pack-quantized"),
        ("W8A8", "int-quantized"),
        ("FP8", "float-quantized"),
        ("FP8_DYNAMIC", "float-quantized"),
        ("FP8_BLOCK", "float-quantized"),
        ("NVFP4A16", "nvfp4-pack-quantized"),
        ("MXFP4A16", "mxfp4-pack-quantized"),
    ],
)
def test_against_compressed_tensors(torch, preset, name):
    library = pytest.importorskip("compressed_tensors")
    scheme = library.quantization.preset_name_to_scheme(preset, ["Linear"])
    module = torch.nn.Linear(256, 136, bias=False, dtype=torch.bfloat16).requires_grad_(False)
    library.quantization.initialize_module_for_quantization(module, scheme)
    state = {key: value for key, value in module.state_dict().items() if key.startswith("weight")}
    scales = torch.rand(state["weight_scale"].shape) * 0.02 + 0.02
    state["weight_scale"] = scales.to(state["weight_scale"].dtype)
    if "weight_global_scale" in state:
        state["weight_global_scale"].fill_(1.7)
    if not scheme.weights.symmetric:
        state["weight_zero_point"].random_(-8, 8)
    compressor = library.compressors.BaseCompressor.get_value_from_registry(name)
    stored = compressor.compress(state, scheme)
    config = {"quant_method": "compressed-tensors", "format": name}
    config["config_groups"] = {"group_0": scheme.model_dump()}
    found = formats.checkpoint(stored, config)
    expected = compressor.decompress(stored, scheme)["weight"]
    assert list(found) == ["weight"] and expected.unique().numel() > 4
    assert torch.equal(fdx.to_torch(found["weight"]), expected)
    with pytest.raises(HiddenMeaningError, match="transform_config"):
        formats.checkpoint(stored, config | {"transform_config": {"config_groups": {}}})


def test_against_the_mxfp4_of_transformers(torch):
    library = pytest.importorskip("transformers.integrations.mxfp4")
    blocks = torch.randint(0, 256, (3, 10, 4, 16), dtype=torch.uint8)
    scales = torch.randint(100, 140, (3, 10, 4), dtype=torch.uint8)
    state = {"experts.down_proj_blocks": blocks, "experts.down_proj_scales": scales}
    found = formats.checkpoint(state, {"quant_method": "mxfp4"})["experts.down_proj"]
    assert found.shape == (3, 10, 128) and found.base.data_ptr == blocks.data_ptr()
    assert torch.equal(fdx.to_torch(found), library.convert_moe_packed_tensors(blocks, scales).mT)
