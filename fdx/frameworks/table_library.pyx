"""Outputs for any library that has a C exchange table: its allocator, and its array type."""

cimport cython
from cpython.exc cimport PyErr_Clear
from libc.stdint cimport int64_t, uintptr_t

from fdx.abi.dlpack cimport (
    DLDataType, DLDevice, DLManagedTensorVersioned, DLPackExchangeAPI, DLTensor, kDLCUDA, kDLUInt,
)
from fdx.core.capsules cimport take_managed
from fdx.core.layout cimport PACKED, READ_ONLY, SCATTERED, on_gpu, same_device
from fdx.core.stream cimport Stream, new_stream
from fdx.core.tensor cimport Tensor, byte_count, export_tensor
from fdx.frameworks.base cimport ELEMENT_ALIGNED, Framework
from fdx.frameworks.dlpack cimport build_through_table, find_table, read_table
from fdx.host.copies cimport ALIGNMENT

from numpy import ndarray

from fdx.errors import MalformedTensorError, ProducerError, type_name


@cython.final
cdef class TableLibrary(Framework):
    """Nothing says what it takes, so it gets neither flags nor negative strides."""
    cdef DLPackExchangeAPI* table

    cdef int device_of(self, object array, DLDevice* out) except -1:
        out[0] = read_table(self.table, array).dl.device
        if on_gpu(out[0]):
            out.device_type = kDLCUDA
        return 0

    cpdef Stream current_stream(self, int device):
        cdef void* handle = NULL
        self.table.current_work_stream(kDLCUDA, device, &handle)
        return new_stream(<uintptr_t>handle, device, False, None)

    cdef object build(self, Tensor tensor, DLDevice device):
        try:
            return build_through_table(self.table, export_tensor(tensor, 0, False), device)
        except Exception as error:
            raise ProducerError(f"{self.name} refused the tensor: {error}") from error


cdef Framework table_library(DLPackExchangeAPI* table, object like):
    cdef TableLibrary library = TableLibrary.__new__(TableLibrary)
    library.name, library.table = type_name(like), table
    library.accepts.dtypes, library.accepts.traits = ~0, PACKED
    library.accepts.gaps = library.accepts.host = library.accepts.gpu = True
    library.accepts.host_alignment = library.accepts.gpu_alignment = ELEMENT_ALIGNED
    return library


cdef void note_error(void* notes, const char* kind, const char* message) noexcept with gil:
    if kind != NULL and message != NULL:
        (<list>notes).append((kind.decode(errors="replace"), message.decode(errors="replace")))


cdef Tensor allocate_bytes(DLPackExchangeAPI* table, int64_t count, DLDevice device, object like):
    """None if the library says that it does not allocate."""
    cdef DLTensor prototype = DLTensor(NULL, device, 1, DLDataType(kDLUInt, 8, 1), &count, NULL, 0)
    cdef DLManagedTensorVersioned* managed = NULL
    cdef list notes = []
    if table.managed_tensor_allocator(&prototype, &managed, <void*>notes, note_error):
        PyErr_Clear()  # cuda-core raises as well.
        kind, message = notes[0] if notes else ("", "no reason was given")
        if kind == "NotImplementedError":
            return None
        message = f"{type_name(like)} could not allocate {count} bytes: {message}".splitlines()[0]
        raise (MemoryError if kind == "MemoryError" else ProducerError)(message)
    cdef Tensor block = take_managed(managed)
    if (
        byte_count(block) < count or block.layout.traits & (READ_ONLY | SCATTERED)
        or not (same_device(block.dl.device, device) or on_gpu(block.dl.device) and on_gpu(device))
    ):
        raise MalformedTensorError(
            f"the allocator of {type_name(like)} was asked for {count} bytes, and gave {block}"
        )
    return block


cdef bint allocate_through_table(Tensor blank, object like) except -1:
    """Give a blank tensor memory from the table of `like`, if it has an allocator."""
    cdef DLPackExchangeAPI* table = NULL
    cdef int64_t count = min(byte_count(blank), <int64_t>1 << 62)
    cdef Tensor block = None
    if count and type(like) is not Tensor and not isinstance(like, ndarray):
        table = find_table(type(like))
    if table == NULL or table.managed_tensor_allocator == NULL:
        return False
    # No alignment is promised. GPU allocators usually have it, and padding would cost them a bin.
    if on_gpu(blank.dl.device):
        block = allocate_bytes(table, count, blank.dl.device, like)
    if block is None or <uintptr_t>block.dl.data % ALIGNMENT:
        block = None
        block = allocate_bytes(table, count + ALIGNMENT - 1, blank.dl.device, like)
    if block is None:
        return False
    cdef uintptr_t start = <uintptr_t>block.dl.data
    blank.owner, blank.dl.data = block, <void*>(start + -start % ALIGNMENT)
    return True
