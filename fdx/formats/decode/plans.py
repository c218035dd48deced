"""What the decoder must do for a validated sidecar, in the terms of jobs.h."""

from typing import NamedTuple

from fdx.formats import codes
from fdx.formats.codes import Element, Family, Ggml, Packing
from fdx.formats.kind_table import BY_INPUT, KINDS
from fdx.formats.validate.fields import Fields, blocking, grid, grid_strides, shape_of

DTYPE_KINDS = {codes.DTYPES[element].name: KINDS[element.name] for element in codes.NUMBERS}
_TABLES = {
    Element.F4: codes.E2M1,
    Element.I4: (*range(8), *range(-8, 0)),
    Element.U4: tuple(range(16)),
    Element.B1: (0, 1) * 8,
}
# The FDXFormula of each family that has its own.
_FORMULAS = {family: n for n, family in enumerate((*codes.GLOBAL_FAMILIES, Family.BLOCK_OFFSET), 1)}


class Axis(NamedTuple):
    extent: int
    block: int
    scale_stride: int
    zero_stride: int


class Words(NamedTuple):
    pack_order: int
    columns: int
    group: int
    group_count: int


class Plan(NamedTuple):
    kind: int
    bits: int
    high_first: int = 0
    table: tuple[float, ...] = ()
    scale_kind: int = 0
    zero_kind: int = 0
    scale_buffer: int = 0
    zero_buffer: int = 0
    axes: tuple[Axis, ...] = ()  # Innermost first.
    grain: int = 8  # The elements that must be decoded together.
    formula: int = 0
    extra_buffer: int = 0
    words: Words | None = None


def plan_decode(subject: Fields) -> Plan:
    quant, ext, buffers = subject.sidecar.quant, subject.sidecar.dtype_ext, subject.buffers
    if quant.family in codes.GGML_FAMILIES:
        elements, size = codes.GGML_BLOCKS[quant.ggml_dtype]
        return Plan(KINDS[Ggml(quant.ggml_dtype).name], 8 * size, grain=max(elements, 8))
    element = Element(ext.logical_dtype)
    table = _TABLES.get(element, ())
    if element is Element.CODEBOOK4:
        table = tuple(subject.logical.codebook)
    elif element is Element.F4 and quant.family == Family.AFFINE_BLOCK:
        table = codes.NF4
    bits = max(ext.bit_width, 8) if ext.packing == Packing.BYTE_ALIGNED else ext.bit_width
    plan = Plan(KINDS["TABLE" if table else element.name], bits, ext.sub_byte_bit_order, table)
    if quant.family == Family.NONE or 0 in shape_of(subject.logical):
        return plan

    zero_buffer = quant.zp_buffer if quant.zp_present else 0
    plan = plan._replace(
        scale_kind=KINDS[Element(quant.scale_dtype).name],
        zero_kind=KINDS[Element(quant.zp_dtype).name] if zero_buffer else 0,
        scale_buffer=quant.scale_buffer,
        zero_buffer=zero_buffer,
        formula=_FORMULAS.get(quant.family, 0),
        extra_buffer=subject.extra_buffer,
    )
    if quant.family == Family.GROUPED_WORDS:
        count = buffers[quant.scale_buffer].shape[quant.pack_order not in BY_INPUT]
        words = Words(quant.pack_order, shape_of(subject.logical)[-1], quant.block_shape[0], count)
        return plan._replace(kind=0, table=(), words=words)
    shape, block = blocking(subject)
    blocks = grid(shape, block)
    scale_strides = grid_strides(buffers[quant.scale_buffer], blocks) or ()
    zero_strides = grid_strides(buffers[zero_buffer], blocks) if zero_buffer else scale_strides
    axes = list(map(Axis, shape, block, scale_strides, zero_strides or ()))
    return plan._replace(axes=_merge(axes))


def _merge(axes: list[Axis]) -> tuple[Axis, ...]:
    """Each axis costs divisions, and the usual layouts need only one."""
    inner, merged = Axis(1, 1, 0, 0), []
    for outer in reversed([axis for axis in axes if axis.extent > 1]):
        blocks, rest = divmod(inner.extent, inner.block)
        extent = outer.extent * inner.extent
        if inner.block >= inner.extent:
            inner = Axis(extent, min(outer.block, outer.extent) * inner.extent, *outer[2:])
        elif outer.block == 1 and not rest and outer[2:] == tuple(n * blocks for n in inner[2:]):
            inner = inner._replace(extent=extent)
        else:
            merged.append(inner)
            inner = outer
    return (*merged, inner)
