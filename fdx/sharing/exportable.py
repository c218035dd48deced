"""GPU memory that CUDA IPC cannot share, but that was made to be exported as descriptors.

That is a pool with an exportable handle type, or virtual memory such as torch's expandable
segments, which maps chunks of physical memory side by side.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from fdx.cuda import bindings
from fdx.cuda.driver import Current
from fdx.errors import CudaError
from fdx.sharing import courier
from fdx.sharing.files import File
from fdx.sharing.resources import Resource, acquire, as_bytes, as_struct, export_file

_opened: WeakValueDictionary[tuple[Any, ...], Resource] = WeakValueDictionary()


class Region(NamedTuple):
    kind: str
    start: int
    nbytes: int
    details: tuple[Any, ...]


def locate(gpu: int, low: int, high: int, known: dict[Any, Any], held: list[Any]) -> Region | None:
    """What another process must map to have those bytes. Call with the GPU's context current."""
    try:
        code = bindings.driver().CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE
        pool = int(bindings.call("cuPointerGetAttribute", code, low))
        if pool:
            return _in_pool(gpu, pool, low, held)
        chunks = _chunks(low, high)
        if chunks not in known:
            known[chunks] = _in_chunks(gpu, chunks, held)
        region: Region = known[chunks]
    except CudaError:  # It is of another kind, or its maker asked for no such handles.
        return None
    return region


def open_memory(gpu: int, kind: str, details: tuple[Any, ...]) -> Resource:
    return (_open_in_pool if kind == "pool" else _open_chunks)(gpu, *details)


def _range_around(address: int) -> tuple[int, int]:
    """The start and the size of an allocation, or of a chunk."""
    status, start, nbytes = bindings.driver().cuMemGetAddressRange(address)
    if status:
        raise bindings.failure(status, "find an allocation")
    return int(start), nbytes


def _publish(export: Callable[[int], File], held: list[Any]) -> courier.Address:
    export(0)  # A refusal must come now, while the data can still be copied.
    held.append(export)
    return courier.publish(export)


def _descriptor_type() -> Any:
    return bindings.driver().CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR


def _in_pool(gpu: int, pool: int, low: int, held: list[Any]) -> Region:
    address = _publish(lambda _: export_file(gpu, "cuMemPoolExportToShareableHandle", pool), held)
    start, nbytes = _range_around(low)
    pointer = as_bytes(bindings.call("cuMemPoolExportPointer", start))
    return Region("pool", start, nbytes, (address, pool, start, pointer))


def _open_in_pool(
    gpu: int, address: courier.Address, handle: int, start: int, pointer: bytes
) -> Resource:
    """A process imports each pool, and each allocation in it, only once."""
    pool_key, key = (address[:2], handle), (address[:2], handle, start)
    pool, memory = _opened.get(pool_key), _opened.get(key)
    if pool is None:
        file = courier.fetch(address, 0)
        arguments = (file.number, _descriptor_type(), 0)
        pool = acquire(gpu, "cuMemPoolImportFromShareableHandle", arguments, "cuMemPoolDestroy")
        _opened[pool_key] = pool
    if memory is None:
        found = (pool.value, as_struct("CUmemPoolPtrExportData", pointer))
        memory = _opened[key] = acquire(gpu, "cuMemPoolImportPointer", found, "cuMemFree", (), pool)
    return memory


def _chunks(low: int, high: int) -> tuple[int, ...]:
    """The addresses at which they begin, and the end of the last."""
    bounds = [_range_around(low)[0]]
    while bounds[-1] < high:
        bounds.append(sum(_range_around(bounds[-1])))
    return tuple(bounds)


def _export_chunk(gpu: int, bounds: tuple[int, ...], number: int) -> File:
    chunk = acquire(gpu, "cuMemRetainAllocationHandle", (bounds[number],), "cuMemRelease")
    return export_file(gpu, "cuMemExportToShareableHandle", chunk.value)


def _in_chunks(gpu: int, bounds: tuple[int, ...], held: list[Any]) -> Region:
    address = _publish(partial(_export_chunk, gpu, bounds), held)
    sizes = tuple(end - start for start, end in pairwise(bounds))
    return Region("chunks", bounds[0], sum(sizes), (address, sizes))


def _open_chunks(gpu: int, address: courier.Address, sizes: tuple[int, ...]) -> Resource:
    """The first chunk's mapping, which holds the others."""
    total = sum(sizes)
    space = acquire(gpu, "cuMemAddressReserve", (total, 0, 0, 0), "cuMemAddressFree", (total,))
    start, later = int(space.value) + total, list[Resource]()
    for number, nbytes in reversed(list(enumerate(sizes))):
        file, start = courier.fetch(address, number), start - nbytes
        source = (file.number, _descriptor_type())
        chunk = acquire(gpu, "cuMemImportFromShareableHandle", source, "cuMemRelease")
        place, kept = (start, nbytes, 0, chunk.value, 0), space if number else (space, *later)
        later.append(acquire(gpu, "cuMemMap", place, "cuMemUnmap", (nbytes,), kept))
    cuda = bindings.driver()
    access = cuda.CUmemAccessDesc()
    access.location.type, access.location.id = (
        cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE,
        gpu,
    )
    access.flags = cuda.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    with Current(gpu):
        bindings.call("cuMemSetAccess", start, total, [access], 1)
    return later[-1]
