/* Every kind of data that fdx decodes. The C compiler, NVRTC and Python all read these rows, so a
 * kind is one row, and a row that lacks a field or names no function fails to build.
 * decode/arithmetic.h has the functions. */
#ifndef FDX_KINDS_H_
#define FDX_KINDS_H_

/* Elements of whole bytes: the name in codes.Element, the GGML type or -1, the C type that is
 * stored, and the value of the stored x. */
#define FDX_SCALAR_KINDS(X)                                               \
  X(F32, 0, float, x)                                                     \
  X(F16, 1, uint16_t, fdx_half(x))                                        \
  X(BF16, 30, uint16_t, fdx_float((uint32_t)x << 16))                     \
  X(U8, -1, uint8_t, x)                                                   \
  X(I8, -1, int8_t, x)                                                    \
  X(I16, -1, int16_t, x)                                                  \
  X(I32, -1, int32_t, (float)x)                                           \
  X(I64, -1, int64_t, (float)x)                                           \
  X(F8E4M3, -1, uint8_t, fdx_minifloat(x, 4, 3, 0x7F))                    \
  X(F8E5M2, -1, uint8_t, fdx_half((uint16_t)(x << 8)))                    \
  X(F8E8M0, -1, uint8_t, fdx_float(x << 23 | (x == 0 || x == 255) << 22)) \
  X(F6E2M3, -1, uint8_t, fdx_minifloat(x & 63, 2, 3, 0))                  \
  X(F6E3M2, -1, uint8_t, fdx_minifloat(x & 63, 3, 2, 0))

/* GGML blocks: the name, the GGML type, the elements and the bytes of a block, the scale and the
 * offset of the block at b, and the call that decodes a run of it. */
#define FDX_BLOCK_KINDS(X)                                                              \
  X(Q4_0, 2, 32, 18, fdx_half_at(b), 0, fdx_nibbles(FDX_RUN, 0, 0))                     \
  X(Q4_1, 3, 32, 20, fdx_half_at(b), fdx_half_at(b + 2), fdx_nibbles(FDX_RUN, 0, 1))    \
  X(Q5_0, 6, 32, 22, fdx_half_at(b), 0, fdx_nibbles(FDX_RUN, 1, 0))                     \
  X(Q5_1, 7, 32, 24, fdx_half_at(b), fdx_half_at(b + 2), fdx_nibbles(FDX_RUN, 1, 1))    \
  X(Q8_0, 8, 32, 34, fdx_half_at(b), 0, fdx_bytes(FDX_RUN, 2))                          \
  X(Q8_1, 9, 32, 36, fdx_half_at(b), 0, fdx_bytes(FDX_RUN, 4))                          \
  X(Q2_K, 10, 256, 84, fdx_half_at(b + 80), fdx_half_at(b + 82), fdx_two_bits(FDX_RUN)) \
  X(Q3_K, 11, 256, 110, fdx_half_at(b + 108), 0, fdx_three_bits(FDX_RUN))               \
  X(Q4_K, 12, 256, 144, fdx_half_at(b), fdx_half_at(b + 2), fdx_four_bits(FDX_RUN, 0))  \
  X(Q5_K, 13, 256, 176, fdx_half_at(b), fdx_half_at(b + 2), fdx_four_bits(FDX_RUN, 1))  \
  X(Q6_K, 14, 256, 210, fdx_half_at(b + 208), 0, fdx_six_bits(FDX_RUN))                 \
  X(Q8_K, 15, 256, 292, fdx_float(fdx_word_at(b)), 0, fdx_bytes(FDX_RUN, 4))

/* FDX_TABLE stands for codes that index 16 values. The kinds after it are blocks. */
#define FDX_NAMED(name, ...) FDX_##name,
typedef enum {
  FDX_ABSENT, FDX_SCALAR_KINDS(FDX_NAMED) FDX_TABLE, FDX_BLOCK_KINDS(FDX_NAMED)
} FDXKind;
#undef FDX_NAMED

#endif
