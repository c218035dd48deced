"""GGUF tensors, as the gguf package and diffusers hold them."""

from typing import Any

import numpy as np

from fdx.core.tensor import Tensor
from fdx.exchange.calls import from_dlpack
from fdx.formats import buffer_views
from fdx.formats.codes import GGML_BLOCKS, Ggml
from fdx.formats.describe import quantized
from fdx.formats.describe.hints import annotate
from fdx.formats.describe.remembering import remembered
from fdx.formats.errors import cannot_describe

_UNQUANTIZED = {Ggml.F32: "float32", Ggml.F16: "float16", Ggml.BF16: "bfloat16"}


def reader(source: Any, dtype: object) -> dict[str, Tensor]:
    return {tensor.name: reader_tensor(tensor, dtype) for tensor in source.tensors}


def reader_tensor(tensor: Any, dtype: object) -> Tensor:
    kind, lengths, data = int(tensor.tensor_type), tensor.shape, tensor.data.view(np.ndarray)
    if not lengths.dtype.isnative:
        raise cannot_describe(tensor, "the other byte order")
    data.setflags(write=False)
    shape = lengths.tolist()[::-1]
    if kind not in GGML_BLOCKS:
        if data.dtype == np.uint8:
            raise cannot_describe(tensor, f"the type {tensor.tensor_type.name}")
        return from_dlpack(data)  # Integers and float64 stay as they are.
    plain = _UNQUANTIZED.get(kind)
    if plain and (dtype is None or buffer_views.decoded_dtype(dtype) == plain):
        return buffer_views.view_as(from_dlpack(data), plain, shape)
    mapped = isinstance(tensor.data, np.memmap)
    return _blocks(data, kind, shape, mapped, dtype="float32" if dtype is None else dtype)


@remembered("data")
def _blocks(data: object, kind: int, shape: list[int], mapped: bool, *, dtype: object) -> Tensor:
    return annotate(quantized.ggml(data, kind, shape, dtype=dtype), mmap=mapped)


def parameter(weight: Any, dtype: object) -> Tensor:
    kind = int(weight.quant_type)
    if kind not in GGML_BLOCKS:
        raise cannot_describe(weight, f"the type {getattr(weight.quant_type, 'name', kind)}")
    return quantized.ggml(weight.as_tensor(), kind, dtype="float32" if dtype is None else dtype)
