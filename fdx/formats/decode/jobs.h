/* What a decode or a gather must do, and how an element finds its scale or its page. */
#ifndef FDX_JOBS_H_
#define FDX_JOBS_H_

#include "ggml_blocks.h"
#include "word_layouts.h"

#define FDX_JOB_AXES 8

typedef struct {
  FDXDivisor extent, block;
  int64_t scale_stride, zero_stride;
} FDXScaledAxis;

/* How a stored x, its scale s and zero point z, and the tensor's own scale t give a value. */
typedef enum {
  FDX_PLAIN,        /* (x - z) * s */
  FDX_TIMES_GLOBAL, /* x * (s * t) */
  FDX_OVER_GLOBAL,  /* x * (s / t) */
  FDX_THEN_GLOBAL,  /* (x * s) * t */
  FDX_OFFSET        /* x * s + z */
} FDXFormula;

/* Whether only listed rows are decoded, and if so whether their elements come in runs of 8. */
typedef enum { FDX_ALL_ROWS, FDX_PICK_RUNS, FDX_PICK_ELEMENTS } FDXPicking;

/* What the code branches on. A GPU kernel is compiled for one set of values. */
typedef struct {
  int kind, bits, high_first, scale_kind, zero_kind;
  int ndim;
  int stepping; /* neighbouring elements have neighbouring scales */
  int out_kind;
  int formula;    /* an FDXFormula */
  int pack_order; /* of a row of FDX_WORD_KINDS, or 0 */
  int listed;     /* with words: `extra` lists the group of each input */
  int aligned;    /* with words: the data, the scales and that list start at multiples of 16 */
  int picking;    /* an FDXPicking */
  int banded;     /* with words, on a GPU: a thread decodes as many rows as a word has codes */
} FDXDecodeForm;

typedef struct {
  FDXDecodeForm form;
  const uint8_t *data;
  const void *scales, *zeros;
  const void *extra; /* the tensor's own scale, or the group of each input */
  const FDXGridValue *grid; /* on the CPU; a GPU kernel is compiled with its grid */
  char *out;
  int64_t count;
  FDXScaledAxis axes[FDX_JOB_AXES]; /* innermost first */
  float table[16];
  FDXWordShape words;
  const uint32_t *rows; /* when picking: the source of each row of the result */
  FDXDivisor row_length;
  int64_t row_step, column_step; /* in stored elements */
  int64_t grain;                 /* the elements of a GGML block, or 8 */
} FDXDecode;

typedef struct {
  int64_t scale, zero;
  int64_t run; /* the elements from here on that fdx_apply_scale can take at once */
} FDXPlace;

FDX_INLINE FDXPlace fdx_locate(const FDXDecode *job, FDXDecodeForm form, uint64_t index) {
  FDXPlace place = {0, 0, 0};
  FDX_EACH(a, form.ndim) {
    const FDXScaledAxis *axis = &job->axes[a];
    uint64_t position = a + 1 < form.ndim ? fdx_peel(&index, &axis->extent) : index;
    uint64_t block = position, within = fdx_peel(&block, &axis->block);
    place.scale += (int64_t)block * axis->scale_stride;
    place.zero += (int64_t)block * axis->zero_stride;
    if (a == 0) {
      FDXIndex in_row = (FDXIndex)(axis->extent.value - position);
      FDXIndex in_block = (FDXIndex)(axis->block.value - within);
      place.run = form.stepping || in_row < in_block ? in_row : in_block;
    }
  }
  return place;
}

FDX_INLINE void fdx_join_scales(const FDXDecode *job, int formula, int n, float *scales) {
  if (formula != FDX_TIMES_GLOBAL && formula != FDX_OVER_GLOBAL) return;
  float whole = *(const float *)job->extra;
  if (formula == FDX_TIMES_GLOBAL) FDX_EACH(j, n) scales[j] *= whole;
  else FDX_EACH(j, n) scales[j] /= whole;
}

/* From stored elements to values, by the form's formula. `spare` has room for n floats. */
FDX_INLINE void fdx_apply_scale(const FDXDecode *job, FDXDecodeForm form, FDXPlace place, int n,
                                float *__restrict v, float *__restrict spare) {
  int count = form.stepping ? n : 1;
  if (form.zero_kind && form.formula == FDX_PLAIN) {
    fdx_load(form.zero_kind, job->zeros, place.zero, count, spare);
    FDX_EACH(j, n) v[j] -= spare[form.stepping ? j : 0];
  }
  fdx_load(form.scale_kind, job->scales, place.scale, count, spare);
  fdx_join_scales(job, form.formula, count, spare);
  FDX_EACH(j, n) v[j] *= spare[form.stepping ? j : 0];
  if (form.formula == FDX_THEN_GLOBAL) {
    float whole = *(const float *)job->extra;
    FDX_EACH(j, n) v[j] *= whole;
  } else if (form.formula == FDX_OFFSET) {
    fdx_load(form.zero_kind, job->zeros, place.zero, count, spare);
    FDX_EACH(j, n) v[j] = fdx_unfused_sum(v[j], spare[form.stepping ? j : 0]);
  }
}

FDX_INLINE int fdx_scale_bytes(FDXDecodeForm form) { return form.scale_kind == FDX_F32 ? 4 : 2; }

/* The scale and the zero point of one output in one group. */
FDX_INLINE void fdx_output_factors(const FDXDecode *job, FDXDecodeForm form, uint64_t row,
                                   uint64_t group, float *scale, int32_t *point) {
  uint64_t count = job->words.group_count;
  const char *scales = (const char *)job->scales + row * count * fdx_scale_bytes(form);
  fdx_load(form.scale_kind, scales, group, 1, scale);
  const uint32_t *zeros = (const uint32_t *)job->zeros;
  *point = fdx_output_zero(form.bits, form.zero_kind, zeros, count, row, group);
}

/* One run of word_layouts.h, with all that it needs looked up. */
FDX_INLINE void fdx_word_run(const FDXDecode *job, FDXDecodeForm form, uint64_t row,
                             uint64_t column, int n, float *v) {
  const FDXWordLayout layout = fdx_word_layout(form.pack_order, form.bits);
  const uint32_t *words = (const uint32_t *)job->data, *groups = (const uint32_t *)job->extra;
  const uint64_t columns = job->words.columns.value;
  const int aligned = form.aligned && n > 1;
  uint64_t group;
  float scales[8] = {0};
  int32_t points[8];
  FDXRoom room;
  if (layout.by_input) {
    int known = fdx_find_group(&job->words, form.listed, groups, row, &group);
    const int size = fdx_scale_bytes(form);
    const void *first = (const char *)job->scales + (group * columns + column) * size;
    fdx_load(form.scale_kind, fdx_staged(aligned, first, n * size, &room), 0, n, scales);
    if (!known) FDX_EACH(j, n) scales[j] = FDX_NAN;
    fdx_input_run(layout, columns, words, (const uint32_t *)job->zeros, row, group, column, aligned,
                  scales, n, v);
    return;
  }
  if (form.listed) groups = (const uint32_t *)fdx_staged(aligned, groups + column, 4 * n, &room);
  const int lookups = form.listed ? n : 1;
  FDX_EACH(j, lookups) {
    uint64_t input = form.listed ? (uint64_t)j : column;
    int known = fdx_find_group(&job->words, form.listed, groups, input, &group);
    fdx_output_factors(job, form, row, group, scales + j, points + j);
    if (!known) scales[j] = FDX_NAN;
  }
  fdx_output_run(layout, columns, words, row, column, scales, points, form.listed, n, v);
}

/* The values of 1, 4 or 8 stored elements of any kind but GGML's blocks. n divides `first`. */
FDX_INLINE void fdx_short_run(const FDXDecode *job, FDXDecodeForm form, const float *table,
                              int64_t first, int n, float *v) {
  uint8_t unpacked[8];
  float spare[8] = {0};
  if (form.pack_order) {
    uint64_t row = first, column = fdx_peel(&row, &job->words.columns);
    fdx_word_run(job, form, row, column, n, v);
    return;
  }
  const uint8_t *codes = form.bits < 8 ? unpacked : job->data + first * (form.bits / 8);
  if (form.bits < 8 && n == 1) unpacked[0] = fdx_code(form.bits, form.high_first, job->data, first);
  else if (form.bits < 8) fdx_codes(form.bits, form.high_first, job->data, first, n, unpacked);
  if (form.kind == FDX_TABLE) FDX_EACH(j, n) v[j] = table[codes[j] & 15];
  else fdx_load(form.kind, codes, 0, n, v);
  if (!form.scale_kind) return;
  FDXPlace place = fdx_locate(job, form, first);
  if (place.run >= n) fdx_apply_scale(job, form, place, n, v, spare);
  else FDX_EACH(j, n) fdx_apply_scale(job, form, fdx_locate(job, form, first + j), 1, v + j, spare);
}

/* The stored element behind one of the picked rows' elements, and how many more its row has. */
FDX_INLINE int64_t fdx_pick(const FDXDecode *job, uint64_t index, int64_t *left) {
  int64_t column = (int64_t)fdx_peel(&index, &job->row_length);
  *left = (int64_t)job->row_length.value - column;
  return job->rows[index] * job->row_step + column * job->column_step;
}

typedef struct {
  FDXDivisor extent;
  int64_t stride; /* bytes */
} FDXStridedAxis;

typedef struct {
  int kind, out_kind; /* FDX_ABSENT: copy the bytes */
  int ndim;
  int token_axis; /* -1 without pages. With them, the outermost axis counts sequences. */
} FDXGatherForm;

/* The result is `count` units, each of which is contiguous in the source. */
typedef struct {
  FDXGatherForm form;
  const char *data;
  const uint32_t *table, *lengths;
  char *out;
  int64_t count, unit_bytes, out_unit_bytes;
  int64_t table_strides[2], length_stride, block_stride;
  uint64_t num_blocks;
  FDXDivisor block_size;
  FDXStridedAxis axes[FDX_JOB_AXES]; /* innermost first */
} FDXGather;

/* Where a unit lies, or NULL if it is to be zeros. The table may change at any time, so each id
 * is read once, and checked here whatever was checked before. */
FDX_INLINE const char *fdx_find_unit(const FDXGather *job, FDXGatherForm form, uint64_t index) {
  int64_t offset = 0, sequence = 0;
  uint64_t token = 0;
  FDX_EACH(a, form.ndim) {
    uint64_t position = a + 1 < form.ndim ? fdx_peel(&index, &job->axes[a].extent) : index;
    sequence = (int64_t)position;
    if (a == form.token_axis) token = position;
    else offset += (int64_t)position * job->axes[a].stride;
  }
  if (form.token_axis < 0) return job->data + offset;
  if (job->lengths && token >= job->lengths[sequence * job->length_stride]) return 0;
  uint64_t page = token, within = fdx_peel(&page, &job->block_size);
  const uint32_t *entry =
      job->table + sequence * job->table_strides[0] + (int64_t)page * job->table_strides[1];
#ifdef __CUDACC__
  uint32_t id = __ldg(entry);
#else
  uint32_t id = *(const volatile uint32_t *)entry;
#endif
  if (id >= job->num_blocks) return 0;
  offset += id * job->block_stride + (int64_t)within * job->axes[form.token_axis].stride;
  return job->data + offset;
}

#endif
