"""Whether a tensor's addresses are what it says: its bytes, and the code of its deleter."""

import sys
from collections.abc import Iterator
from functools import lru_cache

from fdx.conformance.validate.findings import Finding, finding
from fdx.conformance.validate.inspection import accessible, locate_on_cuda
from fdx.core.device import Device, DeviceType
from fdx.cuda import bindings
from fdx.errors import UnsupportedDeviceError

CUDA_KINDS: dict[int, str] = {
    DeviceType.CUDA: "device",
    DeviceType.CUDA_HOST: "pinned",
    DeviceType.CUDA_MANAGED: "managed",
}


def check_host(span: tuple[int, int], readonly: bool) -> Iterator[Finding]:
    ends = _ends(span)
    for field, address in ends:
        if address >> 64 or not accessible(address):
            yield finding("data-unreadable", field, f"at {address:#x}, which is not readable")
            return
    for field, address in ends:
        if not readonly and not accessible(address, True):
            yield finding("data-unwritable", field, f"at {address:#x}, which is not writable")
            return


def check_cuda(span: tuple[int, int], device: tuple[int, int]) -> Iterator[Finding]:
    claimed, index = CUDA_KINDS[device[0]], device[1]
    if not bindings.driver_installed():
        yield finding("cuda-device", "device", f"{Device(*device)}, and no GPU is visible")
        return
    try:
        places = [locate_on_cuda(address, index) for _, address in _ends(span)]
    except UnsupportedDeviceError:
        yield finding("cuda-device", "device", f"{Device(*device)}, and no such GPU is visible")
        return
    for (field, address), (kind, _, _) in zip(_ends(span), places, strict=True):
        if kind == "unknown":
            yield finding("cuda-address", field, f"at {address:#x}, which CUDA does not know")
            return
    (kind, ordinal, start), (_, _, other_start) = places
    if start != other_start:
        yield finding("cuda-allocation", "the range of bytes", "{:#x} to {:#x}".format(*span))
    if kind != claimed:
        rule = "cuda-managed-label" if (kind, claimed) == ("managed", "device") else "cuda-kind"
        yield finding(rule, "device", f"{Device(*device)}, for {kind} memory")
    elif kind == "device" and ordinal != index:
        yield finding("cuda-device", "device", f"{Device(*device)}, for memory on GPU {ordinal}")


def _ends(span: tuple[int, int]) -> tuple[tuple[str, int], ...]:
    return ("the lowest byte", span[0]), ("the highest byte", span[1] - 1)


@lru_cache(maxsize=256)
def library_of(function: int) -> str:
    """The file that holds this code. Raises LookupError, which is not cached, if it is no code."""
    if sys.platform != "linux":
        if accessible(function):
            return "an unknown library"
        raise LookupError(function)
    with open("/proc/self/maps", errors="replace") as mappings:
        for line in mappings:
            addresses, permissions, _, _, _, *path = line.rstrip("\n").split(maxsplit=5)
            start, stop = (int(part, 16) for part in addresses.split("-"))
            if start <= function < stop and "x" in permissions:
                return path[0] if path else "code made at run time"
    raise LookupError(function)
