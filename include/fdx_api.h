/* The C API of fdx, for C99 and C++11: one table of functions from a capsule, and nothing to link.
 *
 * Call fdx_import() when your module loads. Every function needs the GIL. On failure it sets a
 * Python exception and returns -1 or NULL.
 */

/* fdx.h also serves code without Python, so through it this header needs Python.h to come first. */
#ifndef FDX_H_
#include <Python.h>

#include "fdx.h"
#endif

#if defined(Py_PYTHON_H) && !defined(FDX_API_H_)
#define FDX_API_H_

#ifdef __cplusplus
extern "C" {
#endif

/* Changes when built extensions would break. Otherwise the table only grows at its end. */
#define FDX_API_VERSION 1u
#define FDX_API_MODULE "fdx.exchange.capi"
#define FDX_API_CAPSULE FDX_API_MODULE ".table"

/* Bits of FDXNeeds.flags. */
#define FDX_NEED_WRITABLE 1u     /* never copied, and no two elements share an address */
#define FDX_NEED_ROW_MAJOR 2u    /* C-contiguous */
#define FDX_NEED_COLUMN_MAJOR 4u /* Fortran-contiguous */
#define FDX_MAY_COPY 8u          /* meet the needs by a copy, where sharing cannot */
#define FDX_NEED_LASTING 16u     /* a view outlasts the call, even if its array is then resized */

#define FDX_ANY_NDIM (-1)

/* What a kernel needs of one argument. Zero means no constraint, except in ndim. */
typedef struct {
  const char *name; /* for error messages; UTF-8 */
  DLDataType dtype;
  int32_t ndim;        /* or FDX_ANY_NDIM */
  int32_t device_type; /* kDLCPU includes pinned memory, and kDLCUDA managed memory */
  uint32_t flags;
  uint32_t alignment; /* of the first element: a power of two, and always at least its own */
} FDXNeeds;

/* One argument of a signature. The fields after needs are those of fdx.Arg, and may be zero. */
typedef struct {
  FDXNeeds needs;           /* with a name of its own */
  const char *shape;        /* such as "m k" or "*batch 3"; a name means one extent in a call */
  const DLDataType *dtypes; /* a set, in place of needs.dtype; an entry of zeros ends it */
  const char *dtype_of;     /* the name of an argument whose dtype this one must have */
  int32_t optional;         /* the array may be None or NULL, and then its view is all zeros */
} FDXArg;

/* An array, held until fdx_release. Edit only the elements, and never copy or move the struct. */
typedef struct {
  DLTensor tensor; /* has strides; on the CPU and CUDA, byte_offset is 0 */
  uint64_t flags;  /* DLPack's READ_ONLY and IS_COPIED; narrow elements are always packed */
  void *stream;    /* on CUDA, the cudaStream_t to work on; NULL elsewhere */
  PyObject *owner; /* private */
  uint64_t is_new; /* private */
  int64_t axes[12]; /* private; shape and strides point here, or else into the owner */
} FDXView;

typedef void (*FDXDeleter)(void *context);

/* The functions below describe the entries. */
typedef struct {
  uint32_t version;
  uint32_t struct_bytes;
  int (*borrow)(PyObject *, const FDXNeeds *, const FDXView *, FDXView *);
  int (*empty)(PyObject *, DLDataType, int32_t, const int64_t *, const FDXView *, FDXView *);
  PyObject *(*to_like)(const FDXView *, PyObject *);
  DLManagedTensorVersioned *(*take)(PyObject *, const FDXNeeds *, void **);
  DLManagedTensorVersioned *(*take_capsule)(PyObject *);
  PyObject *(*give)(DLManagedTensorVersioned *, void *, PyObject *);
  PyObject *(*wrap)(const DLTensor *, uint64_t, FDXDeleter, void *, void *, PyObject *);
  int (*context)(const DLManagedTensorVersioned *, const FDXContext **);
  PyObject *(*signature)(const FDXArg *, int32_t);
  int (*borrow_all)(PyObject *, PyObject *const *, FDXView *const *, int32_t);
} FDXApi;

/* Each source file has its own pointer, so every function below also imports if need be. */
static const FDXApi *fdx_api = NULL;

/* Load the table, or raise ImportError. */
static inline int fdx_import(void) {
  PyObject *module;
  const FDXApi *table;
  if (fdx_api != NULL) return 0;
  module = PyImport_ImportModule(FDX_API_MODULE);
  if (module == NULL) return -1;
  Py_DECREF(module);
  table = (const FDXApi *)PyCapsule_Import(FDX_API_CAPSULE, 0);
  if (table == NULL) return -1;
  if (table->version != FDX_API_VERSION || table->struct_bytes < sizeof(FDXApi)) {
    PyErr_Format(PyExc_ImportError,
                 "this extension was built for version %u of fdx's C API (a table of %zu bytes), "
                 "and the installed fdx has version %u (%u bytes); %s",
                 FDX_API_VERSION, sizeof(FDXApi), table->version, table->struct_bytes,
                 table->version > FDX_API_VERSION ? "rebuild the extension" : "upgrade fdx");
    return -1;
  }
  fdx_api = table;
  return 0;
}

#define FDX_API_READY() (fdx_api != NULL || fdx_import() == 0)

/* Check any Python array against needs, and view it for the length of your call. With beside,
 * the array must be on that view's device, and is ordered on its stream. Both may be NULL. */
static inline int fdx_borrow(PyObject *array, const FDXNeeds *needs, const FDXView *beside,
                             FDXView *out) {
  out->owner = NULL;
  return FDX_API_READY() ? fdx_api->borrow(array, needs, beside, out) : -1;
}

/* A new reference to an fdx.Signature of count arguments. Make it once, when your module loads. */
static inline PyObject *fdx_signature(const FDXArg *args, int32_t count) {
  return FDX_API_READY() ? fdx_api->signature(args, count) : NULL;
}

/* Check arrays against an fdx.Signature and each other, and view each. The views are lasting, and
 * on one device and one stream. Release each of them; after a failure, none holds anything. */
static inline int fdx_borrow_all(PyObject *signature, PyObject *const *arrays,
                                 FDXView *const *views, int32_t count) {
  int32_t position;
  for (position = 0; position < count; position++) views[position]->owner = NULL;
  return FDX_API_READY() ? fdx_api->borrow_all(signature, arrays, views, count) : -1;
}

/* End a view once your work is queued. Harmless after a failure, or on a zeroed view. */
static inline void fdx_release(FDXView *view) { Py_CLEAR(view->owner); }

/* A row-major output, aligned to 256 bytes, from the library and on the device of like. */
static inline int fdx_empty(PyObject *like, DLDataType dtype, int32_t ndim, const int64_t *shape,
                            const FDXView *beside, FDXView *out) {
  out->owner = NULL;
  return FDX_API_READY() ? fdx_api->empty(like, dtype, ndim, shape, beside, out) : -1;
}

/* A view from fdx_empty as an array of like's type, or with NULL as an fdx.Tensor. Call it after
 * the work that fills the view is queued, and release the view afterwards. */
static inline PyObject *fdx_to_like(const FDXView *view, PyObject *like) {
  return FDX_API_READY() ? fdx_api->to_like(view, like) : NULL;
}

/* As fdx_borrow, but for keeps: call the deleter once, from any thread, with or without the GIL.
 * The data is ready on *stream. If stream is NULL, it is ready on the legacy default stream. */
static inline DLManagedTensorVersioned *fdx_take(PyObject *array, const FDXNeeds *needs,
                                                 void **stream) {
  return FDX_API_READY() ? fdx_api->take(array, needs, stream) : NULL;
}

/* Check and consume a versioned capsule, and own its tensor exactly as it was exported. This is
 * the way to the raw bytes and the sidecar of Tensor.export(). A refused capsule stays as it is. */
static inline DLManagedTensorVersioned *fdx_take_capsule(PyObject *capsule) {
  return FDX_API_READY() ? fdx_api->take_capsule(capsule) : NULL;
}

/* Hand over a managed tensor, whose data is ready on stream, as an array like fdx_to_like's.
 * Its deleter runs exactly once, also if this fails. */
static inline PyObject *fdx_give(DLManagedTensorVersioned *managed, void *stream, PyObject *like) {
  if (FDX_API_READY()) return fdx_api->give(managed, stream, like);
  if (managed != NULL && managed->deleter != NULL) managed->deleter(managed);
  return NULL;
}

/* The same for your own allocation. The description is copied, and flags are DLPack's. Unless it
 * is NULL, deleter(context) runs exactly once, with the GIL, on any thread, also if this fails. */
static inline PyObject *fdx_wrap(const DLTensor *tensor, uint64_t flags, FDXDeleter deleter,
                                 void *context, void *stream, PyObject *like) {
  if (FDX_API_READY()) return fdx_api->wrap(tensor, flags, deleter, context, stream, like);
  if (deleter != NULL) deleter(context);
  return NULL;
}

/* The origin and the sidecar, which last until the deleter runs. *out is NULL unless the deleter
 * is fdx's own: no other manager_ctx is ever read. */
static inline int fdx_context(const DLManagedTensorVersioned *managed, const FDXContext **out) {
  *out = NULL;
  return FDX_API_READY() ? fdx_api->context(managed, out) : -1;
}

#ifdef __cplusplus
}
#endif

#endif
