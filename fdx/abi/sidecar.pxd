from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from fdx.abi.dlpack cimport DLDataType, DLDevice


cdef extern from "fdx.h":
    const uint32_t FDX_MAGIC, FDX_VERSION_1, FDX_VERSION_MAX, FDX_SYM_NONE, FDX_SESSION_NONE
    const uint32_t FDX_DTYPE_NONE, FDX_BUFFER_INLINE, FDX_BUFFER_NONE, FDX_BLOCK_UNMAPPED
    const uint32_t FDX_FLAG_HAS_DTYPE_EXT, FDX_FLAG_HAS_QUANT, FDX_FLAG_HAS_SYMBOLIC
    const uint32_t FDX_FLAG_HAS_TILING, FDX_FLAG_IS_BUNDLE, FDX_FLAG_MEANING_REQUIRES_EXT
    const uint32_t FDX_FLAG_READ_ONLY, FDX_FLAG_HAS_GATHER, FDX_FLAG_HAS_AFFINE_EXTENT
    const uint32_t FDX_EXTENT_SCALAR, FDX_EXTENT_RANGE, FDX_EXTENT_AFFINE, FDX_AFFINE_MAX_TERMS
    const uint32_t FDX_CAP_KIND_EXPLICIT, FDX_CAP_KIND_AFFINE_MAX, FDX_GATHER_NONE
    const uint32_t FDX_GATHER_PAGED_BLOCKS, FDX_QUANT_NONE, FDX_QUANT_GGML_BLOCK, FDX_QUANT_MX
    const uint32_t FDX_QUANT_AFFINE_INT, FDX_QUANT_AFFINE_FLOAT, FDX_QUANT_AFFINE_BLOCK
    const uint32_t FDX_SCALE_GRAN_PER_TENSOR, FDX_SCALE_GRAN_PER_TOKEN, FDX_SCALE_GRAN_PER_CHANNEL
    const uint32_t FDX_SCALE_GRAN_PER_BLOCK, FDX_SCALE_PLACEMENT_INLINE
    const uint32_t FDX_SCALE_PLACEMENT_SEPARATE_BUFFER, FDX_SCALE_PLACEMENT_BROADCAST_PER_AXIS
    const uint32_t FDX_BUFFER_ROLE_DATA, FDX_BUFFER_ROLE_SCALE, FDX_BUFFER_ROLE_ZERO_POINT
    const uint32_t FDX_BUFFER_ROLE_BUNDLE_BACKING, FDX_BUFFER_ROLE_AUX, FDX_BUFFER_ROLE_POOL
    const uint32_t FDX_BUFFER_ROLE_BLOCK_TABLE, FDX_BUFFER_ROLE_CONTEXT_LENS, FDX_TIER_DEVICE
    const uint32_t FDX_TIER_HOST, FDX_TIER_DISK_MMAP, FDX_SUBSTRATE_HOST_BYTES
    const uint32_t FDX_SUBSTRATE_CUDA_UNTYPED, FDX_SUBSTRATE_VULKAN_BUFFER
    const uint32_t FDX_SUBSTRATE_METAL_BUFFER, FDX_BACKEND_CPU, FDX_BACKEND_CUDA
    const uint32_t FDX_BACKEND_VULKAN, FDX_BACKEND_METAL, FDX_STORAGE_SHARED, FDX_STORAGE_SESSION
    const uint32_t FDX_STORAGE_TRANSIENT, FDX_GGML_F32, FDX_GGML_F16, FDX_GGML_Q4_0, FDX_GGML_Q4_1
    const uint32_t FDX_GGML_Q5_0, FDX_GGML_Q5_1, FDX_GGML_Q8_0, FDX_GGML_Q8_1, FDX_GGML_Q2K
    const uint32_t FDX_GGML_Q3K, FDX_GGML_Q4K, FDX_GGML_Q5K, FDX_GGML_Q6K, FDX_GGML_Q8K
    const uint32_t FDX_GGML_BF16, FDX_DTYPE_U8, FDX_DTYPE_I8, FDX_DTYPE_U32, FDX_DTYPE_I16
    const uint32_t FDX_DTYPE_I32, FDX_DTYPE_I64, FDX_DTYPE_BF16, FDX_DTYPE_F16, FDX_DTYPE_F32
    const uint32_t FDX_DTYPE_F64, FDX_DTYPE_F8E4M3, FDX_DTYPE_F6E2M3, FDX_DTYPE_F6E3M2
    const uint32_t FDX_DTYPE_F4, FDX_DTYPE_F8E8M0, FDX_DTYPE_I4, FDX_DTYPE_U4, FDX_DTYPE_B1
    const uint32_t FDX_PACKING_BYTE_ALIGNED, FDX_PACKING_DENSE_SUBBYTE, FDX_PACKING_MX_BLOCK
    const uint32_t FDX_PACKING_GGML_BLOCK, FDX_PACK_ORDER_ROW_MAJOR_IN_BLOCK
    const uint32_t FDX_PACK_ORDER_K_MAJOR, FDX_PACK_ORDER_GGML_NATIVE, FDX_SCOPE_INPUT_DETERMINED
    const uint32_t FDX_SCOPE_DATA_DETERMINED, FDX_SCOPE_SESSION_SCOPED, FDX_OPERAND_UNSPECIFIED
    const uint32_t FDX_OPERAND_ACTIVATION, FDX_OPERAND_WEIGHT, FDX_TABLE_SORTED
    const uint32_t FDX_TABLE_READ_ONLY, FDX_DTYPE_GENERIC_LOW_BIT_INT
    const uint32_t FDX_DTYPE_GENERIC_LOW_BIT_FLOAT, FDX_DTYPE_COMPLEX64, FDX_DTYPE_BOOL
    const uint32_t FDX_TOKEN_V1, FDX_TOKEN_MX, FDX_TOKEN_GGML, FDX_TOKEN_AFFINE
    const uint32_t FDX_TOKEN_SYMBOLIC, FDX_TOKEN_GATHER, FDX_SEQ_AXIS_NONE, FDX_DTYPE_CODEBOOK4
    const uint32_t FDX_DTYPE_DLPACK, FDX_LOGICAL_TRANSPOSED
    const uint32_t FDX_QUANT_GGML_EXTRA, FDX_QUANT_GROUPED_WORDS, FDX_QUANT_BLOCK_TIMES_GLOBAL
    const uint32_t FDX_QUANT_BLOCK_OVER_GLOBAL, FDX_QUANT_BLOCK_THEN_GLOBAL
    const uint32_t FDX_QUANT_BLOCK_OFFSET, FDX_GGML_IQ2_XXS, FDX_GGML_IQ2_XS, FDX_GGML_IQ3_XXS
    const uint32_t FDX_GGML_IQ1_S, FDX_GGML_IQ4_NL, FDX_GGML_IQ3_S, FDX_GGML_IQ2_S
    const uint32_t FDX_GGML_IQ4_XS, FDX_GGML_IQ1_M, FDX_GGML_TQ1_0, FDX_GGML_TQ2_0, FDX_GGML_MXFP4
    const uint32_t FDX_GGML_NVFP4, FDX_GGML_Q1_0, FDX_GGML_GPTQ_V2, FDX_GGML_AWQ
    const uint32_t FDX_GGML_PACKED_ROWS, FDX_PACK_ORDER_GPTQ, FDX_PACK_ORDER_GPTQ_V2
    const uint32_t FDX_PACK_ORDER_AWQ, FDX_PACK_ORDER_PACKED_ROWS, FDX_TOKEN_EXTRA

    ctypedef struct FDXDTypeExt:
        uint16_t logical_dtype
        uint16_t bit_width
        uint8_t packing
        uint8_t lanes
        uint8_t sub_byte_bit_order
        uint8_t _pad
        uint32_t reserved[2]

    ctypedef struct FDXQuant:
        uint16_t family
        uint16_t ggml_dtype
        uint8_t block_ndim
        uint8_t _pad0[3]
        uint32_t block_shape[4]
        int32_t block_axes[4]
        uint8_t pack_order
        uint8_t _pad1[3]
        uint8_t scale_present
        uint16_t scale_dtype
        uint8_t scale_placement
        uint8_t scale_granularity
        uint8_t _pad2[3]
        uint32_t scale_buffer
        uint8_t zp_present
        uint16_t zp_dtype
        uint8_t _pad3
        uint32_t zp_buffer
        uint8_t scale_pair_act
        uint8_t scale_pair_weight
        uint8_t role
        uint8_t _pad4
        uint32_t reserved[6]

    ctypedef struct FDXAffineTerm:
        int64_t coeff
        uint32_t sym_id
        uint32_t _pad

    ctypedef struct FDXAffine:
        int64_t c0
        uint8_t term_count
        uint8_t _pad[7]
        FDXAffineTerm terms[4]

    ctypedef struct FDXExtent:
        uint8_t kind
        uint8_t _pad[3]
        uint64_t min
        uint64_t capacity
        uint32_t sym_id
        uint8_t sym_scope
        uint8_t _pad2[3]
        uint8_t cap_kind
        uint8_t _pad3[3]
        uint32_t _pad4
        FDXAffine affine
        uint32_t reserved[2]

    ctypedef struct FDXTiling:
        uint32_t alignment_bytes
        uint32_t access_granularity_bits
        uint8_t tile_ndim
        uint8_t _pad[7]
        uint32_t tile_shape[4]
        uint32_t reserved[4]

    ctypedef struct FDXResidency:
        uint8_t tier
        uint8_t substrate
        uint8_t backend_id
        uint8_t _pad
        uint32_t device_index
        uint8_t is_mmap_view
        uint8_t _pad2[7]
        uint32_t reserved[4]

    ctypedef struct FDXStorage:
        uint8_t class_
        uint8_t _pad[3]
        uint32_t _pad_align
        uint64_t session_id
        uint32_t reserved[4]

    ctypedef struct FDXOutputView:
        uint64_t byte_offset
        uint64_t len_elements
        uint16_t dtype
        uint8_t _pad[2]
        uint32_t ndim
        uint64_t shape[6]
        int64_t strides[6]
        uint64_t name_hash
        uint32_t reserved[4]

    ctypedef struct FDXBlockTable:
        uint32_t table_buffer
        uint16_t id_dtype
        uint16_t _pad0
        uint32_t max_blocks_per_seq
        uint32_t unmapped_sentinel
        uint32_t layout_flags
        uint32_t reserved[4]

    ctypedef struct FDXIndexedResidency:
        uint8_t kind
        uint8_t _pad0[3]
        uint64_t num_blocks
        uint64_t block_size
        uint32_t pool_buffer
        uint32_t _pad1
        uint8_t physical_ndim
        uint8_t _pad2[7]
        uint64_t physical_shape[6]
        int64_t physical_strides[6]
        uint16_t element_dtype
        uint8_t _pad3[2]
        FDXBlockTable block_table
        uint64_t num_sequences
        uint64_t max_seq_capacity
        uint8_t logical_ndim
        uint8_t seq_axis
        uint8_t _pad4[6]
        uint64_t logical_shape[6]
        uint8_t logical_extents_count
        uint8_t _pad5[7]
        FDXExtent logical_extents[6]
        uint32_t context_lens_buffer
        uint32_t context_len_sym
        uint8_t context_len_scope
        uint8_t _pad6[3]
        uint32_t reserved[6]

    ctypedef struct FDXBufferRef:
        uint8_t role
        uint8_t _pad[1]
        uint16_t dtype
        uint32_t _pad2
        void* data
        DLDevice device
        uint64_t byte_offset
        uint64_t size_bytes
        uint32_t ndim
        uint32_t _pad3
        uint64_t shape[6]
        int64_t strides[6]
        uint32_t reserved[4]

    ctypedef struct FDXSymBinding:
        uint32_t sym_id
        uint32_t _pad
        uint64_t value

    ctypedef struct FDXSymEnv:
        uint32_t count
        uint32_t _pad
        const FDXSymBinding* bindings

    ctypedef struct FDXSidecar:
        uint32_t magic
        uint32_t version
        uint32_t struct_bytes
        uint32_t flags
        FDXDTypeExt dtype_ext
        FDXQuant quant
        uint32_t extents_count
        uint32_t _pad0
        const FDXExtent* extents
        FDXTiling tiling
        FDXResidency residency
        FDXStorage storage
        uint32_t buffers_count
        uint32_t _pad1
        const FDXBufferRef* buffers
        uint32_t views_count
        uint32_t _pad2
        const FDXOutputView* views
        FDXIndexedResidency gather
        uint64_t reserved[2]

    ctypedef struct FDXLogical:
        uint32_t struct_bytes
        uint32_t flags
        DLDataType dtype
        uint32_t ndim
        uint64_t shape[6]
        FDXSymEnv symbols
        const char** slot_names
        float codebook[16]
