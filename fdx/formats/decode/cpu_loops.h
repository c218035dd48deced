/* The jobs of jobs.h on the CPU, a tile at a time, so that every pass works in the first cache. */
#ifndef FDX_CPU_LOOPS_H_
#define FDX_CPU_LOOPS_H_

#include "jobs.h"

#define FDX_LARGEST_BLOCK 256 /* a multiple of every GGML block */
#define FDX_TILE (4 * FDX_LARGEST_BLOCK)
#define FDX_UNCACHED (8 << 20) /* floats: a result too large to stay in the last cache */

#ifdef FDX_GCC
#pragma GCC push_options
#pragma GCC optimize("O3")
#endif

#if defined(FDX_GCC) && defined(__x86_64__) && defined(__GLIBC__)
#include <immintrin.h>
#define FDX_VECTORISED static __attribute__((target_clones("avx2", "default")))
#define FDX_HAS_HALVES __builtin_cpu_supports("f16c")

/* No vectoriser uses the instructions for halves. Each function returns how many it converted. */
typedef short FDXHalves __attribute__((vector_size(16), aligned(2), may_alias));
typedef float FDXSingles __attribute__((vector_size(32), aligned(4), may_alias));

static __attribute__((target("f16c"))) int fdx_widen(const uint16_t *in, int n, float *v) {
  FDX_EACH(j, n / 8) ((FDXSingles *)v)[j] = _mm256_cvtph_ps((__m128i)((const FDXHalves *)in)[j]);
  return n & ~7;
}

static __attribute__((target("f16c"))) int fdx_narrow(const float *v, int n, void *out) {
  FDX_EACH(j, n / 8) {
    ((FDXHalves *)out)[j] = (FDXHalves)_mm256_cvtps_ph(((const FDXSingles *)v)[j], 0);
  }
  return n & ~7;
}

/* Past the caches, without reading the old bytes first. `out` is aligned, and 32 divides n. */
static __attribute__((target("avx"))) void fdx_stream(float *out, const float *v, int n) {
  for (int i = 0; i < n; i += 32) {
    FDX_UNROLLED for (int j = 0; j < 32; j += 8) {
      _mm256_stream_ps(out + i + j, _mm256_loadu_ps(v + i + j));
    }
  }
}
#define FDX_CAN_STREAM __builtin_cpu_supports("avx")
#define fdx_end_streaming _mm_sfence
#else
#define FDX_CAN_STREAM 0
#define fdx_stream(out, v, n) ((void)0)
#define fdx_end_streaming() ((void)0)
#define FDX_VECTORISED static
#ifdef FDX_NEON
#define FDX_HAS_HALVES 1
FDX_INLINE int fdx_widen(const uint16_t *in, int n, float *v) {
  FDX_EACH(j, n / 4) vst1q_f32(v + 4 * j, vcvt_f32_f16((float16x4_t)vld1_u16(in + 4 * j)));
  return n & ~3;
}

FDX_INLINE int fdx_narrow(const float *v, int n, void *out) {
  uint16_t *halves = (uint16_t *)out;
  FDX_EACH(j, n / 4) vst1_u16(halves + 4 * j, (uint16x4_t)vcvt_f16_f32(vld1q_f32(v + 4 * j)));
  return n & ~3;
}
#else
#define FDX_HAS_HALVES 0
#define fdx_widen(in, n, v) 0
#define fdx_narrow(v, n, out) 0
#endif
#endif

FDX_VECTORISED void fdx_load_tile(int kind, const void *data, int64_t first, int n, float *v) {
  int done = 0;
  if (kind == FDX_F16 && FDX_HAS_HALVES) done = fdx_widen((const uint16_t *)data + first, n, v);
  fdx_load(kind, data, first + done, n - done, v + done);
}

FDX_VECTORISED void fdx_store_tile(int kind, const float *v, int n, void *out) {
  int done = kind == FDX_F16 && FDX_HAS_HALVES ? fdx_narrow(v, n, out) : 0;
  fdx_store(kind, v + done, n - done, (uint16_t *)out + done);
}

/* A loop for each kind, so that its sizes are constants. */
FDX_VECTORISED void fdx_blocks_tile(int kind, const uint8_t *data, const FDXGridValue *grid,
                                    int64_t first, int length, float *__restrict out) {
  FDXByte widened[FDX_TILE];
#define FDX_LOOP(name, type, elements, bytes, grid_values, scale, offset, decode_run) \
  case FDX_##name: {                                                                  \
    const uint8_t *b = data + first / elements * bytes;                               \
    const FDXByte *wide = widened;                                                    \
    if (bytes < elements && !grid_values) {                                           \
      FDX_EACH(j, length / elements * bytes) widened[j] = b[j];                       \
    }                                                                                 \
    for (; length > 0; length -= elements, out += elements, b += bytes) {             \
      float d = scale, m = offset;                                                    \
      FDX_UNROLLED for (int i = 0; i < elements; i += 16) {                           \
        float *v = out + i;                                                           \
        const int n = 16;                                                             \
        decode_run;                                                                   \
      }                                                                               \
      if (bytes < elements) wide += bytes;                                            \
    }                                                                                 \
    break;                                                                            \
  }
  switch (kind) { FDX_BLOCK_KINDS(FDX_LOOP) }
#undef FDX_LOOP
}

FDX_VECTORISED void fdx_codes_tile(const FDXDecode *job, int64_t first, int n, uint8_t *codes) {
  int bits = job->form.bits, high_first = job->form.high_first, whole = n & ~3;
  if (bits == 4 && high_first) fdx_codes(4, 1, job->data, first, whole, codes);
  else if (bits == 4) fdx_codes(4, 0, job->data, first, whole, codes);
  else if (bits == 6) fdx_codes(6, 0, job->data, first, whole, codes);
  else if (high_first) fdx_codes(1, 1, job->data, first, whole, codes);
  else fdx_codes(1, 0, job->data, first, whole, codes);
  for (int j = whole; j < n; j++) codes[j] = fdx_code(bits, high_first, job->data, first + j);
}

FDX_VECTORISED void fdx_look_up_tile(const float *table, const uint8_t *codes, int n, float *v) {
  FDXByte wide[FDX_TILE];
  FDX_EACH(j, n) wide[j] = codes[j];
  fdx_look_up(table, wide, 0, 1, n, v);
}

/* n columns of one row, a multiple of 8. Each scale is converted once. */
FDX_INLINE void fdx_word_row(const FDXDecode *job, FDXWordLayout layout, uint64_t row,
                             uint64_t column, int n, float *__restrict v) {
  const FDXDecodeForm form = job->form;
  const FDXWordShape shape = job->words;
  const uint32_t *words = (const uint32_t *)job->data, *zeros = (const uint32_t *)job->zeros;
  const uint32_t *groups = (const uint32_t *)job->extra;
  const uint64_t columns = shape.columns.value;
  float scales[FDX_TILE];
  int32_t points[FDX_TILE];
  uint64_t group;
  if (layout.by_input) {
    int known = fdx_find_group(&shape, form.listed, groups, row, &group);
    fdx_load_tile(form.scale_kind, job->scales, group * columns + column, n, scales);
    if (!known) FDX_EACH(j, n) scales[j] = FDX_NAN;
    for (int i = 0; i < n; i += 8) {
      fdx_input_run(layout, columns, words, zeros, row, group, column + i, 0, scales + i, 8, v + i);
    }
  } else if (!form.listed) {
    const uint64_t lowest = fdx_divide(column, &shape.group);
    const int count = (int)(fdx_divide(column + n - 1, &shape.group) - lowest) + 1;
    fdx_load_tile(form.scale_kind, job->scales, row * shape.group_count + lowest, count, scales);
    for (int g = 0; g < count; g++) {
      uint64_t start = g ? (lowest + g) * shape.group.value - column : 0;
      uint64_t end = g + 1 < count ? (lowest + g + 1) * shape.group.value - column : (uint64_t)n;
      const float scale = scales[g];
      const int32_t point =
          fdx_output_zero(layout.bits, form.zero_kind, zeros, shape.group_count, row, lowest + g);
      for (uint64_t i = (column + start) / 8; i < (column + end) / 8; i++) {
        float *run = v + (8 * i - column);
        fdx_output_run(layout, columns, words, row, 8 * i, &scale, &point, 0, 8, run);
      }
    }
  } else if (shape.group_count < FDX_TILE) {
    float row_scales[FDX_TILE];
    int32_t row_points[FDX_TILE];
    for (group = 0; group < shape.group_count; group++) {
      fdx_output_factors(job, form, row, group, row_scales + group, row_points + group);
    }
    for (int j = 0; j < n; j++) {
      int known = fdx_find_group(&shape, 1, groups, column + j, &group);
      scales[j] = known ? row_scales[group] : FDX_NAN;
      points[j] = row_points[group];
    }
    for (int i = 0; i < n; i += 8) {
      fdx_output_run(layout, columns, words, row, column + i, scales + i, points + i, 1, 8, v + i);
    }
  } else {
    for (int i = 0; i < n; i += 8) fdx_word_run(job, form, row, column + i, 8, v + i);
  }
}

/* A loop for each layout and width, so that they are constants. */
FDX_VECTORISED void fdx_words_tile(const FDXDecode *job, int64_t first, int n, float *v) {
  for (int done = 0, run; done < n; done += run) {
    uint64_t row = first + done, column = fdx_peel(&row, &job->words.columns);
    uint64_t left = job->words.columns.value - column;
    run = left < (uint64_t)(n - done) ? (int)left : n - done;
#define FDX_LOOP(name, code, ...)                                                                 \
  case code:                                                                                      \
    if (job->form.bits == 4) fdx_word_row(job, fdx_word_layout(code, 4), row, column, run, part); \
    else fdx_word_row(job, fdx_word_layout(code, 8), row, column, run, part);                     \
    break;
    float *part = v + done;
    switch (job->form.pack_order) { FDX_WORD_KINDS(FDX_LOOP) }
#undef FDX_LOOP
  }
}

FDX_INLINE void fdx_scale_runs(const FDXDecode *job, FDXDecodeForm form, int64_t first, int n,
                               float *v) {
  float spare[FDX_TILE];
  spare[0] = 0;
  for (int done = 0, run; done < n; done += run) {
    FDXPlace place = fdx_locate(job, form, first + done);
    run = place.run < n - done ? (int)place.run : n - done;
    fdx_apply_scale(job, form, place, run, v + done, spare);
  }
}

FDX_VECTORISED void fdx_scale_tile(const FDXDecode *job, int64_t first, int n, float *v) {
  FDXDecodeForm form = job->form;
  const FDXScaledAxis *axis = job->axes;
  int64_t block = axis->block.value;
  if (form.ndim == 1 && !form.zero_kind && form.formula != FDX_THEN_GLOBAL &&
      axis->scale_stride == 1 && block >= 16 && FDX_TILE % block == 0 &&
      !((first | n) & (block - 1))) {
    float scales[FDX_TILE / 16]; /* Short blocks in a row: locating each would cost the most. */
    int shift = (int)axis->block.shift;
    fdx_load_tile(form.scale_kind, job->scales, first >> shift, n >> shift, scales);
    fdx_join_scales(job, form.formula, n >> shift, scales);
    for (int i = 0; i < n; i += 16) {
      float scale = scales[i >> shift], *run = v + i;
      FDX_EACH(j, 16) run[j] *= scale;
    }
  } else if (form.stepping) {
    form.stepping = 1; /* A constant, for the vectoriser. */
    fdx_scale_runs(job, form, first, n, v);
  } else {
    fdx_scale_runs(job, form, first, n, v);
  }
}

/* Up to a tile of values. `first` is a multiple of the job's grain; with blocks or words, n too. */
static void fdx_decode_tile(const FDXDecode *job, int64_t first, int n, float *v) {
  const FDXDecodeForm *form = &job->form;
  uint8_t unpacked[FDX_TILE];
  if (form->pack_order) {
    fdx_words_tile(job, first, n, v);
  } else if (form->kind > FDX_TABLE) {
    fdx_blocks_tile(form->kind, job->data, job->grid, first, n, v);
  } else {
    const uint8_t *codes = form->bits < 8 ? unpacked : job->data + first * (form->bits / 8);
    if (form->bits < 8) fdx_codes_tile(job, first, n, unpacked);
    if (form->kind == FDX_TABLE) fdx_look_up_tile(job->table, codes, n, v);
    else fdx_load_tile(form->kind, codes, 0, n, v);
    if (form->scale_kind) fdx_scale_tile(job, first, n, v);
  }
}

static void fdx_pick_on_cpu(const FDXDecode *job, int64_t first, int64_t end) {
  const FDXDecodeForm form = job->form;
  const int size = form.out_kind == FDX_F32 ? 4 : 2, last = (int)job->grain - 1;
  const int by_tile = job->column_step == 1 || form.kind > FDX_TABLE;
  float tile[FDX_TILE];
  for (int n; first < end; first += n) {
    int64_t left, source = fdx_pick(job, first, &left);
    int skipped = by_tile ? (int)(source & last) : 0;
    if (by_tile && job->column_step != 1) left = 1; /* Transposed blocks: one from each. */
    if (left > end - first) left = end - first;
    n = left < FDX_TILE - skipped ? (int)left : FDX_TILE - skipped;
    if (by_tile) {
      int whole = form.pack_order || form.kind > FDX_TABLE ? last : 0;
      fdx_decode_tile(job, source - skipped, (skipped + n + whole) & ~whole, tile);
    } else {
      for (int j = 0; j < n; j++, source += job->column_step) {
        fdx_short_run(job, form, job->table, source, 1, tile + j);
      }
    }
    fdx_store_tile(form.out_kind, tile + skipped, n, job->out + first * size);
  }
}

/* `first` is a multiple of FDX_TILE. */
static void fdx_decode_on_cpu(const FDXDecode *job, int64_t first, int64_t end) {
  FDXDecodeForm form = job->form;
  float tile[FDX_TILE];
  if (form.picking) {
    fdx_pick_on_cpu(job, first, end);
    return;
  }
  const int uncached = FDX_CAN_STREAM && job->count >= FDX_UNCACHED && form.out_kind == FDX_F32;
  /* Streamed stores drain while the next blocks are decoded, if they come a few at a time. */
  const int step = uncached && form.kind > FDX_TABLE ? FDX_LARGEST_BLOCK : FDX_TILE;
  for (; first < end; first += step) {
    int n = end - first < step ? (int)(end - first) : step, streams = uncached && n == step;
    float *v = form.out_kind == FDX_F32 && !streams ? (float *)job->out + first : tile;
    fdx_decode_tile(job, first, n, v);
    if (form.out_kind != FDX_F32) fdx_store_tile(form.out_kind, v, n, job->out + 2 * first);
    else if (streams) fdx_stream((float *)job->out + first, v, n);
  }
  fdx_end_streaming();
}

static void fdx_gather_on_cpu(const FDXGather *job, int64_t first, int64_t end) {
  FDXGatherForm form = job->form;
  int out_size = form.out_kind == FDX_F32 ? 4 : 2;
  int64_t elements = job->out_unit_bytes / out_size;
  float tile[FDX_TILE];
  for (; first < end; first++) {
    const char *unit = fdx_find_unit(job, form, first);
    char *out = job->out + first * job->out_unit_bytes;
    if (unit == NULL) {
      memset(out, 0, job->out_unit_bytes);
    } else if (form.kind == FDX_ABSENT) {
      memcpy(out, unit, job->unit_bytes);
    } else {
      for (int64_t done = 0; done < elements; done += FDX_TILE) {
        int n = elements - done < FDX_TILE ? (int)(elements - done) : FDX_TILE;
        fdx_load_tile(form.kind, unit, done, n, tile);
        fdx_store_tile(form.out_kind, tile, n, out + done * out_size);
      }
    }
  }
}

#ifdef FDX_GCC
#pragma GCC pop_options
#endif

#endif
