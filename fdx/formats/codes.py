"""The codes of FDX v1, and the names that users give for them."""

from collections.abc import Iterable, Mapping
from enum import IntEnum, IntFlag
from functools import cache
from typing import Any, TypeVar

from fdx.core.dtypes import FLOAT8_NAMES, INTEGER_NAMES, DType, as_dtype
from fdx.errors import BadArgumentError
from fdx.formats import kind_table

T = TypeVar("T")
_enum_of: Any = IntEnum  # For members that come from kinds.h, which a type checker cannot see.

MAGIC = 0x46445800
NONE16 = 0xFFFF  # No dtype, family or GGML type.
SYM_NONE = BUFFER_INLINE = BLOCK_UNMAPPED = 0xFFFFFFFF
BUFFER_NONE = 0xFFFFFFFE
SEQ_AXIS_NONE = 0xFF
ALIGNMENT = 256
SIDECAR_AXES = 6
TRANSPOSED = 1


class Flag(IntFlag):
    """Which parts a sidecar has, and what holds for its memory."""

    HAS_DTYPE_EXT = 1
    HAS_QUANT = 2
    HAS_SYMBOLIC = 4
    HAS_TILING = 8
    IS_BUNDLE = 16
    MEANING_REQUIRES_EXT = 32
    READ_ONLY = 64
    HAS_GATHER = 128
    HAS_AFFINE_EXTENT = 256


class Token(IntFlag):
    """The kinds of sidecar that a consumer understands, for `Tensor.export`. Each implies `V1`."""

    V1 = 1
    MX = 2
    GGML = 4
    AFFINE = 8
    SYMBOLIC = 16
    GATHER = 32
    EXTRA = 64  # fdx's own families.
    ALL = 127


class Family(IntEnum):
    GGML_BLOCK = 0
    MX = 1
    AFFINE_INT = 2
    AFFINE_FLOAT = 3
    AFFINE_BLOCK = 4
    # fdx's own. A reader of FDX v1 refuses a family that it does not know.
    GGML_EXTRA = 0x4000
    GROUPED_WORDS = 0x4001
    BLOCK_TIMES_GLOBAL = 0x4002
    BLOCK_OVER_GLOBAL = 0x4003
    BLOCK_THEN_GLOBAL = 0x4004
    BLOCK_OFFSET = 0x4005
    NONE = NONE16


GGML_FAMILIES = (Family.GGML_BLOCK, Family.GGML_EXTRA)
GLOBAL_FAMILIES = (Family.BLOCK_TIMES_GLOBAL, Family.BLOCK_OVER_GLOBAL, Family.BLOCK_THEN_GLOBAL)
Ggml: Any = _enum_of("Ggml", kind_table.GGML_TYPES)


class Element(IntEnum):
    U8 = 0
    I8 = 1
    U32 = 2
    I16 = 3
    I32 = 4
    I64 = 5
    BF16 = 6
    F16 = 7
    F32 = 8
    F64 = 9
    F8E4M3 = 10
    F6E2M3 = 11
    F6E3M2 = 12
    F4 = 13
    F8E8M0 = 14
    I4 = 0x102
    U4 = 0x103
    B1 = 0x104
    COMPLEX64 = 0x200
    BOOL = 0x201
    CODEBOOK4 = 0x4000
    F8E5M2 = 0x8C08


class Packing(IntEnum):
    BYTE_ALIGNED = 0
    DENSE_SUBBYTE = 1
    MX_BLOCK = 2
    GGML_BLOCK = 3


PackOrder: Any = _enum_of(
    "PackOrder", {"ROW_MAJOR_IN_BLOCK": 0, "K_MAJOR": 1, "GGML_NATIVE": 2} | kind_table.WORD_ORDERS
)


class Granularity(IntEnum):
    PER_TENSOR = 0
    PER_TOKEN = 1
    PER_CHANNEL = 2
    PER_BLOCK = 3


class Placement(IntEnum):
    INLINE = 0
    SEPARATE_BUFFER = 1
    BROADCAST_PER_AXIS = 2


class Operand(IntEnum):
    UNSPECIFIED = 0
    ACTIVATION = 1
    WEIGHT = 2


class Role(IntEnum):
    DATA = 0
    SCALE = 1
    ZERO_POINT = 2
    BUNDLE_BACKING = 3
    AUX = 4
    POOL = 5
    BLOCK_TABLE = 6
    CONTEXT_LENS = 7


class ExtentKind(IntEnum):
    SCALAR = 0
    RANGE = 1
    AFFINE = 2


class Scope(IntEnum):
    INPUT_DETERMINED = 0
    DATA_DETERMINED = 1
    SESSION_SCOPED = 2


class Tier(IntEnum):
    DEVICE = 0
    HOST = 1
    DISK_MMAP = 2


class Storage(IntEnum):
    SHARED = 0
    SESSION = 1
    TRANSIENT = 2


GGML_BLOCKS = {Ggml(code): block for code, block in kind_table.GGML_BLOCKS.items()}

NF4 = (
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453,
    -0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0,
    0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
    0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0,
)  # fmt: skip
E2M1 = tuple(sign * size for sign in (1.0, -1.0) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6))

_STANDARD = {
    "uint8": Element.U8, "int8": Element.I8, "uint32": Element.U32, "int16": Element.I16,
    "int32": Element.I32, "int64": Element.I64, "bfloat16": Element.BF16, "float16": Element.F16,
    "float32": Element.F32, "float64": Element.F64, "float8_e4m3fn": Element.F8E4M3,
    "float6_e2m3fn": Element.F6E2M3, "float6_e3m2fn": Element.F6E3M2, "float4_e2m1fn": Element.F4,
    "float8_e8m0fnu": Element.F8E8M0, "int4": Element.I4, "uint4": Element.U4, "uint1": Element.B1,
    "complex64": Element.COMPLEX64, "bool": Element.BOOL,
}  # fmt: skip
DTYPE_CODES: dict[str, int] = {
    name: 0x8000 | as_dtype(name).code << 8 | as_dtype(name).bits
    for name in (*INTEGER_NAMES, *FLOAT8_NAMES, "complex32", "complex128")
} | _STANDARD
DTYPES: dict[int, DType] = {code: as_dtype(name) for name, code in DTYPE_CODES.items()}
BITS = {code: dtype.bits for code, dtype in DTYPES.items()} | {Element.CODEBOOK4: 4}

# What the decoder reads.
DECODED = ("float32", "float16", "bfloat16")
INTEGERS = {Element[name] for name in ("U8", "I8", "I16", "I32", "I64", "I4", "U4", "B1")}
FLOATS = {element for element in Element if element.name.startswith(("F", "BF"))} - {Element.F64}
NUMBERS = {element for element in INTEGERS | FLOATS if BITS[element] >= 8}


def ggml_family(kind: int) -> Family:
    """FDX v1 has the GGML types up to Q8_K, and BF16."""
    return Family.GGML_BLOCK if kind <= Ggml.Q8_K or kind == Ggml.BF16 else Family.GGML_EXTRA


def _plain(name: str) -> str:
    return name.strip().lower().replace("_", "").replace("-", "")


@cache
def _spellings(kind: Any, prefix: str) -> dict[str, Any]:
    names = {_plain(name): member for name, member in kind.__members__.items()}
    return names | {name.removeprefix(prefix): member for name, member in names.items()}


def member(kind: type[T], value: Any, what: str, prefix: str = "") -> T:
    """An enum's member for its number, or for its name in any case."""
    enum: Any = kind
    table: Mapping[str, T] = _spellings(enum, prefix)
    name = getattr(value, "name", value)
    found = table.get(_plain(name)) if isinstance(name, str) else None
    if found is None and type(value) is int:
        found = next((known for known in table.values() if known == value), None)
    if found is None:
        names = ", ".join(enum.__members__)
        raise BadArgumentError(f"fdx has no {what} {name!r}; it has {names}")
    return found


def read_tokens(accept: Any) -> int:
    """The mask for a name such as "ggml" or "DlpackExtGgml", or for several."""
    if accept is None or isinstance(accept, int):
        return accept or 0
    if isinstance(accept, str):
        return member(Token, _plain(accept).removeprefix("dlpackext"), "token")
    if not isinstance(accept, Iterable):
        raise BadArgumentError(f"accept is {accept!r}; give Token flags or their names")
    mask = 0
    for token in accept:
        mask |= read_tokens(token)
    return mask


def name_hash(name: str) -> int:
    """FNV-1a in 64 bits."""
    value = 0xCBF29CE484222325
    for byte in name.encode():
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return value
