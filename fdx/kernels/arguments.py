"""Arg: what a kernel asks of one argument, in the spellings that its author uses."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, Literal, NamedTuple

from fdx.core.device import Device, as_device
from fdx.core.dtypes import DType, as_dtype
from fdx.errors import BadArgumentError

MAX_AXES = 64
_SYMBOL = re.compile(r"(?:\w+=)?(?P<mark>[*#]?)(?:(?P<extent>[0-9]{1,18})|(?P<name>[^\W\d]\w*))")


class Axis(NamedTuple):
    """One symbol of a shape. With neither a name nor an extent, it matches anything."""

    name: str | None = None
    extent: int | None = None
    many: bool = False
    may_be_one: bool = False


@dataclass(frozen=True, init=False, repr=False)
class Arg:
    """What a kernel asks of one argument of a Signature. Whatever is left out is not constrained.

    Args:
        dtype: One dtype, or a set of them, in any framework's spelling.
        shape: Symbols as in jaxtyping, such as "m k", "... 3" or `"*batch #n _"`. A name stands for
            the same extent in every argument of a call. "" means no axes.
        dtype_of: The name of an argument whose dtype this one must have.
        device: "cpu", "cuda" for any GPU, or one device.
        contiguous: True or "C" for row-major, and "F" for column-major.
        align: The bytes to which the first element is aligned. It is always aligned to at least
            its own size.
        writable: The kernel writes to the array, so it is never copied, and no two of its elements
            may share an address.
        optional: The argument may be None, or be left out.
        copy: fdx may copy an array that has the wrong layout, alignment or device. It never
            changes a dtype.

    Returns:
        An immutable declaration, whose attributes hold the arguments in a normal form.

    Raises:
        BadArgumentError: A value cannot be understood, or both `writable` and `copy` are set.

    Examples:
        >>> import fdx
        >>> fdx.Arg({"f4", "f2"}, "*batch, n", contiguous=True)
        fdx.Arg(dtype=['float16', 'float32'], shape='*batch n', contiguous='C')
    """

    dtype: tuple[DType, ...] | None
    shape: str | None
    dtype_of: str | None
    device: Device | None
    contiguous: Literal["C", "F", False]
    align: int | None
    writable: bool
    optional: bool
    copy: bool

    def __init__(
        self,
        dtype: object = None,
        shape: str | int | Iterable[object] | None = None,
        *,
        dtype_of: str | None = None,
        device: object = None,
        contiguous: bool | str = False,
        align: int | None = None,
        writable: bool = False,
        optional: bool = False,
        copy: bool = False,
    ) -> None:
        if writable and copy:
            raise BadArgumentError("a writable Arg cannot allow a copy: the writes would be lost")
        vars(self).update(
            dtype=_read_dtypes(dtype),
            shape=_spell_shape(shape),
            dtype_of=dtype_of,
            device=None if device is None else as_device(device),
            contiguous=_read_order(contiguous),
            align=_read_alignment(align),
            writable=bool(writable),
            optional=bool(optional),
            copy=bool(copy),
        )
        parse_shape(self.shape)

    def __repr__(self) -> str:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        values["dtype"] = self.dtype and [str(dtype) for dtype in self.dtype]
        values["device"] = self.device and str(self.device)
        given = [f"{key}={value!r}" for key, value in values.items() if value or value == ""]
        return f"fdx.Arg({', '.join(given)})"


def parse_shape(shape: str | None) -> list[Axis]:
    axes = [_parse_axis(symbol) for symbol in ("..." if shape is None else shape).split()]
    if sum(axis.many for axis in axes) > 1:
        raise BadArgumentError(f"shape {shape!r} is ambiguous; use at most one ... or *name")
    if sum(not axis.many for axis in axes) > MAX_AXES:
        raise BadArgumentError(f"shape has more than {MAX_AXES} axes")
    return axes


def _parse_axis(symbol: str) -> Axis:
    match = _SYMBOL.fullmatch("*_" if symbol == "..." else symbol)
    if match is None or (match["mark"] == "*" and match["extent"]):
        raise BadArgumentError(
            f"cannot read {symbol!r} in a shape; give a number, a name, #name, *name, _ or ..., "
            "and check any arithmetic between extents after the call"
        )
    name, extent, mark = match["name"], match["extent"], match["mark"]
    shared = name if name and not name.startswith("_") else None
    return Axis(shared, int(extent) if extent else None, mark == "*", mark == "#")


def _spell_shape(shape: Any) -> str | None:
    if shape is None:
        return None
    if not isinstance(shape, str):
        symbols = shape if isinstance(shape, Iterable) else [shape]
        shape = " ".join("..." if s is ... else "_" if s is None else str(s) for s in symbols)
    return " ".join(shape.replace(",", " ").split())


def _read_dtypes(dtype: object) -> tuple[DType, ...] | None:
    if dtype is None:
        return None
    several = dtype if isinstance(dtype, set | frozenset | list | tuple) else [dtype]
    if not several:
        raise BadArgumentError("the set of dtypes is empty; give None to allow any")
    return tuple(sorted({as_dtype(one) for one in several}, key=str))


def _read_order(contiguous: object) -> object:
    if contiguous in (None, False, True):
        return "C" if contiguous else False
    if str(contiguous).upper() not in ("C", "F"):
        raise BadArgumentError(f'contiguous is {contiguous!r}; give True, False, "C" or "F"')
    return str(contiguous).upper()


def _read_alignment(align: Any) -> int | None:
    if align is None:
        return None
    if not isinstance(align, Integral) or int(align) not in [1 << n for n in range(31)]:
        raise BadArgumentError(f"align is {align!r}; give a power of two, up to 2**30 bytes")
    return int(align)
