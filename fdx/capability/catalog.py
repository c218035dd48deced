"""The primitive operations, and the dtype that each gives, whatever the backend."""

from collections.abc import Mapping
from enum import Enum, auto
from types import MappingProxyType
from typing import NamedTuple

from fdx.capability.kinds import Kind, kind_of
from fdx.capability.names import look_up
from fdx.core.dtypes import DType, as_dtype


class OpCategory(Enum):
    """The kind of work that an operation does."""

    ELEMENTWISE = auto()
    ANALYTIC = auto()
    CONTRACTION = auto()
    REDUCTION = auto()
    STRUCTURAL = auto()
    INDEXING = auto()
    DYNAMIC = auto()
    HOST = auto()


class DTypePolicy(Enum):
    """Which input dtypes an operation admits, and what it makes of them."""

    SAME_ANY = auto()
    SAME_NUMERIC = auto()
    SAME_FLOAT = auto()
    SAME_FLOAT_OR_COMPLEX = auto()
    ABS_TO_REAL = auto()
    COMPARE_TO_BOOL = auto()
    BOOL_SELECT = auto()
    CONVERT = auto()
    SHAPE = auto()
    CONSTANT = auto()


class Op(NamedTuple):
    """An operation of the catalog `OPS`, with its dtype policy and its count of inputs."""

    name: str
    category: OpCategory
    dtype_policy: DTypePolicy
    min_inputs: int
    max_inputs: int

    @property
    def host_only(self) -> bool:
        """Whether it runs on the host alone."""
        return self.category in (OpCategory.DYNAMIC, OpCategory.HOST)

    def __str__(self) -> str:
        return self.name


_C, _P = OpCategory, DTypePolicy
_ROWS = (
    # category, policy, fewest inputs, most inputs, operations
    (_C.ELEMENTWISE, _P.SAME_NUMERIC, 2, 2, "add sub mul div rem maximum minimum"),
    (_C.ELEMENTWISE, _P.SAME_NUMERIC, 1, 1, "neg sign"),
    (_C.ELEMENTWISE, _P.SAME_FLOAT_OR_COMPLEX, 1, 1, "conj"),
    (_C.ELEMENTWISE, _P.SAME_FLOAT, 3, 3, "clamp"),
    (_C.ELEMENTWISE, _P.ABS_TO_REAL, 1, 1, "abs"),
    (_C.ELEMENTWISE, _P.COMPARE_TO_BOOL, 2, 2, "compare"),
    (_C.ELEMENTWISE, _P.BOOL_SELECT, 3, 3, "select"),
    (_C.ANALYTIC, _P.SAME_FLOAT_OR_COMPLEX, 1, 1, "exp log sin cos tanh sqrt rsqrt expm1 log1p"),
    (_C.ANALYTIC, _P.SAME_NUMERIC, 2, 2, "pow"),
    (_C.ANALYTIC, _P.SAME_FLOAT, 1, 1, "erf"),
    (_C.CONTRACTION, _P.SAME_FLOAT_OR_COMPLEX, 2, 2, "dot_general"),
    (_C.REDUCTION, _P.SAME_NUMERIC, 1, 1, "reduce_sum reduce_prod reduce_max reduce_min"),
    (_C.REDUCTION, _P.SAME_FLOAT, 1, 1, "reduce_sum_squares"),
    (_C.STRUCTURAL, _P.SAME_ANY, 1, 1, "transpose reshape broadcast_in_dim"),
    (_C.STRUCTURAL, _P.SAME_ANY, 1, 1, "extract_diag embed_diag tril triu"),
    (_C.STRUCTURAL, _P.CONVERT, 1, 1, "convert"),
    (_C.INDEXING, _P.SAME_ANY, 1, 1, "slice pad reverse"),
    (_C.INDEXING, _P.SAME_ANY, 2, 2, "gather gather_dynamic_slice_sizes dynamic_slice"),
    (_C.INDEXING, _P.SAME_ANY, 3, 3, "scatter dynamic_update_slice"),
    (_C.INDEXING, _P.SAME_ANY, 1, 255, "concatenate"),
    (_C.DYNAMIC, _P.SAME_ANY, 2, 2, "dynamic_truncate pad_to_match"),
    (_C.HOST, _P.SHAPE, 1, 1, "shape_of"),
    (_C.HOST, _P.CONSTANT, 0, 0, "constant"),
)
OPS: Mapping[str, Op] = MappingProxyType(
    {
        name: Op(name, category, policy, fewest, most)
        for category, policy, fewest, most, names in _ROWS
        for name in names.split()
    }
)

_NUMERIC = (Kind.INTEGER, Kind.FLOAT, Kind.COMPLEX)
_ADMITTED: dict[DTypePolicy, tuple[Kind, ...]] = {  # The other policies admit every dtype.
    _P.SAME_NUMERIC: _NUMERIC,
    _P.SAME_FLOAT: (Kind.FLOAT,),
    _P.SAME_FLOAT_OR_COMPLEX: (Kind.FLOAT, Kind.COMPLEX),
    _P.ABS_TO_REAL: _NUMERIC,
    _P.COMPARE_TO_BOOL: (Kind.BOOL, Kind.INTEGER, Kind.FLOAT),
}


def as_op(op: str | Op) -> Op:
    return look_up("operation", op.name if isinstance(op, Op) else op, OPS)


def output_dtype(op: str | Op, dtype: object) -> DType | None:
    """Give the dtype of an operation's result, by the catalog's rules.

    Args:
        op: The operation, or its name.
        dtype: The type of its inputs.

    Returns:
        The result's `fdx.DType`, or `None` if the operation does not admit such inputs.

    Raises:
        BadArgumentError: The operation or the dtype is unknown.

    Examples:
        >>> fdx.capability.output_dtype("abs", "complex64")
        DType('float32')
    """
    policy, given = as_op(op).dtype_policy, as_dtype(dtype)
    kind = kind_of(given)
    if kind not in _ADMITTED.get(policy, Kind):
        return None
    if policy is _P.COMPARE_TO_BOOL:
        return as_dtype(f"boolx{given.lanes}")
    if policy is _P.ABS_TO_REAL and kind is Kind.COMPLEX:
        return as_dtype(f"float{given.bits // 2}x{given.lanes}")
    return given
