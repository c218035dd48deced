cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from fdx.core.stream cimport Stream
from fdx.core.tensor cimport Tensor


cdef extern from "jobs.h":
    enum:
        FDX_JOB_AXES
        FDX_PICK_RUNS
        FDX_PICK_ELEMENTS

    ctypedef struct FDXDivisor:
        uint64_t value, magic, shift

    ctypedef struct FDXScaledAxis:
        FDXDivisor extent, block
        int64_t scale_stride, zero_stride

    ctypedef struct FDXDecodeForm:
        int kind, bits, high_first, scale_kind, zero_kind, ndim, stepping, out_kind
        int formula, pack_order, listed, aligned, picking, banded

    ctypedef struct FDXWordShape:
        FDXDivisor columns, group
        uint64_t group_count

    ctypedef struct FDXDecode:
        FDXDecodeForm form
        const uint8_t* data
        const void* scales
        const void* zeros
        const void* extra
        const float* grid
        char* out
        int64_t count
        FDXScaledAxis axes[FDX_JOB_AXES]
        float table[16]
        FDXWordShape words
        const uint32_t* rows
        FDXDivisor row_length
        int64_t row_step, column_step, grain

    ctypedef struct FDXStridedAxis:
        FDXDivisor extent
        int64_t stride

    ctypedef struct FDXGatherForm:
        int kind, out_kind, ndim, token_axis

    ctypedef struct FDXGather:
        FDXGatherForm form
        const char* data
        const uint32_t* table
        const uint32_t* lengths
        char* out
        int64_t count, unit_bytes, out_unit_bytes
        int64_t table_strides[2]
        int64_t length_stride, block_stride
        uint64_t num_blocks
        FDXDivisor block_size
        FDXStridedAxis axes[FDX_JOB_AXES]


@cython.final
cdef class Decoder:
    cdef FDXDecode job
    cdef int scale_buffer, zero_buffer, extra_buffer
    cdef int64_t size  # Elements.
    cdef bint needs_grid
    cdef int run(self, Tensor out, list buffers, const uint32_t* rows, Stream stream) except -1


@cython.final
cdef class Pages:
    cdef Tensor pool, table, lengths
    cdef int seq_axis
    cdef uint32_t sentinel
    cdef int check_ids(self) except -1
    cdef int64_t live_length(self, int64_t shared) except -1
    cdef int gather(self, Tensor out, Stream stream) except -1


cdef int convert_strided(Tensor out, Tensor source, Stream stream) except -1
cdef int gather_rows(Tensor out, Tensor source, const uint32_t* rows, Stream stream) except -1
