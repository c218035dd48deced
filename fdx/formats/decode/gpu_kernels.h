/* The jobs of jobs.h on a GPU. compiler.py defines FDX_FORM, and FDX_UNIT for a gather. */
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

FDX_INLINE void fdx_values(const FDXDecode *job, FDXDecodeForm form, const float *table,
                           int64_t first, int n, float *v) {
  uint8_t codes[8];
  float spare[8];
  if (form.kind > FDX_TABLE) {
#define FDX_DECODE(name, type, elements, bytes, scale, offset, decode_run)        \
  if (form.kind == FDX_##name) {                                                  \
    const uint8_t *b = job->data + (uint64_t)first / elements * bytes, *wide = b; \
    const int i = (int)((uint64_t)first % elements);                              \
    float d = scale, m = offset;                                                  \
    decode_run;                                                                   \
  }
    FDX_BLOCK_KINDS(FDX_DECODE)
  } else if (form.bits < 8) {
    if (n == 1) codes[0] = fdx_code(form.bits, form.high_first, job->data, first);
    else fdx_codes(form.bits, form.high_first, job->data, first, n, codes);
    if (form.kind == FDX_TABLE) fdx_look_up(table, codes, n, v);
    else fdx_load(form.kind, codes, 0, n, v);
  } else if (form.kind == FDX_TABLE) {
    fdx_look_up(table, job->data + first, n, v);
  } else {
    fdx_load(form.kind, job->data, first, n, v);
  }
  if (!form.scale_kind) return;
  FDXPlace place = fdx_locate(job, form, first);
  if (place.run >= n) fdx_apply_scale(job, form, place, n, v, spare);
  else FDX_EACH(j, n) fdx_apply_scale(job, form, fdx_locate(job, form, first + j), 1, v + j, spare);
}

/* A thread writes 16 bytes at a time, so that a warp's stores are contiguous. */
extern "C" __global__ void run(const FDXDecode job) {
  const FDXDecodeForm form = FDX_FORM;
  const int n = form.out_kind == FDX_F32 ? 4 : 8;
  const int64_t runs = job.count / n;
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
