"""A description that is recalled equals one that is validated, and refuses the same."""

import gc
import weakref

import numpy as np
import pytest

import fdx
from fdx import formats
from fdx.formats import errors
from fdx.formats.codes import Family, Flag, Token


def test_a_recalled_sidecar_is_the_validated_one(samples):
    first = samples()
    for name, tensor in samples().items():
        sidecar = tensor.sidecar
        validated = formats.rebuild(sidecar.description(), sidecar.arrays)
        assert sidecar == validated.sidecar != first[name].sidecar, name
        assert (sidecar.flags, tensor.shape) == (validated.sidecar.flags, validated.shape)
        assert fdx.from_dlpack(tensor.export(accept="all")).sidecar == sidecar


def test_what_differs_is_not_recalled():
    memory = np.zeros(64, np.uint8)
    data, scales = memory[:8].view("i1"), memory[8:12].view("f4")
    assert not formats.affine(data, scales).readonly
    with pytest.raises(errors.BufferRefOutOfRange, match="overlap"):
        formats.affine(data, memory[:4].view("f4"))
    with pytest.raises(errors.Misaligned):
        formats.affine(data, memory[9:13].view("f4"))
    assert formats.affine(data, scales, dtype="float16").dtype == "float16"
    scales.flags.writeable = False
    assert formats.affine(data, scales).readonly
    for zero in (0.0, -0.0):
        tensor = formats.block_affine(data, np.ones(1, "f4"), block=16, codebook=[zero] * 16)
        assert np.signbit(fdx.to_numpy(tensor)).all() == np.signbit(zero)


def test_no_array_is_kept():
    data = np.zeros((7, 11 * 18), np.uint8)
    watched = weakref.ref(data)
    row = formats.ggml(data, "Q4_0")[3]
    del data
    gc.collect()
    assert watched() is not None
    del row
    gc.collect()
    assert watched() is None


@pytest.mark.parametrize("name", ["IQ4_NL", "gptq", "nvfp4", "BLOCK_OFFSET"])
def test_kinds_that_v1_lacks_are_marked(samples, name):
    tensor = samples()[name]
    assert tensor.sidecar.quant.family > Family.AFFINE_BLOCK
    assert fdx.from_dlpack(tensor.export(accept=Token.ALL & ~Token.EXTRA)).sidecar is None
    assert fdx.from_dlpack(tensor.export(accept="extra")).sidecar == tensor.sidecar


def test_forms_that_a_v1_reader_can_check(samples):
    made = samples()
    assert not made["Q4_K"].sidecar.flags & Flag.HAS_DTYPE_EXT
    sidecar = made["mx4"].sidecar
    assert (sidecar.quant.block_axes, sidecar.buffers[1].shape) == ((0,), (15,))
    description = made["IQ4_NL"].sidecar.description()
    description["quant"]["family"] = Family.GGML_BLOCK
    with pytest.raises(errors.QuantIncoherent, match="one of its types"):
        formats.rebuild(description, made["IQ4_NL"].sidecar.arrays)
