"""Host memory that several processes map."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.errno cimport EINTR, errno
from libc.stdint cimport int64_t, uintptr_t

from fdx.abi.dlpack cimport DLDevice, kDLCPU
from fdx.core.portable cimport exchange, fetch_add
from fdx.core.tensor cimport Tensor
from fdx.core.views cimport byte_block
from fdx.host.workers cimport run_shared
from fdx.sharing.files cimport File, create, raise_errno, reopen
from fdx.sharing.linux cimport map_file, most_descriptors, process_id, unmap, write_at

import os
from bisect import bisect_left, bisect_right
from weakref import WeakValueDictionary, ref

cdef enum:
    PAGE = 4096
    FILES_PER_DOUBLING = 32
    MOST_ROOM = 1 << 30

cdef DLDevice HOST = DLDevice(kDLCPU, 0)
cdef object lock = object()
cdef object by_name = WeakValueDictionary()
# Sorted by address. An entry whose mapping is gone stays until another is made in its place.
cdef list starts = [], by_start = []
cdef object newest = None  # A weak reference to the mapping that may still have room.
cdef int64_t own_files = 0


@cython.final
@cython.no_gc
cdef class Mapping:
    cdef File file  # None if the process is short of descriptors. It cannot be offered then.
    cdef char* start
    cdef int64_t nbytes, used
    cdef int maker  # The process that allocates from it, or 0 if it was opened.
    cdef object __weakref__

    def __dealloc__(self):
        if self.start != NULL:
            with nogil:
                unmap(self.start, self.nbytes)
        if self.maker:
            fetch_add(&own_files, -1)


cdef Mapping map_whole(File file, int64_t nbytes):
    cdef Mapping mapping = Mapping.__new__(Mapping)
    cdef char* start = <char*>map_file(file.number, nbytes)
    if start == <char*>-1:
        raise_errno()
    mapping.start, mapping.nbytes, mapping.file = start, nbytes, file
    by_name[file.name] = mapping
    # Made first, since allocating can let another thread run.
    key, entry = [<uintptr_t>start], [ref(mapping)]
    with cython.critical_section(lock):
        first = bisect_left(starts, <uintptr_t>start)
        last = bisect_left(starts, <uintptr_t>start + nbytes)
        starts[first:last], by_start[first:last] = key, entry
    return mapping


cdef Mapping mapping_around(Tensor buffer):
    cdef char* low = <char*>buffer.dl.data + buffer.layout.low
    cdef char* high = <char*>buffer.dl.data + buffer.layout.high
    cdef Mapping mapping
    with cython.critical_section(lock):
        index = bisect_right(starts, <uintptr_t>low)
        mapping = by_start[index - 1]() if index else None
    return mapping if mapping is not None and high <= mapping.start + mapping.nbytes else None


cdef Tensor allocate(int64_t nbytes):
    """A file of its own, so that it is freed as soon as nobody uses it.

    But each file takes a descriptor. So the more there are, the more blocks a new one has room for.
    """
    global newest
    cdef int64_t room = (max(nbytes, 1) + PAGE - 1) & -PAGE, offset = -1
    cdef Mapping mapping
    with cython.critical_section(lock):
        mapping = None if newest is None else newest()
        if mapping is not None and mapping.maker == process_id():
            if room <= mapping.nbytes - mapping.used:
                offset = mapping.used
                mapping.used += room
    if offset < 0:
        blocks = 1 << min(own_files // FILES_PER_DOUBLING, 18)
        size = max(room, min(<object>room * blocks, MOST_ROOM))
        mapping, offset = map_whole(create(size), size), 0
        mapping.maker, mapping.used = process_id(), room
        fetch_add(&own_files, 1)
        reference = ref(mapping)
        with cython.critical_section(lock):
            newest = reference
    return byte_block(mapping, mapping.start + offset, nbytes, HOST)


cdef tuple ticket_for(Tensor buffer):
    """If the buffer lies in shared memory, that memory's ticket and its address; or None."""
    cdef Mapping mapping = mapping_around(buffer)
    if mapping is None or mapping.file is None:
        return None
    return ("host", mapping.file.address()), <uintptr_t>mapping.start


cdef Tensor open_ticket(tuple address):
    cdef Mapping mapping = by_name.get(address[2])
    cdef File file
    if mapping is None:
        file = reopen(address)
        mapping = map_whole(file, os.fstat(file.number).st_size)
        if file.number >= most_descriptors() // 2:
            mapping.file = None
    return byte_block(mapping, mapping.start, mapping.nbytes, HOST)


cdef struct Write:
    int file
    const char* data
    int64_t nbytes, offset

cdef struct Writes:
    Write* writes
    int64_t* ends  # For each block, one past its last write.
    int64_t blocks, cursor, error


cdef void write_blocks(void* pointer) noexcept nogil:
    """A block to a thread, since the writes to one file wait for each other."""
    cdef Writes* job = <Writes*>pointer
    cdef int64_t index, written, block = fetch_add(&job.cursor, 1)
    cdef Write write
    while block < job.blocks:
        for index in range(job.ends[block - 1] if block else 0, job.ends[block]):
            write = job.writes[index]
            while write.nbytes:
                written = write_at(write.file, write.data, write.nbytes, write.offset)
                if written < 0 and errno != EINTR:
                    exchange(&job.error, errno)
                    return
                written = max(written, 0)
                write = Write(
                    write.file, write.data + written, write.nbytes - written, write.offset + written
                )
        block = fetch_add(&job.cursor, 1)


cdef int fill_blocks(list copies, list sources, list ends) except -1:
    """Copy dense sources to their places in new blocks. `ends` says which share a block.

    Writing to the file spares each page a fault, and being filled with zeros first.
    """
    cdef Writes job = Writes(NULL, NULL, len(ends), 0, 0)
    cdef Py_ssize_t index
    cdef Mapping mapping
    cdef Tensor copy
    try:
        job.writes = <Write*>PyMem_Malloc(len(copies) * sizeof(Write))
        job.ends = <int64_t*>PyMem_Malloc(len(ends) * sizeof(int64_t))
        if job.writes == NULL or job.ends == NULL:
            raise MemoryError()
        for index in range(len(ends)):
            job.ends[index] = ends[index]
        for index, copy in enumerate(copies):
            mapping = mapping_around(copy)
            job.writes[index] = Write(
                mapping.file.number, <char*>(<Tensor>sources[index]).dl.data, copy.layout.high,
                <char*>copy.dl.data - mapping.start,
            )
        with nogil:
            run_shared(write_blocks, &job, job.blocks)
    finally:
        PyMem_Free(job.writes)
        PyMem_Free(job.ends)
    if job.error:
        raise OSError(job.error, os.strerror(job.error))
    return 0
