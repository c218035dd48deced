"""The values in a backend's table: who answers, what is asked, and the answer."""

from dataclasses import KW_ONLY, dataclass, field
from enum import Enum
from typing import Any, ClassVar, NamedTuple

from fdx.capability.catalog import Op, as_op
from fdx.capability.levels import SupportLevel
from fdx.capability.names import look_up
from fdx.core.dtypes import DType, as_dtype
from fdx.errors import BadArgumentError

_STANDARD_BACKENDS = ("cpu", "cuda", "webgpu")


@dataclass(frozen=True, order=True, init=False, repr=False)
class BackendId:
    """The name of a backend. They sort as `CPU`, `CUDA`, `WEBGPU`, then all others by name.

    Args:
        name: One line of text.
        other: Keep a library that is called `"cuda"` distinct from `BackendId.CUDA`.
    """

    CPU: ClassVar["BackendId"]
    CUDA: ClassVar["BackendId"]
    WEBGPU: ClassVar["BackendId"]

    _rank: int
    name: str

    def __init__(self, name: str, *, other: bool = False) -> None:
        if not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise BadArgumentError(f"a backend's name is one line of text, not {name!r}")
        standard = name in _STANDARD_BACKENDS and not other
        rank = _STANDARD_BACKENDS.index(name) if standard else len(_STANDARD_BACKENDS)
        object.__setattr__(self, "_rank", rank)
        object.__setattr__(self, "name", name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"BackendId({self.name!r}{'' if self == BackendId(self.name) else ', other=True'})"


BackendId.CPU, BackendId.CUDA, BackendId.WEBGPU = map(BackendId, _STANDARD_BACKENDS)


def as_backend_id(backend: BackendId | str) -> BackendId:
    return backend if isinstance(backend, BackendId) else BackendId(backend)


class Axis(Enum):
    """The five questions about an operation. Each value is a field of Capability."""

    OWNED_RESULT = "result"
    READ_INPUTS = "read_inputs"
    WRITE_OUTPUT = "write_output"
    STRIDED_OUTPUT = "strided_output"
    ACCUMULATION = "accumulation"

    def __str__(self) -> str:
        return self.value


def as_axis(axis: Axis | str) -> Axis:
    return axis if isinstance(axis, Axis) else look_up("axis", axis, {a.value: a for a in Axis})


class Query(NamedTuple):
    """The key of a table: an operation's name and the dtype of its inputs."""

    op: str
    dtype: DType

    @classmethod
    def of(cls, op: str | Op, dtype: object) -> "Query":
        """The key for an operation or its name, and any spelling of a dtype."""
        return cls(as_op(op).name, as_dtype(dtype))


@dataclass(frozen=True)
class Capability:
    """What a backend does for one operation and dtype.

    It has a `fdx.SupportLevel` for each `Axis`. A level of `None` means that it was not probed.
    """

    backend: BackendId
    op: str
    dtype: DType
    output_dtype: DType | None
    _: KW_ONLY
    result: SupportLevel | None = SupportLevel.UNSUPPORTED
    read_inputs: SupportLevel | None = SupportLevel.UNSUPPORTED
    write_output: SupportLevel | None = SupportLevel.UNSUPPORTED
    strided_output: SupportLevel | None = SupportLevel.UNSUPPORTED
    accumulation: SupportLevel | None = SupportLevel.UNSUPPORTED
    note: str = field(default="", compare=False)
    """Why `result` is not native."""

    def __post_init__(self) -> None:
        output = None if self.output_dtype is None else as_dtype(self.output_dtype)
        object.__setattr__(self, "backend", as_backend_id(self.backend))
        object.__setattr__(self, "op", as_op(self.op).name)
        object.__setattr__(self, "dtype", as_dtype(self.dtype))
        object.__setattr__(self, "output_dtype", output)
        for axis in Axis:
            if not isinstance(level := self.axis(axis), SupportLevel | None):
                raise BadArgumentError(f"{axis} must be a SupportLevel or None, not {level!r}")

    @classmethod
    def not_probed(cls, backend: BackendId, query: Query, why: str) -> "Capability":
        levels: dict[str, Any] = dict.fromkeys(axis.value for axis in Axis)
        return cls(backend, *query, None, note=why, **levels)

    @property
    def query(self) -> Query:
        return Query(self.op, self.dtype)

    def axis(self, axis: Axis | str) -> SupportLevel | None:
        """The level on one axis."""
        level: SupportLevel | None = getattr(self, as_axis(axis).value)
        return level

    def __str__(self) -> str:
        levels = ", ".join(f"{axis} {_describe(self.axis(axis))}" for axis in Axis)
        output = "" if self.output_dtype is None else f" -> {self.output_dtype}"
        note = f" ({self.note})" if self.note else ""
        return f"{self.backend} {self.op}({self.dtype}){output}: {levels}{note}"


def _describe(level: SupportLevel | None) -> str:
    return "not probed" if level is None else level.name.lower()
