"""The suites' own use of the first GPU, through the driver and apart from fdx's converters."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fdx.cuda import bindings

LEGACY_STREAM = 1
_NON_BLOCKING = 1
_STALL_PTX = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry stall()
{
    .reg .pred %early;
    .reg .b64 %now, %end;
    mov.u64 %now, %globaltimer;
    add.u64 %end, %now, 100000000;
AGAIN:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %early, %now, %end;
    @%early bra AGAIN;
    ret;
}
\0"""


@cache
def _context() -> Any:
    return bindings.call("cuDevicePrimaryCtxRetain", bindings.call("cuDeviceGet", 0))


def _call(function: str, *arguments: object) -> Any:
    bindings.call("cuCtxSetCurrent", _context())
    return bindings.call(function, *arguments)


def synchronize() -> None:
    _call("cuCtxSynchronize")


def allocate(size: int) -> int:
    return int(_call("cuMemAlloc", max(size, 1)))


def read(address: int, size: int) -> bytes:
    """The bytes, once every stream has finished."""
    host = np.empty(size, np.uint8)
    synchronize()
    _call("cuMemcpyDtoH", host.ctypes.data, address, size)
    return host.tobytes()


def write(address: int, data: bytes) -> None:
    host = np.frombuffer(data, np.uint8)
    synchronize()
    _call("cuMemcpyHtoD", address, host.ctypes.data, len(data))
    synchronize()


def new_stream() -> int:
    """A stream that the legacy default stream does not wait for."""
    return int(_call("cuStreamCreate", _NON_BLOCKING))


@cache
def _stall_kernel() -> Any:
    return _call("cuModuleGetFunction", _call("cuModuleLoadData", _STALL_PTX), b"stall")


class LateWrite:
    """A write that lands 100 ms after it is queued, so that a missing wait shows."""

    def __init__(self, values: NDArray[Any]) -> None:
        self.stream = new_stream()
        self._values = values
        self._source, self._seen = allocate(values.nbytes), allocate(values.nbytes)
        self._done = _call("cuEventCreate", 0)
        write(self._source, values.tobytes())
        # A first launch or copy may load code, and that waits for every stream.
        self.queue(self._seen)
        synchronize()

    def queue(self, address: int) -> None:
        synchronize()
        _call("cuLaunchKernel", _stall_kernel(), 1, 1, 1, 1, 1, 1, 0, self.stream, 0, 0)
        _call("cuMemcpyDtoDAsync", address, self._source, self._values.nbytes, self.stream)
        _call("cuEventRecord", self._done, self.stream)

    def precede(self, stream: int) -> None:
        _call("cuStreamWaitEvent", stream, self._done, 0)

    def is_seen(self, address: int, stream: int) -> bool:
        """Whether work queued on `stream` now finds the written values."""
        _call("cuMemcpyDtoDAsync", self._seen, address, self._values.nbytes, stream)
        return read(self._seen, self._values.nbytes) == self._values.tobytes()
