"""Host memory that several processes map."""

import mmap
from typing import NamedTuple
from weakref import WeakValueDictionary

from fdx.core.tensor import Tensor
from fdx.exchange.calls import from_dlpack
from fdx.sharing import files


class Mapping(mmap.mmap):
    file: files.File
    start: int


class HostTicket(NamedTuple):
    address: files.Address

    def open(self, _lease: object) -> Tensor:
        mapping = _mappings.get(self.address.name)
        return _map(files.reopen(self.address)) if mapping is None else from_dlpack(mapping)


_mappings: WeakValueDictionary[str, Mapping] = WeakValueDictionary()


def allocate(nbytes: int) -> Tensor:
    return _map(files.create(max(nbytes, 1)))


def ticket_for(span: Tensor) -> tuple[HostTicket, int, None] | None:
    """If the bytes lie in shared memory, its ticket and their offset, as for GPU memory."""
    for reference in _mappings.valuerefs():
        mapping = reference()
        if mapping is not None and 0 <= span.data_ptr - mapping.start <= len(mapping) - span.size:
            return HostTicket(mapping.file.address), span.data_ptr - mapping.start, None
    return None


def _map(file: files.File) -> Tensor:
    mapping = Mapping(file.number, 0)
    block = from_dlpack(mapping)
    mapping.file, mapping.start = file, block.data_ptr
    _mappings[file.name] = mapping
    return block
