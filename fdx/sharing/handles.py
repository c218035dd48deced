"""Handles through which another process on this machine opens a tensor."""

import os
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from fdx.core.device import Device, DeviceType, as_device
from fdx.core.tensor import Tensor
from fdx.cuda.memory import is_from_own_pool
from fdx.errors import BadArgumentError, CopyRequiredError, UnsupportedDeviceError
from fdx.exchange import creation
from fdx.exchange.calls import from_dlpack
from fdx.sharing import blocks, files, gpu_memory, host_memory, leases, parts
from fdx.sharing.errors import SharingError

_HOST_TYPES = (DeviceType.CPU, DeviceType.CUDA_HOST)
_GPU_TYPES = (DeviceType.CUDA, DeviceType.CUDA_MANAGED)
_LEGACY_STREAM = 1


class Piece(NamedTuple):
    """Where one of a tensor's buffers is. An empty one has no ticket, only a GPU's UUID."""

    ticket: host_memory.HostTicket | gpu_memory.GpuTicket | None
    offset: int
    outline: dict[str, Any]

    def open(self, lease: object) -> Tensor:
        if self.ticket is None:
            block = creation.empty(0, "uint8", device=self.outline["gpu"])
        else:
            block = self.ticket.open(lease)
        return blocks.view_in(block, self.offset, self.outline, False)


class SharedTensor:
    """A small picklable handle. The one that share() returned keeps the offer open."""

    def __init__(
        self, address: files.Address, record: parts.Record, pieces: list[Piece], is_copied: bool
    ) -> None:
        self._address, self._record, self._pieces = address, record, pieces
        self.is_copied = is_copied
        """Whether share() copied, so that writes do not reach the array that it was given."""
        self._offer: leases.Offer | None = None
        self._own: list[Tensor] = []

    def open(self) -> Tensor:
        """The shared memory as a Tensor. On a GPU, it follows the writes queued before share()."""
        if self._address.pid == os.getpid():  # CUDA cannot open a process's own handle.
            owner = _owners.get(self._address.name)
            if owner is not None:
                return parts.join(self._record, owner._own)
        lease = leases.take_lease(self._address)
        return parts.join(self._record, [piece.open(lease) for piece in self._pieces])

    def close(self) -> None:
        """In the owner, refuse further opens. Tensors that are open stay valid."""
        offer, self._offer, self._own = self._offer, None, []
        if offer is not None:
            _owners.pop(self._address.name, None)
            offer.close()

    def __enter__(self) -> "SharedTensor":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if not is_finalizing():
            self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedTensor, (self._address, self._record, self._pieces, self.is_copied)

    def __repr__(self) -> str:
        return f"<fdx.SharedTensor {self._address.name} of process {self._address.pid}>"


_owners: WeakValueDictionary[str, SharedTensor] = WeakValueDictionary()


def share(x: object, /, *, copy: bool | None = None) -> SharedTensor:
    """A handle whose open() gives the same memory in another process. Keep it until then.

    Host data is copied into shared memory once, unless it is there already. GPU data is shared
    where it is; `copy=True` first copies it to memory that CUDA can share.
    """
    if copy not in (None, True, False):
        raise BadArgumentError(f"copy is {copy!r}; it must be True, False or None")
    tensor = from_dlpack(x, copy=False if copy is False else None)
    record, buffers = parts.split(tensor)
    offered = [_offer(buffer, copy) for buffer in buffers]
    own = [buffer for _, buffer, _ in offered]
    offer = leases.Offer(offered)
    copied = tensor.is_copied or any(buffer.is_copied for buffer in own)
    handle = SharedTensor(offer.address, record, [piece for piece, _, _ in offered], copied)
    handle._offer, handle._own = offer, own
    _owners[offer.address.name] = handle
    return handle


def empty(shape: int | Iterable[int], dtype: object, *, device: object = None) -> Tensor:
    """As fdx.empty, in memory that share() never needs to copy."""
    stand_in = creation.from_pointer(256, shape, dtype, owner=None)
    kind, index = _place("cpu" if device is None else device)
    if kind == DeviceType.CUDA:
        index = creation.empty(0, "uint8", device=device).device.device_id
    block = _allocate(stand_in.nbytes, kind, index)
    return blocks.view_in(block, 0, blocks.outline(stand_in), False)


def _allocate(nbytes: int, kind: int, index: int) -> Tensor:
    if kind in _HOST_TYPES:
        return host_memory.allocate(nbytes)
    return gpu_memory.allocate(nbytes, index)


def _place(device: object) -> Device:
    place = as_device(device)
    if place.device_type not in (*_HOST_TYPES, *_GPU_TYPES):
        raise UnsupportedDeviceError(f"fdx shares host and CUDA memory, not {place}; move it first")
    return place


def _offer(buffer: Tensor, copy: bool | None) -> tuple[Piece, Tensor, object]:
    """The piece for a buffer, the buffer as it is offered, and what else its ticket needs."""
    kind, index = _place(buffer.device)
    if buffer.size == 0:
        gpu = str(buffer.origin.uuid) if kind in _GPU_TYPES else None
        return Piece(None, 0, {**blocks.outline(buffer), "gpu": gpu}), buffer, None
    if kind in _GPU_TYPES:
        buffer = from_dlpack(buffer, stream=_LEGACY_STREAM)
    found = None if copy else _locate(buffer)
    if found is not None:
        return found
    if kind in _GPU_TYPES and not copy and not is_from_own_pool(buffer):
        raise SharingError(
            "CUDA cannot share this memory: it is managed, from a stream-ordered pool or an "
            "expandable segment, or opened from another process; pass copy=True"
        )
    if copy is False:
        raise CopyRequiredError(
            "this memory is private to the process, and copy=False forbids copying it; "
            "allocate it with fdx.sharing.empty"
        )
    found = _locate(blocks.copy_into(_allocate(buffer.nbytes, kind, index), buffer))
    if found is None:
        raise SharingError("CUDA IPC is not available on this system; pickle the Tensor instead")
    return found


def _locate(buffer: Tensor) -> tuple[Piece, Tensor, object] | None:
    span, first = blocks.span(buffer)
    found = (gpu_memory if buffer.device.device_type in _GPU_TYPES else host_memory).ticket_for(
        span
    )
    if found is None:
        return None
    ticket, offset, needed = found
    return Piece(ticket, offset + first, blocks.outline(buffer)), buffer, needed
