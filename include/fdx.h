/* What fdx carries on manager_ctx, for C99 and C++11. */
#ifndef FDX_H_
#define FDX_H_

#include "dlpack.h"

/* Another project's dlpack.h may have come first, and then it has supplied the definitions. */
#if !defined(DLPACK_MAJOR_VERSION)
#error "a dlpack.h older than DLPack 1.0 was included first; upgrade it, or include fdx before it"
#elif DLPACK_MAJOR_VERSION != 1
#error "fdx needs DLPack 1.x, and a dlpack.h of another major version was included first"
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define FDX_CONTEXT_MAGIC 0x43584446u /* "FDXC" in little-endian memory */

/* Bits of FDXOrigin.flags. */
#define FDX_ORIGIN_HAS_UUID 1u    /* uuid, the compute capability and extensions are filled */
#define FDX_ORIGIN_IS_MIG 2u      /* the UUID names a MIG instance */
#define FDX_ORIGIN_HAS_BACKEND 4u /* an operation table is attached; Python reads it */

/* Bits of FDXOrigin.extensions: what outside code can do on the device. */
#define FDX_EXTENSION_CUBECL_KERNEL 1u
#define FDX_EXTENSION_NATIVE_MODULE 2u
#define FDX_EXTENSION_RUNTIME_COMPILATION 4u
#define FDX_EXTENSION_RAW_STREAM 8u
#define FDX_EXTENSION_SAME_DEVICE_ASYNC_COPY 16u
#define FDX_EXTENSION_PEER_COPY 32u /* never set here: it depends on the pair of devices */

/* Where a tensor's memory came from. It holds no pointer, so its bytes can be stored as they
 * are. Its size is fixed, since FDXContext has a field after it. */
typedef struct {
  uint32_t struct_bytes;
  uint32_t flags;
  DLDevice device; /* the ordinal means something only in the process that made the record */
  uint8_t uuid[16];
  uint32_t compute_major, compute_minor; /* these determine the device's features */
  uint32_t extensions;
  uint32_t reserved;
} FDXOrigin;

/* FDX v1. Write zero to padding and reserved fields, and ignore them on reading. */

/* Identity of a sidecar, and the absent symbol. */
#define FDX_MAGIC 0x46445800u
#define FDX_VERSION_1 1u
#define FDX_VERSION_MAX 1u
#define FDX_SYM_NONE 0xFFFFFFFFu

/* Bits of FDXSidecar.flags. */
#define FDX_FLAG_HAS_DTYPE_EXT 0x1u
#define FDX_FLAG_HAS_QUANT 0x2u
#define FDX_FLAG_HAS_SYMBOLIC 0x4u
#define FDX_FLAG_HAS_TILING 0x8u
#define FDX_FLAG_IS_BUNDLE 0x10u
#define FDX_FLAG_MEANING_REQUIRES_EXT 0x20u
#define FDX_FLAG_READ_ONLY 0x40u
#define FDX_FLAG_HAS_GATHER 0x80u
#define FDX_FLAG_HAS_AFFINE_EXTENT 0x100u

/* Element types. */
#define FDX_DTYPE_NONE 0xFFFFu
#define FDX_DTYPE_U8 0u
#define FDX_DTYPE_I8 1u
#define FDX_DTYPE_U32 2u
#define FDX_DTYPE_I16 3u
#define FDX_DTYPE_I32 4u
#define FDX_DTYPE_I64 5u
#define FDX_DTYPE_BF16 6u
#define FDX_DTYPE_F16 7u
#define FDX_DTYPE_F32 8u
#define FDX_DTYPE_F64 9u
#define FDX_DTYPE_F8E4M3 10u
#define FDX_DTYPE_F6E2M3 11u
#define FDX_DTYPE_F6E3M2 12u
#define FDX_DTYPE_F4 13u
#define FDX_DTYPE_F8E8M0 14u
#define FDX_DTYPE_I4 0x102u
#define FDX_DTYPE_U4 0x103u
#define FDX_DTYPE_B1 0x104u
#define FDX_DTYPE_GENERIC_LOW_BIT_INT 0x100u
#define FDX_DTYPE_GENERIC_LOW_BIT_FLOAT 0x101u
#define FDX_DTYPE_COMPLEX64 0x200u
#define FDX_DTYPE_BOOL 0x201u
/* fdx's own additions: an index into FDXLogical.codebook, and any other DLPack type. */
#define FDX_DTYPE_CODEBOOK4 0x4000u
#define FDX_DTYPE_DLPACK 0x8000u /* | code << 8 | bits */

/* FDXDTypeExt.packing */
#define FDX_PACKING_BYTE_ALIGNED 0u
#define FDX_PACKING_DENSE_SUBBYTE 1u
#define FDX_PACKING_MX_BLOCK 2u
#define FDX_PACKING_GGML_BLOCK 3u

/* FDXQuant.family */
#define FDX_QUANT_NONE 0xFFFFu
#define FDX_QUANT_GGML_BLOCK 0u
#define FDX_QUANT_MX 1u
#define FDX_QUANT_AFFINE_INT 2u
#define FDX_QUANT_AFFINE_FLOAT 3u
#define FDX_QUANT_AFFINE_BLOCK 4u
/* fdx's own additions, which a reader of FDX v1 refuses. x is a stored element, s its scale, z its
 * zero point, and t the one float32 of the buffer with the role AUX. */
#define FDX_QUANT_GGML_EXTRA 0x4000u         /* GGML_BLOCK, for a type that FDX v1 lacks */
#define FDX_QUANT_GROUPED_WORDS 0x4001u      /* (x - z) * s, laid out as pack_order says */
#define FDX_QUANT_BLOCK_TIMES_GLOBAL 0x4002u /* the blocks of AFFINE_BLOCK, with x * (s * t) */
#define FDX_QUANT_BLOCK_OVER_GLOBAL 0x4003u  /* x * (s / t) */
#define FDX_QUANT_BLOCK_THEN_GLOBAL 0x4004u  /* (x * s) * t */
#define FDX_QUANT_BLOCK_OFFSET 0x4005u       /* x * s + z */

/* FDXQuant.ggml_dtype, numbered as in GGML. */
#define FDX_GGML_F32 0u
#define FDX_GGML_F16 1u
#define FDX_GGML_Q4_0 2u
#define FDX_GGML_Q4_1 3u
#define FDX_GGML_Q5_0 6u
#define FDX_GGML_Q5_1 7u
#define FDX_GGML_Q8_0 8u
#define FDX_GGML_Q8_1 9u
#define FDX_GGML_Q2K 10u
#define FDX_GGML_Q3K 11u
#define FDX_GGML_Q4K 12u
#define FDX_GGML_Q5K 13u
#define FDX_GGML_Q6K 14u
#define FDX_GGML_Q8K 15u
#define FDX_GGML_BF16 30u
/* With FDX_QUANT_GGML_EXTRA. */
#define FDX_GGML_IQ2_XXS 16u
#define FDX_GGML_IQ2_XS 17u
#define FDX_GGML_IQ3_XXS 18u
#define FDX_GGML_IQ1_S 19u
#define FDX_GGML_IQ4_NL 20u
#define FDX_GGML_IQ3_S 21u
#define FDX_GGML_IQ2_S 22u
#define FDX_GGML_IQ4_XS 23u
#define FDX_GGML_IQ1_M 29u
#define FDX_GGML_TQ1_0 34u
#define FDX_GGML_TQ2_0 35u
#define FDX_GGML_MXFP4 39u
#define FDX_GGML_NVFP4 40u
#define FDX_GGML_Q1_0 41u
#define FDX_GGML_GPTQ_V2 65u
#define FDX_GGML_AWQ 66u
#define FDX_GGML_PACKED_ROWS 67u

/* FDXQuant.pack_order */
#define FDX_PACK_ORDER_ROW_MAJOR_IN_BLOCK 0u
#define FDX_PACK_ORDER_K_MAJOR 1u
#define FDX_PACK_ORDER_GGML_NATIVE 2u
/* With FDX_QUANT_GROUPED_WORDS. */
#define FDX_PACK_ORDER_GPTQ 64u
#define FDX_PACK_ORDER_GPTQ_V2 65u
#define FDX_PACK_ORDER_AWQ 66u
#define FDX_PACK_ORDER_PACKED_ROWS 67u

/* How many scales there are, and where. */
#define FDX_SCALE_GRAN_PER_TENSOR 0u
#define FDX_SCALE_GRAN_PER_TOKEN 1u
#define FDX_SCALE_GRAN_PER_CHANNEL 2u
#define FDX_SCALE_GRAN_PER_BLOCK 3u
#define FDX_SCALE_PLACEMENT_INLINE 0u
#define FDX_SCALE_PLACEMENT_SEPARATE_BUFFER 1u
#define FDX_SCALE_PLACEMENT_BROADCAST_PER_AXIS 2u

/* FDXQuant.role */
#define FDX_OPERAND_UNSPECIFIED 0u
#define FDX_OPERAND_ACTIVATION 1u
#define FDX_OPERAND_WEIGHT 2u

/* Axes with a live length. */
#define FDX_EXTENT_SCALAR 0u
#define FDX_EXTENT_RANGE 1u
#define FDX_EXTENT_AFFINE 2u
#define FDX_AFFINE_MAX_TERMS 4u
#define FDX_CAP_KIND_EXPLICIT 0u
#define FDX_CAP_KIND_AFFINE_MAX 1u

/* When a symbol's value becomes known. */
#define FDX_SCOPE_INPUT_DETERMINED 0u
#define FDX_SCOPE_DATA_DETERMINED 1u
#define FDX_SCOPE_SESSION_SCOPED 2u

/* Special buffer indices, and FDXBufferRef.role. */
#define FDX_BUFFER_INLINE 0xFFFFFFFFu
#define FDX_BUFFER_NONE 0xFFFFFFFEu
#define FDX_BUFFER_ROLE_DATA 0u
#define FDX_BUFFER_ROLE_SCALE 1u
#define FDX_BUFFER_ROLE_ZERO_POINT 2u
#define FDX_BUFFER_ROLE_BUNDLE_BACKING 3u
#define FDX_BUFFER_ROLE_AUX 4u
#define FDX_BUFFER_ROLE_POOL 5u
#define FDX_BUFFER_ROLE_BLOCK_TABLE 6u
#define FDX_BUFFER_ROLE_CONTEXT_LENS 7u

/* FDXResidency */
#define FDX_TIER_DEVICE 0u
#define FDX_TIER_HOST 1u
#define FDX_TIER_DISK_MMAP 2u
#define FDX_SUBSTRATE_HOST_BYTES 0u
#define FDX_SUBSTRATE_CUDA_UNTYPED 1u
#define FDX_SUBSTRATE_VULKAN_BUFFER 2u
#define FDX_SUBSTRATE_METAL_BUFFER 3u
#define FDX_BACKEND_CPU 0u
#define FDX_BACKEND_CUDA 1u
#define FDX_BACKEND_VULKAN 2u
#define FDX_BACKEND_METAL 3u

/* FDXStorage */
#define FDX_SESSION_NONE 0u
#define FDX_STORAGE_SHARED 0u
#define FDX_STORAGE_SESSION 1u
#define FDX_STORAGE_TRANSIENT 2u

/* Paged tensors. */
#define FDX_BLOCK_UNMAPPED 0xFFFFFFFFu
#define FDX_GATHER_NONE 0u
#define FDX_GATHER_PAGED_BLOCKS 1u
#define FDX_TABLE_SORTED 1u
#define FDX_TABLE_READ_ONLY 2u
#define FDX_SEQ_AXIS_NONE 255u

/* What a consumer says that it understands. */
#define FDX_TOKEN_V1 0x1u
#define FDX_TOKEN_MX 0x2u
#define FDX_TOKEN_GGML 0x4u
#define FDX_TOKEN_AFFINE 0x8u
#define FDX_TOKEN_SYMBOLIC 0x10u
#define FDX_TOKEN_GATHER 0x20u
#define FDX_TOKEN_EXTRA 0x40u /* fdx's own families */

/* The real element type behind a base of bytes. */
typedef struct {
  uint16_t logical_dtype;
  uint16_t bit_width;
  uint8_t packing;
  uint8_t lanes;
  uint8_t sub_byte_bit_order;
  uint8_t _pad;
  uint32_t reserved[2];
} FDXDTypeExt;

/* How stored values become real ones. Buffers are named by their index. */
typedef struct {
  uint16_t family;
  uint16_t ggml_dtype;
  uint8_t block_ndim;
  uint8_t _pad0[3];
  uint32_t block_shape[4];
  int32_t block_axes[4];
  uint8_t pack_order;
  uint8_t _pad1[3];
  uint8_t scale_present;
  uint16_t scale_dtype;
  uint8_t scale_placement;
  uint8_t scale_granularity;
  uint8_t _pad2[3];
  uint32_t scale_buffer;
  uint8_t zp_present;
  uint16_t zp_dtype;
  uint8_t _pad3;
  uint32_t zp_buffer;
  uint8_t scale_pair_act;
  uint8_t scale_pair_weight;
  uint8_t role;
  uint8_t _pad4;
  uint32_t reserved[6];
} FDXQuant;

/* coeff * value(sym_id) */
typedef struct {
  int64_t coeff;
  uint32_t sym_id;
  uint32_t _pad;
} FDXAffineTerm;

/* c0 + the first term_count terms */
typedef struct {
  int64_t c0;
  uint8_t term_count;
  uint8_t _pad[7];
  FDXAffineTerm terms[4];
} FDXAffine;

/* An axis whose live length lies in [min, capacity]. */
typedef struct {
  uint8_t kind;
  uint8_t _pad[3];
  uint64_t min;
  uint64_t capacity;
  uint32_t sym_id;
  uint8_t sym_scope;
  uint8_t _pad2[3];
  uint8_t cap_kind;
  uint8_t _pad3[3];
  uint32_t _pad4;
  FDXAffine affine;
  uint32_t reserved[2];
} FDXExtent;

/* Hints about access. They change no address. */
typedef struct {
  uint32_t alignment_bytes;
  uint32_t access_granularity_bits;
  uint8_t tile_ndim;
  uint8_t _pad[7];
  uint32_t tile_shape[4];
  uint32_t reserved[4];
} FDXTiling;

/* The pointer space that the buffers live in. */
typedef struct {
  uint8_t tier;
  uint8_t substrate;
  uint8_t backend_id;
  uint8_t _pad;
  uint32_t device_index;
  uint8_t is_mmap_view;
  uint8_t _pad2[7];
  uint32_t reserved[4];
} FDXResidency;

/* How long the data is meant to last. */
typedef struct {
  uint8_t class_;
  uint8_t _pad[3];
  uint32_t _pad_align;
  uint64_t session_id;
  uint32_t reserved[4];
} FDXStorage;

/* One slot of a bundle, within buffer 0. */
typedef struct {
  uint64_t byte_offset;
  uint64_t len_elements;
  uint16_t dtype;
  uint8_t _pad[2];
  uint32_t ndim;
  uint64_t shape[6];
  int64_t strides[6];
  uint64_t name_hash;
  uint32_t reserved[4];
} FDXOutputView;

/* The pool block that holds each page of each sequence. */
typedef struct {
  uint32_t table_buffer;
  uint16_t id_dtype;
  uint16_t _pad0;
  uint32_t max_blocks_per_seq;
  uint32_t unmapped_sentinel;
  uint32_t layout_flags;
  uint32_t reserved[4];
} FDXBlockTable;

/* A pool of blocks, read as sequences of tokens. */
typedef struct {
  uint8_t kind;
  uint8_t _pad0[3];
  uint64_t num_blocks;
  uint64_t block_size;
  uint32_t pool_buffer;
  uint32_t _pad1;
  uint8_t physical_ndim;
  uint8_t _pad2[7];
  uint64_t physical_shape[6];
  int64_t physical_strides[6];
  uint16_t element_dtype;
  uint8_t _pad3[2];
  FDXBlockTable block_table;
  uint64_t num_sequences;
  uint64_t max_seq_capacity;
  uint8_t logical_ndim;
  uint8_t seq_axis;
  uint8_t _pad4[6];
  uint64_t logical_shape[6];
  uint8_t logical_extents_count;
  uint8_t _pad5[7];
  FDXExtent logical_extents[6];
  uint32_t context_lens_buffer;
  uint32_t context_len_sym;
  uint8_t context_len_scope;
  uint8_t _pad6[3];
  uint32_t reserved[6];
} FDXIndexedResidency;

/* byte_offset and size_bytes count from data. Strides count elements. */
typedef struct {
  uint8_t role;
  uint8_t _pad[1];
  uint16_t dtype;
  uint32_t _pad2;
  void *data;
  DLDevice device;
  uint64_t byte_offset;
  uint64_t size_bytes;
  uint32_t ndim;
  uint32_t _pad3;
  uint64_t shape[6];
  int64_t strides[6];
  uint32_t reserved[4];
} FDXBufferRef;

/* The value of one symbol. */
typedef struct {
  uint32_t sym_id;
  uint32_t _pad;
  uint64_t value;
} FDXSymBinding;

/* Bindings, sorted by sym_id. */
typedef struct {
  uint32_t count;
  uint32_t _pad;
  const FDXSymBinding *bindings;
} FDXSymEnv;

/* What a base tensor means. Absent blocks hold the NONE codes, not zeros. */
typedef struct FDXSidecar {
  uint32_t magic;
  uint32_t version;
  uint32_t struct_bytes;
  uint32_t flags;
  FDXDTypeExt dtype_ext;
  FDXQuant quant;
  uint32_t extents_count;
  uint32_t _pad0;
  const FDXExtent *extents;
  FDXTiling tiling;
  FDXResidency residency;
  FDXStorage storage;
  uint32_t buffers_count;
  uint32_t _pad1;
  const FDXBufferRef *buffers;
  uint32_t views_count;
  uint32_t _pad2;
  const FDXOutputView *views;
  FDXIndexedResidency gather;
  uint64_t reserved[2];
} FDXSidecar;

#define FDX_LOGICAL_TRANSPOSED 1u /* the decoded values have their last two axes swapped */

/* What FDX v1 has no field for. Check struct_bytes before reading a field. */
typedef struct {
  uint32_t struct_bytes;
  uint32_t flags;
  DLDataType dtype; /* what a blind consumer gets */
  uint32_t ndim;
  uint64_t shape[6];             /* of packed or quantized elements, in stored order */
  FDXSymEnv symbols;             /* those that are bound */
  const char *const *slot_names; /* UTF-8, one for each of FDXSidecar.views */
  float codebook[16];            /* for FDX_DTYPE_CODEBOOK4 */
} FDXLogical;

/* manager_ctx of every managed tensor that fdx exports. Read it only if the tensor's deleter is
 * fdx's own, and check the magic after that: any other manager_ctx may point anywhere. */
typedef struct {
  uint32_t magic;
  uint32_t reserved;
  const FDXSidecar *sidecar; /* NULL for a plain tensor */
  FDXOrigin origin;
  const FDXLogical *logical; /* NULL exactly when sidecar is */
} FDXContext;

#ifdef __cplusplus
}
#endif

#include "fdx_api.h" /* active only after Python.h */

#endif
