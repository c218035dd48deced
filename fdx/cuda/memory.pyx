"""What kind of memory an address is, and GPU memory of fdx's own."""

cimport cython
from libc.stdint cimport int64_t

from fdx.core.layout cimport on_gpu
from fdx.core.stream cimport Stream, handle_here
from fdx.core.tensor cimport Tensor, byte_count
from fdx.core.views cimport byte_block
from fdx.cuda.driver cimport (
    Gpu, Handle, Scope, api, check, current_gpu, enter, enter_nogil, gpu_at, leave, load_api,
)
from fdx.cuda.handover cimport guard
from fdx.cuda.streams cimport refuse_in_capture

from fdx.cuda import bindings
from fdx.errors import DeviceMemoryError

cdef enum:
    CONTEXT = 1  # CUpointer_attribute
    MEMORY_TYPE = 2
    DEVICE_POINTER = 3
    IS_MANAGED = 8
    DEVICE_ORDINAL = 9
    HOST_MEMORY = 1  # CUmemorytype
    NON_BLOCKING = 1
    CACHED_BYTES = 256 << 20  # What the pool keeps for reuse when the GPU is idle.
    PACK_BYTES = 1 << 20  # The most that a small tensor keeps alive, with its neighbours.
    ALIGNMENT = 256

cdef dict pools = {}


cdef int locate(void* address, MemoryKind* kind) except -1:
    """Return the index of the GPU that an address belongs to."""
    cdef int attributes[4]
    cdef void* answers[4]
    cdef unsigned memory_type = 0, managed = 0
    cdef int ordinal = 0
    cdef void* device_address = NULL
    cdef Handle context = 0
    cdef Scope scope
    load_api()
    attributes[:] = [MEMORY_TYPE, DEVICE_POINTER, IS_MANAGED, DEVICE_ORDINAL]
    answers[:] = [<void*>&memory_type, <void*>&device_address, <void*>&managed, <void*>&ordinal]
    check(api.pointer_attributes(4, attributes, answers, address), "look up an address")
    if managed:
        kind[0] = MANAGED
    elif memory_type == HOST_MEMORY:
        api.get_context(&context)
        if context == 0:  # Only a context gives host memory an address on the GPU.
            enter(gpu_at(max(ordinal, 0)), &scope)
            api.pointer_attributes(4, attributes, answers, address)
            leave(&scope)
        # Registered memory may have another address on the GPU, and then cannot be shared.
        kind[0] = PINNED if device_address == address else PAGEABLE
    else:
        kind[0] = DEVICE if memory_type else PAGEABLE
    return max(ordinal, 0)


cdef inline int look_up(void* address, int attribute, void* answer) except -1:
    load_api()
    return check(api.pointer_attributes(1, &attribute, &answer, address), "look up an address")


cdef bint is_page_locked(void* address) except -1:
    """Whether a GPU can be copying to or from this host memory while the host runs on."""
    cdef unsigned memory_type = 0
    look_up(address, MEMORY_TYPE, &memory_type)
    return memory_type != 0


cdef Handle context_of(void* address) except? 0:
    """0 for memory that belongs to no context, as that of a pool."""
    cdef Handle context = 0
    look_up(address, CONTEXT, &context)
    return context


cdef bint host_can_share_managed(int device) except -1:
    """If not, touching managed memory while any kernel runs is a segmentation fault."""
    return bindings.attribute(device, "CONCURRENT_MANAGED_ACCESS")


cdef MemoryKind memory_kind(Tensor tensor) except *:
    """Frameworks label pinned memory as CPU and managed memory as CUDA, so ask the driver."""
    cdef MemoryKind first, last
    cdef Scope scope
    enter(gpu_at(tensor.dl.device.device_id if on_gpu(tensor.dl.device) else current_gpu()), &scope)
    try:
        locate(<char*>tensor.dl.data + tensor.layout.low, &first)
        if first == PINNED:
            locate(<char*>tensor.dl.data + tensor.layout.high - 1, &last)
            return PINNED if last == PINNED else PAGEABLE
        return first
    finally:
        leave(&scope)


@cython.final
cdef class Pool:
    cdef Handle context, handle, free_stream


cdef Pool pool_of(Gpu gpu):
    """A pool apart from the default one, whose settings belong to the application.

    Its handle is 0 on a GPU without pools, where each block is a plain allocation.
    """
    cdef Pool pool = pools.get(gpu.index)
    if pool is not None:
        return pool
    pool = Pool.__new__(Pool)
    pool.context = gpu.context
    if not bindings.attribute(gpu.index, "MEMORY_POOLS_SUPPORTED"):
        return pools.setdefault(gpu.index, pool)
    cuda = bindings.driver()
    properties = cuda.CUmemPoolProps()
    properties.allocType = cuda.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = gpu.index
    handle = bindings.call("cuMemPoolCreate", properties)
    bindings.call(
        "cuMemPoolSetAttribute", handle,
        cuda.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, cuda.cuuint64_t(CACHED_BYTES),
    )
    pool.handle = int(handle)
    pool.free_stream = int(bindings.call("cuStreamCreate", NON_BLOCKING))
    return pools.setdefault(gpu.index, pool)


@cython.final
@cython.no_gc
cdef class Block:
    """A Guard stands before it, so no work is left when it is freed."""
    cdef Pool pool
    cdef void* address

    def __dealloc__(self):
        cdef Scope scope
        if self.address != NULL and enter_nogil(self.pool.context, &scope) == 0:
            if self.pool.handle:
                api.free(self.address, self.pool.free_stream)
            else:
                api.free_plain(self.address)
            leave(&scope)


cdef int allocate_gpu(Tensor blank, Stream stream) except -1:
    """Give a blank tensor memory that is ready on `stream`."""
    cdef Gpu gpu = gpu_at(stream.device)
    cdef Block block = Block.__new__(Block)
    cdef size_t nbytes = byte_count(blank)
    cdef Handle handle = handle_here(stream)
    cdef void* address = NULL
    cdef int status
    cdef Scope scope
    if nbytes > <size_t>gpu.total_bytes:  # The pool would take all it can get before it failed.
        raise DeviceMemoryError(f"cannot allocate {nbytes} bytes; cuda:{gpu.index} is smaller")
    if nbytes:
        enter(gpu, &scope)
        try:
            refuse_in_capture(stream, "allocate GPU memory of fdx's own")
            block.pool = pool_of(gpu)
            with nogil:
                if block.pool.handle:
                    status = api.allocate(&address, nbytes, block.pool.handle, handle)
                else:
                    status = api.allocate_plain(&address, nbytes)
            if status:
                if block.pool.handle:  # A failed attempt leaves in the pool what it had gathered.
                    bindings.call("cuMemPoolTrimTo", block.pool.handle, 0)
                check(status, f"allocate {nbytes} bytes on cuda:{gpu.index}")
        finally:
            leave(&scope)
    blank.dl.data = block.address = address
    blank.owner = block
    return guard(blank, stream)


cdef int allocate_together(list blanks, Stream stream) except -1:
    """allocate_gpu for each. Small ones share a block, and so one allocation and one release."""
    cdef list pack = []
    cdef int64_t filled = 0, room
    cdef Tensor blank
    for blank in blanks:
        room = room_in_pack(blank)
        if not 0 < room <= PACK_BYTES // 4 or len(blanks) == 1:
            allocate_gpu(blank, stream)
            continue
        if filled + room > PACK_BYTES:
            allocate_pack(pack, filled, stream)
            pack, filled = [], 0
        pack.append(blank)
        filled += room
    return allocate_pack(pack, filled, stream) if pack else 0


cdef inline int64_t room_in_pack(Tensor blank) noexcept:
    return (min(byte_count(blank), <int64_t>PACK_BYTES) + ALIGNMENT - 1) & -ALIGNMENT


cdef int allocate_pack(list blanks, int64_t nbytes, Stream stream) except -1:
    cdef Tensor blank = <Tensor>blanks[0]
    # The address is a stand-in, since NULL would be refused.
    cdef Tensor block = byte_block(None, &nbytes, nbytes, blank.dl.device)
    allocate_gpu(block, stream)
    cdef char* cursor = <char*>block.dl.data
    for blank in blanks:
        blank.dl.data, blank.owner, blank.ready = cursor, block, stream
        cursor += room_in_pack(blank)
    return 0
