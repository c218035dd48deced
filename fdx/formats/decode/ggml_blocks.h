/* The arithmetic of GGML's blocks, for the C compiler and for NVRTC alike. */
#ifndef FDX_GGML_BLOCKS_H_
#define FDX_GGML_BLOCKS_H_

#include "arithmetic.h"

/* GGML blocks have no alignment. */
FDX_INLINE uint32_t fdx_word_at(const uint8_t *p) {
  return p[0] | p[1] << 8 | p[2] << 16 | (uint32_t)p[3] << 24;
}
FDX_INLINE uint16_t fdx_short_at(const uint8_t *p) { return (uint16_t)(p[0] | p[1] << 8); }
FDX_INLINE float fdx_half_at(const uint8_t *p) { return fdx_half(fdx_short_at(p)); }
FDX_INLINE int fdx_nibble_at(const uint8_t *p, int k) { return p[k >> 1] >> 4 * (k & 1) & 15; }

/* A run is elements i to i + n of block b, which lie within one group of 16. d and m are the
 * block's scale and offset. `wide` holds the same bytes as b, if there are fewer than elements
 * and the kind has no grid. */
#define FDX_RUN b, wide, d, m, i, n, v
#define FDX_RUN_PARAMETERS \
  const uint8_t *b, const FDXByte *wide, float d, float m, int i, int n, float *__restrict v

FDX_INLINE void fdx_nibbles(FDX_RUN_PARAMETERS, int has_fifth, int has_offset) {
  const FDXByte *nibbles = wide + 2 + 2 * has_offset + 4 * has_fifth;
  uint32_t high = has_fifth ? fdx_word_at(b + 2 + 2 * has_offset) >> i : 0;
  FDX_EACH(j, n) {
    int q = ((nibbles + (i & 15))[j] >> 4 * (i >> 4) & 15) | (high >> j & 1) << 4;
    v[j] = has_offset ? d * q + m : d * (q - (has_fifth ? 16 : 8));
  }
}

FDX_INLINE void fdx_bytes(FDX_RUN_PARAMETERS, int start) {
  const int8_t *q = (const int8_t *)b + start + i;
  FDX_EACH(j, n) v[j] = d * q[j];
}

/* In the blocks of 256, a group is 16 elements and a row 32. */
FDX_INLINE void fdx_two_bits(FDX_RUN_PARAMETERS) {
  int group = i >> 4, row = i >> 5;
  const FDXByte *q = wide + 16 + (row >> 2) * 32 + (i & 31);
  float scale = d * (b[group] & 15), least = m * (b[group] >> 4);
  FDX_EACH(j, n) v[j] = scale * (q[j] >> 2 * (row & 3) & 3) - least;
}

FDX_INLINE void fdx_three_bits(FDX_RUN_PARAMETERS) {
  int group = i >> 4, row = i >> 5;
  const FDXByte *high = wide + (i & 31), *q = high + 32 + (row >> 2) * 32;
  int low_bits = b[96 + (group & 7)] >> 4 * (group >> 3) & 15;
  int high_bits = b[104 + (group & 3)] >> 2 * (group >> 2) & 3;
  float scale = d * ((low_bits | high_bits << 4) - 32);
  FDX_EACH(j, n) v[j] = scale * (((q[j] >> 2 * (row & 3) & 3) | (high[j] >> row & 1) << 2) - 4);
}

FDX_INLINE void fdx_four_bits(FDX_RUN_PARAMETERS, int has_fifth) {
  int row = i >> 5;
  const uint8_t *s = b + 4 + (row & 3);
  const FDXByte *high = wide + 16 + (i & 31), *q = high + 32 * has_fifth + (row >> 1) * 32;
  int first = s[0], second = s[4], third = s[8];
  float scale = d * (row < 4 ? first & 63 : (third & 15) | first >> 6 << 4);
  float least = m * (row < 4 ? second & 63 : third >> 4 | second >> 6 << 4);
  FDX_EACH(j, n) {
    int fifth = has_fifth ? high[j] >> row & 1 : 0;
    v[j] = scale * ((q[j] >> 4 * (row & 1) & 15) | fifth << 4) - least;
  }
}

FDX_INLINE void fdx_six_bits(FDX_RUN_PARAMETERS) {
  int row = i >> 5;
  const FDXByte *q = wide + (row >> 2) * 64 + (i & 63);
  const FDXByte *high = wide + 128 + (row >> 2) * 32 + (i & 31);
  float scale = d * (int8_t)b[192 + (i >> 4)];
  FDX_EACH(j, n) {
    v[j] = scale * (((q[j] >> 2 * (row & 2) & 15) | (high[j] >> 2 * (row & 3) & 3) << 4) - 32);
  }
}

/* A run in parts that each lie within `size` elements: `count` of them from element `at`,
 * which is `done` into the run. */
#define FDX_PARTS(size)                                                       \
  const int count = n < size ? n : size;                                      \
  FDX_UNROLLED for (int done = 0, at = i; done < n; done += size, at += size)

/* Q1_0: a set bit is d, and a clear one -d. */
FDX_INLINE void fdx_signs(FDX_RUN_PARAMETERS) {
  uint32_t clear = ~(uint32_t)fdx_short_at(b + 2 + 2 * (i >> 4)) >> (i & 15);
  FDX_EACH(j, n) v[j] = fdx_float(fdx_bits(d) ^ clear >> j << 31);
}

FDX_INLINE void fdx_ternary_pairs(FDX_RUN_PARAMETERS) {
  const FDXByte *q = wide + (i >> 7) * 32 + (i & 31);
  FDX_EACH(j, n) v[j] = d * ((q[j] >> 2 * (i >> 5 & 3) & 3) - 1);
}

/* A byte is a fraction in base 3. Multiplying by 3^place moves that digit to the front. */
FDX_INLINE void fdx_digits(const FDXByte *q, int place, float d, int n, float *__restrict v) {
  int power = (int)(0x511B090301ull >> 8 * place & 255);
  FDX_EACH(j, n) v[j] = d * (((q[j] * power & 255) * 3 >> 8) - 1);
}

/* Five digits from each of 32 bytes, five from each of 16, and four from each of 4. */
FDX_INLINE void fdx_base_three(FDX_RUN_PARAMETERS) {
  if (i < 240) {
    const FDXByte *q = wide + (i < 160 ? i & 31 : 32 + (i & 15));
    fdx_digits(q, i < 160 ? i >> 5 : (i - 160) >> 4, d, n, v);
  } else {
    FDX_PARTS(4) fdx_digits(wide + 48 + (at & 3), at >> 2 & 3, d, count, v + done);
  }
}

/* The levels of the IQ4 types, and twice those of E2M1, whose scales are halved in turn. */
FDX_CONSTANT float fdx_iq4_levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                         1,    13,   25,  38,  53,  69,  89,  113};
FDX_CONSTANT float fdx_fp4_levels[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

FDX_INLINE void fdx_iq4_nl(FDX_RUN_PARAMETERS) {
  fdx_look_up(fdx_iq4_levels, wide + 2 + (i & 15), 4 * (i >> 4), d, n, v);
}

FDX_INLINE void fdx_iq4_xs(FDX_RUN_PARAMETERS) {
  int row = i >> 5, high_bits = b[2 + (row >> 2)] >> 2 * (row & 3) & 3;
  float scale = d * ((fdx_nibble_at(b + 4, row) | high_bits << 4) - 32);
  fdx_look_up(fdx_iq4_levels, wide + 8 + 16 * row + (i & 15), i >> 2 & 4, scale, n, v);
}

/* 2^(code - 128). In GGML, 255 is a number too. */
FDX_INLINE float fdx_half_power(uint32_t code) {
  return fdx_float(code < 2 ? 0x200000u << code : (code - 1) << 23);
}

FDX_INLINE void fdx_mxfp4(FDX_RUN_PARAMETERS) {
  fdx_look_up(fdx_fp4_levels, wide + 1 + (i & 15), 4 * (i >> 4), d, n, v);
}

/* Each group has an E4M3 scale with no sign, whose NaN counts as 0. */
FDX_INLINE void fdx_nvfp4(FDX_RUN_PARAMETERS) {
  int group = i >> 4, code = b[group];
  float scale = d * fdx_minifloat(code == 0x7F ? 0 : code & 0x7F, 4, 3, 0);
  FDX_PARTS(8) {
    const FDXByte *q = wide + 4 + 8 * group + (at & 7);
    fdx_look_up(fdx_fp4_levels, q, at >> 1 & 4, scale, count, v + done);
  }
}

/* In the other IQ types, an index names 4 or 8 values of a grid, and each value has a sign bit. */
#define FDX_GRID_PARAMETERS FDX_RUN_PARAMETERS, const FDXGridValue *grid
#define FDX_SIGNED_PART(size, index, signs, scale)                                         \
  fdx_signed(grid + (index) * size + (at & (size - 1)), (signs) >> (at & 7), scale, count, \
             v + done)

FDX_INLINE void fdx_signed(const FDXGridValue *values, uint32_t signs, float scale, int n,
                           float *__restrict v) {
  FDX_EACH(j, n) v[j] = fdx_float(fdx_bits(scale * values[j]) ^ signs >> j << 31);
}

/* Seven signs are stored. The eighth makes the count of negative values even. */
FDX_INLINE uint32_t fdx_even_signs(uint32_t bits) {
  bits &= 127;
  return bits | (0x6996u >> ((bits ^ bits >> 4) & 15) & 1) << 7;
}

FDX_INLINE void fdx_iq2_xxs(FDX_GRID_PARAMETERS) {
  const uint8_t *row = b + 2 + 8 * (i >> 5);
  uint32_t word = fdx_word_at(row + 4);
  float scale = d * (int)(2 * (word >> 28) + 1) * 0.125f;
  FDX_PARTS(8) {
    FDX_SIGNED_PART(8, row[at >> 3 & 3], fdx_even_signs(word >> 7 * (at >> 3 & 3)), scale);
  }
}

FDX_INLINE void fdx_iq2_xs(FDX_GRID_PARAMETERS) {
  float scale = d * (2 * fdx_nibble_at(b + 66, i >> 4) + 1) * 0.125f;
  FDX_PARTS(8) {
    uint32_t code = fdx_short_at(b + 2 + 2 * (at >> 3));
    FDX_SIGNED_PART(8, code & 511, fdx_even_signs(code >> 9), scale);
  }
}

FDX_INLINE void fdx_iq2_s(FDX_GRID_PARAMETERS) {
  float scale = d * (2 * fdx_nibble_at(b + 74, i >> 4) + 1) * 0.125f;
  FDX_PARTS(8) {
    int part = at >> 3, high_bits = b[66 + (i >> 5)] >> 2 * (part & 3) & 3;
    FDX_SIGNED_PART(8, b[2 + part] | high_bits << 8, b[34 + part], scale);
  }
}

FDX_INLINE void fdx_iq3_xxs(FDX_GRID_PARAMETERS) {
  uint32_t word = fdx_word_at(b + 66 + 4 * (i >> 5));
  float scale = d * (int)(2 * (word >> 28) + 1) * 0.25f;
  FDX_PARTS(4) {
    FDX_SIGNED_PART(4, b[2 + (at >> 2)], fdx_even_signs(word >> 7 * (at >> 3 & 3)), scale);
  }
}

FDX_INLINE void fdx_iq3_s(FDX_GRID_PARAMETERS) {
  float scale = d * (2 * fdx_nibble_at(b + 106, i >> 5) + 1);
  FDX_PARTS(4) {
    int part = at >> 2, high_bit = b[66 + (i >> 5)] >> (part & 7) & 1;
    FDX_SIGNED_PART(4, b[2 + part] | high_bit << 8, b[74 + (at >> 3)], scale);
  }
}

/* The IQ1 grid holds -1, 0 and 1, which one bit moves up or down by an eighth. */
FDX_INLINE void fdx_shifted(const FDXGridValue *values, uint32_t down, float scale, int n,
                            float *__restrict v) {
  float shift = fdx_float(fdx_bits(0.125f) | down << 31);
  FDX_EACH(j, n) v[j] = scale * (values[j] + shift);
}

FDX_INLINE void fdx_iq1_s(FDX_GRID_PARAMETERS) {
  int code = fdx_short_at(b + 34 + 2 * (i >> 5));
  float scale = d * (2 * (code >> 12 & 7) + 1);
  FDX_PARTS(8) {
    int index = b[2 + (at >> 3)] | (code >> 3 * (at >> 3 & 3) & 7) << 8;
    fdx_shifted(grid + 8 * index + (at & 7), code >> 15, scale, count, v + done);
  }
}

/* A half whose nibbles are the highest ones of four shorts. */
FDX_INLINE float fdx_scattered_half(const uint8_t *p) {
  return fdx_half((uint16_t)(p[1] >> 4 | (p[3] & 240) | (p[5] & 240) << 4 | (p[7] & 240) << 8));
}

FDX_INLINE void fdx_iq1_m(FDX_GRID_PARAMETERS) {
  float scale = d * (2 * (fdx_short_at(b + 48 + 2 * (i >> 6)) >> 3 * (i >> 4 & 3) & 7) + 1);
  FDX_PARTS(8) {
    int code = fdx_nibble_at(b + 32, at >> 3), index = b[at >> 3] | (code & 7) << 8;
    fdx_shifted(grid + 8 * index + (at & 7), code >> 3, scale, count, v + done);
  }
}

#endif
