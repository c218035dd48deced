"""Reading a strided tensor into dense memory: the plan for any device, and the host's loops."""

from libc.stdint cimport int64_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from fdx.abi.dlpack cimport kDLComplex
from fdx.core.dtypes cimport element_bytes
from fdx.core.layout cimport MAX_AXES, SWAPPED, is_dense
from fdx.core.portable cimport fetch_add, swap16, swap32, swap64
from fdx.core.tensor cimport Tensor, byte_count, stride_unit
from fdx.core.workers cimport run_shared

cdef enum:
    MAX_WORD = 16
    SMALL_COPY = 1 << 16  # Below this, releasing the GIL costs more than the copy.
    BYTES_PER_WORKER = 1 << 19
    SMALL_CHUNK = 1 << 17  # Stays in the cache between the copy and the swap.
    LARGE_CHUNK = 1 << 21  # A huge page, so that two threads seldom fault on the same one.


cdef void plan_gather(Gather* plan, Tensor source, bint aligned) noexcept:
    """See an element as an axis of bytes, merge axes that continue each other, then widen.

    A GPU needs `aligned` words.
    """
    cdef int64_t extent, stride
    cdef Axis* last = plan.axes
    cdef int axis
    plan.source = <char*>source.dl.data
    plan.swap = 0
    if source.layout.traits & SWAPPED and source.dl.dtype.bits > 8:
        plan.swap = source.dl.dtype.bits // (16 if source.dl.dtype.code == kDLComplex else 8)
    cdef uint64_t misfit = <uint64_t>plan.source
    if is_dense(&source.dl, &source.layout):
        last[0] = Axis(byte_count(source), 1)
    else:
        last[0] = Axis(element_bytes(source.dl.dtype), 1)
        for axis in range(source.dl.ndim - 1, -1, -1):
            extent, stride = source.dl.shape[axis], source.dl.strides[axis] * stride_unit(source)
            if <uint64_t>stride == <uint64_t>last.extent * <uint64_t>last.stride:
                last.extent *= extent
            elif extent > 1:
                last += 1
                last[0] = Axis(extent, stride)
                misfit |= stride
    misfit = (misfit if aligned else 0) | plan.axes[0].extent | MAX_WORD
    plan.word = misfit & -misfit
    plan.count = byte_count(source) // plan.word
    plan.ndim = last - plan.axes + 1
    plan.axes[0] = Axis(plan.axes[0].extent // plan.word, plan.word)
    if plan.axes[0].extent == 1 and plan.ndim > 1:
        plan.ndim -= 1
        for axis in range(<int>plan.ndim):
            plan.axes[axis] = plan.axes[axis + 1]


cdef inline void copy_words(
    char* out, const char* source, int64_t count, int64_t stride, size_t word
) noexcept nogil:
    """Inlined with a constant `word`, each memcpy is one unaligned load and store."""
    cdef int64_t index
    if stride == -<int64_t>word:  # With a constant stride, the compiler vectorises.
        for index in range(count):
            memcpy(out + index * word, source - index * word, word)
        return
    if stride == 2 * <int64_t>word:
        for index in range(count):
            memcpy(out + index * word, source + 2 * index * word, word)
        return
    while count >= 4:
        memcpy(out, source, word)
        memcpy(out + word, source + stride, word)
        memcpy(out + 2 * word, source + 2 * stride, word)
        memcpy(out + 3 * word, source + 3 * stride, word)
        out, source, count = out + 4 * word, source + 4 * stride, count - 4
    while count:
        memcpy(out, source, word)
        out, source, count = out + word, source + stride, count - 1


cdef inline void copy_run(
    char* out, const char* source, int64_t count, int64_t stride, int word
) noexcept nogil:
    if stride == word and count > 4:
        memcpy(out, source, count * word)
    elif word == 1:
        copy_words(out, source, count, stride, 1)
    elif word == 2:
        copy_words(out, source, count, stride, 2)
    elif word == 4:
        copy_words(out, source, count, stride, 4)
    elif word == 8:
        copy_words(out, source, count, stride, 8)
    else:
        copy_words(out, source, count, stride, 16)


cdef void swap_bytes(char* out, const char* source, int64_t length, int width) noexcept nogil:
    """`out` is aligned, and may be `source` itself."""
    cdef int64_t index
    cdef uint16_t half
    cdef uint32_t single
    cdef uint64_t wide
    if width == 2:
        for index in range(length // 2):
            memcpy(&half, source + 2 * index, 2)
            (<uint16_t*>out)[index] = swap16(half)
    elif width == 4:
        for index in range(length // 4):
            memcpy(&single, source + 4 * index, 4)
            (<uint32_t*>out)[index] = swap32(single)
    else:
        for index in range(length // 8):
            memcpy(&wide, source + 8 * index, 8)
            (<uint64_t*>out)[index] = swap64(wide)


cdef void gather_bytes(const Gather* plan, char* out, int64_t start, int64_t length) noexcept nogil:
    """Write that part of the dense copy to `out`. `start` is a multiple of MAX_WORD."""
    cdef int64_t position[MAX_AXES + 1]
    cdef int64_t rest = start // plan.word, left = length // plan.word, run
    cdef int64_t extent = plan.axes[0].extent, stride = plan.axes[0].stride
    cdef int64_t column = rest % extent
    cdef const char* row = plan.source
    cdef char* cursor = out
    cdef int axis, ndim = plan.ndim, word = plan.word
    if plan.swap and ndim == 1 and stride == word:
        swap_bytes(out, row + start, length, plan.swap)
        return
    for axis in range(1, ndim):
        rest //= plan.axes[axis - 1].extent
        position[axis] = rest % plan.axes[axis].extent
        row += position[axis] * plan.axes[axis].stride
    while left:
        run = min(extent - column, left)
        copy_run(cursor, row + column * stride, run, stride, word)
        cursor, left, column = cursor + run * word, left - run, 0
        for axis in range(1, ndim):
            position[axis] += 1
            if position[axis] < plan.axes[axis].extent:
                row += plan.axes[axis].stride
                break
            row -= (position[axis] - 1) * plan.axes[axis].stride
            position[axis] = 0
    if plan.swap:
        swap_bytes(out, out, length, plan.swap)


cdef struct Job:
    const Gather* plan
    char* out
    int64_t nbytes
    int64_t chunk
    int64_t cursor


cdef void gather_chunks(void* pointer, int _worker) noexcept nogil:
    cdef Job* job = <Job*>pointer
    cdef int64_t start = fetch_add(&job.cursor, job.chunk)
    while start < job.nbytes:
        gather_bytes(job.plan, job.out + start, start, min(job.chunk, job.nbytes - start))
        start = fetch_add(&job.cursor, job.chunk)


cdef void gather_all(const Gather* plan, char* out) noexcept:
    cdef int64_t nbytes = plan.count * plan.word
    cdef Job job
    if nbytes > SMALL_COPY:
        job.plan, job.out, job.nbytes, job.cursor = plan, out, nbytes, 0
        job.chunk = LARGE_CHUNK if nbytes >= 16 * LARGE_CHUNK else SMALL_CHUNK
        with nogil:
            run_shared(gather_chunks, &job, min(nbytes // BYTES_PER_WORKER, 1024))
    elif nbytes:
        gather_bytes(plan, out, 0, nbytes)
