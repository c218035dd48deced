/* The jobs of jobs.h on the CPU, a tile at a time, so that every pass works in the first cache. */
#ifndef FDX_CPU_LOOPS_H_
#define FDX_CPU_LOOPS_H_

#include "jobs.h"

#define FDX_TILE 1024 /* a multiple of every GGML block */
#define FDX_UNCACHED (8 << 20) /* floats: a result too large to stay in the last cache */

#if defined(__GNUC__) && !defined(__clang__)
#define FDX_GCC 1
#define FDX_UNROLLED _Pragma("GCC unroll 16")
#pragma GCC push_options
#pragma GCC optimize("O3")
#else
#define FDX_UNROLLED
#endif

#if defined(FDX_GCC) && defined(__x86_64__) && defined(__GLIBC__)
#include <immintrin.h>
#define FDX_VECTORISED static __attribute__((target_clones("avx2", "default")))
#define FDX_HAS_F16C __builtin_cpu_supports("f16c")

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

/* Past the caches, without reading the old bytes first. `out` is aligned. */
static void fdx_stream(float *out, const float *v) {
  FDX_EACH(j, FDX_TILE / 4) _mm_stream_ps(out + 4 * j, _mm_loadu_ps(v + 4 * j));
}
#define FDX_CAN_STREAM 1
#define fdx_end_streaming _mm_sfence
#else
#define FDX_CAN_STREAM 0
#define fdx_stream(out, v) ((void)0)
#define fdx_end_streaming() ((void)0)
#define FDX_VECTORISED static
#define FDX_HAS_F16C 0
#define fdx_widen(in, n, v) 0
#define fdx_narrow(v, n, out) 0
#endif

FDX_VECTORISED void fdx_load_tile(int kind, const void *data, int64_t first, int n, float *v) {
  int done = kind == FDX_F16 && FDX_HAS_F16C ? fdx_widen((const uint16_t *)data + first, n, v) : 0;
  fdx_load(kind, data, first + done, n - done, v + done);
}

FDX_VECTORISED void fdx_store_tile(int kind, const float *v, int n, void *out) {
  int done = kind == FDX_F16 && FDX_HAS_F16C ? fdx_narrow(v, n, out) : 0;
  fdx_store(kind, v + done, n - done, (uint16_t *)out + done);
}

/* A loop for each kind, so that its sizes are constants. */
FDX_VECTORISED void fdx_blocks_tile(int kind, const uint8_t *data, int64_t first, int count,
                                    float *__restrict out) {
  FDXByte widened[FDX_TILE];
#define FDX_LOOP(name, type, elements, bytes, scale, offset, decode_run)       \
  case FDX_##name: {                                                           \
    const uint8_t *b = data + first / elements * bytes;                        \
    const FDXByte *wide = widened;                                             \
    if (bytes < elements) {                                                    \
      FDX_EACH(j, count / elements * bytes) widened[j] = b[j];                 \
    }                                                                          \
    for (; count > 0; count -= elements, out += elements, b += bytes) {        \
      float d = scale, m = offset;                                             \
      FDX_UNROLLED for (int i = 0; i < elements; i += 16) {                    \
        float *v = out + i;                                                    \
        const int n = 16;                                                      \
        decode_run;                                                            \
      }                                                                        \
      if (bytes < elements) wide += bytes;                                     \
    }                                                                          \
    break;                                                                     \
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
  int done = 0;
#ifdef FDX_GCC /* No vectoriser sees that the table fits in registers. */
  typedef float Floats __attribute__((vector_size(32), aligned(4), may_alias));
  typedef int32_t Indices __attribute__((vector_size(32), aligned(4), may_alias));
  Floats low = *(const Floats *)table, high = *(const Floats *)(table + 8);
  int32_t wide[FDX_TILE];
  FDX_EACH(j, n) wide[j] = codes[j];
  for (; done + 8 <= n; done += 8) {
    *(Floats *)(v + done) = __builtin_shuffle(low, high, *(Indices *)(wide + done));
  }
#endif
  fdx_look_up(table, codes + done, n - done, v + done);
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
  if (form.ndim == 1 && !form.zero_kind && axis->scale_stride == 1 && n == FDX_TILE &&
      block >= 16 && FDX_TILE % block == 0) {
    float scales[FDX_TILE / 16]; /* Short blocks in a row: locating each would cost the most. */
    int shift = (int)axis->block.shift;
    fdx_load_tile(form.scale_kind, job->scales, first >> shift, FDX_TILE >> shift, scales);
    for (int i = 0; i < FDX_TILE; i += 16) {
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

/* `first` is a multiple of FDX_TILE. */
static void fdx_decode_on_cpu(const FDXDecode *job, int64_t first, int64_t end) {
  FDXDecodeForm form = job->form;
  float tile[FDX_TILE];
  uint8_t unpacked[FDX_TILE];
  for (; first < end; first += FDX_TILE) {
    int n = end - first < FDX_TILE ? (int)(end - first) : FDX_TILE;
    int streams = FDX_CAN_STREAM && job->count >= FDX_UNCACHED && n == FDX_TILE;
    float *v = form.out_kind == FDX_F32 && !streams ? (float *)job->out + first : tile;
    if (form.kind > FDX_TABLE) {
      fdx_blocks_tile(form.kind, job->data, first, n, v);
    } else {
      const uint8_t *codes = form.bits < 8 ? unpacked : job->data + first * (form.bits / 8);
      if (form.bits < 8) fdx_codes_tile(job, first, n, unpacked);
      if (form.kind == FDX_TABLE) fdx_look_up_tile(job->table, codes, n, v);
      else fdx_load_tile(form.kind, codes, 0, n, v);
    }
    if (form.scale_kind) fdx_scale_tile(job, first, n, v);
    if (form.out_kind != FDX_F32) fdx_store_tile(form.out_kind, v, n, job->out + 2 * first);
    else if (streams) fdx_stream((float *)job->out + first, v);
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
