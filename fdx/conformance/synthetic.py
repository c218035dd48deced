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
    """A producer that exports one managed tensor, valid or not, and counts its deletions.

    Each keyword replaces a field of the struct, and None makes a pointer NULL. The producer and
    its array are never freed, so a consumer that deletes twice or late is counted, and does not
    crash.

    Args:
        array: The memory, and the source of each field that is not given.
        data: The address of the memory.
        device: The device type and id.
        ndim: The number of axes.
        dtype: The type's code, bits and lanes.
        shape: The extents.
        strides: The strides, in elements. With a new `shape`, they default to row-major.
        byte_offset: The distance from `data` to the first element.
        version: The major and minor version, or None for the legacy struct.
        flags: The bits READ_ONLY (1), IS_COPIED (2) and IS_SUBBYTE_TYPE_PADDED (4).
        deleter: False for a NULL deleter.
        manager_ctx: An address. By default it is that of a block of zeros.
        name: The capsule's name.
        claimed_device: What `__dlpack_device__` returns, if that is not `device`.

    Attributes:
        managed: The struct, as a ctypes object whose fields may be edited.
        requests: The keywords of each call of `__dlpack__`. They are recorded, and not obeyed.

    Examples:
        >>> import numpy as np
        >>> from fdx.conformance import SyntheticProducer
        >>> producer = SyntheticProducer(np.arange(6.0), shape=(2,), strides=(3,), version=None)
        >>> np.from_dlpack(producer).tolist()
        [0.0, 3.0]
        >>> producer.deletions
        1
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
        manager_ctx: int | None = KEEP,
        name: bytes | None = KEEP,
        claimed_device: Any = KEEP,
    ) -> None:
        self.array = array
        self.requests: list[dict[str, Any]] = []
        self._claimed_device = device if claimed_device is KEEP else claimed_device
        default_name = b"dltensor" if version is None else b"dltensor_versioned"
        self._name = default_name if name is KEEP else name

        kind = structs.DLManagedTensor if version is None else structs.DLManagedTensorVersioned
        self._block = (ctypes.c_int64 * (1 + ctypes.sizeof(kind) // 8))()
        self.managed: Any = kind.from_buffer(self._block, 8)
        # The pointer leads into the block, so that a deleter called on it by mistake does no harm.
        self._context = (ctypes.c_int64 * 32)()
        inside = ctypes.addressof(self._context) + 16
        self.managed.manager_ctx = inside if manager_ctx is KEEP else manager_ctx
        self.manager_ctx: int | None = self.managed.manager_ctx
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
    """A producer that obeys `max_version` and `copy`, and makes a new tensor for each export.

    `__dlpack__` raises BufferError for another `dl_device`, and for a legacy capsule that would
    lose a flag.

    Args:
        array: The bytes, which are copied to memory on `device` that is aligned to 256 bytes.
        device: (1, 0) for the host, or (2, 0) for the first GPU.
        start: How many bytes into that memory `data` points.
        version: The version of a versioned export, or None to export only legacy capsules.
        flags: The flags of each export.
        **fields: The other keywords of `SyntheticProducer`.

    Attributes:
        address: Where the shared memory starts.
        requests: The keywords of each call of `__dlpack__`.
        exports: A `SyntheticProducer` for each export, which counts its deletions.
        capsules: Every capsule that was handed out. Clear it to let the unconsumed ones go.

    Examples:
        >>> import numpy as np
        >>> import fdx
        >>> from fdx.conformance import NegotiatingProducer
        >>> producer = NegotiatingProducer(np.arange(3.0))
        >>> fdx.to_numpy(producer).tolist()
        [0.0, 1.0, 2.0]
        >>> [export.deletions for export in producer.exports]
        [1]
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
        self._start, self._version, self._flags, self.fields = start, version, flags, fields

    def describe(self, *, legacy: bool = False, copy: bool = False) -> SyntheticProducer:
        """A managed tensor that is not counted among the exports."""
        address, flags = self.address, self._flags
        if copy:
            address = raw_memory.place(self.device, self.read())
            flags = flags & ~structs.READ_ONLY | structs.IS_COPIED
        if legacy and (flags & ~structs.IS_COPIED or (self._version or ()) > structs.VERSION):
            raise BufferError("a legacy capsule cannot describe this tensor; pass max_version")
        fields = {"data": address + self._start, "device": self.device, **self.fields}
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
