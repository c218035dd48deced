"""Where a tensor's memory came from, and what can be done with it there."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from fdx import capability
from fdx.core.device import Device, DeviceType
from fdx.core.identity import ComputeCapability, DeviceUuid, Extension
from fdx.errors import UnsupportedDeviceError

if TYPE_CHECKING:
    from fdx.capability import Backend, Features


class Origin(NamedTuple):
    """Which device a tensor's memory came from, in terms that hold in another process too.

    Attributes:
        device: The `fdx.Device`.
        uuid: The GPU's `fdx.DeviceUuid`. It is `None` for host memory, and without cuda-bindings.
        compute_capability: The GPU's architecture, or `None` in the same cases.
        extensions: The device's `fdx.Extension` flags.
        backend: The operation table that `Tensor.with_backend` attached, or `None`.
    """

    device: Device
    uuid: DeviceUuid | None
    compute_capability: ComputeCapability | None
    extensions: Extension
    backend: Backend | None

    @property
    def features(self) -> Features | None:
        """The device's `fdx.capability.Features`, or `None` if the tables do not cover it."""
        if self.device.device_type in (DeviceType.CPU, DeviceType.CUDA_HOST):
            return capability.cpu_features()
        try:
            known = self.compute_capability
            return None if known is None else capability.cuda_features(known)
        except UnsupportedDeviceError:
            return None
