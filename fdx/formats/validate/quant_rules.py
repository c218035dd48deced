"""Rules V4 to V6: element types, quantization families and their scales."""

from math import prod

from fdx.formats import codes
from fdx.formats.codes import BITS, Element, Family, Flag, Granularity, Packing, Placement, Role
from fdx.formats.errors import (
    BadSubByte,
    BufferRefOutOfRange,
    QuantIncoherent,
    QuantRegimeViolation,
    ScaleShapeMismatch,
)
from fdx.formats.validate.fields import Fields, blocking, grid, grid_strides, shape_of
from fdx.formats.validate.word_rules import check_words

_FAMILIES = frozenset(Family)
_WITH_ZERO_POINTS = (
    Family.AFFINE_INT, Family.AFFINE_BLOCK, Family.GROUPED_WORDS, Family.BLOCK_OFFSET,
)  # fmt: skip


def check_element(subject: Fields) -> None:
    sidecar, ext = subject.sidecar, subject.sidecar.dtype_ext
    is_ggml = sidecar.quant.family in codes.GGML_FAMILIES
    if not sidecar.flags & Flag.HAS_DTYPE_EXT:
        return
    if ext.bit_width == 0 or (ext.packing == Packing.DENSE_SUBBYTE and ext.bit_width >= 8):
        raise BadSubByte("V4", f"bit_width is {ext.bit_width}; dense packing takes 1 to 7 bits")
    if ext.packing > Packing.GGML_BLOCK or (ext.packing == Packing.GGML_BLOCK) != is_ggml:
        raise BadSubByte("V4", f"packing {ext.packing} is unknown, or is not that of the family")
    if is_ggml:
        return
    if ext.logical_dtype not in {*codes.INTEGERS, *codes.FLOATS, Element.CODEBOOK4}:
        name = codes.DTYPES.get(ext.logical_dtype, f"dtype code {ext.logical_dtype:#x}")
        raise BadSubByte("V4", f"fdx cannot decode {name}; use a signed integer or a float type")
    if ext.bit_width != BITS[ext.logical_dtype] or ext.lanes != 1:
        raise BadSubByte(
            "V4",
            f"{Element(ext.logical_dtype).name} has one lane of {BITS[ext.logical_dtype]} bits, "
            f"not {ext.lanes} of {ext.bit_width}",
        )
    packs_evenly = ext.bit_width in (1, 4) and ext.packing != Packing.BYTE_ALIGNED
    if ext.sub_byte_bit_order > packs_evenly:
        raise BadSubByte("V4", "only packed elements of 1 or 4 bits can start in the high bits")


def check_family(subject: Fields) -> None:
    quant, element = subject.sidecar.quant, subject.sidecar.dtype_ext.logical_dtype
    if quant.family == Family.NONE:
        return
    if quant.family not in _FAMILIES:
        raise QuantIncoherent("V5", f"the quantization family {quant.family} is unknown")
    family = Family(quant.family)
    pair = quant.scale_pair_act or quant.scale_pair_weight
    placement, granularity = quant.scale_placement, quant.scale_granularity

    def needs(holds: object, what: str) -> None:
        if not holds:
            raise QuantIncoherent("V5", f"{family.name} needs {what}")

    def demands(holds: object, what: str) -> None:
        if not holds:
            raise QuantRegimeViolation("V5", f"{family.name} takes {what}")

    needs(quant.block_ndim <= 4, "blocks of at most 4 axes")
    demands(granularity != Granularity.PER_BLOCK or family is Family.MX, "no PER_BLOCK scales")
    demands(not quant.zp_present or family in _WITH_ZERO_POINTS, "no zero point")
    needs(quant.zp_present or family is not Family.BLOCK_OFFSET, "offsets, as its zero points")
    if family in codes.GGML_FAMILIES:
        kind = quant.ggml_dtype
        known = kind in codes.GGML_BLOCKS and codes.ggml_family(kind) is family
        needs(known, f"one of its types, not {kind}")
        inline = placement == Placement.INLINE and quant.scale_buffer == codes.BUFFER_INLINE
        demands(inline and not granularity and not pair, "only the scales inside its blocks")
        return
    needs(element != codes.NONE16, "an element type")
    row_major = quant.pack_order == codes.PackOrder.ROW_MAJOR_IN_BLOCK
    needs(row_major or family is Family.GROUPED_WORDS, "row-major blocks")
    needs(quant.scale_present, "scales")
    if family in (Family.AFFINE_INT, Family.AFFINE_FLOAT):
        demands(
            max(granularity, quant.scale_pair_act, quant.scale_pair_weight, quant.role) <= 2,
            "scales per tensor, token or channel, for an activation or a weight",
        )
        needs(placement in (1, 2) and quant.scale_buffer < codes.BUFFER_NONE, "a scale buffer")
        kinds = codes.INTEGERS if family is Family.AFFINE_INT else codes.FLOATS
        needs(element in kinds, f"other elements than {Element(element).name}")
        return
    needs(quant.block_ndim, "a block on at least one axis")
    separate = placement == Placement.SEPARATE_BUFFER and quant.scale_buffer != codes.BUFFER_INLINE
    demands(separate and not pair, "its scales from a buffer of their own, and no scale pair")
    if family is Family.MX:
        fits = quant.scale_dtype == Element.F8E8M0 and granularity == Granularity.PER_BLOCK
        demands(fits, "one float8_e8m0fnu scale for each block")


def check_scales(subject: Fields) -> None:
    quant, buffers = subject.sidecar.quant, subject.buffers
    if quant.family in (Family.NONE, *codes.GGML_FAMILIES):
        return
    axes, ndim = quant.block_axes[: quant.block_ndim], max(subject.logical.ndim, 1)
    if 0 in quant.block_shape[: quant.block_ndim]:
        raise QuantIncoherent("V6", "a block has the length 0; it must be at least 1")
    if len(set(axes)) < len(axes) or not all(0 <= axis < ndim for axis in axes):
        raise QuantIncoherent("V6", f"block_axes is {axes}; give distinct axes below {ndim}")
    parts = [("scales", quant.scale_buffer, quant.scale_dtype, Role.SCALE)]
    if quant.zp_present:
        parts.append(("zero points", quant.zp_buffer, quant.zp_dtype, Role.ZERO_POINT))
    for name, index, dtype, role in parts:
        if index >= len(buffers) or buffers[index].role != role:
            raise BufferRefOutOfRange("V6", f"the {name} name buffer {index}: no {role.name} one")
        if dtype != buffers[index].dtype or dtype not in codes.NUMBERS:
            found = codes.DTYPES.get(buffers[index].dtype, "of an unknown type")
            raise QuantIncoherent(
                "V6", f"the {name} are {found}; they must be as declared, and such as float32"
            )
    if quant.family == Family.GROUPED_WORDS:
        check_words(subject)
        return
    if quant.family in codes.GLOBAL_FAMILIES:
        whole = buffers[subject.extra_buffer]
        if (whole.role, whole.dtype, prod(shape_of(whole))) != (Role.AUX, Element.F32, 1):
            raise ScaleShapeMismatch("V6", "the scale of the whole tensor must be one float32")
    shape, block = blocking(subject)
    blocks = grid(shape, block)
    for name, index, _, _ in parts:
        if grid_strides(buffers[index], blocks) is None:
            raise ScaleShapeMismatch(
                "V6",
                f"the {name} have the shape {shape_of(buffers[index])}, and blocks of {block} in "
                f"{shape} need {blocks}, or {prod(blocks)} in a row",
            )
