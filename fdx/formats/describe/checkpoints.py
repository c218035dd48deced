"""A quantized checkpoint's state dict, as the weights that it stands for."""

from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

from fdx.core.tensor import Tensor
from fdx.errors import BadArgumentError, ExchangeError, HiddenMeaningError, type_name
from fdx.exchange.calls import from_dlpack, to_numpy
from fdx.formats import buffer_views, codes
from fdx.formats.describe import quantized, words

Config = Mapping[str, Any]
# Entries that only make sense as a part of a quantized weight.
_PARTS = ("qweight", "qzeros", "weight_packed", "weight_scale", "_scale_inv", "_blocks")
_TENSOR_FORMATS = {
    None, "dense", "mixed-precision", "pack-quantized", "int-quantized", "float-quantized",
    "naive-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized",
}  # fmt: skip
_KINDS: dict[type, str] = {
    str: "a name",
    Integral: "an integer",
    Real: "a number",
    Mapping: "a dict",
}


class _Layer:
    """The entries whose names start with one stem. Those that are taken leave the state dict."""

    def __init__(self, state: dict[str, Any], stem: str, config: Config, dtype: object) -> None:
        self.state, self.stem, self.config, self.dtype = state, stem, config, dtype

    def optional(self, ending: str) -> Tensor | None:
        array = self.state.pop(self.stem + ending, None)
        return None if array is None else buffer_views.buffer_of(array)

    def take(self, ending: str) -> Tensor:
        found = self.optional(ending)
        if found is None:
            raise BadArgumentError(f"the state dict lacks {self.stem + ending}; merge its shards")
        return found

    def dtype_for(self, scales: Tensor) -> object:
        own = scales.dtype if scales.dtype.name in codes.DECODED else "bfloat16"
        return own if self.dtype is None else self.dtype


def checkpoint(
    state_dict: Mapping[str, object], quantization_config: object, *, dtype: object = None
) -> dict[str, Tensor]:
    """Join the tensors of each quantized layer in a state dict into one weight, without a copy.

    Args:
        state_dict: The checkpoint's arrays by name, from all of its shards.
        quantization_config: That entry of `config.json`, or an object with `to_dict()`. Its
            `quant_method` is gptq, awq, compressed-tensors, fp8, modelopt or mxfp4.
        dtype: What the weights decode to. By default it is the type of their scales, or bfloat16
            if those have 8 bits.

    Returns:
        A `fdx.Tensor` for each name. A weight has the shape `[..., outputs, inputs]`, as in
        `torch.nn.Linear`, and the other entries are plain Tensors.

    Raises:
        HiddenMeaningError: fdx does not read this method or layout.
        BadArgumentError: A tensor of a layer is missing, or does not fit the configuration.

    Examples:
        >>> state = {
        ...     "up.qweight": np.full((16, 64), 0x76543210, np.int32),
        ...     "up.qzeros": np.full((1, 8), 0x77777777, np.int32),
        ...     "up.scales": np.full((1, 64), 0.5, np.float16),
        ... }
        >>> config = {"quant_method": "gptq", "bits": 4, "group_size": 128}
        >>> fdx.formats.checkpoint(state, config)["up.weight"].shape
        (64, 128)
    """
    config: Any = quantization_config
    config = config.to_dict() if hasattr(config, "to_dict") else config
    if not isinstance(config, Mapping):
        raise BadArgumentError(f"quantization_config is a {type_name(config)}; give a dict")
    method = _setting(config, "quant_method")
    if method not in _METHODS:
        raise HiddenMeaningError(f"quant_method is {method!r}; fdx reads {', '.join(_METHODS)}")
    _check_layout(method, config)
    state, weights = dict(state_dict), {}
    for name in state_dict:
        for marker, (ending, describe) in _METHODS[method].items():
            if name.endswith(marker) and name in state:
                stem = name.removesuffix(marker)
                try:
                    weights[stem + ending] = describe(_Layer(state, stem, config, dtype))
                except ExchangeError as error:
                    vars(error)["__notes__"] = [f"in the layer of {name}"]  # add_note needs 3.11.
                    raise
    for name, array in state.items():
        tensor = from_dlpack(array)
        holds_codes = name.endswith("weight") and tensor.dtype.bits <= 8
        if holds_codes or name.endswith(_PARTS) or name in weights:
            raise HiddenMeaningError(
                f"{name} is part of a quantized layer that {method} does not explain; check the "
                "quantization_config, and that the state dict holds the whole layer"
            )
        weights[name] = tensor
    return weights


def _setting(config: Config, *names: str, default: object = None, kind: type = str) -> Any:
    """The first of these that is set. Names of things come in any case, or as enums."""
    name = next((name for name in names if config.get(name) is not None), None)
    if name is None:
        return default
    value = getattr(config[name], "value", config[name])
    if not isinstance(value, kind):
        raise BadArgumentError(f"{name} in quantization_config is {value!r}, not {_KINDS[kind]}")
    return value.lower() if isinstance(value, str) else value


def _section(config: Config, name: str) -> Any:
    return _setting(config, name, default={}, kind=Mapping)


def _blocks(config: Config, name: str) -> set[tuple[int, int]]:
    """The block that this setting names, if it names one."""
    block = config.get(name)
    if not block:
        return set()
    sizes = block if isinstance(block, list | tuple) else ()
    if len(sizes) != 2 or not all(isinstance(size, Integral) for size in sizes):
        raise BadArgumentError(f"{name} in quantization_config is {block!r}, not two integers")
    return {(sizes[0], sizes[1])}


def _demand(holds: object, variant: str) -> None:
    if not holds:
        raise HiddenMeaningError(f"fdx cannot read {variant}; dequantize it in its own library")


def _gptq_format(config: Config) -> str:
    if config.get("is_marlin_format"):
        return "marlin"
    return str(_setting(config, "checkpoint_format", "format", default="gptq"))


def _groups(config: Config) -> list[Config]:
    groups = _section(config, "config_groups")
    return [_section(groups, name) for name in groups]


def _check_layout(method: str, config: Config) -> None:
    """Another layout's tensors may have other names, and would pass for plain ones."""
    if method == "gptq":
        layout = _gptq_format(config)
        _demand(layout in words.GPTQ_FORMATS, f"GPTQ's {layout} layout")
    elif method == "awq":
        layout = _setting(config, "version", "format", "checkpoint_format", default="gemm")
        bits = _setting(config, "bits", "w_bit", default=4, kind=Real)
        _demand((layout, bits) == ("gemm", 4), f"AWQ's {layout} layout of {bits} bits")
        _demand(_setting(config, "backend") != "llm-awq", "the layout of llm-awq")
    elif method == "compressed-tensors":
        for layout in (_setting(part, "format") for part in (config, *_groups(config))):
            _demand(layout in _TENSOR_FORMATS, f"the format {layout}")
        layout = _setting(_section(config, "sparsity_config"), "format", default="dense")
        _demand(layout == "dense", f"the sparse format {layout}")
        _demand(not config.get("transform_config"), "weights that a transform_config has rotated")


def _gptq(layer: _Layer) -> Tensor:
    config = layer.config
    uniform = not config.get("dynamic")  # Otherwise each layer's shapes must tell.
    return words.gptq(
        layer.take("qweight"),
        layer.take("scales"),
        layer.take("qzeros"),
        layer.optional("g_idx"),
        bits=_setting(config, "bits", kind=Integral) if uniform else None,
        group_size=_setting(config, "group_size", kind=Integral) if uniform else None,
        checkpoint_format=_gptq_format(config),
        dtype=layer.dtype,
    )


def _awq(layer: _Layer) -> Tensor:
    return words.awq(
        *map(layer.take, ("qweight", "scales", "qzeros")),
        group_size=_setting(layer.config, "group_size", "q_group_size", kind=Integral),
        dtype=layer.dtype,
    )


def _scaled(
    layer: _Layer, data: Tensor, scales: Tensor, zeros: Tensor | None, blocks: set[tuple[int, int]]
) -> Tensor:
    """Whole bytes, scaled per tensor or per output, or in the one of `blocks` that fits."""
    dtype, name = layer.dtype_for(scales), data.dtype.name
    _demand(name == "int8" or name.startswith("float8"), f"a scaled weight of {name}")
    _demand("float" in scales.dtype.name, f"scales of {scales.dtype}")
    if scales.size == 1 or scales.shape == (*data.shape[:-1], 1):
        per = "tensor" if scales.size == 1 else "token"
        zeros = zeros if name == "int8" else _only_zeros(zeros)
        return quantized.affine(data, scales, zeros, per=per, dtype=dtype)
    block = (*[1] * (data.ndim - 2), *_fitting(blocks, data.shape, scales))
    return quantized.block_affine(data, scales, zeros, block=block, dtype=dtype)


def _only_zeros(zeros: Tensor | None) -> Tensor | None:
    """Older writers store zero points for symmetric weights too. They can be left out."""
    _demand(zeros is None or not to_numpy(zeros).any(), "zero points in this layout")
    return None


def _fitting(
    blocks: set[tuple[int, int]], shape: tuple[int, ...], scales: Tensor
) -> tuple[int, int]:
    fits = [
        block
        for block in blocks
        if scales.shape[-2:]
        == tuple(-(-n // max(size, 1)) for n, size in zip(shape[-2:], block, strict=False))
    ]
    if len(fits) != 1:
        raise BadArgumentError(
            f"scales of the shape {scales.shape} for a weight of {shape} fit {len(fits)} of the "
            f"blocks that the quantization_config names, {sorted(blocks)}; they must fit one"
        )
    return fits[0]


def _fp8(layer: _Layer, data: str = "", scales: str = "_scale_inv") -> Tensor:
    blocks = _blocks(layer.config, "weight_block_size")
    return _scaled(layer, layer.take(data), layer.take(scales), None, blocks)


def _fp8_per_tensor(layer: _Layer) -> Tensor:
    return _fp8(layer, "weight", "weight_scale")


def _modelopt(layer: _Layer) -> Tensor:
    _demand(layer.optional("pre_quant_scale") is None, "pre_quant_scale, which scales activations")
    if layer.stem + "weight_scale_2" not in layer.state:
        return _fp8_per_tensor(layer)
    data, scales, whole = map(layer.take, ("weight", "weight_scale", "weight_scale_2"))
    _demand(scales.dtype == "float8_e4m3fn", f"two scales, the first of {scales.dtype}")
    return quantized.nvfp4(data, scales, whole, dtype=layer.dtype_for(scales))


def _compressed_tensors(layer: _Layer) -> Tensor:
    schemes = [_section(group, "weights") for group in _groups(layer.config)]
    blocks = {(1, size) for one in schemes if (size := _setting(one, "group_size", kind=Integral))}
    blocks |= {block for one in schemes for block in _blocks(one, "block_structure")}

    scales, zeros = layer.take("weight_scale"), layer.optional("weight_zero_point")
    data, g_idx = layer.optional("weight_packed"), layer.optional("weight_g_idx")
    if data is None:
        _demand(g_idx is None, "weight_g_idx for a weight that is not packed")
        return _scaled(layer, layer.take("weight"), scales, zeros, blocks)
    dtype = layer.dtype_for(scales)
    if data.dtype == "uint8":
        _only_zeros(zeros)
        layer.optional("weight_shape")
        if scales.dtype != "float8_e4m3fn":
            return quantized.mx(data, scales, "F4", dtype=dtype)
        whole = layer.take("weight_global_scale")
        return quantized.nvfp4(data, scales, whole, divide=True, dtype=dtype)
    shape = tuple(to_numpy(layer.take("weight_shape")).ravel().tolist())
    misfit = f"a packed weight of the shape {shape} in {data.shape}"
    _demand(data.ndim == len(shape) == 2 and isinstance(shape[1], int), misfit)
    bits, rest = divmod(32 * data.shape[1], shape[1] or 1)
    _demand(not rest, misfit)
    if zeros is not None and zeros.dtype != "int32":
        zeros = _only_zeros(zeros)
    if zeros is None and schemes:
        _demand(
            any(one.get("symmetric", True) for one in schemes), "a layer without its zero points"
        )
    group = -1 if scales.shape[-1:] == (1,) else _fitting(blocks, shape, scales)[1]
    return words.pack_quantized(
        data, scales, zeros, g_idx, bits=bits, group_size=group, dtype=dtype
    )


def _mxfp4(layer: _Layer) -> Tensor:
    data, scales = layer.take("_blocks"), layer.take("_scales")
    if data.shape != (*scales.shape, 16) or not scales.ndim:
        raise BadArgumentError(f"blocks of {data.shape} do not fit scales of {scales.shape}")
    shape = (*scales.shape[:-1], 32 * scales.shape[-1])
    flat = buffer_views.dense_bytes(data)
    return quantized.mx(flat, scales, "F4", shape, dtype=layer.dtype_for(scales))


# For each method: the end of the name that marks a layer, what follows the stem in the name of its
# weight, and the function that takes the layer's entries.
_METHODS: dict[str, dict[str, tuple[str, Callable[[_Layer], Tensor]]]] = {
    "gptq": {"qweight": ("weight", _gptq)},
    "awq": {"qweight": ("weight", _awq)},
    "compressed-tensors": {"weight_scale": ("weight", _compressed_tensors)},
    "fp8": {"_scale_inv": ("", _fp8), "weight_scale": ("weight", _fp8_per_tensor)},
    "modelopt": {"weight_scale": ("weight", _modelopt)},
    "mxfp4": {"_blocks": ("", _mxfp4)},
}
