/* The arithmetic of single elements, for the C compiler and for NVRTC alike.
 *
 * Each function works on n consecutive elements. The CPU passes long runs and vectorises the
 * loops. A GPU thread passes a small constant, so that they unroll into registers.
 * Products of a half and small integers are exact, so fused multiply-add changes no result. */
#ifndef FDX_ARITHMETIC_H_
#define FDX_ARITHMETIC_H_

#ifdef __CUDACC__
#define FDX_INLINE static __device__ __forceinline__
#define FDX_EACH(j, n) _Pragma("unroll") for (int j = 0; j < (n); j++)
#define fdx_bits(value) __float_as_uint(value)
#define fdx_float(bits) __uint_as_float(bits)
#define fdx_high_product(a, b) __umul64hi(a, b)
#define fdx_unfused_sum(a, b) __fadd_rn(a, b)
#define FDX_CONSTANT static __device__ const
#define FDX_UNROLLED _Pragma("unroll")
typedef uint8_t FDXByte;
typedef int8_t FDXGridValue;
#else
#include <stdint.h>
#include <string.h>
#ifdef _MSC_VER
#include <intrin.h>
#define FDX_INLINE static __forceinline
#define fdx_high_product(a, b) __umulh(a, b)
#else
#define FDX_INLINE static inline __attribute__((always_inline))
#define fdx_high_product(a, b) (uint64_t)((unsigned __int128)(a) * (b) >> 64)
#endif
#if defined(__GNUC__) && !defined(__clang__) /* It would unroll short loops before vectorising. */
#define FDX_GCC 1
#define FDX_EACH(j, n) _Pragma("GCC unroll 1") for (int j = 0; j < (n); j++)
#define FDX_UNROLLED _Pragma("GCC unroll 16")
#else
#define FDX_EACH(j, n) for (int j = 0; j < (n); j++)
#define FDX_UNROLLED
#endif
#if defined(__aarch64__) && defined(__GNUC__)
#include <arm_neon.h>
#define FDX_NEON 1
#endif
#define fdx_unfused_sum(a, b) ((a) + (b))
#define FDX_CONSTANT static const
typedef float FDXGridValue;
typedef int32_t FDXByte; /* As wide as a float, so that one vector size serves a whole loop. */
FDX_INLINE uint32_t fdx_bits(float value) {
  uint32_t bits;
  memcpy(&bits, &value, 4);
  return bits;
}
FDX_INLINE float fdx_float(uint32_t bits) {
  float value;
  memcpy(&value, &bits, 4);
  return value;
}
#endif

#include "kinds.h"

/* Division by a multiplication, exact below 2^63. */
typedef struct {
  uint64_t value, magic, shift;
} FDXDivisor;

/* A GPU emulates 64-bit products. So a kernel whose indices are all below 2^31 does without. */
#ifdef FDX_NARROW
typedef uint32_t FDXIndex;
FDX_INLINE FDXIndex fdx_divide(FDXIndex n, const FDXDivisor *by) {
  return (uint64_t)(__umulhi(n, (uint32_t)(by->magic >> 32) + 1) + n) >> (int)by->shift;
}
#else
typedef uint64_t FDXIndex;
FDX_INLINE FDXIndex fdx_divide(FDXIndex n, const FDXDivisor *by) {
  return (fdx_high_product(n, by->magic) + n) >> by->shift;
}
#endif

/* Take the innermost axis off a flat index, and return the position along it. */
FDX_INLINE FDXIndex fdx_peel(uint64_t *index, const FDXDivisor *extent) {
  FDXIndex whole = (FDXIndex)*index, outer = fdx_divide(whole, extent);
  *index = outer;
  return whole - outer * (FDXIndex)extent->value;
}

/* Masks, because a branch around floating-point work would stop the vectoriser. */
FDX_INLINE uint32_t fdx_select(int condition, uint32_t yes, uint32_t no) {
  uint32_t mask = 0u - (uint32_t)condition;
  return (yes & mask) | (no & ~mask);
}

/* A float with e exponent bits and m mantissa bits. Magnitudes from `special` up are not finite. */
FDX_INLINE float fdx_minifloat(int code, int e, int m, int special) {
  int bias = (1 << (e - 1)) - 1, size = code & ((1 << (e + m)) - 1);
  uint32_t tiny = fdx_bits((float)size * fdx_float((uint32_t)(128 - bias - m) << 23));
  uint32_t bits = fdx_select(size < 1 << m, tiny, (size << (23 - m)) + ((127 - bias) << 23));
  if (special) bits |= fdx_select(size >= special, 0x7F800000u, 0);
  return fdx_float(bits | (uint32_t)(code >> (e + m)) << 31);
}

FDX_INLINE float fdx_half(uint16_t code) {
#ifdef __CUDACC__
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(code));
  return value;
#else
  return fdx_minifloat(code, 5, 10, 0x7C00);
#endif
}

FDX_INLINE float fdx_e4m3(uint8_t code) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  uint32_t halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"((uint16_t)code));
  return fdx_half((uint16_t)halves);
#else
  return fdx_minifloat(code, 4, 3, 0x7F);
#endif
}

/* Both round to the nearest, and ties to even. */
FDX_INLINE uint16_t fdx_to_half(float value) {
#ifdef __CUDACC__
  uint16_t code;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(code) : "f"(value));
  return code;
#else
  int32_t size = fdx_bits(value) & 0x7FFFFFFF;
  uint32_t tiny = fdx_bits(fdx_float(size) + 0.5f) - 0x3F000000u; /* the addition rounds */
  uint32_t code = (size - 0x38000000u + 0xFFF + (size >> 13 & 1)) >> 13;
  code = fdx_select(size < 0x38800000, tiny, code);
  code = fdx_select(size >= 0x47800000, fdx_select(size > 0x7F800000, 0x7E00, 0x7C00), code);
  return (uint16_t)(code | (fdx_bits(value) >> 16 & 0x8000));
#endif
}

FDX_INLINE uint16_t fdx_to_bfloat(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  uint16_t code;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(code) : "f"(value));
  return code;
#else
  uint32_t bits = fdx_bits(value), rounded = bits + 0x7FFF + (bits >> 16 & 1);
  int is_nan = (int32_t)(bits & 0x7FFFFFFF) > 0x7F800000;
  return (uint16_t)(fdx_select(is_nan, bits | 0x400000, rounded) >> 16);
#endif
}

/* Elements of whole bytes, aligned to their size, as floats. */
FDX_INLINE void fdx_load(int kind, const void *data, int64_t first, int n, float *__restrict v) {
#define FDX_LOAD(name, type, Stored, value)         \
  case FDX_##name:                                  \
    FDX_EACH(j, n) {                                \
      Stored x = ((const Stored *)data + first)[j]; \
      v[j] = value;                                 \
    }                                               \
    break;
  switch (kind) { FDX_SCALAR_KINDS(FDX_LOAD) }
#undef FDX_LOAD
}

FDX_INLINE void fdx_store(int kind, const float *v, int n, void *__restrict out) {
  if (kind == FDX_F32) FDX_EACH(j, n) ((float *)out)[j] = v[j];
  if (kind == FDX_F16) FDX_EACH(j, n) ((uint16_t *)out)[j] = fdx_to_half(v[j]);
  if (kind == FDX_BF16) FDX_EACH(j, n) ((uint16_t *)out)[j] = fdx_to_bfloat(v[j]);
}

/* One element of a stream of 1, 4, 6 or 8 bits each. No byte past its last bit is read. */
FDX_INLINE uint8_t fdx_code(int bits, int high_first, const uint8_t *data, int64_t index) {
  const uint8_t *p = data + (index * bits >> 3);
  int shift = (int)(index * bits & 7), word = shift + bits > 8 ? p[0] | p[1] << 8 : p[0];
  return (uint8_t)(word >> (high_first ? 8 - bits - shift : shift) & ((1 << bits) - 1));
}

/* The same for a run. n is a multiple of 4, and `first` of 8 or of n. */
FDX_INLINE void fdx_codes(int bits, int high_first, const uint8_t *data, int64_t first, int n,
                          uint8_t *__restrict codes) {
  const uint8_t *p = data + (first * bits >> 3);
  if (bits == 1 && n % 8) {
    FDX_EACH(j, n) codes[j] = fdx_code(1, high_first, p, (first & 7) + j);
    return;
  }
  int group = bits == 6 ? 4 : 8 / bits, bytes = group * bits / 8;
  FDX_EACH(g, n / group) {
    for (int j = 0; j < group; j++) {
      codes[(int64_t)g * group + j] = fdx_code(bits, high_first, p + (int64_t)g * bytes, j);
    }
  }
}

/* scale * the entries of a table of 16 that the nibbles at `shift` name. */
FDX_INLINE void fdx_look_up(const float *table, const FDXByte *codes, int shift, float scale, int n,
                            float *__restrict v) {
  int done = 0;
  /* No vectoriser sees that the table fits in registers. */
#ifdef FDX_NEON
  const uint8x16x4_t bytes = vld1q_u8_x4((const uint8_t *)table);
  for (; done + 4 <= n; done += 4) {
    uint32x4_t nibbles = (uint32x4_t)(vld1q_s32(codes + done) >> shift & 15);
    uint8x16_t places = (uint8x16_t)(nibbles * 0x04040404 + 0x03020100); /* of each one's bytes */
    vst1q_f32(v + done, scale * (float32x4_t)vqtbl4q_u8(bytes, places));
  }
#elif defined(FDX_GCC)
  typedef float Floats __attribute__((vector_size(32), aligned(4), may_alias));
  typedef int32_t Indices __attribute__((vector_size(32), aligned(4), may_alias));
  Floats low = *(const Floats *)table, high = *(const Floats *)(table + 8);
  for (; done + 8 <= n; done += 8) {
    Indices nibbles = *(const Indices *)(codes + done) >> shift;
    *(Floats *)(v + done) = scale * __builtin_shuffle(low, high, nibbles);
  }
#endif
  FDX_EACH(j, n - done) v[done + j] = scale * table[codes[done + j] >> shift & 15];
}

#endif
