"""Reading a strided tensor into dense memory: the plan for any device, and the host's loops."""

from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport llabs

from fdx.abi.dlpack cimport kDLComplex
from fdx.core.dtypes cimport element_bytes
from fdx.core.layout cimport MAX_AXES, SWAPPED, is_dense
from fdx.core.portable cimport fetch_add
from fdx.core.tensor cimport Tensor, byte_count, stride_unit
from fdx.host.word_loops cimport copy_run, spread_run, swap_bytes, transpose_words
from fdx.host.workers cimport run_shared

cdef enum:
    MAX_WORD = 16
    BYTES_PER_WORKER = 1 << 19
    SMALL_CHUNK = 1 << 17  # Stays in the cache between the copy and the swap.
    LARGE_CHUNK = 1 << 21  # A huge page, so that two threads seldom fault on the same one.
    NARROW = 8  # Rows of at most this many words are copied by columns.
    NARROW_ROWS = 512  # At a time.
    CACHE_LINE = 64
    TILE_COLUMNS = 64
    TILE_BYTES = 1 << 14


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


cdef void gather_bytes(const Gather* plan, char* out, int64_t start, int64_t length) noexcept nogil:
    """Write that part of the dense copy to `out`. `start` is a multiple of MAX_WORD."""
    cdef int64_t position[MAX_AXES + 1]
    cdef int64_t rest = start // plan.word, left = length // plan.word, run, rows
    cdef int64_t extent = plan.axes[0].extent, stride = plan.axes[0].stride
    cdef int64_t column = rest % extent
    cdef const char* row = plan.source
    cdef char* cursor = out
    cdef int axis, ndim = plan.ndim, word = plan.word
    cdef bint narrow = ndim > 1 and extent <= NARROW and plan.axes[1].extent >= 2 * extent
    if plan.swap and ndim == 1 and stride == word:
        swap_bytes(out, row + start, length, plan.swap)
        return
    for axis in range(1, ndim):
        rest //= plan.axes[axis - 1].extent
        position[axis] = rest % plan.axes[axis].extent
        row += position[axis] * plan.axes[axis].stride
    while left:
        if narrow and column == 0 and left >= extent:
            rows = min(left // extent, plan.axes[1].extent - position[1], <int64_t>NARROW_ROWS)
            for column in range(extent):
                spread_run(
                    cursor + column * word, extent * word, row + column * stride,
                    plan.axes[1].stride, rows, word,
                )
            run = rows * extent
            position[1] += rows - 1
            row += (rows - 1) * plan.axes[1].stride
        else:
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


cdef int tile_axis(const Gather* plan) noexcept nogil:
    """For a transposition, the axis that runs along the source's cache lines; otherwise 0."""
    cdef int axis, best = 0
    if plan.axes[0].extent <= NARROW or plan.count * plan.word <= 2 * TILE_BYTES:
        return 0
    cdef int64_t least = min(llabs(plan.axes[0].stride), <int64_t>CACHE_LINE)
    for axis in range(1, <int>plan.ndim if least == CACHE_LINE else 1):
        if 0 < llabs(plan.axes[axis].stride) < least and plan.axes[axis].extent > NARROW:
            best, least = axis, llabs(plan.axes[axis].stride)
    return best


cdef struct Job:
    const Gather* plan
    char* out
    int64_t count  # Of bytes, or of tiles.
    int64_t chunk
    int64_t cursor
    int tile_axis
    int64_t tile_rows  # Along that axis.


cdef inline int64_t tile_extent(const Job* job, int axis) noexcept nogil:
    return TILE_COLUMNS if axis == 0 else job.tile_rows if axis == job.tile_axis else 1


cdef inline int64_t tiles_along(const Job* job, int axis) noexcept nogil:
    return (job.plan.axes[axis].extent - 1) // tile_extent(job, axis) + 1


cdef void gather_tile(const Job* job, int64_t number) noexcept nogil:
    """Through a buffer, since rows that lie a power of two apart evict each other."""
    cdef char buffer[TILE_BYTES + TILE_COLUMNS * CACHE_LINE]
    cdef const Gather* plan = job.plan
    cdef const char* source = plan.source
    cdef char* out = job.out
    cdef int64_t first, index, rows = 0, columns = 0, out_pitch = 0, out_stride = plan.word
    cdef int axis, word = plan.word
    for axis in range(<int>plan.ndim):
        first = number % tiles_along(job, axis) * tile_extent(job, axis)
        number //= tiles_along(job, axis)
        source, out = source + first * plan.axes[axis].stride, out + first * out_stride
        if axis == 0:
            columns = min(plan.axes[0].extent - first, <int64_t>TILE_COLUMNS)
        elif axis == job.tile_axis:
            rows, out_pitch = min(plan.axes[axis].extent - first, job.tile_rows), out_stride
        out_stride *= plan.axes[axis].extent
    cdef int64_t pitch = rows * word + CACHE_LINE, stride = plan.axes[job.tile_axis].stride
    for index in range(columns):
        copy_run(buffer + index * pitch, source + index * plan.axes[0].stride, rows, stride, word)
    transpose_words(out, out_pitch, buffer, pitch, rows, columns, word)
    for index in range(rows if plan.swap else 0):
        swap_bytes(out + index * out_pitch, out + index * out_pitch, columns * word, plan.swap)


cdef void gather_chunks(void* pointer) noexcept nogil:
    cdef Job* job = <Job*>pointer
    cdef int64_t number, length, start = fetch_add(&job.cursor, job.chunk)
    while start < job.count:
        length = min(job.chunk, job.count - start)
        if job.tile_axis:
            for number in range(start, start + length):
                gather_tile(job, number)
        else:
            gather_bytes(job.plan, job.out + start, start, length)
        start = fetch_add(&job.cursor, job.chunk)


cdef void gather_all(const Gather* plan, char* out) noexcept:
    cdef int64_t nbytes = plan.count * plan.word
    cdef Job job
    cdef int axis
    job.tile_axis = tile_axis(plan)
    if nbytes <= SMALL_COPY and not job.tile_axis:
        if nbytes:
            gather_bytes(plan, out, 0, nbytes)
        return
    job.plan, job.out, job.count, job.cursor = plan, out, nbytes, 0
    job.chunk = LARGE_CHUNK if nbytes >= 16 * LARGE_CHUNK else SMALL_CHUNK
    if job.tile_axis:
        job.tile_rows = TILE_BYTES // (min(plan.axes[0].extent, <int64_t>TILE_COLUMNS) * plan.word)
        job.count, job.chunk = 1, job.chunk // TILE_BYTES
        for axis in range(<int>plan.ndim):
            job.count *= tiles_along(&job, axis)
    if nbytes <= SMALL_COPY:
        gather_chunks(&job)
        return
    with nogil:
        run_shared(gather_chunks, &job, min(nbytes // BYTES_PER_WORKER, 1024))
