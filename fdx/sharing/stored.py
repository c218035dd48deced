"""The stored form of a Tensor. Pickles name `fdx.sharing.stored.load`, so it must stay here."""

import json
import sys
from pickle import PickleBuffer
from typing import Any
from zlib import crc32

from fdx.core.device import GPU_TYPES
from fdx.core.identity import DeviceUuid
from fdx.core.tensor import Tensor
from fdx.cuda.gpus import devices, find_device
from fdx.errors import CudaUnavailableError, UnsupportedDTypeError
from fdx.exchange.calls import from_dlpack, to_numpy
from fdx.sharing import blocks, parts
from fdx.sharing.errors import StoredFormError

VERSION = 1
_CORRUPTION = (ArithmeticError, LookupError, RecursionError, TypeError, ValueError)
_encode = json.JSONEncoder(separators=(",", ":")).encode


def reduce(tensor: Tensor, protocol: int) -> tuple[Any, ...]:
    record, pieces = parts.split(tensor)
    outlines, buffers = [], []
    for piece in pieces:
        dense = blocks.compact(piece)
        block: Any = to_numpy(blocks.span(dense)[0])  # A Tensor would refuse untyped writers.
        outlines.append({**blocks.outline(dense), "gpu": _gpu_of(piece)})
        # Older protocols copy, and would bring a bytes object back read-only.
        buffers.append(PickleBuffer(block) if protocol >= 5 else bytearray(block))
    text = _encode({**record, "byteorder": sys.byteorder, "buffers": outlines})
    return load, (VERSION, text, crc32(text.encode()), *buffers)


def load(version: int, text: str, checksum: int, *buffers: Any) -> Tensor:
    if version != VERSION:
        raise StoredFormError(
            f"this tensor is stored in version {version!r}, and this fdx reads up to {VERSION}; "
            "upgrade fdx"
        )
    try:
        record, pieces = _read(text, checksum, buffers)
    except (BufferError, *_CORRUPTION) as error:
        raise StoredFormError(f"the stored tensor is truncated or corrupt: {error}") from error
    placed = [
        piece if outline["gpu"] is None else _to_gpu(piece, outline)
        for piece, outline in zip(pieces, record["buffers"], strict=True)
    ]
    try:
        return parts.join(record, placed)
    except (AttributeError, UnsupportedDTypeError, *_CORRUPTION) as error:
        raise StoredFormError(
            f"the stored tensor's description is corrupt: {type(error).__name__}: {error}"
        ) from error


def deep_copy(tensor: Tensor) -> Tensor:
    """New memory on the same device, with the same attachments."""
    if not blocks.needs_origin(tensor, False):
        return from_dlpack(tensor, copy=True)
    record, pieces = parts.split(tensor)
    return parts.join(record, [from_dlpack(piece, copy=True) for piece in pieces])


def _read(text: str, checksum: int, buffers: tuple[Any, ...]) -> tuple[Any, list[Tensor]]:
    if not isinstance(text, str) or crc32(text.encode()) != checksum:
        raise ValueError("the description does not match its checksum")
    record = json.loads(text)
    if record["byteorder"] != sys.byteorder:
        raise ValueError(f"it is {record['byteorder']}-endian, and this machine is not")
    if len(record["buffers"]) != len(buffers):
        raise ValueError(f"it needs {len(record['buffers'])} buffers, and has {len(buffers)}")
    pieces = []
    for outline, buffer in zip(record["buffers"], buffers, strict=True):
        if not isinstance(outline["gpu"], str | None):
            raise TypeError(f"gpu is {outline['gpu']!r}")
        if outline["gpu"]:
            DeviceUuid(outline["gpu"])  # It raises for any other text.
        pieces.append(blocks.view_in(from_dlpack(PickleBuffer(buffer).raw()), 0, outline, True))
    return record, pieces


def _gpu_of(piece: Tensor) -> str | None:
    """The UUID of the GPU that holds it now: empty if that is unknown, and None for the host."""
    kind, index = piece.__dlpack_device__()
    if kind not in GPU_TYPES:
        return None
    return next((str(gpu.uuid) for gpu in devices() if gpu.ordinal == index), "")


def _to_gpu(piece: Tensor, outline: dict[str, Any]) -> Tensor:
    try:
        if not devices():
            return piece
    except CudaUnavailableError:
        return piece
    same = find_device(outline["gpu"]) if outline["gpu"] else None
    moved = from_dlpack(piece, device="cuda" if same is None else same.device)
    block, offset = blocks.span(moved)
    return blocks.view_in(
        block, offset, {**blocks.outline(moved), "readonly": outline["readonly"]}, True
    )
