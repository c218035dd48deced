"""The GPUs that this process can see. Asking starts no CUDA context."""

from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from fdx.core.device import Device, DeviceType, as_device
from fdx.core.identity import ComputeCapability, DeviceUuid, Extension
from fdx.cuda import bindings
from fdx.errors import BadArgumentError


class DeviceInfo(NamedTuple):
    """A GPU that this process can see. Any `device` argument takes one.

    Attributes:
        ordinal: Its number in this process.
        name: The name of its model.
        uuid: Its `fdx.DeviceUuid`.
        compute_capability: Its `fdx.ComputeCapability`.
        total_memory: The size of its memory, in bytes.
    """

    ordinal: int
    name: str
    uuid: DeviceUuid
    compute_capability: ComputeCapability
    total_memory: int

    @property
    def device(self) -> Device:
        """The same GPU as a `fdx.Device`."""
        return Device(DeviceType.CUDA, self.ordinal)

    @property
    def extensions(self) -> Extension:
        """Its `fdx.Extension` flags, except for `PEER_COPY`, which depends on the other device."""
        return _extensions()

    def supports(self, extension: Extension, peer: Any = None) -> bool:
        """Whether it has an extension. `PEER_COPY` asks if it can reach the memory of `peer`."""
        if Extension.PEER_COPY not in extension:
            return extension in self.extensions
        if peer is None:
            raise BadArgumentError("PEER_COPY depends on the pair of devices; pass peer=")
        kind, other = as_device(peer)
        reachable = (
            kind == DeviceType.CUDA
            and other != self.ordinal
            and bindings.call("cuDeviceCanAccessPeer", self.ordinal, other)
        )
        return bool(reachable) and extension in self.extensions | Extension.PEER_COPY


def devices() -> list[DeviceInfo]:
    """List the CUDA GPUs that this process can see. This starts no CUDA context.

    Returns:
        A `fdx.DeviceInfo` for each, by ordinal. Without a driver the list is empty.

    Raises:
        CudaError: There is a driver, but cuda-bindings is missing or the driver fails.

    Examples:
        >>> names = {gpu.uuid: gpu.name for gpu in fdx.devices()}
    """
    return list(_visible()) if bindings.driver_installed() else []


def find_device(uuid: Any) -> DeviceInfo | None:
    """Find a GPU by its UUID, whatever its ordinal is in this process.

    Args:
        uuid: A `fdx.DeviceUuid`, or anything that one can be made from.

    Returns:
        Its `fdx.DeviceInfo`, or `None` if this process cannot see it.

    Raises:
        BadArgumentError: The value is not a UUID.

    Examples:
        >>> fdx.find_device("GPU-00010203-0405-0607-0809-0a0b0c0d0e0f") is None
        True
    """
    wanted = DeviceUuid(uuid)
    return next((gpu for gpu in devices() if gpu.uuid == wanted), None)


@cache
def _visible() -> tuple[DeviceInfo, ...]:
    return tuple(map(_describe, range(bindings.call("cuDeviceGetCount"))))


def _describe(ordinal: int) -> DeviceInfo:
    cuda, device = bindings.driver(), bindings.call("cuDeviceGet", ordinal)
    name = bindings.call("cuDeviceGetName", 256, device).partition(b"\0")[0].decode()
    # Before CUDA 13, only the second version tells a MIG instance from its GPU.
    uuid_call = "cuDeviceGetUuid_v2" if hasattr(cuda, "cuDeviceGetUuid_v2") else "cuDeviceGetUuid"
    major, minor = (
        bindings.attribute(ordinal, f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR")
    )
    return DeviceInfo(
        ordinal,
        name,
        DeviceUuid(bindings.call(uuid_call, device).bytes, is_mig=" MIG " in name),
        ComputeCapability(major, minor),
        bindings.call("cuDeviceTotalMem", device),
    )


@cache
def _extensions() -> Extension:
    """CUBECL_KERNEL needs a CubeCL client, which a Python process does not have."""
    found = Extension(0)
    for extension, function in (
        (Extension.NATIVE_MODULE, "cuModuleLoadData"),
        (Extension.RAW_STREAM, "cuStreamWaitEvent"),
        (Extension.SAME_DEVICE_ASYNC_COPY, "cuMemcpyDtoDAsync"),
    ):
        if bindings.entry_point(function, 12000):
            found |= extension
    try:
        status = import_module("cuda.bindings.nvrtc").nvrtcVersion()[0]
    except (ImportError, RuntimeError, OSError):
        return found
    return found if status else found | Extension.RUNTIME_COMPILATION
