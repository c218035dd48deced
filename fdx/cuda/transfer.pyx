"""Copies between the host and a GPU, through pinned buffers and on several threads.

The bus moves pinned memory several times faster than one thread can fill it, so each thread takes
a lane of two buffers, and fills one while the other travels.
"""

cimport cython
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy

from fdx.core.layout cimport on_gpu
from fdx.core.portable cimport fetch_add
from fdx.core.stream cimport LEGACY_STREAM, PER_THREAD_STREAM, Stream, handle_here
from fdx.core.tensor cimport Tensor, byte_count
from fdx.cuda.driver cimport Gpu, Handle, Scope, api, check, enter, gpu_at, leave, take_event
from fdx.cuda.memory cimport PINNED, memory_kind
from fdx.cuda.streams cimport refuse_in_capture, wait_on_host

from fdx.core.workers import MAX_WORKERS, share_work
from fdx.cuda import bindings

cdef enum:
    BUFFER_BYTES = 4 << 20
    MAX_LANES = 16  # With two buffers each, 128 MiB.
    PORTABLE = 1  # Pinned for every GPU.

TUNING = {"per_worker": 1 << 20, "min_chunk": 1 << 18, "workers": MAX_WORKERS}


@cython.final
cdef class Lane:
    cdef char* buffers[2]
    cdef Handle events[2]  # Each follows the last use of its buffer by the GPU.
    cdef Gpu gpu  # The events belong to its context.
    cdef int turn


cdef list idle_lanes = []
cdef object permits = None  # One for each lane that is not in use.


cdef int start_lanes() except -1:
    global permits
    from queue import SimpleQueue  # Slow to import.
    queue = SimpleQueue()
    for _ in range(MAX_LANES):
        queue.put(None)
    if permits is None:
        permits = queue
    return 0


cdef int fit_lane(Lane lane, Gpu gpu) except -1:
    """Call within a scope."""
    cdef int side
    if lane.buffers[0] == NULL:
        address = bindings.call("cuMemHostAlloc", 2 * BUFFER_BYTES, PORTABLE)
        lane.buffers[0] = <char*><uintptr_t>int(address)
        lane.buffers[1] = lane.buffers[0] + BUFFER_BYTES
    if lane.gpu is not None:
        for side in range(2):
            with nogil:
                api.sync_event(lane.events[side])
            lane.gpu.spare_events.append(lane.events[side])
        lane.gpu = None
    lane.events[0], lane.events[1] = take_event(gpu), take_event(gpu)
    lane.gpu = gpu
    return 0


@cython.final
cdef class Job:
    cdef Tensor target, source  # Held for as long as any thread may touch them.
    cdef Gpu gpu
    cdef Handle stream
    cdef int64_t nbytes, chunk, cursor

    def __call__(self):
        """Move chunks until none is left."""
        cdef bint upward = on_gpu(self.target.dl.device)
        cdef Lane lane = None
        cdef Scope scope
        cdef int status
        permits.get()
        try:
            lane = idle_lanes.pop() if idle_lanes else Lane.__new__(Lane)
            enter(self.gpu, &scope)
            try:
                if lane.gpu is not self.gpu:
                    fit_lane(lane, self.gpu)
                with nogil:
                    status = self.upload(lane) if upward else self.download(lane)
            finally:
                leave(&scope)
        finally:
            if lane is not None:
                idle_lanes.append(lane)
            permits.put(None)
        check(status, "copy between the host and the GPU")

    cdef int64_t claim(self, int64_t* start) noexcept nogil:
        """Take the next chunk, and return its length."""
        start[0] = fetch_add(&self.cursor, self.chunk)
        return max(0, min(self.chunk, self.nbytes - start[0]))

    cdef int upload(self, Lane lane) noexcept nogil:
        cdef int64_t start, length = self.claim(&start)
        cdef int status = 0, side
        while length and not status:
            side = lane.turn = 1 - lane.turn
            status = api.sync_event(lane.events[side])
            if status:
                break
            memcpy(lane.buffers[side], <char*>self.source.dl.data + start, length)
            status = self.send(<char*>self.target.dl.data + start, lane.buffers[side], length, lane)
            length = self.claim(&start)
        return status

    cdef int download(self, Lane lane) noexcept nogil:
        cdef int64_t start, length, offset = 0, arriving = 0
        cdef int status = 0, side
        while not status:
            side = lane.turn = 1 - lane.turn
            length = self.claim(&start)
            if length:
                status = api.sync_event(lane.events[side]) or self.send(
                    lane.buffers[side], <char*>self.source.dl.data + start, length, lane
                )
            if arriving and not status:
                status = api.sync_event(lane.events[1 - side])
                memcpy(<char*>self.target.dl.data + offset, lane.buffers[1 - side], arriving)
            if not length:
                break
            offset, arriving = start, length
        return status

    cdef int send(self, char* target, char* source, int64_t length, Lane lane) noexcept nogil:
        return (
            api.copy(target, source, length, self.stream)
            or api.record_event(lane.events[lane.turn], self.stream)
        )


cdef int transfer(Tensor target, Tensor source, Stream stream) except -1:
    """Copy between two dense tensors of one layout, of which one is on the stream's GPU.

    On return the host's side is done with. An upload is ready on `stream`.
    """
    cdef Job job = Job.__new__(Job)
    cdef Scope scope
    job.target, job.source, job.nbytes = target, source, byte_count(source)
    job.gpu, job.stream = gpu_at(stream.device), handle_here(stream)
    if job.nbytes == 0:
        return 0
    if permits is None:
        start_lanes()
    cdef int64_t workers = max(1, min(job.nbytes // TUNING["per_worker"], TUNING["workers"]))
    enter(job.gpu, &scope)
    try:
        refuse_in_capture(stream, "copy between the host and the GPU")
        if workers > 1 and not on_gpu(source.dl.device) and memory_kind(source) == PINNED:
            check(api.copy(target.dl.data, source.dl.data, job.nbytes, job.stream), "upload")
            return wait_on_host(stream, stream.device)
    finally:
        leave(&scope)
    job.chunk = min(max(job.nbytes // (4 * workers), TUNING["min_chunk"]), BUFFER_BYTES) & ~4095
    if workers == 1:
        job()
        return 0
    if job.stream == PER_THREAD_STREAM:
        job.stream = LEGACY_STREAM  # Other threads cannot name it, but this waits for it.
    share_work(job, workers)
    return 0
