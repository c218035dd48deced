"""Copies between the host and a GPU, through pinned buffers and on several threads.

The bus moves pinned memory several times faster than one thread can fill it, so each thread takes
a lane of two buffers, and fills one while the other travels.
"""

cimport cython
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy

from fdx.core.gather cimport Gather, gather_bytes, plan_gather
from fdx.core.layout cimport SWAPPED, is_dense, on_gpu
from fdx.core.portable cimport fetch_add
from fdx.core.stream cimport LEGACY_STREAM, PER_THREAD_STREAM, Stream, handle_here
from fdx.core.tensor cimport Tensor, byte_count
from fdx.core.workers cimport max_workers, run_shared
from fdx.cuda.driver cimport (
    Gpu, Handle, Scope, api, check, enter, enter_nogil, gpu_at, leave, take_event,
)
from fdx.cuda.memory cimport PINNED, memory_kind
from fdx.cuda.streams cimport refuse_in_capture, wait_on_host

from time import sleep

from fdx.cuda import bindings

cdef enum:
    BUFFER_BYTES = 4 << 20
    MAX_LANES = 16  # With two buffers each, 128 MiB.
    PORTABLE = 1  # Pinned for every GPU.
    MIN_CHUNK = 1 << 19  # A smaller one spends more time in the driver than in memcpy.
    # More lanes and whole buffers take longer to get going, and pay off only in a huge transfer.
    FEW_LANES = 8
    HUGE_UPLOAD = 1 << 30
    HUGE_DOWNLOAD = 1 << 27  # Sooner, since a new array's page faults dominate.

cdef struct Lane:
    bint taken
    char* buffers[2]
    Handle events[2]  # Each follows the last use of its buffer by the GPU.
    int gpu  # The events belong to its context.
    int turn

cdef struct Job:
    bint upward
    Gather* host_source
    char* host_target
    char* device_data
    Handle context
    Handle stream
    int64_t nbytes
    int64_t chunk
    int64_t cursor
    Lane* lanes[MAX_LANES]
    int statuses[MAX_LANES]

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
                    job.lanes[count], job.statuses[count] = &lanes[index], 0
                    count += 1
        if count:
            return count
        sleep(0.0002)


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
                api.sync_event(lane.events[side])
            gpu_at(lane.gpu).spare_events.append(lane.events[side])
            lane.events[side] = 0
    lane.gpu = gpu.index
    for side in range(2):
        if not lane.events[side]:
            lane.events[side] = take_event(gpu)
    return 0


cdef inline int64_t claim(Job* job, int64_t* start) noexcept nogil:
    """Take the next chunk, and return its length."""
    start[0] = fetch_add(&job.cursor, job.chunk)
    return max(0, min(job.chunk, job.nbytes - start[0]))


cdef inline int send(Job* job, Lane* lane, char* to, char* source, int64_t length) noexcept nogil:
    return (
        api.copy(to, source, length, job.stream)
        or api.record_event(lane.events[lane.turn], job.stream)
    )


cdef int upload(Job* job, Lane* lane) noexcept nogil:
    cdef int64_t start, length = claim(job, &start)
    cdef int status = 0
    while length and not status:
        lane.turn = 1 - lane.turn
        status = api.sync_event(lane.events[lane.turn])
        if not status:
            gather_bytes(job.host_source, lane.buffers[lane.turn], start, length)
            status = send(job, lane, job.device_data + start, lane.buffers[lane.turn], length)
        length = claim(job, &start)
    return status


cdef int download(Job* job, Lane* lane) noexcept nogil:
    cdef int64_t start, length, offset = 0, arriving = 0
    cdef int status = 0
    while not status:
        lane.turn = 1 - lane.turn
        length = claim(job, &start)
        if length:
            status = api.sync_event(lane.events[lane.turn]) or send(
                job, lane, lane.buffers[lane.turn], job.device_data + start, length
            )
        if arriving and not status:
            status = api.sync_event(lane.events[1 - lane.turn])
            memcpy(job.host_target + offset, lane.buffers[1 - lane.turn], arriving)
        if not length:
            break
        offset, arriving = start, length
    return status


cdef void move_chunks(void* pointer, int worker) noexcept nogil:
    cdef Job* job = <Job*>pointer
    cdef Lane* lane = job.lanes[worker]
    cdef Scope scope
    cdef int status = enter_nogil(job.context, &scope)
    if status == 0:
        status = upload(job, lane) if job.upward else download(job, lane)
        leave(&scope)
    if status:
        job.statuses[worker] = status


cdef int run_staged(Job* job, Gpu gpu) except -1:
    cdef int worker, workers = min(max(job.nbytes // MIN_CHUNK, 1), <int64_t>max_workers)
    cdef bint huge = job.nbytes >= (HUGE_UPLOAD if job.upward else HUGE_DOWNLOAD)
    cdef int64_t largest = BUFFER_BYTES if huge else BUFFER_BYTES // 2
    workers = take_lanes(job, workers if huge else min(workers, FEW_LANES))
    job.chunk = min(max(job.nbytes // (2 * workers), MIN_CHUNK), largest) & ~4095
    try:
        for worker in range(workers):
            fit_lane(job.lanes[worker], gpu)
        if workers > 1 and job.stream == PER_THREAD_STREAM:
            job.stream = LEGACY_STREAM  # Other threads cannot name it, but this waits for it.
        with nogil:
            run_shared(move_chunks, job, workers)
    finally:
        with cython.critical_section(lanes_lock):
            for worker in range(workers):
                job.lanes[worker].taken = False
    for worker in range(workers):
        check(job.statuses[worker], "copy between the host and the GPU")
    return 0


cdef int transfer(Tensor target, Tensor source, Stream stream) except -1:
    """Fill blank_like(source) across the bus. A source on the GPU must be dense.

    On return the host's side is done with. An upload is ready on `stream`.
    """
    cdef Gpu gpu = gpu_at(stream.device)
    cdef Gather plan
    cdef Scope scope
    cdef Job job
    job.upward, job.nbytes, job.cursor = on_gpu(target.dl.device), byte_count(source), 0
    job.context, job.stream = gpu.context, handle_here(stream)
    job.device_data = <char*>(target.dl.data if job.upward else source.dl.data)
    job.host_source, job.host_target = &plan, <char*>target.dl.data
    if job.nbytes == 0:
        return 0
    enter(gpu, &scope)
    try:
        refuse_in_capture(stream, "copy between the host and the GPU")
        if job.upward:
            if job.nbytes > MIN_CHUNK and needs_no_staging(source):
                check(api.copy(job.device_data, source.dl.data, job.nbytes, job.stream), "upload")
                return wait_on_host(stream, stream.device)
            plan_gather(&plan, source, False)
        return run_staged(&job, gpu)
    finally:
        leave(&scope)


cdef bint needs_no_staging(Tensor source) except -1:
    return (
        is_dense(&source.dl, &source.layout) and not source.layout.traits & SWAPPED
        and memory_kind(source) == PINNED
    )
