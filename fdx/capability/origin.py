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
    """Host memory has no UUID or compute capability; nor has a GPU that fdx cannot ask."""

    device: Device
    uuid: DeviceUuid | None
    compute_capability: ComputeCapability | None
    extensions: Extension
    backend: Backend | None

    @property
    def features(self) -> Features | None:
        """None for a device that the tables do not cover."""
        if self.device.device_type in (DeviceType.CPU, DeviceType.CUDA_HOST):
            return capability.cpu_features()
        try:
            known = self.compute_capability
            return None if known is None else capability.cuda_features(known)
        except UnsupportedDeviceError:
            return None
