"""Each validator passes on the specification's examples, and fails on one edit to them."""

import pickle

import numpy as np
import pytest

import fdx
from fdx import formats
from fdx.errors import BadArgumentError
from fdx.formats import Extent, Slot, errors
from fdx.formats.describe.assembly import Assembly
from fdx.formats.validate import rules


def blank(shape, dtype="uint8"):
    return np.zeros(shape, dtype)


def cache(extent):
    tensor = formats.symbolic(blank((32, 4096, 128), "float16"), {1: extent})
    return formats.annotate(tensor, storage="session")


def paged(length=11):
    pool, table = blank((256, 16, 8, 128), "float16"), blank((4, 64), "uint32")
    return formats.paged(pool, table, blank(4, "uint32"), length=length, seq_axis=1)


SLOTS = {"y": ("float32", (4, 8)), "argmax_idx": ("int64", 4)}
# The worked examples of the specification, with the flags and the base's shape that it gives.
EXAMPLES = {
    "q4k": (lambda: formats.ggml(blank(25362432), "Q4K", (11008, 4096)), 0x22, (25362432,)),
    "f4": (lambda: formats.packed(blank(16384), "F4", (8, 4096)), 0x21, (16384,)),
    "range": (lambda: cache(Extent(7, min=1)), 0x04, (32, 4096, 128)),
    "mx": (lambda: formats.mx(blank((4096, 2048)), blank((4096, 128)), "F4"), 0x23, (8388608,)),
    "nf4": (
        lambda: formats.nf4(blank(22544384), blank(704512, "f4"), (11008, 4096)),
        0x23,
        (22544384,),
    ),
    "bundle": (lambda: formats.bundle(blank(160), SLOTS), 0x10, (160,)),
    "affine": (lambda: cache(Extent({7: 1, 8: 1}, min=1)), 0x104, (32, 4096, 128)),
    "next": (lambda: cache(Extent(7, constant=1, min=1)), 0x104, (32, 4096, 128)),
    "paged": (paged, 0xA4, (8388608,)),
    "paged affine": (lambda: paged(Extent({7: 1, 8: 1})), 0x1A4, (8388608,)),
    "int8": (lambda: formats.affine(blank((3, 4), "i1"), blank(3, "f4"), blank(3)), 0x23, (12,)),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_validate(name):
    build, flags, shape = EXAMPLES[name]
    tensor = build()
    assert (tensor.sidecar.flags, tensor.base.shape) == (flags, shape)
    assert formats.findings(tensor) == formats.findings(tensor.export(accept="all")) == []


def test_fields_of_the_examples():
    assert fdx.from_dlpack(blank((4096, 4096), "float16")).sidecar is None
    q4k, mx, nf4, bundle = (EXAMPLES[name][0]().sidecar for name in ("q4k", "mx", "nf4", "bundle"))
    assert q4k.dtype_ext is None and q4k.quant[:6] == (0, 12, 1, (256,), (1,), 2)
    assert mx.dtype_ext[:3] == (13, 4, 2) and mx.quant[:5] == (1, 0xFFFF, 1, (32,), (0,))
    assert (mx.buffers[1].dtype, mx.buffers[1].shape) == (14, (4096 * 128,))
    assert nf4.dtype_ext[:3] == (13, 4, 1) and nf4.quant[:5] == (4, 0xFFFF, 1, (64,), (0,))
    hashes = [(view.byte_offset, view.name_hash) for view in bundle.views]
    assert hashes == [(0, 0xAF63F44C86021554), (128, 0xA6DB4ED6CA016C0F)]
    assert EXAMPLES["affine"][0]().bind({7: 2000, 8: 1}).shape == (32, 2001, 128)
    gather = paged().sidecar.gather
    assert gather.physical_strides == (16384, 1024, 128, 1) and gather.context_len_sym == 11
    assert gather.logical_shape == (8, 1024, 128)
    assert fdx.to_numpy(paged().bind({11: 5})).shape == (4, 8, 5, 128)


EDITS = """
V1 BadMagic f4 magic 0
V1 UnsupportedVersion f4 version 2
V1 UnsupportedVersion f4 flags 0x221
V1 StructBytesTooSmall f4 struct_bytes 1375
V2 FlagFieldIncoherent f4 flags 0x29
V2 FlagFieldIncoherent range flags 0
V2 FlagFieldIncoherent affine flags 4
V2 FlagFieldIncoherent f4 extents_count 1
V3 DishonestBase f4 flags 1
V4 BadSubByte f4 dtype_ext.bit_width 0
V4 BadSubByte f4 dtype_ext.bit_width 8
V4 BadSubByte f4 dtype_ext.bit_width 6
V4 BadSubByte f4 dtype_ext.packing 9
V4 BadSubByte f4 dtype_ext.logical_dtype 99
V5 QuantIncoherent mx quant.family 9
V5 QuantIncoherent q4k quant.ggml_dtype 4
V5 QuantIncoherent mx quant.block_ndim 0
V5 QuantIncoherent mx quant.block_ndim 5
V5 QuantIncoherent nf4 quant.scale_present 0
V5 QuantIncoherent int8 quant.scale_buffer 0xFFFFFFFF
V5 QuantRegimeViolation q4k quant.scale_placement 1
V5 QuantRegimeViolation mx quant.scale_dtype 8
V5 QuantRegimeViolation nf4 quant.scale_granularity 3
V5 QuantRegimeViolation nf4 quant.scale_pair_act 1
V6 ScaleShapeMismatch mx quant.block_shape.0 16
V6 ScaleShapeMismatch int8 quant.scale_granularity 2
V6 ScaleShapeMismatch int8 buffers.2.shape.0 2
V6 QuantIncoherent mx quant.block_shape.0 0
V6 QuantIncoherent mx quant.block_axes.0 2
V6 BufferRefOutOfRange mx quant.scale_buffer 2
V7 ExtentMismatch range extents_count 2
V7 ExtentMismatch range extents.1.capacity 4097
V7 ExtentMismatch range extents.1.cap_kind 1
V7 ExtentMismatch range extents.0.kind 3
V7 ExtentMismatch range extents.1.sym_id 0xFFFFFFFF
V8 CapacityNotBacked range buffers.0.size_bytes 4096
V8 CapacityNotBacked q4k quant.ggml_dtype 13
V9 FlagFieldIncoherent f4 buffers.0.role 1
V9 FlagFieldIncoherent f4 buffers_count 0
V9 FlagFieldIncoherent mx buffers.1.device.device_type 2
V9 FlagFieldIncoherent f4 residency.substrate 1
V9 BufferRefOutOfRange mx buffers.1.byte_offset 0xFFFFFFFF
V10 BundleOverlap bundle views.1.byte_offset 120
V10 BundleOverlap bundle views.1.len_elements 5
V10 BundleOverlap bundle views.1.dtype 13
V13 StrideRangeOutOfBounds bundle views.0.strides.0 9
V13 StrideRangeOutOfBounds mx buffers.1.strides.0 -128
V13 StrideRangeOutOfBounds f4 buffers.0.size_bytes 4096
V16 AffineTooManyTerms affine extents.1.affine.term_count 5
V16 AffineMalformed affine extents.1.affine.terms.1.sym_id 7
V16 AffineMalformed affine extents.1.affine.terms.3.coeff 1
V16 AffineDegenerate next extents.1.affine.c0 0
V18 UnsupportedGatherKind paged gather.kind 2
V18 GatherIncoherent paged gather.block_size 0
V18 GatherIncoherent paged gather.max_seq_capacity 1025
V18 GatherIncoherent paged gather.block_table.unmapped_sentinel 255
V19 DishonestBase paged flags 0x84
V19 DishonestBase paged gather.physical_strides.0 16385
V20 CapacityNotBacked paged gather.physical_strides.2 129
V20 CapacityNotBacked paged buffers.0.size_bytes 4096
V21a BufferRefOutOfRange paged gather.block_table.table_buffer 2
V21a GatherIncoherent paged gather.num_sequences 5
V21e GatherIncoherent paged gather.context_len_sym 12
V21e GatherIncoherent paged gather.seq_axis 0
V21e GatherIncoherent paged gather.logical_extents_count 2
"""


def subject_of(name):
    sidecar = EXAMPLES[name][0]().sidecar
    assembly = Assembly(sidecar.description(), sidecar.arrays)
    return assembly.subject


def fails(rule, error, action, *arguments):
    with pytest.raises(getattr(errors, error)) as caught:
        action(*arguments)
    assert caught.value.rule == rule and isinstance(caught.value, BufferError)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize("line", EDITS.strip().splitlines())
def test_one_edit_fails(line):
    rule, error, example, path, value = line.split()
    subject = subject_of(example)
    target, (*steps, last) = subject.sidecar, path.split(".")
    for step in steps:
        target = target[int(step)] if step.isdigit() else getattr(target, step)
    if last.isdigit():
        target[int(last)] = int(value, 0)
    else:
        setattr(target, last, int(value, 0))
    fails(rule, error, rules.validate, subject)


def test_faults_of_the_base():
    subject = subject_of("f4")
    base = subject.base
    for rule, error, edit in (
        ("V3", "DishonestBase", {"dtype": (17, 4, 1)}),
        ("V3", "DishonestBase", {"dtype": (2, 16, 1)}),
        ("V11", "NullStrides", {"strides": None}),
        ("V12", "Misaligned", {"data": base.data - 1, "byte_offset": base.byte_offset + 1}),
    ):
        fails(rule, error, rules.validate, subject._replace(base=base._replace(**edit)))


def test_faults_at_construction():
    data, pool, table = blank(64), blank((4, 2, 3), "f4"), blank((2, 2), "i4")
    fails("V8", "CapacityNotBacked", formats.ggml, blank(143), "Q4_K", 256)
    fails("V8", "CapacityNotBacked", formats.ggml, blank(144), "Q4_K", (2, 128))
    fails("V8", "CapacityNotBacked", formats.packed, data, "U4", (2**62, 2**62))
    fails("V6", "ScaleShapeMismatch", formats.nf4, data, blank(1, "f4"), 128)
    fails("V6", "ScaleShapeMismatch", formats.mx, blank((3, 64)), blank((2, 3)), "F8E4M3")
    fails("V9", "BufferRefOutOfRange", formats.affine, data, data[:4].view("f4"))
    fails("V12", "Misaligned", formats.affine, data, blank(5)[1:].view("f4"))
    fails("V12", "Misaligned", formats.bundle, data, {"a": Slot("float32", 2, offset=1)})
    fails(
        "V16", "AffineTooManyTerms", formats.symbolic, data, {0: Extent(dict.fromkeys("abcde", 1))}
    )
    fails("V18", "GatherIncoherent", formats.paged, pool, table.astype("i8"))
    fails("V19", "DishonestBase", formats.paged, pool[::2], table, blank(2, "i4"))
    fails("V21c", "BlockIdOutOfRange", formats.paged, pool, table + 4, blank(2, "i4"))
    fails("V21d", "ExtentOutOfRange", formats.paged, pool, table, np.int32([0, 5]))
    endless = np.broadcast_to(np.int32(0), (2**30, 2**30))
    fails("V21d", "GatherAddressOverflow", lambda: formats.paged(pool, endless, length="n"))
    with pytest.raises(BadArgumentError, match="out of range"):
        formats.symbolic(data, {0: Extent("n", min=-1)})


def test_symbol_values():
    ranged = formats.symbolic(blank(9), {0: Extent("n", min=1)})
    assert [ranged.bind(n=n).shape for n in (1, 9)] == [(1,), (9,)]
    fails("V14", "UnboundSymbol", fdx.to_numpy, ranged)
    for value in (0, 10, -1, 2**64):
        fails("V14", "ExtentOutOfRange", ranged.bind, {"n": value})
    large = 2**63 - 1
    summed = formats.symbolic(blank(9), {0: Extent({1: large, 2: large, 3: -large}, constant=2)})
    assert summed.bind({1: 2**63, 2: 0, 3: 2**63}).shape == (2,)
    fails("V17", "AffineOverflow", summed.bind, {1: 2**64 - 1, 2: 2**64 - 1, 3: 0})
    fails("V17", "ExtentOutOfRange", summed.bind, {1: 0, 2: 0, 3: 1})


def test_stored_form_has_no_pointer():
    sidecar = EXAMPLES["f4"][0]().sidecar
    description = sidecar.description()
    assert formats.rebuild(description, sidecar.arrays).shape == (8, 4096)
    fails("V8", "CapacityNotBacked", formats.rebuild, description, [blank(16383)])
    description["buffers"][0]["data"] = 4096
    fails("V15", "PointerInSerializedForm", formats.rebuild, description, sidecar.arrays)


def test_operand_table_must_be_the_same_memory():
    table = blank((2, 2), "i4")
    tensor = formats.paged(blank((4, 2)), table, length="n")
    formats.check_block_table(tensor, table[:])
    fails("V21b", "GatherIncoherent", formats.check_block_table, tensor, table.copy())


def test_what_the_specification_allows():
    assert fdx.to_numpy(formats.ggml(blank(0), "Q4_0", (0, 32))).shape == (0, 32)
    sidecar = formats.ggml(blank(18), "Q4_0").sidecar
    bare = sidecar.description()
    del bare["dtype_ext"]
    bare["quant"] |= {"block_ndim": 0, "scale_present": 0, "pack_order": 0}
    assert fdx.to_numpy(formats.rebuild(bare, sidecar.arrays)).shape == (32,)
