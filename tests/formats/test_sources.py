"""wrap, on data that gguf, bitsandbytes and torchao made, against their own decoders."""

import numpy as np
import pytest
from support import ROOT, run_python

import fdx
from fdx import formats
from fdx.errors import HiddenMeaningError
from fdx.formats.codes import GGML_BLOCKS, Ggml, Tier

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def gguf():
    return pytest.importorskip("gguf")


@pytest.fixture
def bnb(torch):
    torch.manual_seed(0)
    return pytest.importorskip("bitsandbytes")


@pytest.fixture
def ao(torch):
    torch.manual_seed(0)
    return pytest.importorskip("torchao.quantization")


def read_back(gguf, path, data, kind, **options):
    writer = gguf.GGUFWriter(path, "test", **options)
    writer.add_tensor("weight", data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return gguf.GGUFReader(path).tensors[0]


@pytest.mark.parametrize("kind", [k for k in Ggml if k not in (Ggml.Q8_1, Ggml.Q8_K)])
def test_gguf(gguf, tmp_path, kind):
    random, (elements, size) = np.random.default_rng(0), GGML_BLOCKS[kind]
    theirs = gguf.GGMLQuantizationType(kind)
    made = [random.integers(0, 256, (700, 768 // elements * size), np.uint8)]
    if not kind.name.endswith("_K"):  # gguf has no quantizer for those.
        made.append(gguf.quantize(random.standard_normal((2, 5, 96), np.float32), theirs))
    for number, data in enumerate(made):
        stored = read_back(gguf, tmp_path / f"{number}.gguf", data, theirs)
        tensor, expected = formats.wrap(stored), gguf.dequantize(data, theirs)
        assert tensor.readonly and tensor.shape == expected.shape
        assert tensor.base.data_ptr == stored.data.ctypes.data
        assert elements == 1 or tensor.sidecar.residency.tier is Tier.DISK_MMAP
        del stored
        for found in (tensor.decode("float32"), formats.ggml(data, theirs)):
            found = fdx.to_numpy(found)
            assert np.all((found.view("u4") == expected.view("u4")) | np.isnan(expected))
            assert np.array_equal(np.isnan(found), np.isnan(expected))


def test_unknown_variants_are_named(gguf, tmp_path):
    kinds = gguf.GGMLQuantizationType
    with pytest.raises(HiddenMeaningError, match="IQ4_NL"):
        formats.wrap(read_back(gguf, tmp_path / "a", np.zeros((2, 18), np.uint8), kinds.IQ4_NL))
    big = {"endianess": gguf.GGUFEndian.BIG}
    with pytest.raises(HiddenMeaningError, match="byte order"):
        formats.wrap(
            read_back(gguf, tmp_path / "b", np.zeros((2, 18), np.uint8), kinds.Q4_0, **big)
        )
    with pytest.raises(HiddenMeaningError, match="ndarray"):
        formats.wrap(np.zeros(3))


@pytest.mark.parametrize("shape", [(8, 64), (130, 256), (7, 33)])
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("kind", ["nf4", "fp4"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_bitsandbytes(torch, bnb, shape, nested, kind, dtype):
    weight = torch.randn(shape, dtype=getattr(torch, dtype))
    pair = bnb.functional.quantize_4bit(weight, quant_type=kind, compress_statistics=nested)
    tensor = formats.wrap(pair)
    assert (tensor.shape, tensor.dtype) == (shape, dtype)
    assert tensor.base.data_ptr == pair[0].data_ptr()
    assert torch.equal(fdx.to_torch(tensor), bnb.functional.dequantize_4bit(*pair))


@pytest.mark.parametrize("storage", ["uint8", "bfloat16"])
def test_bitsandbytes_layer(torch, bnb, storage):
    layer = bnb.nn.LinearNF4(64, 8, quant_storage=getattr(torch, storage))
    with pytest.raises(HiddenMeaningError, match="Params4bit"):
        formats.wrap(layer.weight)
    weight = layer.to("cpu").weight
    expected = bnb.functional.dequantize_4bit(weight.data, weight.quant_state)
    assert torch.equal(fdx.to_torch(formats.wrap(weight)), expected)
    with pytest.raises(HiddenMeaningError, match=r"formats\.wrap"):
        fdx.to_numpy(weight)


def agrees(torch, source):
    tensor = formats.wrap(source)
    assert tensor.base.data_ptr == source.qdata.data_ptr()
    found, expected = fdx.to_torch(tensor), source.dequantize()
    assert found.dtype == expected.dtype and torch.equal(found, expected)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("shape", [(48, 64), (64, 64), (2, 16, 64)])
def test_torchao_affine(torch, ao, shape, dtype):
    weight = torch.randn(shape, dtype=getattr(torch, dtype))
    for grain in (ao.PerTensor(), ao.PerRow(), ao.PerRow(-2), ao.PerGroup(32)):
        for mapping in (ao.MappingType.SYMMETRIC, ao.MappingType.ASYMMETRIC):
            agrees(torch, ao.Int8Tensor.from_hp(weight, grain, mapping_type=mapping))
        for element in (torch.float8_e4m3fn, torch.float8_e5m2):
            source = ao.Float8Tensor.from_hp(weight, element, grain)
            agrees(torch, source)
            agrees(torch, source.transpose(-2, -1))


@pytest.mark.parametrize("swizzled", [False, True])
@pytest.mark.parametrize(
    "name", ["float4_e2m1fn_x2", "float8_e4m3fn", "float8_e5m2", "fp6_e2m3", "fp6_e3m2"]
)
def test_torchao_mx(torch, ao, name, swizzled):
    from torchao.prototype.mx_formats.mx_tensor import MXTensor

    weight = torch.randn(40, 96, dtype=torch.bfloat16)
    source = MXTensor.to_mx(weight, getattr(torch, name, name), is_swizzled_scales=swizzled)
    agrees(torch, source)
    agrees(torch, source.t())


def test_gguf_example(gguf, torch):
    assert "agrees with gguf" in run_python(ROOT / "examples" / "gguf_weight.py")
