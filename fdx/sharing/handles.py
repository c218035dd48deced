"""Handles through which another process on this machine opens a tensor."""

import os
import sys
from collections.abc import Iterable
from typing import Any

from fdx.core.device import GPU_TYPES, HOST_TYPES, Device, DeviceType, as_device
from fdx.core.tensor import Tensor
from fdx.cuda.memory import is_from_own_pool
from fdx.errors import BadArgumentError, CopyRequiredError, UnsupportedDeviceError
from fdx.exchange import creation
from fdx.exchange.calls import from_dlpack
from fdx.exchange.copying import copy_into
from fdx.sharing import blocks, gpu_memory, host_memory, leases, parts
from fdx.sharing.errors import SharingError

Piece = tuple[str, Any, int, dict[str, Any]]
"""One buffer: "host", "gpu" or "empty", a ticket or a device, an offset and an outline.

Plain tuples, because each class in a pickle costs as much as a system call.
"""
Offered = tuple[Piece, Tensor, object]
"""A piece, the buffer as it is offered, and what else its ticket needs."""

_offers: dict[leases.Key, list[Offered]] = {}


class SharedTensor:
    """A small picklable handle. The one that share() returned keeps the offer open."""

    __slots__ = ("__weakref__", "_is_owner", "_key", "_pieces", "_record", "is_copied")

    def __init__(
        self, key: leases.Key, record: parts.Record, pieces: list[Piece], is_copied: bool
    ) -> None:
        self._is_owner, self._key, self._record, self._pieces = False, key, record, pieces
        self.is_copied = is_copied
        """Whether share() copied, so that writes do not reach the array that it was given."""

    def open(self) -> Tensor:
        """The shared memory as a Tensor. On a GPU, it follows the writes queued before share()."""
        own = _offers.get(self._key)
        if own is not None and self._key[0] == os.getpid():  # CUDA cannot open its own handles.
            return parts.join(self._record, [buffer for _, buffer, _ in own], may_copy=False)
        lease = leases.Lease(self._key)
        opened = [_open(piece, lease) for piece in self._pieces]
        return parts.join(self._record, opened, may_copy=False)

    def close(self) -> None:
        """In the owner, refuse further opens. Tensors that are open stay valid."""
        offered = _offers.pop(self._key, None) if self._is_owner else None
        if offered is not None:
            leases.close_offer(self._key, offered)

    def __enter__(self) -> "SharedTensor":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if self._is_owner and not is_finalizing():
            self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedTensor, (self._key, self._record, self._pieces, self.is_copied)

    def __repr__(self) -> str:
        return f"<fdx.sharing.SharedTensor of process {self._key[0]}>"


def share(x: object, /, *, copy: bool | None = None) -> SharedTensor:
    """A handle whose open() gives the same memory in another process. Keep it until then.

    Host data is copied into shared memory once, unless it is there already. GPU data is shared
    where it is; `copy=True` first copies it to memory that CUDA can share.
    """
    if copy not in (None, True, False):
        raise BadArgumentError(f"copy is {copy!r}; it must be True, False or None")
    tensor = from_dlpack(x, copy=False if copy is False else None)
    record, buffers = parts.split(tensor, stays_in_place=True)
    offered, pieces, copied = [], [], tensor.is_copied
    for buffer in buffers:
        offered.append(_offer(buffer, copy))
        pieces.append(offered[-1][0])
        copied |= offered[-1][1].is_copied
    handle = SharedTensor(leases.open_offer(), record, pieces, copied)
    _offers[handle._key], handle._is_owner = offered, True
    return handle


def empty(shape: int | Iterable[int], dtype: object, *, device: object = None) -> Tensor:
    """As fdx.empty, in memory that share() never needs to copy."""
    stand_in = creation.from_pointer(256, shape, dtype, owner=None)
    kind, index = as_device("cpu" if device is None else device)
    if kind == DeviceType.CUDA:
        index = creation.empty(0, "uint8", device=device).device.device_id
    return blocks.view_in(
        _allocate(stand_in.nbytes, kind, index), 0, blocks.outline(stand_in), False
    )


def _open(piece: Piece, lease: object) -> Tensor:
    kind, ticket, offset, outline = piece
    if kind == "gpu":
        block = gpu_memory.open_ticket(ticket, lease)
    elif kind == "host":
        block = host_memory.open_ticket(ticket)
    else:
        block = creation.empty(0, "uint8", device=ticket)
    return blocks.view_in(block, offset, outline, False)


def _allocate(nbytes: int, kind: int, index: int) -> Tensor:
    if kind in HOST_TYPES:
        return host_memory.allocate(nbytes)
    if kind in GPU_TYPES:
        return gpu_memory.allocate(nbytes, index)
    raise UnsupportedDeviceError(
        f"fdx shares host and CUDA memory, not {Device(kind, index)}; move it to the CPU"
    )


def _offer(buffer: Tensor, copy: bool | None) -> Offered:
    kind, index = buffer.__dlpack_device__()
    on_gpu = kind in GPU_TYPES
    if buffer.size == 0:
        device = str(buffer.origin.uuid) if on_gpu else None
        return ("empty", device, 0, blocks.outline(buffer)), buffer, None
    if on_gpu:
        buffer = from_dlpack(buffer, stream=gpu_memory.LEGACY_STREAM)
    found = None if copy else _locate(buffer, kind, index)
    if found is not None:
        return found
    if on_gpu and not copy and not is_from_own_pool(buffer):
        raise SharingError(
            "CUDA cannot share this memory: it is managed, from a stream-ordered pool or an "
            "expandable segment, or opened from another process; pass copy=True"
        )
    if copy is False:
        raise CopyRequiredError(
            "this memory is private to the process, and copy=False forbids copying it; "
            "allocate it with fdx.sharing.empty"
        )
    found = _locate(copy_into(_allocate(buffer.nbytes, kind, index), buffer), kind, index)
    if found is None:
        raise SharingError("CUDA IPC is not available on this system; pickle the Tensor instead")
    return found


def _locate(buffer: Tensor, kind: int, index: int) -> Offered | None:
    on_gpu = kind in GPU_TYPES
    found = gpu_memory.ticket_for(buffer, index) if on_gpu else host_memory.ticket_for(buffer)
    if found is None:
        return None
    ticket, offset, needed = found
    return ("gpu" if on_gpu else "host", ticket, offset, blocks.outline(buffer)), buffer, needed
