"""A tensor as plain data and a list of plain tensors, which pickling and sharing both send."""

from collections.abc import Sequence
from itertools import islice, repeat
from typing import Any

from fdx import capability
from fdx.capability.origin import Origin
from fdx.core.device import as_device
from fdx.core.identity import ComputeCapability, DeviceUuid, Extension
from fdx.core.tensor import Tensor
from fdx.sharing import blocks

Record = dict[str, Any]
Records = list[tuple[Record, int]] | None
"""Each tensor's record and how many parts it has, or None if each is its own one part."""


def split(tensor: Tensor, stays_in_place: bool = False) -> tuple[Record, list[Tensor]]:
    if not blocks.needs_origin(tensor, stays_in_place):
        return {}, [tensor]
    record, sidecar = {"origin": _write_origin(tensor.origin)}, tensor.sidecar
    if sidecar is None:
        return record, [tensor]
    from fdx.formats.described import check_pages

    check_pages(tensor, False)  # What join() would refuse is not sent.
    return {**record, "sidecar": sidecar.description()}, list(sidecar.arrays)


def join(record: Record, parts: Sequence[Tensor], may_copy: bool = True) -> Tensor:
    """The inverse of split. A sidecar is validated again."""
    first, *others = parts
    if "origin" in record:
        first = blocks.with_origin(first, _read_origin(record["origin"]), "sidecar" not in record)
    if "sidecar" in record:
        from fdx.formats.described import restore  # Slow to import, and most tensors are plain.

        return restore(record["sidecar"], [first, *others], may_copy)
    if others:
        raise ValueError(f"a tensor without a sidecar has one buffer, not {len(parts)}")
    return first


def split_all(tensors: list[Tensor]) -> tuple[Records, list[Tensor]]:
    """For tensors that stay in place."""
    if not any(map(blocks.needs_origin, tensors, repeat(True))):
        return None, tensors
    halves = [split(tensor, stays_in_place=True) for tensor in tensors]
    return [(record, len(own)) for record, own in halves], [x for _, own in halves for x in own]


def join_all(records: Records, parts: list[Tensor]) -> list[Tensor]:
    if records is None:
        return parts
    rest = iter(parts)
    return [join(record, list(islice(rest, count)), may_copy=False) for record, count in records]


def _write_origin(origin: Origin) -> Record:
    return {
        "device": origin.device,
        "uuid": origin.uuid and str(origin.uuid),
        "compute_capability": origin.compute_capability,
        "extensions": int(origin.extensions),
        "backend": origin.backend and _write_backend(origin.backend),
    }


def _read_origin(record: Record) -> Origin:
    known = record["uuid"] is not None
    return Origin(
        as_device(list(record["device"])),
        DeviceUuid(record["uuid"]) if known else None,
        ComputeCapability(*record["compute_capability"]) if known else None,
        Extension(record["extensions"]),
        record["backend"] and _read_backend(record["backend"]),
    )


def _write_id(backend: "capability.BackendId") -> list[Any]:
    return [backend.name, backend != capability.BackendId(backend.name)]


def _read_id(record: Sequence[Any]) -> "capability.BackendId":
    name, other = record
    return capability.BackendId(name, other=other)


def _write_backend(backend: "capability.Backend") -> Record:
    """Names and numbers alone, so that the stored form does not depend on these classes."""
    entries = [
        {
            "backend": _write_id(entry.backend),
            "op": entry.op,
            "dtype": entry.dtype.name,
            "output_dtype": entry.output_dtype and entry.output_dtype.name,
            "levels": {axis.value: entry.axis(axis) for axis in capability.Axis},
            "note": entry.note,
        }
        for entry in backend.capabilities()
    ]
    return {"id": _write_id(backend.id), "complete": backend.complete, "entries": entries}


def _read_backend(record: Record) -> "capability.Backend":
    entries = [
        capability.Capability(
            _read_id(entry["backend"]),
            entry["op"],
            entry["dtype"],
            entry["output_dtype"],
            note=entry["note"],
            **{
                axis: None if level is None else capability.SupportLevel(level)
                for axis, level in entry["levels"].items()
            },
        )
        for entry in record["entries"]
    ]
    return capability.Backend(_read_id(record["id"]), entries, complete=record["complete"])
