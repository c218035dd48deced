"""What the lower layers need from later ones. fdx.exchange sets `provider`."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, cast

if TYPE_CHECKING:
    from fdx.core.device import Device
    from fdx.core.dtypes import DType
    from fdx.core.stream import Stream
    from fdx.core.tensor import Tensor


class Services(Protocol):
    def prepare_export(
        self, tensor: Tensor, legacy: bool, device: Any, copy: bool | None, stream: Any
    ) -> Tensor:
        """The Tensor that __dlpack__ exports for these keywords, ordered and copied as needed."""

    def lend(self, tensor: Tensor) -> None:
        """Make a GPU Tensor safe to use on the legacy default stream, until it is freed."""

    def interface_stream(self, tensor: Tensor) -> int:
        """The stream that the CUDA array interface names."""

    def allocate(self, shape: tuple[int, ...], dtype: DType, device: Device) -> Tensor:
        """New row-major memory, with sub-byte elements packed."""

    def to_numpy(self, tensor: Tensor, dtype: Any, copy: bool | None) -> Any:
        """The result of Tensor.__array__."""

    def origin(self, tensor: Tensor) -> Any:
        """The result of Tensor.origin."""

    def attach_backend(self, tensor: Tensor, backend: Any) -> Tensor:
        """The result of Tensor.with_backend."""

    def describe_gpu(self, index: int) -> Any:
        """The DeviceInfo of a GPU, or None if the driver cannot be asked about it."""

    def device_with_uuid(self, uuid: Any) -> Device:
        """The visible GPU that has this UUID."""

    def current_streams(self, device: int) -> list[Stream]:
        """The current stream of each framework that this process uses on the GPU."""


class FormatServices(Protocol):
    def export_plain(self, tensor: Tensor, accept: Any, stream: Any, copy: bool | None) -> Any:
        """The result of Tensor.export for a tensor with no sidecar."""

    def decode(self, tensor: Tensor, dtype: Any) -> Tensor:
        """The result of Tensor.decode."""


@cache
def formats() -> FormatServices:
    """Loaded at first use, so that plain exchanges never import it."""
    return cast("FormatServices", import_module("fdx.formats.services"))


provider: Services


class Storage(Protocol):
    def reduce(self, tensor: Tensor, protocol: int) -> tuple[Any, ...]:
        """The result of Tensor.__reduce_ex__."""

    def deep_copy(self, tensor: Tensor) -> Tensor:
        """The result of Tensor.__deepcopy__."""


@cache
def storage() -> Storage:
    """Loaded at first use, so that plain exchanges never import it."""
    return cast("Storage", import_module("fdx.sharing.stored"))
