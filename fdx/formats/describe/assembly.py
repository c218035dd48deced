"""Turning a description, which is plain data, and its buffers into a validated sidecar."""

import ctypes as c
import json
import operator
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

from fdx.core.device import DeviceType
from fdx.core.dtypes import as_dtype
from fdx.core.tensor import Tensor
from fdx.errors import BadArgumentError, UnsupportedDTypeError
from fdx.formats import buffer_views, codes
from fdx.formats.codes import (
    ALIGNMENT,
    BUFFER_NONE,
    NONE16,
    SIDECAR_AXES,
    SYM_NONE,
    Family,
    Flag,
    Token,
)
from fdx.formats.sidecar_structs import (
    FDXBufferRef,
    FDXExtent,
    FDXLogical,
    FDXOutputView,
    FDXSidecar,
)
from fdx.formats.validate import rules
from fdx.formats.validate.fields import Fields, span

_FAMILY_TOKENS: dict[int, int] = {
    Family.NONE: 0,
    Family.GGML_BLOCK: Token.GGML,
    Family.MX: Token.MX,
    **dict.fromkeys((Family.AFFINE_INT, Family.AFFINE_FLOAT, Family.AFFINE_BLOCK), Token.AFFINE),
}
_ARRAYS = {"extents": FDXExtent, "buffers": FDXBufferRef, "views": FDXOutputView}
_BLOCKS = ("dtype_ext", "quant", "tiling", "storage", "residency", "gather")


def fill(target: Any, fields: Mapping[str, Any]) -> None:
    """Write nested plain data into a struct. ctypes alone would wrap what does not fit."""
    for name, value in fields.items():
        held = getattr(target, name, None)
        if isinstance(held, c.Structure):
            fill(held, value)
        elif isinstance(held, c.Array):
            if len(value) > len(held):
                raise BadArgumentError(f"{name} is {value}; it holds at most {len(held)} entries")
            if isinstance(held[0], c.Structure):
                for item, item_fields in zip(held, value, strict=False):
                    fill(item, item_fields)
            else:
                held[: len(value)] = value
                if isinstance(held[0], int) and held[: len(value)] != list(value):
                    raise BadArgumentError(f"{name} is {value}, which is out of range")
        elif isinstance(held, int):
            setattr(target, name, value)
            if getattr(target, name) != value:
                raise BadArgumentError(f"{name} is {value}, which is out of range")
        else:
            raise BadArgumentError(f"{type(target).__name__} has no field {name!r} to describe")


def _absent() -> tuple[bytes, bytes]:
    """A sidecar and an extent that say nothing, which zeros would not."""
    sidecar, extent = FDXSidecar(codes.MAGIC, 1, c.sizeof(FDXSidecar)), FDXExtent()
    no_symbol = {"sym_id": SYM_NONE, "affine": {"terms": [{"sym_id": SYM_NONE}] * 4}}
    fill(extent, no_symbol)
    quant = dict.fromkeys(("family", "ggml_dtype", "scale_dtype", "zp_dtype"), NONE16)
    fill(sidecar.quant, quant | {"block_axes": [-1] * 4})
    sidecar.quant.scale_buffer = sidecar.quant.zp_buffer = BUFFER_NONE
    gather = sidecar.gather
    sidecar.dtype_ext.logical_dtype = gather.element_dtype = gather.block_table.id_dtype = NONE16
    gather.context_lens_buffer, gather.context_len_sym = BUFFER_NONE, SYM_NONE
    gather.seq_axis, gather.logical_extents[:] = codes.SEQ_AXIS_NONE, [extent] * SIDECAR_AXES
    sidecar.storage.class_ = codes.Storage.TRANSIENT
    return bytes(sidecar), bytes(extent)


_NO_SIDECAR, _NO_EXTENT = _absent()


def dtype_code(dtype: object) -> int:
    name = as_dtype(dtype).name
    if name not in codes.DTYPE_CODES:
        raise UnsupportedDTypeError(f"FDX has no code for {name}; view the memory as uint8")
    return codes.DTYPE_CODES[name]


def _refer(reference: Any, role: int, tensor: Tensor) -> None:
    """Everything but the role comes from the array itself, so no description can overstate it."""
    shape, strides = tensor.shape, tensor.strides
    fields = {"dtype": dtype_code(tensor.dtype), "shape": shape, "strides": strides}
    fill(reference, {"role": role, "ndim": len(shape), **fields})
    reference.device.device_type, reference.device.device_id = tensor.device
    if tensor.size:
        low, high = span(shape, strides, tensor.dtype.itemsize)
        reference.data = start = (tensor.data_ptr + low) // ALIGNMENT * ALIGNMENT
        reference.byte_offset = tensor.data_ptr - start
        reference.size_bytes = reference.byte_offset + high


class Assembly:
    """A sidecar and its arrays in one block of memory, validated against real buffers."""

    def __init__(self, description: Mapping[str, Any], arrays: Sequence[object]) -> None:
        self.buffers = tuple(map(buffer_views.buffer_of, arrays))
        try:
            self.text = json.dumps(description)
            plain = json.loads(self.text)
            rules.check_stored(plain)
            self._write_sidecar(plain)
            self._write_logical(plain.get("logical", {}))
        except BufferError:
            raise
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise BadArgumentError(f"the description is malformed: {error!r}") from error
        sidecar, first = self.sidecar, self.buffers[0]
        flags = rules.present_blocks(Fields(sidecar, buffer_views.base_of(first), self.logical))
        if flags & (rules.ENCODED | Flag.HAS_GATHER):
            flags |= Flag.MEANING_REQUIRES_EXT
        if any(buffer.readonly for buffer in self.buffers):
            flags |= Flag.READ_ONLY
        sidecar.flags = flags
        self.base = buffer_views.spanned_bytes(first) if flags & Flag.HAS_GATHER else first
        self.subject = Fields(sidecar, buffer_views.base_of(self.base), self.logical)
        rules.validate(self.subject)
        self.tokens = _FAMILY_TOKENS.get(sidecar.quant.family, Token.EXTRA)
        self.tokens |= Token.SYMBOLIC if flags & Flag.HAS_SYMBOLIC else 0
        self.tokens |= Token.GATHER if flags & Flag.HAS_GATHER else 0

    def _write_sidecar(self, description: dict[str, Any]) -> None:
        entries = {name: description.get(name, []) for name in _ARRAYS}
        if not 0 < len(self.buffers) == len(entries["buffers"]):
            raise BadArgumentError(
                f"the description names {len(entries['buffers'])} buffers; {len(self.buffers)} came"
            )
        offset = len(_NO_SIDECAR)
        size = offset + sum(c.sizeof(kind) * len(entries[name]) for name, kind in _ARRAYS.items())
        self.memory = (c.c_uint64 * (size // 8))()
        c.memmove(self.memory, _NO_SIDECAR, offset)
        self.sidecar = sidecar = FDXSidecar.from_buffer(self.memory)
        for name, kind in _ARRAYS.items():
            if entries[name]:
                setattr(sidecar, name, c.cast(c.addressof(self.memory) + offset, c.POINTER(kind)))
                setattr(sidecar, f"{name}_count", len(entries[name]))
                offset += c.sizeof(kind) * len(entries[name])

        device = self.buffers[0].device
        if device.device_type in (DeviceType.CUDA, DeviceType.CUDA_MANAGED):
            space = {"substrate": 1, "backend_id": 1, "device_index": device.device_id}
            fill(sidecar.residency, space)
        else:
            sidecar.residency.tier = codes.Tier.HOST
        fill(sidecar, {name: description[name] for name in _BLOCKS if name in description})
        for index, (entry, tensor) in enumerate(zip(entries["buffers"], self.buffers, strict=True)):
            _refer(sidecar.buffers[index], entry["role"], tensor)
        for index, entry in enumerate(entries["extents"]):
            sidecar.extents[index] = FDXExtent.from_buffer_copy(_NO_EXTENT)
            fill(sidecar.extents[index], entry)
        self.slots: dict[str, int] = {}
        for index, entry in enumerate(entries["views"]):
            name = entry.pop("name")
            fill(sidecar.views[index], {**entry, "name_hash": codes.name_hash(name)})
            if "\0" in name or name in self.slots:
                raise BadArgumentError(f"the slot name {name!r} is repeated, or holds a NUL")
            self.slots[name] = index
        ids = description.get("symbol_ids", {})
        self.symbol_ids: dict[str, int] = {name: operator.index(n) for name, n in ids.items()}
        self.values = {symbol: value for symbol, value in description.get("values", ())}

    def _write_logical(self, fields: dict[str, Any]) -> None:
        self.logical = FDXLogical(c.sizeof(FDXLogical))
        self.dtype = self.buffers[0].dtype
        if self.sidecar.dtype_ext.logical_dtype != NONE16 or self.sidecar.quant.family != NONE16:
            self.dtype = buffer_views.decoded_dtype(fields.get("dtype", "float32"))
            shape, transposed = fields["shape"], bool(fields.get("transposed"))
            if transposed and len(shape) < 2:
                raise BadArgumentError(f"the shape {shape} has no two axes to swap")
            fill(self.logical, {"shape": shape, "ndim": len(shape), "flags": transposed})
            fill(self.logical, {"codebook": fields.get("codebook", ())})
        written = self.logical.dtype
        written.code, written.bits, written.lanes = self.dtype.code, self.dtype.bits, 1
        if self.slots:
            self.logical.slot_names = (c.c_char_p * len(self.slots))(*map(str.encode, self.slots))

    def over(self, memory: bytearray) -> "Assembly":
        """The same description for a copy of the sidecar's memory. It holds no buffer."""
        other = copy(self)
        other.buffers = ()
        vars(other).pop("base", None)
        other.memory = type(self.memory).from_buffer(memory)
        other.sidecar = FDXSidecar.from_buffer(other.memory)
        other.subject = self.subject._replace(sidecar=other.sidecar)
        return other

    def description(self) -> dict[str, Any]:
        """Residency is left out: it is a fact about these buffers, and not about their copies."""
        description: dict[str, Any] = json.loads(self.text)
        description.pop("residency", None)
        return description
