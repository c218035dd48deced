"""Rules V5 and V6 for GROUPED_WORDS: the layouts of GPTQ, AWQ and compressed-tensors."""

from math import prod
from typing import Any

from fdx.formats import codes
from fdx.formats.codes import Element, Packing
from fdx.formats.errors import QuantIncoherent, ScaleShapeMismatch
from fdx.formats.kind_table import BY_INPUT, WORD_ORDERS
from fdx.formats.validate.fields import Fields, Shape, row_major, shape_of, strides_of

_ELEMENTS = ((Element.U4, Packing.DENSE_SUBBYTE, 0), (Element.U8, Packing.BYTE_ALIGNED, 0))


def _needs(holds: object, what: str) -> None:
    if not holds:
        raise QuantIncoherent("V5", f"GROUPED_WORDS needs {what}")


def _check_buffer(name: str, buffer: Any, shape: Shape, *dtypes: Element) -> None:
    if buffer.dtype not in dtypes:
        allowed = " or ".join(codes.DTYPES[dtype].name for dtype in dtypes)
        raise QuantIncoherent("V6", f"the {name} are {codes.DTYPES[buffer.dtype]}, not {allowed}")
    if shape_of(buffer) != shape:
        raise ScaleShapeMismatch(
            "V6", f"the {name} have the shape {shape_of(buffer)}, and this layout needs {shape}"
        )
    steps = zip(shape, strides_of(buffer), row_major(shape), strict=True)
    if prod(shape) and any(extent > 1 and found != dense for extent, found, dense in steps):
        raise ScaleShapeMismatch("V6", f"the {name} have gaps; make them contiguous first")


def check_words(subject: Fields) -> None:
    quant, ext, buffers = subject.sidecar.quant, subject.sidecar.dtype_ext, subject.buffers
    shape, by_input = shape_of(subject.logical), quant.pack_order in BY_INPUT
    _needs(quant.pack_order in WORD_ORDERS.values(), f"a known layout, not {quant.pack_order}")
    element = (ext.logical_dtype, ext.packing, ext.sub_byte_bit_order)
    _needs(element in _ELEMENTS, "unsigned codes of 4 or 8 bits, the lowest first")
    _needs(ext.bit_width == 4 or quant.pack_order != codes.PackOrder.AWQ, "4 bits for AWQ")
    _needs(len(shape) == 2 or (len(shape) == 1 and not by_input), "a matrix")
    axis, each = 0 if by_input else len(shape) - 1, 32 // ext.bit_width
    _needs(quant.block_axes[: quant.block_ndim] == [axis], "its groups along the inputs")
    inputs, outputs = shape if by_input else (shape[-1], prod(shape[:-1]))
    group, listed = quant.block_shape[0], subject.extra_buffer
    _needs(
        shape[-1] % 8 == 0 and inputs % each == 0,
        f"whole words: the {inputs} inputs and {outputs} outputs must be multiples of 8",
    )
    _needs(by_input or listed or group % 8 == 0, f"groups of a multiple of 8, not of {group}")
    _needs(quant.zp_present or not by_input, "zero points")

    scales, count = buffers[quant.scale_buffer], -(-inputs // group)
    if listed:
        _check_buffer("group indices", buffers[listed], (inputs,), Element.I32)
        count = scales.shape[0 if by_input else 1]
        _needs(0 < count < 2**31, "at least one group")
    grid = (count, outputs) if by_input else (outputs, count)
    _check_buffer("scales", scales, grid, Element.F16, Element.BF16, Element.F32)
    if quant.zp_present:
        words = -(-outputs // each)
        grid = (count, words) if by_input else (words, count)
        _check_buffer("zero points", buffers[quant.zp_buffer], grid, Element.I32)
