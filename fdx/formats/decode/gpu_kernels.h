/* The jobs of jobs.h on a GPU. compiler.py defines FDX_FORM, and FDX_UNIT for a gather or
 * FDX_GRID and perhaps FDX_NARROW for a decode. */
#include "jobs.h"

#define FDX_EACH_OF_GRID(i, count)                                               \
  for (int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x; i < (count); \
       i += (int64_t)gridDim.x * blockDim.x)

/* Two halves to a word, for one wide store. */
FDX_INLINE uint32_t fdx_out_word(int out_kind, const float *v, int word) {
  if (out_kind == FDX_F32) return fdx_bits(v[word]);
  uint16_t pair[2];
  fdx_store(out_kind, v + 2 * word, 2, pair);
  return pair[0] | (uint32_t)pair[1] << 16;
}

FDX_INLINE uint4 fdx_out_words(int out_kind, const float *v) {
  uint4 words = {fdx_out_word(out_kind, v, 0), fdx_out_word(out_kind, v, 1),
                 fdx_out_word(out_kind, v, 2), fdx_out_word(out_kind, v, 3)};
  return words;
}

#ifndef FDX_UNIT

FDX_CONSTANT __align__(16) FDXGridValue grid[] = FDX_GRID;

/* n elements of the result. */
FDX_INLINE void fdx_values(const FDXDecode *job, FDXDecodeForm form, const float *table,
                           int64_t first, int n, float *v) {
  int64_t left;
  if (form.picking) first = fdx_pick(job, first, &left) & -(int64_t)n;
  if (form.kind <= FDX_TABLE) fdx_short_run(job, form, table, first, n, v);
#define FDX_DECODE(name, type, elements, bytes, grid_values, scale, offset, decode_run) \
  if (form.kind == FDX_##name) {                                                        \
    const uint8_t *b = job->data + (uint64_t)first / elements * bytes, *wide = b;       \
    const int i = (int)((uint64_t)first % elements);                                    \
    float d = scale, m = offset;                                                        \
    decode_run;                                                                         \
  }
  FDX_BLOCK_KINDS(FDX_DECODE)
}

/* Where a word holds codes or zero points of several rows, one thread decodes them all, so that
 * it is loaded once. */
FDX_INLINE void fdx_decode_bands(const FDXDecode *job, FDXDecodeForm form, int n) {
  const int depth = 32 / form.bits;
  FDX_EACH_OF_GRID(i, job->count / n / depth) {
    uint64_t band = i * n, column = fdx_peel(&band, &job->words.columns);
    uint4 results[8], *out = (uint4 *)job->out + column / n;
    float v[8];
    FDX_EACH(r, depth) {
      fdx_word_run(job, form, band * depth | r, column, n, v);
      results[r] = fdx_out_words(form.out_kind, v);
    }
    FDX_EACH(r, depth) out[(band * depth + r) * (job->words.columns.value / n)] = results[r];
  }
}

/* A thread writes 16 bytes at a time, so that a warp's stores are contiguous. */
extern "C" __global__ void run(const FDXDecode job) {
  const FDXDecodeForm form = FDX_FORM;
  const int n = form.out_kind == FDX_F32 ? 4 : 8;
  const int64_t runs = form.picking == FDX_PICK_ELEMENTS ? 0 : job.count / n;
  if (form.banded) {
    fdx_decode_bands(&job, form, n);
    return;
  }
  __shared__ float table[16];
  if (form.kind == FDX_TABLE) {
    if (threadIdx.x == 0) FDX_EACH(j, 16) table[j] = job.table[j];
    __syncthreads();
  }
  float v[8];
  FDX_EACH_OF_GRID(i, runs) {
    fdx_values(&job, form, table, i * n, n, v);
    ((uint4 *)job.out)[i] = fdx_out_words(form.out_kind, v);
  }
  FDX_EACH_OF_GRID(i, job.count - runs * n) {
    fdx_values(&job, form, table, runs * n + i, 1, v);
    fdx_store(form.out_kind, v, 1, job.out + (runs * n + i) * (16 / n));
  }
}

#else

/* A unit of the result is FDX_UNIT bytes, a power of two up to 16, and so is an FDX_WORD. */
extern "C" __global__ void run(const FDXGather job) {
  const FDXGatherForm form = FDX_FORM;
  FDX_EACH_OF_GRID(i, job.count) {
    const char *source = fdx_find_unit(&job, form, i);
    if (form.kind == FDX_ABSENT) {
      FDX_WORD word = {};
      if (source) word = *(const FDX_WORD *)source;
      ((FDX_WORD *)job.out)[i] = word;
    } else {
      const int n = FDX_UNIT / (form.out_kind == FDX_F32 ? 4 : 2);
      float v[8] = {};
      if (source) fdx_load(form.kind, source, 0, n, v);
      if (FDX_UNIT == 16) {
        ((uint4 *)job.out)[i] = fdx_out_words(form.out_kind, v);
      } else {
        fdx_store(form.out_kind, v, n, job.out + i * FDX_UNIT);
      }
    }
  }
}

#endif
