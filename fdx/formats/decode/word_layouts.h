/* Matrices of integers in 32-bit words, with a scale and a zero point for each output and each
 * group of inputs, as GPTQ, AWQ and compressed-tensors store them. For C and NVRTC alike.
 *
 * A run is n columns of one stored row. n is 1, 4 or 8, and divides the first column. */
#ifndef FDX_WORD_LAYOUTS_H_
#define FDX_WORD_LAYOUTS_H_

#include "arithmetic.h"

typedef struct {
  int by_input;    /* a stored row is one input; otherwise it is one output */
  int down;        /* a word holds neighbouring rows of one column */
  int interleaved; /* a word holds its even columns, and then its odd ones */
  int zero_bias;   /* what was subtracted from each zero point */
  int bits;
} FDXWordLayout;

FDX_INLINE FDXWordLayout fdx_word_layout(int pack_order, int bits) {
  FDXWordLayout layout = {0, 0, 0, 0, bits};
#define FDX_LAYOUT(name, code, ...)            \
  if (pack_order == code) {                    \
    FDXWordLayout found = {__VA_ARGS__, bits}; \
    layout = found;                            \
  }
  FDX_WORD_KINDS(FDX_LAYOUT)
#undef FDX_LAYOUT
  return layout;
}

typedef struct {
  FDXDivisor columns, group; /* the columns are a multiple of 8 */
  uint64_t group_count;
} FDXWordShape;

/* Where to read 8, 16 or 32 bytes from. On a GPU, aligned ones come to `room` in wide loads. */
#ifdef __CUDACC__
typedef struct { uint4 parts[2]; } FDXRoom;
FDX_INLINE const void *fdx_staged(int aligned, const void *from, int bytes, FDXRoom *room) {
  if (!aligned) return from;
  if (bytes == 8) *(uint2 *)room = *(const uint2 *)from;
  FDX_EACH(j, bytes / 16) room->parts[j] = ((const uint4 *)from)[j];
  return room;
}
#else
typedef char FDXRoom;
#define fdx_staged(aligned, from, bytes, room) ((void)(room), (from))
#endif

#define FDX_NAN fdx_float(0x7FC00000u)

/* The group of an input. `groups` may change at any time, so each entry is read once and checked.
 * One that is out of range gives group 0 and returns 0: its values are to be NaN. */
FDX_INLINE int fdx_find_group(const FDXWordShape *shape, int listed, const uint32_t *groups,
                              uint64_t input, uint64_t *group) {
  if (!listed) {
    *group = fdx_divide(input, &shape->group);
    return 1;
  }
#ifdef __CUDACC__
  uint32_t found = groups[input];
#else
  uint32_t found = ((const volatile uint32_t *)groups)[input];
#endif
  int known = found < (uint32_t)shape->group_count;
  *group = known ? found : 0;
  return known;
}

/* Codes that are packed along a row. The bias is added to whole words, as it was subtracted. */
FDX_INLINE void fdx_unpack(FDXWordLayout layout, const uint32_t *row, uint64_t column, int bias,
                           int n, int32_t *__restrict codes) {
  const int bits = layout.bits, each = 32 / bits, start = n < each ? (int)(column % each) : 0;
  const uint32_t mask = (1u << bits) - 1, added = bias * (0xFFFFFFFFu / mask);
  uint32_t first = row[column / each] + added, last = row[column / each + (n > each)] + added;
  FDX_EACH(j, n) {
    int place = (start + j) & (each - 1);
    if (layout.interleaved) place = place >> 1 | (place & 1) << 2;
    codes[j] = (n > each ? fdx_select(j < each, first, last) : first) >> bits * place & mask;
  }
}

/* A run of one input, with a scale for each column. */
FDX_INLINE void fdx_input_run(FDXWordLayout layout, uint64_t columns, const uint32_t *words,
                              const uint32_t *zeros, uint64_t row, uint64_t group, uint64_t column,
                              int aligned, const float *scales, int n, float *__restrict v) {
  const int bits = layout.bits, each = 32 / bits;
  int32_t codes[8], points[8];
  FDXRoom room;
  if (layout.down) {
    const uint32_t *q = words + row / each * columns + column;
    q = (const uint32_t *)fdx_staged(aligned, q, 4 * n, &room);
    FDX_EACH(j, n) codes[j] = q[j] >> bits * (int)(row % each) & ((1u << bits) - 1);
  } else {
    fdx_unpack(layout, words + row * (columns / each), column, 0, n, codes);
  }
  fdx_unpack(layout, zeros + group * (columns / each), column, layout.zero_bias, n, points);
  FDX_EACH(j, n) v[j] = (codes[j] - points[j]) * scales[j];
}

/* The zero points of outputs are packed down the rows. Without any, the middle code is zero. */
FDX_INLINE int fdx_output_zero(int bits, int present, const uint32_t *zeros, uint64_t group_count,
                               uint64_t row, uint64_t group) {
  const int each = 32 / bits;
  if (!present) return 1 << (bits - 1);
  zeros += row / each * group_count;
  return zeros[group] >> bits * (int)(row % each) & ((1u << bits) - 1);
}

/* A run of one output. With a step of 0, the first scale and zero point serve every column. */
FDX_INLINE void fdx_output_run(FDXWordLayout layout, uint64_t columns, const uint32_t *words,
                               uint64_t row, uint64_t column, const float *scales,
                               const int32_t *points, int step, int n, float *__restrict v) {
  int32_t codes[8];
  fdx_unpack(layout, words + row * (columns / (32 / layout.bits)), column, 0, n, codes);
  FDX_EACH(j, n) v[j] = (codes[j] - points[j * step]) * scales[j * step];
}

#endif
