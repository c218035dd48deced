"""Producers that export whatever they are told to, valid or not, and count deletions."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fdx.conformance import ledger, structs
from fdx.conformance.suites import raw_memory
from fdx.core.dtypes import as_dtype

KEEP: Any = object()
"""Take this field from the array."""


class SyntheticProducer:
    """One managed tensor over `array`. Each keyword replaces a field; None makes a pointer NULL.

    `version=None` gives the legacy struct. Strides count elements. The producer and its array are
    never freed, so that a consumer that deletes twice, or late, is counted and does not crash.
    """

    def __init__(
        self,
        array: NDArray[Any],
        *,
        data: int | None = KEEP,
        device: tuple[int, int] = (1, 0),
        ndim: int = KEEP,
        dtype: tuple[int, int, int] = KEEP,
        shape: Sequence[int] | None = KEEP,
        strides: Sequence[int] | None = KEEP,
        byte_offset: int = 0,
        version: tuple[int, int] | None = (1, 3),
        flags: int = 0,
        deleter: bool = True,
        manager_ctx: int | None = None,
        name: bytes | None = KEEP,
        claimed_device: Any = KEEP,
    ) -> None:
        self.array = array
        self.requests: list[dict[str, Any]] = []
        """The keywords of each call of __dlpack__."""
        self._claimed_device = device if claimed_device is KEEP else claimed_device
        default_name = b"dltensor" if version is None else b"dltensor_versioned"
        self._name = default_name if name is KEEP else name

        kind = structs.DLManagedTensor if version is None else structs.DLManagedTensorVersioned
        self._block = (ctypes.c_int64 * (1 + ctypes.sizeof(kind) // 8))()
        self.managed: Any = kind.from_buffer(self._block, 8)
        self.managed.manager_ctx = manager_ctx
        if deleter:
            self.managed.deleter = structs.Deleter(ledger.DELETER_ADDRESS)
        if version is not None:
            self.managed.version, self.managed.flags = version, flags

        if shape is KEEP:
            shape = array.shape
        if strides is KEEP:
            own = shape is not None and tuple(shape) == array.shape
            strides = [s // array.itemsize for s in array.strides] if own else _row_major(shape)
        if dtype is KEEP:
            known = as_dtype(array.dtype)
            dtype = (known.code, known.bits, known.lanes)
        if ndim is KEEP:
            ndim = array.ndim if shape is None else len(shape)
        self.managed.dl_tensor = structs.DLTensor(
            array.ctypes.data if data is KEEP else data,
            device,
            ndim,
            dtype,
            _int64_array(shape),
            _int64_array(strides),
            byte_offset,
        )
        structs.keep_forever(self)

    @property
    def deletions(self) -> int:
        """How often the deleter has run."""
        return int(self._block[0])

    def capsule(self) -> Any:
        """A new capsule, which runs the deleter if it is dropped unconsumed."""
        address = ctypes.addressof(self.managed)
        return ledger.new_capsule(address, self._name, bool(self.managed.deleter))

    def __dlpack__(self, **keywords: Any) -> Any:
        self.requests.append(keywords)
        return self.capsule()

    def __dlpack_device__(self) -> Any:
        return self._claimed_device


class NegotiatingProducer:
    """Like SyntheticProducer, but it obeys max_version and copy, and each export is a new tensor.

    The bytes of `array` go to aligned memory on `device`, and `data` points `start` bytes into
    them. `fields` are SyntheticProducer's. What a legacy capsule cannot say is a BufferError.
    """

    def __init__(
        self,
        array: NDArray[Any],
        *,
        device: tuple[int, int] = (1, 0),
        start: int = 0,
        version: tuple[int, int] | None = structs.VERSION,
        flags: int = 0,
        **fields: Any,
    ) -> None:
        self.array, self.device = array.copy(), device
        self.address = raw_memory.place(device, array.tobytes())
        self.requests: list[dict[str, Any]] = []
        self.exports: list[SyntheticProducer] = []
        self.capsules: list[Any] = []
        """Every capsule handed out. Clear it to let the unconsumed ones go."""
        self._start, self._version, self._flags, self._fields = start, version, flags, fields

    def describe(self, *, legacy: bool = False, copy: bool = False) -> SyntheticProducer:
        """A managed tensor that is not counted among the exports."""
        address, flags = self.address, self._flags
        if copy:
            address = raw_memory.place(self.device, self.read())
            flags = flags & ~structs.READ_ONLY | structs.IS_COPIED
        if legacy and (flags & ~structs.IS_COPIED or (self._version or ()) > structs.VERSION):
            raise BufferError("a legacy capsule cannot describe this tensor; pass max_version")
        fields = {"data": address + self._start, "device": self.device, **self._fields}
        version = None if legacy else self._version
        return SyntheticProducer(self.array, version=version, flags=flags, **fields)

    def read(self) -> bytes:
        """The bytes of the shared memory as they are now."""
        return raw_memory.read(self.device, self.address, self.array.nbytes)

    def __dlpack__(self, **keywords: Any) -> Any:
        self.requests.append(keywords)
        if tuple(keywords.get("dl_device") or self.device) != self.device:
            raise BufferError(f"this tensor is on {self.device}, and cannot move")
        legacy = (keywords.get("max_version") or (0, 0))[0] < 1
        self.exports.append(self.describe(legacy=legacy, copy=bool(keywords.get("copy"))))
        self.capsules.append(self.exports[-1].capsule())
        return self.capsules[-1]

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device


def _row_major(shape: Sequence[int] | None) -> list[int] | None:
    if shape is None:
        return None
    return [int(np.prod(shape[axis + 1 :], dtype=np.int64)) for axis in range(len(shape))]


def _int64_array(values: Sequence[int] | None) -> Any:
    return None if values is None else (ctypes.c_int64 * max(len(values), 1))(*values)
