"""Running decodes and gathers: on threads on the host, and as one kernel on a GPU.

The caller has made every buffer ready, on `stream` or, where that is None, on the host.
"""

cimport cython
from libc.stdint cimport INT32_MAX, int64_t, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memset

from fdx.core.dtypes cimport dtype_at, element_bytes
from fdx.core.portable cimport FloatMode, enter_ieee_mode, fetch_add, leave_ieee_mode
from fdx.core.stream cimport Stream, handle_here
from fdx.core.tensor cimport Tensor, byte_count
from fdx.cuda.driver cimport Handle, Scope, api, check, enter, gpu_at, leave

from math import prod

from fdx.host.workers import MAX_WORKERS, share_work
from fdx.errors import BadArgumentError, UnsupportedDTypeError
from fdx.exchange.calls import from_dlpack
from fdx.formats.decode import compiler
from fdx.formats.errors import BlockIdOutOfRange, ExtentOutOfRange
from fdx.formats.decode.plans import DTYPE_KINDS
from fdx.formats.decode.grids import grid_of
from fdx.formats.kind_table import GRID_SIZES


cdef extern from "cpu_loops.h" nogil:
    enum:
        FDX_TILE
    ctypedef struct FDXWordLayout:
        int by_input, down
    FDXWordLayout fdx_word_layout(int pack_order, int bits)
    void fdx_decode_on_cpu(const FDXDecode* job, int64_t first, int64_t end)
    void fdx_gather_on_cpu(const FDXGather* job, int64_t first, int64_t end)

cdef enum:
    SMALL = 1 << 16  # Bytes of result for which releasing the GIL costs more than it gives.
    BYTES_PER_WORKER = 1 << 20
    LARGEST_PIECE = 4 << 20  # Whole huge pages, so that threads seldom fault on the same one.
    LARGEST_UNIT = 1 << 16
    THREADS = 256
    ROUNDS = 2  # Stores by each GPU thread.
    WIDEST_STORE = 16


cdef FDXDivisor divisor(uint64_t value) except *:
    cdef FDXDivisor result = FDXDivisor(value, 0, 0)
    while <uint64_t>1 << result.shift < value:
        result.shift += 1
    if value & (value - 1):
        result.magic = (<object>((<uint64_t>1 << result.shift) - value) << 64) // value + 1
    return result


cdef int kind_of(Tensor tensor) except -1:
    kind = DTYPE_KINDS.get(dtype_at(tensor.layout.row).name)
    if kind is None:
        raise UnsupportedDTypeError(
            f"fdx converts {', '.join(sorted(DTYPE_KINDS))}, not {tensor.dtype}; "
            "convert it in its own framework"
        )
    return kind


@cython.final
cdef class Pieces:
    """One job on the host. Each thread that calls it takes pieces until none is left."""
    cdef const FDXDecode* decode
    cdef const FDXGather* gather
    cdef int64_t count, step, taken

    def __call__(self):
        with nogil:
            self.take_all()

    cdef void take_all(self) noexcept nogil:
        cdef int64_t first = fetch_add(&self.taken, self.step)
        cdef FloatMode mode
        enter_ieee_mode(&mode)
        while first < self.count:
            if self.decode != NULL:
                fdx_decode_on_cpu(self.decode, first, min(first + self.step, self.count))
            else:
                fdx_gather_on_cpu(self.gather, first, min(first + self.step, self.count))
            first = fetch_add(&self.taken, self.step)
        leave_ieee_mode(&mode)


cdef int run_on_host(const FDXDecode* decode, const FDXGather* gather, int64_t nbytes) except -1:
    cdef Pieces pieces = Pieces.__new__(Pieces)
    cdef int64_t grain = 1 if decode == NULL else FDX_TILE, workers = nbytes // BYTES_PER_WORKER
    pieces.decode, pieces.gather = decode, gather
    pieces.step = pieces.count = gather.count if decode == NULL else decode.count
    if nbytes <= SMALL:
        pieces.take_all()
    elif workers < 2:
        pieces()
    else:
        workers = min(workers, <int64_t>MAX_WORKERS)
        pieces.step = pieces.count // max(4 * workers, nbytes // LARGEST_PIECE)
        pieces.step += grain - pieces.step % grain
        share_work(pieces, workers)
    return 0


cdef int launch(
    void* job, tuple form, int unit, bint narrow, int64_t stores, Stream stream
) except -1:
    cdef unsigned blocks = min(stores // (THREADS * ROUNDS) + 1, <int64_t>1 << 30)
    cdef Handle kernel, handle = handle_here(stream)
    cdef Scope scope
    cdef int status
    enter(gpu_at(stream.device), &scope)
    try:
        kernel = compiler.load(stream.device, form, unit, narrow)
        with nogil:
            status = api.launch(kernel, blocks, 1, 1, THREADS, 1, 1, 0, handle, &job, NULL)
    finally:
        leave(&scope)
    return check(status, "decode on the GPU")


@cython.final
cdef class Decoder:
    """The job for one description of packed or quantized data, all but its addresses."""

    def __init__(self, plan, shape, bint transposed):
        """`shape` is that of the values."""
        cdef FDXDecode* job = &self.job
        self.scale_buffer, self.zero_buffer = plan.scale_buffer, plan.zero_buffer
        self.extra_buffer, self.needs_grid = plan.extra_buffer, plan.kind in GRID_SIZES
        job.form = FDXDecodeForm(
            plan.kind, plan.bits, plan.high_first, plan.scale_kind, plan.zero_kind,
            len(plan.axes), bool(plan.axes) and plan.axes[0][1:] == (1, 1, 1), 0,
            plan.formula, 0, 0, 0, 0, 0,
        )
        if plan.words:
            job.form.pack_order, columns, group, count = plan.words
            job.form.listed = plan.extra_buffer != 0
            job.words = FDXWordShape(divisor(columns), divisor(group), count)
        job.grain = plan.grain
        if all(shape):
            self.size = prod(shape)
            job.row_step, job.column_step = prod(shape[1:]), 1
            job.row_length = divisor(job.row_step)
            if transposed and len(shape) == 2:
                job.row_step, job.column_step = 1, shape[0]
        for index, value in enumerate(plan.table):
            job.table[index] = value
        for index, (extent, block, scale_stride, zero_stride) in enumerate(plan.axes):
            job.axes[index] = FDXScaledAxis(
                divisor(extent), divisor(block), scale_stride, zero_stride
            )

    cdef int run(self, Tensor out, list buffers, const uint32_t* rows, Stream stream) except -1:
        """`rows` is NULL, or lists the rows to decode, in the memory of the same device."""
        if self.needs_grid and self.job.grid == NULL:
            self.job.grid = <const float*><uintptr_t>grid_of(self.job.form.kind).ctypes.data
        cdef FDXDecode job = self.job
        cdef FDXDecodeForm* form = &job.form
        job.data = <const uint8_t*>(<Tensor>buffers[0]).dl.data
        job.scales = (<Tensor>buffers[self.scale_buffer]).dl.data
        job.zeros = (<Tensor>buffers[self.zero_buffer]).dl.data
        job.extra = (<Tensor>buffers[self.extra_buffer]).dl.data
        job.out, job.count, form.out_kind = <char*>out.dl.data, out.layout.size, kind_of(out)
        if rows != NULL:
            job.rows = rows
            in_runs = job.column_step == 1 and job.row_step % 8 == 0
            form.picking = FDX_PICK_RUNS if in_runs else FDX_PICK_ELEMENTS
        if stream is None:
            return run_on_host(&job, NULL, byte_count(out))
        form.aligned = form.pack_order and not (
            <uintptr_t>job.data | <uintptr_t>job.scales | <uintptr_t>job.extra
        ) % WIDEST_STORE
        cdef int depth = band_depth(&job)
        cdef bint narrow = max(job.count, self.size) <= INT32_MAX
        form.banded = depth > 1
        fields = (
            form.kind, form.bits, form.high_first, form.scale_kind, form.zero_kind, form.ndim,
            form.stepping, form.out_kind, form.formula, form.pack_order, form.listed, form.aligned,
            form.picking, form.banded,
        )
        return launch(&job, fields, 0, narrow, byte_count(out) // WIDEST_STORE // depth, stream)


cdef int band_depth(const FDXDecode* job) noexcept:
    """The rows that one GPU thread decodes at a time."""
    if job.form.picking or not job.form.pack_order:
        return 1
    cdef FDXWordLayout layout = fdx_word_layout(job.form.pack_order, job.form.bits)
    cdef int depth = 32 // job.form.bits
    if layout.down or job.form.listed and not layout.by_input:
        return 1 if job.count // job.words.columns.value % depth else depth
    return 1


cdef int gather_into(
    FDXGather* job, Tensor out, Tensor source, const int64_t* strides, int token_axis, Stream stream
) except -1:
    """`strides` are the source's along each axis of `out`. Pages make axis 0 the sequences."""
    cdef int64_t size = element_bytes(source.dl.dtype), out_size = element_bytes(out.dl.dtype)
    cdef int64_t extents[FDX_JOB_AXES]
    cdef int64_t row, unit, stride
    cdef uint64_t misfit = <uintptr_t>source.dl.data | job.block_stride
    cdef int axis, last = 0
    cdef bint special, closed = False
    job.form = FDXGatherForm(0, 0, 0, -1)
    if out.layout.row != source.layout.row:
        job.form.kind, job.form.out_kind = kind_of(source), kind_of(out)

    # Axis 0 of the job is the contiguous row. Others merge where they continue each other.
    extents[0], job.axes[0].stride = 1, size
    for axis in range(out.dl.ndim - 1, -1, -1):
        stride = strides[axis] * size
        special = token_axis >= 0 and axis in (0, token_axis)
        if not special and out.dl.shape[axis] == 1:
            continue
        if not (special or closed) and stride == extents[last] * job.axes[last].stride:
            extents[last] *= out.dl.shape[axis]
            continue
        last, closed = last + 1, special
        if last == FDX_JOB_AXES:
            raise BadArgumentError("this layout has over 7 separate axes; copy it before decoding")
        extents[last], job.axes[last].stride = out.dl.shape[axis], stride
        misfit |= stride
        if axis == token_axis:
            job.form.token_axis = last

    unit = row = extents[0]
    if stream is None:
        while unit * size > LARGEST_UNIT and unit % 2 == 0:
            unit //= 2
    else:
        misfit = (0 if job.form.kind else misfit) | row * out_size | WIDEST_STORE
        unit = (misfit & -misfit) // out_size
    extents[0], job.axes[0].stride = row // unit, unit * size
    job.form.ndim = last + 1
    for axis in range(last + 1):
        job.axes[axis].extent = divisor(extents[axis])
    job.data, job.out = <const char*>source.dl.data, <char*>out.dl.data
    job.count, job.unit_bytes = out.layout.size // unit, unit * size
    job.out_unit_bytes = unit * out_size
    if stream is None:
        return run_on_host(NULL, job, byte_count(out))
    fields = (job.form.kind, job.form.out_kind, job.form.ndim, job.form.token_axis)
    return launch(job, fields, job.out_unit_bytes, False, job.count, stream)


cdef int convert_strided(Tensor out, Tensor source, Stream stream) except -1:
    """Write aligned elements with any strides into a row-major result."""
    cdef FDXGather job
    memset(&job, 0, sizeof(job))
    return gather_into(&job, out, source, source.dl.strides, -1, stream)


cdef int gather_rows(Tensor out, Tensor source, const uint32_t* rows, Stream stream) except -1:
    """Copy the listed rows of a plain Tensor: they are pages of one token."""
    cdef FDXGather job
    memset(&job, 0, sizeof(job))
    job.table, job.num_blocks, job.block_size = rows, source.dl.shape[0], divisor(1)
    job.table_strides[1] = 1
    job.block_stride = source.dl.strides[0] * element_bytes(source.dl.dtype)
    return gather_into(&job, out, source, source.dl.strides, 0, stream)


cdef inline Tensor readable(Tensor buffer):
    """On a GPU, this waits for the buffer and copies it."""
    return None if buffer is None else from_dlpack(buffer, device="cpu")


cdef inline uint32_t entry(Tensor table, int64_t sequence, int64_t page) noexcept:
    return (<uint32_t*>table.dl.data)[sequence * table.dl.strides[0] + page * table.dl.strides[1]]


@cython.final
cdef class Pages:
    """A pool with its block table and lengths, whose contents may change between calls."""

    def __init__(self, gather, tuple buffers):
        self.pool, self.table = buffers[0], buffers[gather.block_table.table_buffer]
        if gather.context_lens_buffer < len(buffers):
            self.lengths = buffers[gather.context_lens_buffer]
        self.seq_axis, self.sentinel = gather.seq_axis, gather.block_table.unmapped_sentinel

    cdef int check_ids(self) except -1:
        cdef Tensor table = readable(self.table)
        cdef int64_t sequence, page
        cdef uint32_t block
        for sequence in range(table.dl.shape[0] if table.dl.strides[0] else 1):
            for page in range(table.dl.shape[1] if table.dl.strides[1] else 1):
                block = entry(table, sequence, page)
                if block >= self.pool.dl.shape[0] and block != self.sentinel:
                    raise bad_block(self, "V21c", sequence, page, block)
        return 0

    cdef int64_t live_length(self, int64_t shared) except -1:
        """Check the pages in use, and return `shared`, or if that is -1 the longest length."""
        cdef Tensor table = readable(self.table), lengths = readable(self.lengths)
        cdef int64_t tokens = self.pool.dl.shape[1], length = shared, longest = max(shared, 0)
        cdef int64_t limit = table.dl.shape[1] * tokens if shared < 0 else shared, sequence, page
        cdef uint32_t block
        for sequence in range(table.dl.shape[0]):
            if lengths is not None:
                length = (<uint32_t*>lengths.dl.data)[sequence * lengths.dl.strides[0]]
            if length > limit:
                bound = "the table's capacity" if shared < 0 else "the bound length"
                raise ExtentOutOfRange(
                    "V21d", f"sequence {sequence} has {length} tokens, and {bound} is {limit}"
                )
            longest = max(longest, length)
            for page in range((length + tokens - 1) // tokens):
                block = entry(table, sequence, page)
                if block >= self.pool.dl.shape[0]:
                    raise bad_block(self, "V21d", sequence, page, block)
        return longest

    cdef int gather(self, Tensor out, Stream stream) except -1:
        cdef Tensor pool = self.pool
        cdef int64_t strides[FDX_JOB_AXES]
        cdef int axis, token_axis = self.seq_axis + 1
        cdef FDXGather job
        memset(&job, 0, sizeof(job))
        job.table = <const uint32_t*>self.table.dl.data
        job.table_strides[0] = self.table.dl.strides[0]
        job.table_strides[1] = self.table.dl.strides[1]
        if self.lengths is not None:
            job.lengths = <const uint32_t*>self.lengths.dl.data
            job.length_stride = self.lengths.dl.strides[0]
        job.num_blocks, job.block_size = pool.dl.shape[0], divisor(pool.dl.shape[1])
        job.block_stride = pool.dl.strides[0] * element_bytes(pool.dl.dtype)
        strides[0] = 0
        for axis in range(1, out.dl.ndim):
            strides[axis] = pool.dl.strides[1 if axis == token_axis else axis + (axis < token_axis)]
        return gather_into(&job, out, pool, strides, token_axis, stream)


cdef object bad_block(Pages pages, str rule, int64_t sequence, int64_t page, uint32_t block):
    found = "is unmapped" if block == pages.sentinel else f"names block {block}"
    return BlockIdOutOfRange(
        rule, f"page {page} of sequence {sequence} {found}, and the pool has "
        f"{pages.pool.dl.shape[0]} blocks; correct the block table or the lengths",
    )
