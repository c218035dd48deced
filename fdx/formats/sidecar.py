"""Tensor.sidecar: the FDX structs as immutable Python values."""

from __future__ import annotations

import ctypes as c
from collections import namedtuple
from collections.abc import Mapping
from functools import cache
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NoReturn

from fdx.errors import BadArgumentError
from fdx.formats import buffer_views, codes
from fdx.formats.codes import Element, Flag, Token
from fdx.formats.validate.fields import shape_of, strides_of

if TYPE_CHECKING:
    from fdx.core.tensor import Tensor
    from fdx.formats.describe.assembly import Assembly

_ENUMS: dict[str, Any] = {
    **dict.fromkeys(("dtype", "logical_dtype", "scale_dtype", "zp_dtype"), Element),
    **dict.fromkeys(("element_dtype", "id_dtype"), Element),
    **dict.fromkeys(("scale_pair_act", "scale_pair_weight"), codes.Granularity),
    "scale_granularity": codes.Granularity,
    **dict.fromkeys(("sym_scope", "context_len_scope"), codes.Scope),
    "packing": codes.Packing, "family": codes.Family, "ggml_dtype": codes.Ggml,
    "pack_order": codes.PackOrder, "scale_placement": codes.Placement, "tier": codes.Tier,
    "class_": codes.Storage, "FDXExtent.kind": codes.ExtentKind, "FDXQuant.role": codes.Operand,
    "FDXBufferRef.role": codes.Role,
}  # fmt: skip
# The field that counts the entries in use of each inline array.
_COUNTS = {
    "shape": "ndim", "strides": "ndim", "block_shape": "block_ndim", "block_axes": "block_ndim",
    "tile_shape": "tile_ndim", "terms": "term_count", "physical_shape": "physical_ndim",
    "physical_strides": "physical_ndim", "logical_shape": "logical_ndim",
    "logical_extents": "logical_extents_count",
}  # fmt: skip


@cache
def _record_type(kind: Any) -> Any:
    names = [name for name, _ in kind._fields_ if not name.startswith(("_", "reserved"))]
    return namedtuple(kind.__name__, names)


def _freeze(struct: Any) -> Any:
    """A struct as a named tuple, with enums for its codes and no unused entries."""
    record, values = _record_type(struct.__class__), []
    for name in record._fields:
        value = getattr(struct, name) or 0
        enum = _ENUMS.get(name) or _ENUMS.get(f"{record.__name__}.{name}")
        if isinstance(value, c.Array):
            used = value[: getattr(struct, _COUNTS[name])]
            value = tuple(item if isinstance(item, int) else _freeze(item) for item in used)
        elif isinstance(value, c.Structure):
            value = _freeze(value)
        elif enum:
            value = next((member for member in enum if member == value), value)
        values.append(value)
    return record(*values)


def _block(name: str, flag: int = 0) -> Any:
    def read(self: Sidecar) -> Any:
        present = not flag or self.flags & flag
        return _freeze(getattr(self._assembly.sidecar, name)) if present else None

    return property(read, doc=f"The sidecar's {name} struct{', or None' * bool(flag)}.")


def _array(name: str) -> Any:
    def read(self: Sidecar) -> Any:
        return tuple(map(_freeze, getattr(self._assembly.subject, name)))

    return property(read, doc=f"The sidecar's {name}, as a tuple.")


class Sidecar:
    """The immutable description of a Tensor, which `fdx.Tensor.sidecar` gives.

    Its parts are named tuples with the field names of `fdx.h`. `arrays` holds a Tensor for the
    memory of each entry of `buffers`.

    Examples:
        >>> sidecar = fdx.formats.affine(np.int8([2, 4]), np.float32([0.5])).sidecar
        >>> sidecar.quant.family.name, len(sidecar.arrays)
        ('AFFINE_INT', 2)
    """

    __slots__ = ("_assembly", "_values", "arrays")
    _assembly: Assembly
    _values: dict[int, int]
    arrays: tuple[Tensor, ...]  # The memory of each entry of `buffers`.

    def __init__(
        self, assembly: Assembly, arrays: tuple[Tensor, ...], values: dict[int, int]
    ) -> None:
        for name, value in zip(self.__slots__, (assembly, values, arrays), strict=True):
            object.__setattr__(self, name, value)

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError("a Sidecar is immutable; see fdx.formats.annotate and Tensor.bind")

    __delattr__ = __setattr__

    dtype_ext = _block("dtype_ext", Flag.HAS_DTYPE_EXT)
    quant = _block("quant", Flag.HAS_QUANT)
    tiling = _block("tiling", Flag.HAS_TILING)
    gather = _block("gather", Flag.HAS_GATHER)
    residency = _block("residency")
    storage = _block("storage")
    extents = _array("extents")
    buffers = _array("buffers")
    views = _array("views")

    @property
    def version(self) -> int:
        """The version of the FDX format."""
        return int(self._assembly.sidecar.version)

    @property
    def flags(self) -> Flag:
        """The `Flag` values that say which parts are present."""
        return Flag(self._assembly.sidecar.flags)

    @property
    def tokens(self) -> Token:
        """What a consumer must accept to get this sidecar."""
        return Token.V1 | self._assembly.tokens

    @property
    def symbols(self) -> Mapping[str | int, int]:
        """The value of each bound symbol, under its name if it has one."""
        names = {symbol: name for name, symbol in self._assembly.symbol_ids.items()}
        return MappingProxyType({names.get(key, key): n for key, n in self._values.items()})

    @property
    def slot_names(self) -> tuple[str, ...]:
        """The names of a bundle's slots."""
        return tuple(self._assembly.slots)

    def slot(self, name: str) -> Tensor:
        """One slot of a bundle, as a plain Tensor over the same memory."""
        if name not in self._assembly.slots:
            raise BadArgumentError(f"there is no slot {name!r}; the slots are {self.slot_names}")
        view = self._assembly.sidecar.views[self._assembly.slots[name]]
        return buffer_views.view_as(
            self.arrays[0],
            codes.DTYPES[view.dtype],
            shape_of(view),
            strides_of(view),
            view.byte_offset,
        )

    def description(self) -> dict[str, Any]:
        """The sidecar as plain data with no address. `rebuild` makes a Tensor from it again."""
        return self._assembly.description() | {"values": list(map(list, self._values.items()))}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sidecar):
            return NotImplemented
        return (self.buffers, self.description()) == (other.buffers, other.description())

    def __hash__(self) -> int:
        return hash(self.buffers)

    def __repr__(self) -> str:
        ext, quant = self.dtype_ext, self.quant
        words = [flag.name or "" for flag in Flag if flag & self.flags & ~0x63]
        if quant:
            is_ggml = quant.family in codes.GGML_FAMILIES
            named = quant.pack_order if quant.family == codes.Family.GROUPED_WORDS else quant.family
            words.append(f"GGML {quant.ggml_dtype.name}" if is_ggml else named.name)
        if ext and isinstance(ext.logical_dtype, Element):
            words.append(ext.logical_dtype.name)
        words += [*self.slot_names, *(f"{name}={n}" for name, n in self.symbols.items())]
        return f"Sidecar({', '.join(words)})"
