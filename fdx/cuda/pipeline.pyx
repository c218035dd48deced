"""Moving pageable memory across the bus, through a ring of pinned buffers.

The bus is several times faster than one thread can fill a buffer. So the bytes are cut into chunks,
one to a buffer, and those into pieces, which the threads take in order while other chunks travel.
Only the caller talks to the driver, on whose lock the other threads would sleep.
"""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy, memset

from fdx.core.portable cimport exchange, fetch_add, load_shared, pause
from fdx.cuda.device_copy cimport MAX_MOVES, MOVE_ALIGNMENT, Move, scatter, scatter_kernel
from fdx.cuda.driver cimport NOT_READY, Gpu, Handle, api, check
from fdx.cuda.staging cimport SLOT_BYTES, Slot, await_slot, poll_slot, return_slots, take_slots
from fdx.host.gather cimport gather_bytes
from fdx.host.workers cimport run_shared


cdef extern from "pythread.h" nogil:
    unsigned long PyThread_get_thread_ident()


cdef extern from * nogil:
    """
    /* The GPU reads lines that lie in a core's cache several times more slowly than memory. So
     * write past the cache. `out` is a multiple of 16. */
    #if defined(__x86_64__) || defined(_M_X64)
    #include <emmintrin.h>
    static void copy_past_cache(char *out, const char *in, int64_t n) {
      int64_t i = 0;
      for (; i + 64 <= n; i += 64)
        for (int part = 0; part < 4; part++)
          _mm_stream_si128((__m128i *)(out + i) + part, _mm_loadu_si128((__m128i *)(in + i) + part));
      memcpy(out + i, in + i, n - i);
      _mm_sfence();
    }
    #else
    #define copy_past_cache memcpy
    #endif
    """
    void copy_past_cache(char* out, const char* source, int64_t nbytes)

cdef struct Knobs:
    int64_t nt, touch, small, relay

cdef Knobs knobs = Knobs(0, 1, 1 << 16, 1)


def tune(**values):
    global knobs
    knobs = {**<dict>knobs, **values}
    return knobs


cdef enum:
    RING = 8
    FIRST_CHUNK = 1 << 18  # Each is twice the last, so that the bus starts early.
    LARGEST_PIECE = 1 << 17
    RELAY_BYTES = 1 << 14
    STAGED_ALIGNMENT = 256
    # A few threads pay off early, and more only in a long transfer.
    FEW_WORKERS = 4
    BYTES_PER_EARLY_WORKER = 1 << 18
    BYTES_PER_LATE_WORKER = 1 << 21
    UPLOAD_WORKERS = 8  # They fill the bus. More only compete with it for the memory.
    STRIDED_EFFORT = 4
    PATIENCE = 1000  # Polls of a late stream before the threads go to sleep.
    HUGE_PAGE = 1 << 21

cdef struct Piece:
    const Segment* segment
    int64_t start  # In the segment.
    int length
    int staged  # Where it lies in its chunk's buffer.
    int64_t chunk

cdef struct Chunk:
    int64_t end  # One past its last piece.
    int64_t left  # Pieces that no thread has finished.

cdef struct Job:
    bint upward
    Handle stream
    Handle kernel  # For small segments, if there are several.
    unsigned long caller
    Piece* pieces
    Chunk* chunks
    int64_t piece_count, chunk_count
    int64_t chunk_bytes, largest_chunk, filled
    Slot* ring[RING]
    int ring_size
    int status
    int64_t sent  # Chunks whose copies are queued on the stream.
    int64_t opened  # Chunks whose buffers the threads may use.
    int64_t idle_polls
    int64_t paused
    int64_t next_piece, next_touch


cdef inline bint is_small(const Segment* segment) noexcept nogil:
    return segment.nbytes <= knobs.small and <uintptr_t>segment.device % MOVE_ALIGNMENT == 0


cdef void add_pieces(Job* job, const Segment* segment) noexcept:
    """With no arrays yet, this only counts."""
    cdef int64_t length, start = 0
    while start < segment.nbytes:
        length = min(segment.nbytes - start, job.chunk_bytes // 8, <int64_t>LARGEST_PIECE)
        length = segment.nbytes if is_small(segment) else length
        if job.chunk_count == 0 or job.filled + length > job.chunk_bytes:
            if job.chunk_count > 1:
                job.chunk_bytes = min(2 * job.chunk_bytes, job.largest_chunk)
            job.chunk_count, job.filled = job.chunk_count + 1, 0
        if job.pieces != NULL:
            job.pieces[job.piece_count] = Piece(
                segment, start, length, job.filled, job.chunk_count - 1
            )
            job.chunks[job.chunk_count - 1].end = job.piece_count + 1
            job.chunks[job.chunk_count - 1].left += 1
        job.piece_count += 1
        job.filled += (length + STAGED_ALIGNMENT - 1) & -STAGED_ALIGNMENT
        start += length


cdef void cut(Job* job, const Segment* segments, Py_ssize_t count) noexcept:
    """The small ones come first, since the GPU pauses between a kernel and a plain copy."""
    cdef Py_ssize_t index
    cdef bint small
    job.piece_count, job.chunk_count, job.chunk_bytes = 0, 0, FIRST_CHUNK
    for small in (True, False):
        for index in range(count):
            if is_small(&segments[index]) == small:
                add_pieces(job, &segments[index])


cdef inline Slot* slot_of(Job* job, int64_t chunk) noexcept nogil:
    return job.ring[chunk % job.ring_size]


cdef int send(Job* job, int64_t chunk) noexcept nogil:
    """Queue the GPU's part of a chunk."""
    cdef Slot* slot = slot_of(job, chunk)
    cdef Piece* piece = job.pieces + (job.chunks[chunk - 1].end if chunk else 0)
    cdef Piece* end = job.pieces + job.chunks[chunk].end
    cdef const Segment* segment
    cdef Move moves[MAX_MOVES]
    cdef Move move
    cdef int count = 0, status = 0
    while piece < end and not status:
        segment = piece.segment
        move = Move(segment.device + piece.start, slot.buffer + piece.staged, 0)
        if not job.upward:
            move = Move(<char*>move.source, move.target, 0)
        while piece < end and piece.segment == segment:
            move.nbytes += piece.length
            piece += 1
        if job.kernel and is_small(segment):
            moves[count] = move
            count += 1
            if count == MAX_MOVES or piece == end or not is_small(piece.segment):
                status, count = scatter(job.kernel, moves, count, job.stream), 0
        else:
            status = api.copy(move.target, move.source, move.nbytes, job.stream)
    status = status or api.record_event(slot.event, job.stream)
    slot.pending = not status
    return status


cdef inline Slot* awaited_slot(Job* job) noexcept nogil:
    """The one that the GPU must finish with before the job can go on, or NULL."""
    if job.upward:
        if job.opened < min(job.chunk_count, job.sent + job.ring_size):
            return slot_of(job, job.opened)
    elif job.opened < job.sent:
        return slot_of(job, job.opened)
    elif job.sent < job.ring_size:
        return slot_of(job, job.sent)
    return NULL


cdef bint can_send(Job* job) noexcept nogil:
    if job.sent == job.chunk_count:
        return False
    if job.upward:
        return load_shared(&job.chunks[job.sent].left) == 0
    if job.sent < job.ring_size:
        return not slot_of(job, job.sent).pending  # An earlier upload may still be reading it.
    return load_shared(&job.chunks[job.sent - job.ring_size].left) == 0


cdef void drive(Job* job) noexcept nogil:
    """The caller's part: queue each chunk that is ready, and open each that the GPU has left."""
    cdef int status = 0
    while not status and can_send(job):
        status, job.idle_polls = send(job, job.sent), 0
        job.sent += 1
    while not status and awaited_slot(job) != NULL:
        status = poll_slot(awaited_slot(job))
        if not status:
            job.idle_polls = 0
            if not job.upward and job.opened == job.sent:
                break
            fetch_add(&job.opened, 1)
    if status == NOT_READY:
        job.idle_polls += 1
    else:
        job.status = status
    if job.status or job.idle_polls > PATIENCE:
        exchange(&job.paused, True)


cdef void gather_piece(const Piece* piece, char* staged) noexcept nogil:
    cdef char relay[RELAY_BYTES]
    cdef int64_t length, done = 0
    while done < piece.length:
        length = min(piece.length - done, <int64_t>RELAY_BYTES)
        gather_bytes(piece.segment.plan, relay, piece.start + done, length)
        copy_past_cache(staged + done, relay, length)
        done += length


cdef void copy_piece(Job* job, const Piece* piece) noexcept nogil:
    cdef char* staged = slot_of(job, piece.chunk).buffer + piece.staged
    cdef char* host = piece.segment.host + piece.start
    if not job.upward:
        memcpy(host, staged, piece.length)
    elif piece.segment.plan != NULL:
        if knobs.relay:
            gather_piece(piece, staged)
        else:
            gather_bytes(piece.segment.plan, staged, piece.start, piece.length)
    elif piece.length >= knobs.nt:
        copy_past_cache(staged, host, piece.length)
    else:
        memcpy(staged, host, piece.length)
    fetch_add(&job.chunks[piece.chunk].left, -1)


cdef void touch_pages(Job* job) noexcept nogil:
    """Fault in the targets, a huge page to a thread. Piece by piece, all would hit the same."""
    cdef int64_t index, offset, step = HUGE_PAGE // LARGEST_PIECE
    cdef int64_t first = fetch_add(&job.next_touch, step)
    cdef char* host
    while first < job.piece_count:
        for index in range(first, min(first + step, job.piece_count)):
            host = job.pieces[index].segment.host + job.pieces[index].start
            offset = -<uintptr_t>host % HUGE_PAGE
            if offset + 8 <= job.pieces[index].length:
                fetch_add(<int64_t*>(host + offset), 0)  # Another thread may have filled it.
        first = fetch_add(&job.next_touch, step)


cdef bint await_chunk(Job* job, int64_t chunk, bint is_caller) noexcept nogil:
    """False if the job pauses first. Then no later chunk is open either."""
    cdef bint paused = False
    while not paused:
        if is_caller and not job.paused:
            drive(job)
        paused = load_shared(&job.paused)
        if chunk < load_shared(&job.opened):
            return True
        pause()
    return False


cdef void work(void* pointer) noexcept nogil:
    cdef Job* job = <Job*>pointer
    cdef bint is_caller = PyThread_get_thread_ident() == job.caller
    if not job.upward and not is_caller and knobs.touch:
        touch_pages(job)
    cdef int64_t index = fetch_add(&job.next_piece, 1)
    while index < job.piece_count and await_chunk(job, job.pieces[index].chunk, is_caller):
        copy_piece(job, &job.pieces[index])
        index = fetch_add(&job.next_piece, 1)
    # The other threads may still hold pieces of chunks that are not open, or not sent.
    while is_caller and not job.paused and min(job.sent, job.opened) < job.chunk_count:
        drive(job)
        pause()


cdef void run(Job* job, int workers) noexcept nogil:
    drive(job)
    while not job.status:
        job.paused = job.idle_polls = 0
        run_shared(work, job, workers)
        if job.status or not job.paused:
            return
        job.next_piece = job.chunks[job.opened - 1].end if job.opened else 0
        job.status = await_slot(awaited_slot(job))


cdef int run_pipeline(
    const Segment* segments, Py_ssize_t count, bint upward, Gpu gpu, Handle stream
) except -1:
    """On return the host's side is done with. No segment is empty. Call within a scope."""
    cdef int64_t nbytes = 0, effort = 0, small = 0
    cdef Py_ssize_t index
    cdef Job job
    for index in range(count):
        nbytes += segments[index].nbytes
        effort += segments[index].nbytes * (1 if segments[index].plan == NULL else STRIDED_EFFORT)
        small += is_small(&segments[index])
    memset(&job, 0, sizeof(job))
    job.upward, job.stream, job.caller = upward, stream, PyThread_get_thread_ident()
    job.kernel = scatter_kernel(gpu) if small > 1 else 0
    job.largest_chunk = FIRST_CHUNK
    while job.largest_chunk < min(nbytes // 4, <int64_t>SLOT_BYTES):
        job.largest_chunk *= 2
    cdef int workers = max(
        min(effort // BYTES_PER_EARLY_WORKER, <int64_t>FEW_WORKERS),
        min(effort // BYTES_PER_LATE_WORKER, UPLOAD_WORKERS if upward and effort == nbytes else 64),
    )
    cut(&job, segments, count)
    try:
        job.chunks = <Chunk*>PyMem_Malloc(job.chunk_count * sizeof(Chunk))
        job.pieces = <Piece*>PyMem_Malloc(job.piece_count * sizeof(Piece))
        if job.chunks == NULL or job.pieces == NULL:
            raise MemoryError()
        memset(job.chunks, 0, job.chunk_count * sizeof(Chunk))
        cut(&job, segments, count)
        job.ring_size = take_slots(job.ring, min(job.chunk_count, <int64_t>RING), gpu)
        with nogil:
            run(&job, workers)
    finally:
        return_slots(job.ring, job.ring_size)
        PyMem_Free(job.chunks)
        PyMem_Free(job.pieces)
    return check(job.status, "copy between the host and the GPU")
