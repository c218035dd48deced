"""Adding tiling, residency and a storage class to any tensor."""

from collections.abc import Sequence
from operator import index
from typing import Any

from fdx.core.tensor import Tensor
from fdx.exchange.calls import from_dlpack
from fdx.formats import buffer_views
from fdx.formats.codes import Role, Storage, Tier, member
from fdx.formats.described import restore


def annotate(
    data: object,
    *,
    tile: Sequence[int] | None = None,
    alignment: int | None = None,
    access_bits: int | None = None,
    storage: object = None,
    session_id: int | None = None,
    mmap: bool | None = None,
) -> Tensor:
    """Attach hints for a kernel or a runtime to an array. They change no value.

    Args:
        data: Any array, or a Tensor that already has a sidecar.
        tile: The shape of a tile.
        alignment: The bytes to which the address is aligned. It is checked, and copies keep it.
        access_bits: The granularity of an access, in bits.
        storage: The storage class: `"shared"`, `"session"` or `"transient"`.
        session_id: The session that the memory belongs to. It implies the class `"session"`.
        mmap: Whether the memory is a view of a mapped file.

    Returns:
        A `fdx.Tensor` over the same memory, with the hints in its sidecar.

    Raises:
        ValidationError: A hint is not valid, as when the address lacks that alignment.

    Examples:
        >>> fdx.formats.annotate(np.zeros((64, 64)), tile=(16, 16)).sidecar.tiling.tile_shape
        (16, 16)
    """
    tensor = from_dlpack(data, copy=False)
    sidecar = tensor.sidecar
    description: dict[str, Any] = {"buffers": [{"role": Role.DATA}]}
    if sidecar is not None:
        description = sidecar.description()
        mmap = bool(sidecar.residency.is_mmap_view) if mmap is None else mmap
    tiling, kept = description.setdefault("tiling", {}), description.setdefault("storage", {})
    if tile is not None:
        tiling["tile_shape"] = buffer_views.read_shape(tile)
        tiling["tile_ndim"] = len(tiling["tile_shape"])
    if alignment is not None:
        tiling["alignment_bytes"] = index(alignment)
    if access_bits is not None:
        tiling["access_granularity_bits"] = index(access_bits)
    if session_id is not None:
        kept |= {"class_": Storage.SESSION, "session_id": index(session_id)}
    if storage is not None:
        kept["class_"] = member(Storage, storage, "storage class")
    if mmap:
        description["residency"] = {"tier": Tier.DISK_MMAP, "is_mmap_view": 1}
    return restore(description, [tensor] if sidecar is None else sidecar.arrays, may_copy=False)
