"""Decoding on a GPU, against the CPU decoder that the other tests check."""

import numpy as np
import pytest
from gpu_support import LONG, delay
from support import ROOT, run_python

import fdx
from fdx import formats
from fdx.errors import CudaUnavailableError, HiddenMeaningError
from fdx.formats import errors
from fdx.formats.decode import compiler
from fdx.formats.kind_table import KINDS


def same(found, expected):
    found, expected = (fdx.to_numpy(x).astype(np.float32) for x in (found, expected))
    return np.array_equal(found, expected, equal_nan=True)


@pytest.mark.parametrize("architecture", [75, 90])
def test_kernels_compile(architecture):
    for form, unit in (
        ((KINDS["Q4_K"], 8, 0, 0, 0, 0, 0, KINDS["BF16"]), 0),
        ((KINDS["TABLE"], 4, 1, KINDS["F32"], KINDS["I8"], 2, 1, KINDS["F16"]), 0),
        ((KINDS["IQ4_XS"], 8, 0, 0, 0, 0, 0, KINDS["F16"], 0, 0, 0, 0, 2), 0),
        ((0, 4, 0, KINDS["F16"], KINDS["I32"], 0, 0, KINDS["F16"], 0, 64, 1, 1, 0, 1), 0),
        ((0, 0, 4, 1), 16),
        ((KINDS["F16"], KINDS["F32"], 2, -1), 8),
    ):
        try:
            image = compiler.compile_kernel(
                compiler.source(form, unit, form[0] == 0 == unit), architecture
            )
        except CudaUnavailableError:
            pytest.skip("needs NVRTC")
        assert image.startswith(b"\x7fELF")


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [None, "bfloat16", "float16"])
def test_every_kind(torch, samples, dtype):
    host, device = samples(), samples(lambda array: torch.from_numpy(array).cuda())
    assert all(tensor.device == "cuda:0" for tensor in device.values())
    wrong = [
        name for name in host if not same(device[name].decode(dtype), host[name].decode(dtype))
    ]
    assert wrong == []


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("part", range(6))
def test_rows_of_every_kind(torch, samples, part):
    host, device = samples(), samples(lambda array: torch.from_numpy(array).cuda())
    for name in [name for name in host if "paged" not in name][part::6]:
        expected = fdx.to_numpy(host[name])
        for key in (1, slice(1, 3), slice(None, None, -2), [2, 0, 2]):
            assert device[name][key].device == "cuda:0"
            assert same(device[name][key], expected[key]), (name, key)
        assert same(device[name][torch.tensor([[1], [-1]]).cuda()], expected[[[1], [-1]]]), name


@pytest.mark.gpu
def test_a_group_that_goes_bad(torch):
    def filled(*shape, dtype=torch.int32):
        return torch.ones(shape, dtype=dtype, device="cuda")

    g_idx, scales = filled(8), filled(2, 8, dtype=torch.float16)
    weights = [formats.gptq(filled(1, 8), scales, filled(2, 1), g_idx)]
    weights.append(formats.pack_quantized(filled(8, 1), scales.view(8, 2), None, g_idx))
    g_idx[3] = -5
    for weight in weights:
        assert np.isnan(fdx.to_numpy(weight)).tolist() == [[n == 3 for n in range(8)]] * 8


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(64, 1024), (20, 384)])
def test_torchao_tiles(torch, shape):
    ao = pytest.importorskip("torchao.quantization")
    weight = torch.randn(shape, dtype=torch.bfloat16, device="cuda")
    source = ao.Int4TilePackedTo4dTensor.from_hp(weight, [1, 128])
    identity = torch.eye(shape[1], dtype=torch.bfloat16, device="cuda")
    assert same(formats.wrap(source), torch.nn.functional.linear(identity, source).T)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["Q4_K", "gptq8", "transposed", "paged", "live"])
def test_consumers(torch, cupy, samples, name):
    host = samples()[name]
    tensor = fdx.from_dlpack(host, device="cuda")
    assert tensor.sidecar.residency.substrate == 1 and formats.findings(tensor) == []
    imported = fdx.from_dlpack(tensor.export(accept="all"))
    assert imported.base.data_ptr == tensor.base.data_ptr
    for get in (fdx.to_torch, fdx.to_cupy, fdx.to_numpy, torch.from_dlpack, cupy.from_dlpack):
        assert same(get(imported), host), get
    assert same(fdx.to_torch(host, device="cuda"), host)
    assert fdx.recover(fdx.to_cupy(tensor.base)) is tensor
    if name == "live":
        assert tensor.__cuda_array_interface__["shape"] == (3, 5, 6)
    else:
        with pytest.raises(HiddenMeaningError):
            tensor.__cuda_array_interface__  # noqa: B018


@pytest.mark.gpu
def test_large(torch):
    random = np.random.default_rng(0)
    data = random.integers(0, 256, 4099 * 1001 // 2 + 1, np.uint8)
    host = formats.nf4(data, random.random(4099 * 1001 // 64 + 1, np.float32), (4099, 1001))
    assert same(fdx.to_torch(fdx.from_dlpack(host, device="cuda")), host)


@pytest.mark.gpu
def test_every_float8(torch):
    codes = torch.arange(256, dtype=torch.uint8).view(torch.float8_e4m3fn)
    assert same(formats.affine(codes.cuda(), torch.ones(1).cuda()), codes.float())


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [2**15 - 1, 2**16 + 3])
def test_indices_on_either_side_of_32_bits(torch, rows):
    if torch.cuda.mem_get_info()[0] < 20 << 30:
        pytest.skip("needs 20 GiB on the GPU")
    data = torch.randint(-128, 128, (rows, 2**16 - 3), dtype=torch.int8, device="cuda")
    scales = torch.rand((-(-rows // 7), 66), device="cuda")
    weight = formats.block_affine(data, scales, block=(7, 1000), dtype="bfloat16")
    each = scales[-1].repeat_interleave(1000)[: data.shape[1]]
    expected = (data[-1] * each).bfloat16()
    assert torch.equal(fdx.to_torch(weight)[-1], expected)
    assert torch.equal(fdx.to_torch(weight[[-1]])[0], expected)


@pytest.mark.gpu
def test_decoding_waits_for_the_stream_of_every_buffer(torch, cupy):
    data = torch.ones((64, 64), dtype=torch.int8, device="cuda")
    with torch.cuda.stream(writer := torch.cuda.Stream()):
        scales = torch.ones((64, 1), device="cuda")
        ready_on_writer = fdx.from_dlpack(scales)
    tensor = formats.affine(data, ready_on_writer)
    fdx.to_cupy(tensor)  # Compiles the kernel.
    torch.cuda.synchronize()
    with torch.cuda.stream(writer):
        delay(writer, LONG)
        scales.fill_(7)
    with cupy.cuda.Stream(non_blocking=True):
        assert (fdx.to_cupy(tensor).get() == 7).all()


@pytest.mark.gpu
def test_table_changed_after_construction(torch):
    pool = torch.ones((4, 2, 8), device="cuda")
    table = torch.zeros((1, 2), dtype=torch.int32, device="cuda")
    tensor = formats.paged(pool, table, length="n").bind(n=4)
    table[0, 1] = 2**30
    with pytest.raises(errors.BlockIdOutOfRange):
        fdx.to_torch(tensor)
    with pytest.raises(errors.FlagFieldIncoherent, match="cpu"):
        formats.paged(pool, table.cpu(), length="n")


@pytest.mark.gpu
def test_paged_example():
    assert "agrees with torch" in run_python(ROOT / "examples" / "paged_kv_cache.py")
