"""wrap: describing the quantized tensors of other libraries."""

import sys
from collections.abc import Callable
from typing import Any

from fdx.errors import BadArgumentError, HiddenMeaningError, type_name
from fdx.formats.describe import bitsandbytes_sources, gguf_sources, torchao_sources

# By exact type: a subclass may give the same fields another meaning.
_SOURCES: dict[tuple[str, str], Callable[[Any, object], Any]] = {
    ("gguf", "ReaderTensor"): gguf_sources.reader_tensor,
    ("gguf", "GGUFReader"): gguf_sources.reader,
    ("diffusers", "GGUFParameter"): gguf_sources.parameter,
    ("bitsandbytes", "Linear8bitLt"): bitsandbytes_sources.int8_layer,
    ("bitsandbytes", "Int8Params"): bitsandbytes_sources.int8_parameter,
    ("torchao", "Int8Tensor"): torchao_sources.affine,
    ("torchao", "Float8Tensor"): torchao_sources.affine,
    ("torchao", "IntxUnpackedToInt8Tensor"): torchao_sources.affine,
    ("torchao", "Int4Tensor"): torchao_sources.int4,
    ("torchao", "Int4OpaqueTensor"): torchao_sources.tiled_int4,
    ("torchao", "Int4TilePackedTo4dTensor"): torchao_sources.tiled_int4,
    ("torchao", "NF4Tensor"): torchao_sources.nf4,
    ("torchao", "MXTensor"): torchao_sources.mx,
    ("torchao", "NVFP4Tensor"): torchao_sources.nvfp4,
}


def wrap(obj: object, state: object = None, *, dtype: object = None) -> Any:
    """Describe a quantized weight of gguf, diffusers, bitsandbytes or torchao.

    Args:
        obj: The weight, a whole `GGUFReader`, or the pair that bitsandbytes' `quantize_4bit` gives.
        state: bitsandbytes' `QuantState`, if it comes apart from the data.
        dtype: What the values decode to. By default it is the source's type, and float32 for GGUF.

    Returns:
        A `fdx.Tensor`, over the weight's own memory wherever its layout allows. A `GGUFReader`
        gives a dict of them by name.

    Raises:
        HiddenMeaningError: fdx does not know this type, this variant or this release of it.

    Examples:
        >>> import torch
        >>> from bitsandbytes.functional import quantize_4bit
        >>> weight = fdx.formats.wrap(quantize_4bit(torch.ones(2, 64), quant_type="nf4"))
        >>> fdx.to_numpy(weight)[0, :3]
        array([1., 1., 1.], dtype=float32)
    """
    if type(obj) is tuple and len(obj) == 2 and state is None:
        obj, state = obj
    describe = _SOURCES.get(_identity(obj))
    if describe is None and state is None:
        state = getattr(obj, "quant_state", None)
    try:
        if state is None and describe is not None:
            return describe(obj, dtype)
        if _identity(state) == ("bitsandbytes", "QuantState"):
            return bitsandbytes_sources.four_bits(obj, state, dtype)
    except AttributeError as error:
        raise _other_release(obj if state is None else state, error) from error
    if describe is not None:
        raise BadArgumentError(f"a {type_name(obj)} takes no state, and a {type_name(state)} came")
    raise HiddenMeaningError(
        f"fdx.formats.wrap does not know {type_name(obj)}; it takes a quantized bitsandbytes 4-bit "
        f"weight, and {', '.join(name for _, name in _SOURCES)}"
    )


def _identity(obj: object) -> tuple[str, str]:
    return type(obj).__module__.partition(".")[0], type(obj).__name__


def _other_release(obj: object, error: AttributeError) -> HiddenMeaningError:
    library, name = _identity(obj)
    release = getattr(sys.modules.get(library), "__version__", "(of an unknown version)")
    return HiddenMeaningError(
        f"the {name} of {library} {release} has other fields than fdx reads ({error}); install a "
        f"release that fdx's formats page names, or dequantize it in {library}"
    )
