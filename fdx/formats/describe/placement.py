"""Fitting a description and the copies of its buffers to each other again.

A description holds for memory at particular addresses and strides. A copy, or a frame that a
pickle hands back, has others.
"""

from collections.abc import Mapping, Sequence
from math import lcm
from typing import Any

from fdx.core.tensor import Tensor
from fdx.exchange.copying import copy_into
from fdx.exchange.creation import empty
from fdx.formats import buffer_views
from fdx.formats.validate.fields import itemsize

_WIDEST_ELEMENT = 16


def pool_strides(pool: Tensor) -> list[int]:
    """The step from block to block is stated also where there is only one."""
    strides = list(pool.strides)
    if pool.shape[0] == 1:
        strides[0] = buffer_views.spanned_bytes(pool).size // pool.dtype.itemsize
    return strides


def follow_pool(description: Mapping[str, Any], pool: Tensor) -> Mapping[str, Any]:
    """A copy of a pool whose elements overlap has other strides, and more bytes."""
    if "gather" not in description or pool.ndim < 2:
        return description
    size = buffer_views.spanned_bytes(pool).size
    gather = {**description["gather"], "physical_strides": pool_strides(pool)}
    return {**description, "gather": gather, "extents": [{"min": size, "capacity": size}]}


def aligned_copies(description: Mapping[str, Any], buffers: Sequence[Tensor]) -> list[Tensor]:
    """Copies that lie apart. The first is placed for its alignment hint and its slots."""
    hint = description.get("tiling", {}).get("alignment_bytes") or 1
    slots = [(s["byte_offset"], itemsize(s["dtype"])) for s in description.get("views", ())]
    period = lcm(hint, _WIDEST_ELEMENT)
    phases = (
        start
        for start in range(0, period, hint)
        if not any((start + offset) % (size or 1) for offset, size in slots)
    )
    first, *others = buffers
    return [
        _copy_at(first, period, next(phases, 0)),
        *(_copy_at(other, _WIDEST_ELEMENT, 0) for other in others),
    ]


def _copy_at(buffer: Tensor, period: int, phase: int) -> Tensor:
    """A copy whose address is `phase` past a multiple of `period`."""
    block = empty(buffer.nbytes + period, "uint8", like=buffer)
    start = (phase - block.data_ptr) % period
    return copy_into(buffer_views.view_as(block, "uint8", buffer.nbytes, None, start), buffer)
