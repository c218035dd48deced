"""Copies between the host and a GPU, through pinned buffers and on several threads.

The bus moves pinned memory several times faster than one thread can fill it. So a transfer goes in
rounds: the threads fill or empty one set of buffers while the other set travels. Only the caller
talks to the driver, on whose lock the threads would otherwise sleep.
"""

cimport cython
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy

from fdx.core.layout cimport SWAPPED, is_dense, on_gpu
from fdx.core.portable cimport fetch_add
from fdx.core.stream cimport Stream, handle_here
from fdx.core.tensor cimport Tensor, byte_count
from fdx.cuda.driver cimport Gpu, Handle, Scope, api, check, enter, gpu_at, leave, take_event
from fdx.cuda.memory cimport PINNED, memory_kind
from fdx.cuda.streams cimport refuse_in_capture, wait_on_host
from fdx.host.copies cimport copy_on_host
from fdx.host.gather cimport Gather, gather_bytes, plan_gather, tile_axis
from fdx.host.workers cimport run_shared

from time import sleep

from fdx.cuda import bindings

cdef enum:
    BUFFER_BYTES = 4 << 20
    MAX_LANES = 16  # With two buffers each, 128 MiB.
    PORTABLE = 1  # Pinned for every GPU.
    ALWAYS_STAGED = 1 << 19  # Below this, waiting for a direct copy takes longer.
    LANES_EACH = 8
    BYTES_PER_LANE = 32 << 20
    ROUNDS = 4  # At least this many, so that most of the copying overlaps the bus.
    MIN_ROUND = 1 << 19  # A smaller one spends more time in the driver than it saves.
    MIN_PIECE = 1 << 15
    MAX_PIECE = 1 << 18
    # A few threads pay off early, and more only in a long transfer.
    FEW_WORKERS = 6
    BYTES_PER_EARLY_WORKER = 1 << 17
    BYTES_PER_LATE_WORKER = 4 << 20
    STRIDED_EFFORT = 4
    PAGE = 1 << 12
    HUGE_PAGE = 1 << 21

cdef struct Lane:
    bint taken
    char* buffers[2]
    Handle events[2]  # Each follows the last use of its buffer by the GPU.
    bint pending[2]  # Only then may the event be waited for: a capture may have used it last.
    int gpu  # The events belong to its context.
    int turn

cdef struct Job:
    bint upward
    Gather* host_source
    char* host_target
    char* device_data
    Handle stream
    int64_t nbytes
    Lane* lanes[LANES_EACH]  # A round is spread over them in order.
    int lane_count
    int workers
    int64_t round_bytes
    int64_t piece_bytes
    int64_t start  # Of the round that the threads work on.
    int64_t cursor  # Within that round.

cdef Lane lanes[MAX_LANES]
cdef object lanes_lock = object()


cdef int take_lanes(Job* job, int wanted) except -1:
    """Take up to `wanted`, waiting only if every lane is in use. Return how many."""
    cdef int index, count = 0
    while True:
        with cython.critical_section(lanes_lock):
            for index in range(MAX_LANES):
                if count < wanted and not lanes[index].taken:
                    lanes[index].taken = True
                    job.lanes[count] = &lanes[index]
                    count += 1
        if count:
            return count
        sleep(0.0002)


cdef int await_buffer(Lane* lane, int side) noexcept nogil:
    cdef int status = api.sync_event(lane.events[side]) if lane.pending[side] else 0
    lane.pending[side] = False
    return status


cdef int fit_lane(Lane* lane, Gpu gpu) except -1:
    """Call within a scope."""
    cdef int side
    if lane.buffers[0] == NULL:
        address = bindings.call("cuMemHostAlloc", 2 * BUFFER_BYTES, PORTABLE)
        lane.buffers[0] = <char*><uintptr_t>int(address)
        lane.buffers[1] = lane.buffers[0] + BUFFER_BYTES
    for side in range(2):
        if lane.events[side] and lane.gpu != gpu.index:
            with nogil:
                await_buffer(lane, side)
            gpu_at(lane.gpu).spare_events.append(lane.events[side])
            lane.events[side] = 0
    lane.gpu = gpu.index
    for side in range(2):
        if not lane.events[side]:
            lane.events[side] = take_event(gpu)
    return 0


cdef inline int64_t round_length(Job* job, int64_t start) noexcept nogil:
    return min(job.round_bytes, job.nbytes - start)


cdef void copy_pieces(void* pointer) noexcept nogil:
    cdef Job* job = <Job*>pointer
    cdef int64_t length, total = round_length(job, job.start)
    cdef int64_t offset = fetch_add(&job.cursor, job.piece_bytes)
    cdef Lane* lane
    cdef char* staged
    while offset < total:
        lane, length = job.lanes[offset // BUFFER_BYTES], min(job.piece_bytes, total - offset)
        staged = lane.buffers[lane.turn] + offset % BUFFER_BYTES
        if job.upward:
            gather_bytes(job.host_source, staged, job.start + offset, length)
        else:
            memcpy(job.host_target + job.start + offset, staged, length)
        offset = fetch_add(&job.cursor, job.piece_bytes)


cdef void copy_round(Job* job, int64_t start) noexcept nogil:
    job.start, job.cursor = start, 0
    run_shared(copy_pieces, job, job.workers)


cdef void touch_pages(void* pointer) noexcept nogil:
    """Fault in the target, a huge page to a thread. Within a round they would all hit the same."""
    cdef Job* job = <Job*>pointer
    cdef int64_t offset, start = fetch_add(&job.cursor, HUGE_PAGE)
    while start < job.nbytes:
        offset = max(start, 0)
        while offset < min(start + HUGE_PAGE, job.nbytes):
            job.host_target[offset] = 0
            offset += PAGE
        start = fetch_add(&job.cursor, HUGE_PAGE)


cdef void switch_buffers(Job* job) noexcept nogil:
    cdef int index
    for index in range(job.lane_count):
        job.lanes[index].turn ^= 1


cdef int await_buffers(Job* job) noexcept nogil:
    cdef int index, status = 0
    for index in range(job.lane_count):
        status = status or await_buffer(job.lanes[index], job.lanes[index].turn)
    return status


cdef int send_round(Job* job, int64_t start) noexcept nogil:
    cdef int64_t offset = 0, length, total = round_length(job, start)
    cdef int status = 0
    cdef Lane* lane
    cdef char* there
    while offset < total and not status:
        lane, there = job.lanes[offset // BUFFER_BYTES], job.device_data + start + offset
        length = min(total - offset, <int64_t>BUFFER_BYTES)
        if job.upward:
            status = api.copy(there, lane.buffers[lane.turn], length, job.stream)
        else:
            status = api.copy(lane.buffers[lane.turn], there, length, job.stream)
        status = status or api.record_event(lane.events[lane.turn], job.stream)
        lane.pending[lane.turn] = not status
        offset += length
    return status


cdef int upload(Job* job) noexcept nogil:
    cdef int64_t start = 0
    cdef int status = 0
    while start < job.nbytes and not status:
        switch_buffers(job)
        status = await_buffers(job)
        if not status:
            copy_round(job, start)
            status = send_round(job, start)
        start += job.round_bytes
    return status


cdef int download(Job* job) noexcept nogil:
    """Each pass asks for one round, and then takes in the one before it."""
    cdef int64_t start = 0
    cdef int status = 0
    switch_buffers(job)
    while start < job.nbytes + job.round_bytes and not status:
        if start < job.nbytes:
            status = await_buffers(job) or send_round(job, start)
        switch_buffers(job)
        if start == 0:
            job.cursor = -<int64_t>(<uintptr_t>job.host_target % HUGE_PAGE)
            run_shared(touch_pages, job, job.workers)
        elif not status:
            status = await_buffers(job)
            if not status:
                copy_round(job, start - job.round_bytes)
        start += job.round_bytes
    return status


cdef int run_staged(Job* job, Gpu gpu, bint strided) except -1:
    cdef int index, status
    job.lane_count = take_lanes(job, min(job.nbytes // BYTES_PER_LANE + 1, <int64_t>LANES_EACH))
    job.workers = max(
        min(job.nbytes // BYTES_PER_EARLY_WORKER, <int64_t>FEW_WORKERS),
        min(job.nbytes // BYTES_PER_LATE_WORKER, 1024) * (STRIDED_EFFORT if strided else 1),
    )
    job.round_bytes = max(job.nbytes // ROUNDS + PAGE - 1, <int64_t>MIN_ROUND) & -PAGE
    job.round_bytes = min(job.round_bytes, job.lane_count * BUFFER_BYTES)
    job.piece_bytes = MIN_PIECE
    while job.piece_bytes < MAX_PIECE and job.piece_bytes * 32 <= job.round_bytes:
        job.piece_bytes *= 2
    try:
        for index in range(job.lane_count):
            fit_lane(job.lanes[index], gpu)
        with nogil:
            status = upload(job) if job.upward else download(job)
    finally:
        with cython.critical_section(lanes_lock):
            for index in range(job.lane_count):
                job.lanes[index].taken = False
    return check(status, "copy between the host and the GPU")


cdef int transfer(Tensor target, Tensor source, Stream stream) except -1:
    """Fill blank_like(source) across the bus. A source on the GPU must be dense.

    On return the host's side is done with. An upload is ready on `stream`.
    """
    cdef Gpu gpu = gpu_at(stream.device)
    cdef Gather plan
    cdef Scope scope
    cdef Job job
    job.upward, job.nbytes = on_gpu(target.dl.device), byte_count(source)
    job.stream = handle_here(stream)
    job.device_data = <char*>(target.dl.data if job.upward else source.dl.data)
    job.host_source, job.host_target = &plan, <char*>target.dl.data
    if job.nbytes == 0:
        return 0
    enter(gpu, &scope)
    try:
        refuse_in_capture(stream, "copy between the host and the GPU")
        if job.upward:
            if job.nbytes > ALWAYS_STAGED and needs_no_staging(source):
                check(api.copy(job.device_data, source.dl.data, job.nbytes, job.stream), "upload")
                return wait_on_host(stream, stream.device)
            plan_gather(&plan, source, False)
            if tile_axis(&plan):  # A lane's buffer is too short for whole tiles.
                source = copy_on_host(source)
                plan_gather(&plan, source, False)
        return run_staged(&job, gpu, not is_dense(&source.dl, &source.layout))
    finally:
        leave(&scope)


cdef bint needs_no_staging(Tensor source) except -1:
    return (
        is_dense(&source.dl, &source.layout) and not source.layout.traits & SWAPPED
        and memory_kind(source) == PINNED
    )
