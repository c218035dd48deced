"""Rules V7 and V16: axes with a live length. binding.pyx evaluates them, under V14 and V17."""

from collections.abc import Sequence
from typing import Any

from fdx.formats.codes import SYM_NONE, ExtentKind
from fdx.formats.errors import (
    AffineDegenerate,
    AffineMalformed,
    AffineTooManyTerms,
    ExtentMismatch,
)
from fdx.formats.validate.fields import Fields


def check_base_extents(subject: Fields) -> None:
    extents, shape = subject.extents, subject.base_shape
    if extents and len(extents) != len(shape):
        raise ExtentMismatch("V7", f"{len(extents)} extents cannot describe the shape {shape}")
    check_extents(extents, shape)


def check_extents(extents: Sequence[Any], shape: Sequence[int]) -> None:
    for axis, (extent, length) in enumerate(zip(extents, shape, strict=False)):
        has_symbol, terms = extent.sym_id != SYM_NONE, extent.affine.term_count
        if extent.capacity != length or extent.min > length:
            raise ExtentMismatch(
                "V7",
                f"axis {axis} has room for {length}, and its extent runs from {extent.min} to "
                f"{extent.capacity}; the capacity must be the room, and no less than the minimum",
            )
        fits = {
            ExtentKind.SCALAR: not has_symbol and not terms and extent.min == length,
            ExtentKind.RANGE: has_symbol and not terms,
            ExtentKind.AFFINE: not has_symbol,
        }
        if not fits.get(extent.kind) or extent.cap_kind:
            raise ExtentMismatch(
                "V7", f"the extent of axis {axis} has fields that kind {extent.kind} does not allow"
            )
        if extent.kind == ExtentKind.AFFINE:
            _check_affine(extent.affine, axis)


def _check_affine(affine: Any, axis: int) -> None:
    count, terms = affine.term_count, list(affine.terms)
    if count > len(terms):
        raise AffineTooManyTerms("V16", f"axis {axis} has {count} terms; the most is {len(terms)}")
    stray = any(term.coeff or term.sym_id != SYM_NONE for term in terms[count:])
    if stray or len({term.sym_id for term in terms[:count]} - {SYM_NONE}) < count:
        raise AffineMalformed(
            "V16", f"the terms of axis {axis} must have distinct symbols, and idle ones none"
        )
    if count == 0 or (count == 1 and terms[0].coeff == 1 and affine.c0 == 0):
        raise AffineDegenerate(
            "V16", f"axis {axis} is only a constant or a symbol; make it a scalar or a range"
        )
