"""wrap, on data that gguf, bitsandbytes and torchao made, against their own decoders."""

from contextlib import suppress
from enum import IntEnum

import numpy as np
import pytest
from support import ROOT, run_python, run_script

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


@pytest.mark.parametrize("kind", [k for k in Ggml if k not in (Ggml.Q8_1, Ggml.Q8_K, Ggml.Q1_0)])
def test_gguf(gguf, tmp_path, kind):
    random, (elements, size) = np.random.default_rng(0), GGML_BLOCKS[kind]
    theirs = gguf.GGMLQuantizationType(kind)
    made = [random.integers(0, 256, (700, 768 // elements * size), np.uint8)]
    with suppress(NotImplementedError):  # gguf has a quantizer for only some.
        made.append(gguf.quantize(random.standard_normal((2, 5, 256), np.float32), theirs))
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


def test_every_type_that_gguf_decodes_is_a_kind(gguf):
    assert {kind.name for kind in gguf.quants._type_traits} <= set(Ggml.__members__)


def test_one_bit_blocks():
    blocks = np.random.default_rng(0).integers(0, 0x7C, (9, 18), np.uint8)
    signs = 2.0 * np.unpackbits(blocks[:, 2:], axis=1, bitorder="little") - 1
    expected = blocks[:, :2].copy().view("f2") * signs
    assert np.array_equal(fdx.to_numpy(formats.ggml(blocks, "Q1_0")), expected)


def test_a_grid_is_needed_only_to_decode():
    script = """
        import pickle, sys
        sys.modules["gguf"] = None
        import fdx
        weight = pickle.loads(pickle.dumps(fdx.formats.ggml(bytes(66), "IQ2_XXS")))
        try:
            weight.decode()
        except BufferError as error:
            print(error)
    """
    assert "IQ2_XXS needs a lookup grid from the gguf package" in run_script(script)


def test_a_whole_file(gguf, tmp_path):
    values, kind = (
        np.linspace(-1, 1, 128, dtype="f4").reshape(2, 64),
        gguf.GGMLQuantizationType.Q8_0,
    )
    writer = gguf.GGUFWriter(tmp_path / "all.gguf", "test")
    writer.add_tensor("blocks", gguf.quantize(values, kind), raw_dtype=kind)
    writer.add_tensor("floats", values)
    writer.add_tensor("integers", np.arange(3, dtype="i4"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    reader = gguf.GGUFReader(tmp_path / "all.gguf")
    own, halves = formats.wrap(reader), formats.wrap(reader, dtype=np.float16)
    assert list(own) == ["blocks", "floats", "integers"] and own["floats"].sidecar is None
    assert [tensor.dtype.name for tensor in halves.values()] == ["float16", "float16", "int32"]
    for name, tensor in halves.items():
        assert np.array_equal(fdx.to_numpy(tensor), fdx.to_numpy(own[name]).astype("f2"))


def test_diffusers(gguf, torch):
    utilities = pytest.importorskip("diffusers.quantizers.gguf.utils")
    kind, values = gguf.GGMLQuantizationType.Q8_0, torch.randn(6, 64).numpy()
    data = gguf.quantize(values, kind)
    source = utilities.GGUFParameter(torch.from_numpy(data), quant_type=kind)
    assert np.array_equal(fdx.to_numpy(formats.wrap(source)), gguf.dequantize(data, kind))
    halves = fdx.to_torch(formats.wrap(source, dtype=torch.float16))
    assert torch.equal(halves, utilities.dequantize_gguf_tensor(source))


def test_unknown_variants_are_named(gguf, tmp_path):
    kinds = gguf.GGMLQuantizationType
    stored = read_back(gguf, tmp_path / "a", np.zeros((2, 18), np.uint8), kinds.Q4_0)
    with pytest.raises(HiddenMeaningError, match="Q99"):
        formats.wrap(stored._replace(tensor_type=IntEnum("Later", {"Q99": 99}).Q99))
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


@pytest.mark.parametrize("kind", ["nf4", "fp4"])
@pytest.mark.parametrize("nested", [False, True])
def test_bitsandbytes_repacked(torch, bnb, kind, nested):
    pair = bnb.functional.quantize_4bit(
        torch.randn(96, 128), quant_type=kind, compress_statistics=nested
    )
    before = formats.wrap(pair).sidecar
    repacked = bnb.functional._convert_weight_packed_for_cpu(*pair)
    tensor = formats.wrap(repacked)
    absmax = fdx.to_torch(before.arrays[1]).bfloat16()  # Repacking rounds them.
    state = bnb.functional.QuantState(
        absmax.float(), (96, 128), pair[1].code, 64, kind, torch.float32
    )
    assert torch.equal(fdx.to_torch(tensor), bnb.functional.dequantize_4bit(pair[0], state))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_bitsandbytes_8_bits(torch, bnb):
    layer = bnb.nn.Linear8bitLt(72, 9, has_fp16_weights=False)
    with pytest.raises(HiddenMeaningError, match="not quantized"):
        formats.wrap(layer.weight)
    weight = layer.to("cpu").weight
    expected = bnb.functional.int8_vectorwise_dequant(weight.data, weight.SCB)
    assert torch.equal(fdx.to_torch(formats.wrap(weight)), expected)
    assert formats.wrap(weight).base.data_ptr == weight.data_ptr()
    layer(torch.randn(2, 72))
    assert torch.equal(fdx.to_torch(formats.wrap(layer)), expected)
    with pytest.raises(HiddenMeaningError, match="give the Linear8bitLt"):
        formats.wrap(layer.weight)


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


@pytest.mark.parametrize("swizzled", [False, True])
@pytest.mark.parametrize("whole", [None, 0.0137])
def test_torchao_nvfp4(torch, ao, swizzled, whole):
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor

    options = {"is_swizzled_scales": swizzled, "per_tensor_scale": whole and torch.tensor(whole)}
    source = NVFP4Tensor.to_nvfp4(torch.randn(40, 96), **options)
    agrees(torch, source)
    agrees(torch, source.t())
    experts = torch.tensor([0.01, 0.3]).view(2, 1, 1)
    agrees(torch, NVFP4Tensor.to_nvfp4(torch.randn(2, 8, 32), per_tensor_scale=experts))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_torchao_nf4(torch, ao, dtype):
    source = ao.to_nf4(torch.randn(128, 256, dtype=getattr(torch, dtype)))
    assert torch.equal(fdx.to_torch(formats.wrap(source)), source.get_original_weight())
    assert formats.wrap(source).base.data_ptr == source.quantized_data.data_ptr()
    with pytest.raises(HiddenMeaningError, match="transposed"):
        formats.wrap(source.t())


def test_torchao_int4(torch, ao):
    from torchao.prototype.quantization.int4.int4_opaque_tensor import Int4OpaqueTensor

    weight = torch.randn(80, 128)
    agrees(torch, ao.IntxUnpackedToInt8Tensor.from_hp(weight, (1, 32), torch.int4))
    source = Int4OpaqueTensor.from_hp(weight, [1, 32])
    found = fdx.to_torch(formats.wrap(source))
    torch.testing.assert_close(found, torch.nn.functional.linear(torch.eye(128), source).T)
    # Int4Tensor has no decoder, and its quantizer needs a GPU library.
    codes = torch.randint(-8, 8, (80, 128), dtype=torch.int8)
    scales, offsets = torch.randn(2, 4, 80)
    data = codes[:, ::2] & 15 | codes[:, 1::2] << 4
    source = ao.Int4Tensor(data, scales, offsets, [1, 32], codes.shape)
    expected = codes.view(80, 4, 32) * scales.T[..., None] + offsets.T[..., None]
    assert torch.equal(fdx.to_torch(formats.wrap(source)), expected.view(80, 128))


def test_a_release_with_other_fields_is_named(torch, ao):
    import torchao

    source = ao.Int8Tensor.from_hp(torch.randn(4, 4), ao.PerRow())
    del source.qdata
    with pytest.raises(HiddenMeaningError) as caught:
        formats.wrap(source)
    assert f"torchao {torchao.__version__}" in str(caught.value) and "qdata" in str(caught.value)


def test_gguf_example(gguf, torch):
    assert "agrees with gguf" in run_python(ROOT / "examples" / "gguf_weight.py")
