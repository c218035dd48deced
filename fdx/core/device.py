"""Devices, and the ways in which users and frameworks spell them."""

import operator
import re
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

from fdx.core.identity import UUID_PATTERN, DeviceUuid
from fdx.core.later import visible_gpus
from fdx.errors import BadArgumentError, ExchangeError, UnsupportedDeviceError

CURRENT = -1
"""The index of "cuda" without a number: whichever GPU is current."""


class DeviceType(IntEnum):
    """DLPack's device codes."""

    CPU = 1
    CUDA = 2
    CUDA_HOST = 3
    OPENCL = 4
    VULKAN = 7
    METAL = 8
    VPI = 9
    ROCM = 10
    ROCM_HOST = 11
    EXT_DEV = 12
    CUDA_MANAGED = 13
    ONEAPI = 14
    WEBGPU = 15
    HEXAGON = 16
    MAIA = 17
    TRN = 18
    TPU = 19
    TPU_HOST = 20
    ASCEND = 21


HOST_TYPES = (DeviceType.CPU.value, DeviceType.CUDA_HOST.value)
GPU_TYPES = (DeviceType.CUDA.value, DeviceType.CUDA_MANAGED.value)
_NAMES = {kind.value: kind.name.lower() for kind in DeviceType}
_TYPES = {name: code for code, name in _NAMES.items()} | {"gpu": DeviceType.CUDA.value}


class Device(NamedTuple):
    """A device, as DLPack's pair of numbers. It prints as, and equals, a name such as `"cuda:0"`.

    Attributes:
        device_type: A `fdx.DeviceType` code.
        device_id: The ordinal, or -1 for whichever GPU is current.

    Examples:
        >>> device = fdx.as_device("cuda:1")
        >>> tuple(device), device == "cuda:1"
        ((2, 1), True)
    """

    device_type: int
    device_id: int

    def __str__(self) -> str:
        name = _NAMES.get(self.device_type, f"device_type_{self.device_type}")
        unnumbered = self.device_id == CURRENT or tuple(self) == (DeviceType.CPU, 0)
        return name if unnumbered else f"{name}:{self.device_id}"

    def __repr__(self) -> str:
        return f"Device({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        try:
            return tuple(self) == tuple(other if isinstance(other, tuple) else as_device(other))
        except ExchangeError:
            return NotImplemented

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(tuple(self))


def as_device(value: Any) -> Device:
    """Parse a device. Every `device` argument in fdx goes through this.

    Args:
        value: `"cpu"`, `"cuda"` (the current GPU), `"cuda:1"`, a DLPack pair, any framework's
            device, a GPU's UUID or a `fdx.DeviceInfo`.

    Returns:
        The `fdx.Device`.

    Raises:
        BadArgumentError: The value names no device.
        UnsupportedDeviceError: This process cannot see a GPU with that UUID.

    Examples:
        >>> fdx.as_device("CPU"), fdx.as_device((2, 0))
        (Device('cpu'), Device('cuda:0'))
    """
    if isinstance(value, str):
        return _parse_name(value)
    if isinstance(value, Device):
        return value
    if isinstance(value, bytes) or (hasattr(value, "uuid") and isinstance(value, tuple)):
        return gpu_with_uuid(getattr(value, "uuid", value))
    if isinstance(value, tuple | list):
        return _parse_pair(value)
    library = type(value).__module__.partition(".")[0]
    if library == "cupy" and hasattr(value, "id"):
        return Device(DeviceType.CUDA, value.id)
    if library == "cuda" and hasattr(value, "device_id"):
        return Device(DeviceType.CUDA, value.device_id)
    if library in ("jax", "jaxlib") and hasattr(value, "local_hardware_id"):
        return _parse_name(f"{value.platform}:{value.local_hardware_id or 0}")
    return _parse_name(str(value))


def gpu_with_uuid(uuid: Any) -> Device:
    visible = [gpu.uuid for gpu in visible_gpus()]
    if DeviceUuid(uuid) not in visible:
        raise UnsupportedDeviceError(
            f"{DeviceUuid(uuid)} is not visible to this process, which sees "
            f"{', '.join(map(str, visible)) or 'none'}; check CUDA_VISIBLE_DEVICES"
        )
    return Device(DeviceType.CUDA, visible.index(DeviceUuid(uuid)))


@lru_cache(maxsize=256)
def _parse_name(text: str) -> Device:
    if re.fullmatch(UUID_PATTERN, text):
        return gpu_with_uuid(text)
    match = re.fullmatch(r"\s*([a-z_]+)\s*(?::\s*(\d{1,9})\s*)?", text.lower())
    if match is None or match[1] not in _TYPES:
        raise BadArgumentError(
            f'unknown device {text!r}; give "cpu", "cuda", "cuda:1", a DLPack pair, '
            "a UUID or a framework's device"
        )
    kind = _TYPES[match[1]]
    if match[2] is not None:
        return Device(kind, int(match[2]))
    return Device(kind, CURRENT if kind == DeviceType.CUDA else 0)


def _parse_pair(pair: Any) -> Device:
    try:
        kind, index = map(operator.index, pair)
    except (TypeError, ValueError):
        kind = index = -1
    if not (0 < kind < 2**31 and 0 <= index < 2**31):
        raise BadArgumentError(f"device {pair!r} is not a DLPack pair (device type, device id)")
    return Device(kind, index)
