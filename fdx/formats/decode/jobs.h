/* What a decode or a gather must do, and how an element finds its scale or its page. */
#ifndef FDX_JOBS_H_
#define FDX_JOBS_H_

#include "arithmetic.h"

#define FDX_JOB_AXES 8

/* Division by a multiplication, exact below 2^63. */
typedef struct {
  uint64_t value, magic, shift;
} FDXDivisor;

FDX_INLINE uint64_t fdx_divide(uint64_t n, const FDXDivisor *by) {
  return (fdx_high_product(n, by->magic) + n) >> by->shift;
}

/* Take the innermost axis off a flat index, and return the position along it. */
FDX_INLINE uint64_t fdx_peel(uint64_t *index, const FDXDivisor *extent) {
  uint64_t whole = *index;
  *index = fdx_divide(whole, extent);
  return whole - *index * extent->value;
}

typedef struct {
  FDXDivisor extent, block;
  int64_t scale_stride, zero_stride;
} FDXScaledAxis;

/* What the code branches on. A GPU kernel is compiled for one set of values. */
typedef struct {
  int kind, bits, high_first, scale_kind, zero_kind;
  int ndim;
  int stepping; /* neighbouring elements have neighbouring scales */
  int out_kind;
} FDXDecodeForm;

typedef struct {
  FDXDecodeForm form;
  const uint8_t *data;
  const void *scales, *zeros;
  char *out;
  int64_t count;
  FDXScaledAxis axes[FDX_JOB_AXES]; /* innermost first */
  float table[16];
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
      uint64_t in_row = axis->extent.value - position, in_block = axis->block.value - within;
      place.run = form.stepping || in_row < in_block ? in_row : in_block;
    }
  }
  return place;
}

/* value = (stored - zero point) * scale. `spare` has room for n floats. */
FDX_INLINE void fdx_apply_scale(const FDXDecode *job, FDXDecodeForm form, FDXPlace place, int n,
                                float *__restrict v, float *__restrict spare) {
  int count = form.stepping ? n : 1;
  if (form.zero_kind) {
    fdx_load(form.zero_kind, job->zeros, place.zero, count, spare);
    FDX_EACH(j, n) v[j] -= spare[form.stepping ? j : 0];
  }
  fdx_load(form.scale_kind, job->scales, place.scale, count, spare);
  FDX_EACH(j, n) v[j] *= spare[form.stepping ? j : 0];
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
