"""The vocabulary for what a device's kernels can do."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from enum import Flag, auto
from typing import NamedTuple, TypeVar

from fdx.core.dtypes import as_dtype

TFLOAT32 = "tfloat32"
"""The tensor cores' input format. It is stored as float32, so it has no DType."""


class Plane(Flag):
    """Operations across a plane: a warp, or a subgroup."""

    OPS = auto()
    SYNC = auto()
    NON_UNIFORM_CONTROL_FLOW = auto()


class Tma(Flag):
    """The modes of the tensor memory accelerator."""

    BASE = auto()
    IM2COL_WIDE = auto()
    SWIZZLE_ATOMICITY = auto()


class AddressType(Flag):
    """The widths of address that a kernel can use."""

    U32 = auto()
    U64 = auto()


class SemanticType(Flag):
    """Types that stand for a mechanism, and hold no number."""

    BARRIER_TOKEN = auto()
    PIPELINE = auto()
    TENSOR_MAP = auto()


class TypeUsage(Flag):
    """What a kernel can do with an element type."""

    CONVERSION = auto()
    ARITHMETIC = auto()
    DOT_PRODUCT = auto()
    BUFFER = auto()

    @classmethod
    def all(cls) -> "TypeUsage":
        return ~cls(0)

    @classmethod
    def no_store(cls) -> "TypeUsage":
        return cls.CONVERSION | cls.ARITHMETIC

    @classmethod
    def maybe_store(cls, storable: bool) -> "TypeUsage":
        return cls.all() if storable else cls.no_store()


class AtomicUsage(Flag):
    """The atomic operations that an element type has."""

    LOAD_STORE = auto()
    ADD = auto()
    MIN_MAX = auto()
    EXCHANGE = auto()
    COMPARE_EXCHANGE = auto()
    BITWISE = auto()

    @classmethod
    def all(cls) -> "AtomicUsage":
        return ~cls(0)


class MmaConfig(NamedTuple):
    """One matrix instruction: (m x k of a_type) @ (k x n of b_type) + (m x n of cd_type)."""

    a_type: str
    b_type: str
    cd_type: str
    m: int
    n: int
    k: int


class ScaledMmaConfig(NamedTuple):
    """An `MmaConfig` with `scales_factor` block scales for each row of A and each column of B."""

    a_type: str
    b_type: str
    cd_type: str
    m: int
    n: int
    k: int
    scales_type: str
    scales_factor: int


K = TypeVar("K", bound=Hashable)
U = TypeVar("U", bound=Flag)


class _Usages(Mapping[K, U]):
    """An immutable, hashable mapping whose union unites the usages of a shared key."""

    def __init__(self, *tables: Mapping[K, U]) -> None:
        self._table: dict[K, U] = {}
        for table in tables:
            for key, usage in table.items():
                self._table[key] = self._table.get(key, usage) | usage

    def __getitem__(self, key: K) -> U:
        return self._table[key]

    def __iter__(self) -> Iterator[K]:
        return iter(self._table)

    def __len__(self) -> int:
        return len(self._table)

    def __hash__(self) -> int:
        return hash(frozenset(self._table.items()))

    def __or__(self, other: Mapping[K, U]) -> "_Usages[K, U]":
        return _Usages(self, other)

    def __repr__(self) -> str:
        return repr(self._table)


@dataclass(frozen=True, kw_only=True)
class Features:
    """What a device offers. `Features()` is nothing, and `a | b` is all that either has."""

    plane: Plane = Plane(0)  # noqa: RUF009 (flags are immutable)
    tma: Tma = Tma(0)  # noqa: RUF009
    address_types: AddressType = AddressType(0)  # noqa: RUF009
    semantic_types: SemanticType = SemanticType(0)  # noqa: RUF009
    cluster: bool = False
    memory_reinterpret: bool = False
    alignment: bool = False
    copy_async: bool = False
    unaligned_io: bool = False
    types: Mapping[str, TypeUsage] = field(default_factory=dict)
    atomics: Mapping[tuple[str, int], AtomicUsage] = field(default_factory=dict)
    """By element type and vector width."""
    cmma: frozenset[MmaConfig] = frozenset()
    mma: frozenset[MmaConfig] = frozenset()
    scaled_mma: frozenset[ScaledMmaConfig] = frozenset()
    ldmatrix: frozenset[str] = frozenset()
    stmatrix: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        types = ({_element(name)[0]: usage} for name, usage in self.types.items())
        atomics = ({_element(*key): usage} for key, usage in self.atomics.items())
        object.__setattr__(self, "types", _Usages(*types))
        object.__setattr__(self, "atomics", _Usages(*atomics))
        for name in ("cmma", "mma", "scaled_mma", "ldmatrix", "stmatrix"):
            object.__setattr__(self, name, frozenset(getattr(self, name)))

    def __or__(self, other: "Features") -> "Features":
        if not isinstance(other, Features):
            return NotImplemented
        names = (part.name for part in fields(self))
        return Features(**{name: getattr(self, name) | getattr(other, name) for name in names})

    def type_usage(self, dtype: object) -> TypeUsage:
        """What kernels can do with the dtype. A vector counts as its element."""
        return self.types.get(_element(dtype)[0], TypeUsage(0))

    def atomic_usage(self, dtype: object, width: int = 1) -> AtomicUsage:
        """The atomic operations on `width` elements at once. No width implies another."""
        return self.atomics.get(_element(dtype, width), AtomicUsage(0))

    def supports_type(self, dtype: object) -> bool:
        """Whether a dtype or SemanticType has any use, be it conversion alone."""
        if isinstance(dtype, SemanticType):
            return dtype in self.semantic_types
        return bool(self.type_usage(dtype))

    def supports_address(self, address_type: AddressType) -> bool:
        """Whether kernels can use addresses of that width."""
        return address_type in self.address_types


def _element(dtype: object, width: int = 1) -> tuple[str, int]:
    """The element's name and the vector's width. A packed pair such as float4's is one element."""
    if isinstance(dtype, str) and dtype == TFLOAT32:
        return TFLOAT32, width
    known = as_dtype(dtype)
    if known.lanes == 1 or known.name.endswith("_x2"):
        return known.name, width
    return known.name.rpartition("x")[0], width * known.lanes


INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
STORED = TypeUsage.CONVERSION | TypeUsage.BUFFER
"""The usages of a type that is kept in memory and computed with in another."""

COMMON = Features(
    address_types=AddressType.U32 | AddressType.U64,
    memory_reinterpret=True,
    alignment=True,
    types=dict.fromkeys((*INTEGERS, "float32", "float64"), TypeUsage.all())
    | {"bool": ~TypeUsage.DOT_PRODUCT},
)
"""What CPUs and GPUs all have."""
