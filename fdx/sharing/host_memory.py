"""Host memory that several processes map."""

import mmap
from weakref import WeakValueDictionary

from fdx.core.tensor import Tensor
from fdx.exchange.calls import from_dlpack
from fdx.sharing import blocks, files


class Mapping(mmap.mmap):
    file: files.File
    start: int


_mappings: WeakValueDictionary[str, Mapping] = WeakValueDictionary()


def allocate(nbytes: int) -> Tensor:
    return _map(files.create(max(nbytes, 1)))


def ticket_for(buffer: Tensor) -> tuple[files.Address, int, None] | None:
    """If the buffer lies in shared memory, its ticket and its offset, as for GPU memory."""
    span, first = blocks.span(buffer)
    for reference in _mappings.valuerefs():
        mapping = reference()
        if mapping is not None and 0 <= span.data_ptr - mapping.start <= len(mapping) - span.size:
            return mapping.file.address, span.data_ptr - mapping.start + first, None
    return None


def open_ticket(address: files.Address) -> Tensor:
    mapping = _mappings.get(address[2])
    return _map(files.reopen(address)) if mapping is None else from_dlpack(mapping)


def _map(file: files.File) -> Tensor:
    mapping = Mapping(file.number, 0)
    block = from_dlpack(mapping)
    mapping.file, mapping.start = file, block.data_ptr
    _mappings[file.name] = mapping
    return block
