"""What names a GPU beyond one process, and what can be done on it."""

from __future__ import annotations

import re
from enum import IntFlag
from functools import total_ordering
from typing import Any, NamedTuple

from fdx.errors import BadArgumentError

UUID_PATTERN = r"(?i)\s*(GPU-|MIG-)?([0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12})\s*"


@total_ordering
class DeviceUuid:
    """The 16 bytes that name a GPU or a MIG instance, the same in every process.

    It is hashable and ordered, and only the bytes take part in comparisons.

    Args:
        value: 16 bytes, the text that `nvidia-smi -L` prints, a `uuid.UUID`, or torch's UUID.
        is_mig: Whether it names a MIG instance. Text that starts with `MIG-` implies this.

    Raises:
        BadArgumentError: The value is not a UUID.

    Examples:
        >>> fdx.DeviceUuid(bytes(range(16)))
        DeviceUuid('GPU-00010203-0405-0607-0809-0a0b0c0d0e0f')
    """

    __slots__ = ("_bytes", "_is_mig")
    _bytes: bytes
    _is_mig: bool

    def __init__(self, value: Any, is_mig: bool = False) -> None:
        if isinstance(value, bytes | bytearray | memoryview) and len(bytes(value)) == 16:
            self._bytes, self._is_mig = bytes(value), is_mig
            return
        match = None if isinstance(value, int) else re.fullmatch(UUID_PATTERN, str(value))
        if match is None:
            raise BadArgumentError(
                f"{value!r} is not a device UUID; give 16 bytes, or the GPU-... or MIG-... text "
                "that nvidia-smi -L prints"
            )
        self._bytes = bytes.fromhex(match[2].replace("-", ""))
        self._is_mig = is_mig or (match[1] or "").upper() == "MIG-"

    @property
    def is_mig(self) -> bool:
        """Whether it names a MIG instance, and not a whole GPU."""
        return self._is_mig

    def __bytes__(self) -> bytes:
        return self._bytes

    def __str__(self) -> str:
        digits = self._bytes.hex()
        groups = (digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:])
        return "-".join(("MIG" if self._is_mig else "GPU", *groups))

    def __repr__(self) -> str:
        return f"DeviceUuid({str(self)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return DeviceUuid, (str(self),)

    def __hash__(self) -> int:
        return hash(self._bytes)

    def __eq__(self, other: object) -> bool:
        return self._bytes == other._bytes if isinstance(other, DeviceUuid) else NotImplemented

    def __lt__(self, other: DeviceUuid) -> bool:
        return self._bytes < other._bytes if isinstance(other, DeviceUuid) else NotImplemented


class ComputeCapability(NamedTuple):
    """The architecture of a CUDA GPU, as a pair such as (9, 0)."""

    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


class Extension(IntFlag):
    """What outside code can do on a device. The values are those of fdx.h."""

    CUBECL_KERNEL = 1
    NATIVE_MODULE = 2
    RUNTIME_COMPILATION = 4
    RAW_STREAM = 8
    SAME_DEVICE_ASYNC_COPY = 16
    PEER_COPY = 32
