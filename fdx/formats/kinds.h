/* Every kind of data that fdx decodes. The C compiler, NVRTC and Python all read these rows, so a
 * kind is one row, and a row that lacks a field or names no function fails to build.
 * decode/arithmetic.h, ggml_blocks.h and word_layouts.h have the functions. */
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
  X(F8E4M3, -1, uint8_t, fdx_e4m3(x))                                     \
  X(F8E5M2, -1, uint8_t, fdx_half((uint16_t)(x << 8)))                    \
  X(F8E8M0, -1, uint8_t, fdx_float(x << 23 | (x == 0 || x == 255) << 22)) \
  X(F6E2M3, -1, uint8_t, fdx_minifloat(x & 63, 2, 3, 0))                  \
  X(F6E3M2, -1, uint8_t, fdx_minifloat(x & 63, 3, 2, 0))

/* GGML blocks: the name, the GGML type, the elements and the bytes of a block, the values in the
 * gguf package's grid for it, the scale and the offset of the block at b, and the call that decodes
 * a run of it. */
#define FDX_BLOCK_KINDS(X)                                                                 \
  X(Q4_0, 2, 32, 18, 0, fdx_half_at(b), 0, fdx_nibbles(FDX_RUN, 0, 0))                     \
  X(Q4_1, 3, 32, 20, 0, fdx_half_at(b), fdx_half_at(b + 2), fdx_nibbles(FDX_RUN, 0, 1))    \
  X(Q5_0, 6, 32, 22, 0, fdx_half_at(b), 0, fdx_nibbles(FDX_RUN, 1, 0))                     \
  X(Q5_1, 7, 32, 24, 0, fdx_half_at(b), fdx_half_at(b + 2), fdx_nibbles(FDX_RUN, 1, 1))    \
  X(Q8_0, 8, 32, 34, 0, fdx_half_at(b), 0, fdx_bytes(FDX_RUN, 2))                          \
  X(Q8_1, 9, 32, 36, 0, fdx_half_at(b), 0, fdx_bytes(FDX_RUN, 4))                          \
  X(Q2_K, 10, 256, 84, 0, fdx_half_at(b + 80), fdx_half_at(b + 82), fdx_two_bits(FDX_RUN)) \
  X(Q3_K, 11, 256, 110, 0, fdx_half_at(b + 108), 0, fdx_three_bits(FDX_RUN))               \
  X(Q4_K, 12, 256, 144, 0, fdx_half_at(b), fdx_half_at(b + 2), fdx_four_bits(FDX_RUN, 0))  \
  X(Q5_K, 13, 256, 176, 0, fdx_half_at(b), fdx_half_at(b + 2), fdx_four_bits(FDX_RUN, 1))  \
  X(Q6_K, 14, 256, 210, 0, fdx_half_at(b + 208), 0, fdx_six_bits(FDX_RUN))                 \
  X(Q8_K, 15, 256, 292, 0, fdx_float(fdx_word_at(b)), 0, fdx_bytes(FDX_RUN, 4))            \
  X(IQ2_XXS, 16, 256, 66, 2048, fdx_half_at(b), 0, fdx_iq2_xxs(FDX_RUN, grid))             \
  X(IQ2_XS, 17, 256, 74, 4096, fdx_half_at(b), 0, fdx_iq2_xs(FDX_RUN, grid))               \
  X(IQ3_XXS, 18, 256, 98, 1024, fdx_half_at(b), 0, fdx_iq3_xxs(FDX_RUN, grid))             \
  X(IQ1_S, 19, 256, 50, 16384, fdx_half_at(b), 0, fdx_iq1_s(FDX_RUN, grid))                \
  X(IQ4_NL, 20, 32, 18, 0, fdx_half_at(b), 0, fdx_iq4_nl(FDX_RUN))                         \
  X(IQ3_S, 21, 256, 110, 2048, fdx_half_at(b), 0, fdx_iq3_s(FDX_RUN, grid))                \
  X(IQ2_S, 22, 256, 82, 8192, fdx_half_at(b), 0, fdx_iq2_s(FDX_RUN, grid))                 \
  X(IQ4_XS, 23, 256, 136, 0, fdx_half_at(b), 0, fdx_iq4_xs(FDX_RUN))                       \
  X(IQ1_M, 29, 256, 56, 16384, fdx_scattered_half(b + 48), 0, fdx_iq1_m(FDX_RUN, grid))    \
  X(TQ1_0, 34, 256, 54, 0, fdx_half_at(b + 52), 0, fdx_base_three(FDX_RUN))                \
  X(TQ2_0, 35, 256, 66, 0, fdx_half_at(b + 64), 0, fdx_ternary_pairs(FDX_RUN))             \
  X(MXFP4, 39, 32, 17, 0, fdx_half_power(b[0]), 0, fdx_mxfp4(FDX_RUN))                     \
  X(NVFP4, 40, 64, 36, 0, 0.5f, 0, fdx_nvfp4(FDX_RUN))                                     \
  X(Q1_0, 41, 128, 18, 0, fdx_half_at(b), 0, fdx_signs(FDX_RUN))

/* Integers of 4 or 8 bits in 32-bit words: the name, FDXQuant.pack_order, and the fields of
 * FDXWordLayout in decode/word_layouts.h. */
#define FDX_WORD_KINDS(X)        \
  X(GPTQ, 64, 1, 1, 0, 1)        \
  X(GPTQ_V2, 65, 1, 1, 0, 0)     \
  X(AWQ, 66, 1, 0, 1, 0)         \
  X(PACKED_ROWS, 67, 0, 0, 0, 0)

/* FDX_TABLE stands for codes that index 16 values. The kinds after it are blocks. */
#define FDX_NAMED(name, ...) FDX_##name,
typedef enum {
  FDX_ABSENT, FDX_SCALAR_KINDS(FDX_NAMED) FDX_TABLE, FDX_BLOCK_KINDS(FDX_NAMED)
} FDXKind;
#undef FDX_NAMED

#endif
