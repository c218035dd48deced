/* The DLPack 1.3 ABI, for C99 and C++11.
 *
 * The include guard is the upstream header's on purpose: a file may include both, and the first
 * one supplies the definitions. This one also has the codes that 1.4 added, so it can stand in
 * for any upstream header up to 1.4. Include a later one first.
 */
#ifndef DLPACK_DLPACK_H_
#define DLPACK_DLPACK_H_

#include <stddef.h>
#include <stdint.h>

/* A new major version changes the layout. A new minor version only adds codes. */
#define DLPACK_MAJOR_VERSION 1
#define DLPACK_MINOR_VERSION 3

/* Nobody may write to the elements. */
#define DLPACK_FLAG_BITMASK_READ_ONLY (1UL << 0)
/* The producer copied for this export, so the consumer is the only user of the memory. */
#define DLPACK_FLAG_BITMASK_IS_COPIED (1UL << 1)
/* Elements narrower than a byte take a byte each. Otherwise they are packed, low bits first. */
#define DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED (1UL << 2)

#if !defined(_WIN32)
#define DLPACK_DLL
#elif defined(DLPACK_EXPORTS)
#define DLPACK_DLL __declspec(dllexport)
#else
#define DLPACK_DLL __declspec(dllimport)
#endif

#ifndef __cplusplus
#define DLPACK_EXTERN_C
#else
#define DLPACK_EXTERN_C extern "C"
extern "C" {
#endif

typedef struct {
  uint32_t major, minor;
} DLPackVersion;

typedef enum
#ifdef __cplusplus
    : int32_t
#endif
{
  kDLCPU = 1,
  kDLCUDA = 2,
  kDLCUDAHost = 3, /* page-locked host memory */
  kDLOpenCL = 4,
  kDLVulkan = 7,
  kDLMetal = 8,
  kDLVPI = 9,
  kDLROCM = 10,
  kDLROCMHost = 11,
  kDLExtDev = 12,      /* for experiments; producer and consumer agree on the meaning */
  kDLCUDAManaged = 13, /* migrates between the host and the GPU */
  kDLOneAPI = 14,
  kDLWebGPU = 15,
  kDLHexagon = 16,
  kDLMAIA = 17,
  kDLTrn = 18,
  kDLTPU = 19,     /* since 1.4 */
  kDLTPUHost = 20, /* since 1.4 */
  kDLAscend = 21,  /* since 1.4 */
} DLDeviceType;

typedef struct {
  DLDeviceType device_type;
  int32_t device_id; /* an ordinal within this process; 0 for host memory */
} DLDevice;

typedef enum {
  kDLInt = 0,
  kDLUInt = 1,
  kDLFloat = 2,
  kDLOpaqueHandle = 3,
  kDLBfloat = 4,
  kDLComplex = 5, /* bits counts both parts */
  kDLBool = 6,
  /* From here on the name fixes bits: 8, 6 or 4. */
  kDLFloat8_e3m4 = 7,
  kDLFloat8_e4m3 = 8,
  kDLFloat8_e4m3b11fnuz = 9,
  kDLFloat8_e4m3fn = 10,
  kDLFloat8_e4m3fnuz = 11,
  kDLFloat8_e5m2 = 12,
  kDLFloat8_e5m2fnuz = 13,
  kDLFloat8_e8m0fnu = 14,
  kDLFloat6_e2m3fn = 15,
  kDLFloat6_e3m2fn = 16,
  kDLFloat4_e2m1fn = 17,
  kDLBcomplex = 18, /* two bfloat16; since 1.4 */
} DLDataTypeCode;

/* Elements are in the machine's byte order. */
typedef struct {
  uint8_t code;   /* a DLDataTypeCode */
  uint8_t bits;   /* of one lane */
  uint16_t lanes; /* 1 for a scalar */
} DLDataType;

/* A view of memory. It owns nothing. */
typedef struct {
  void *data; /* an address or a handle, by device; NULL when there are no elements */
  DLDevice device;
  int32_t ndim;
  DLDataType dtype;
  int64_t *shape;       /* ndim extents */
  int64_t *strides;     /* ndim steps in elements; before 1.2, NULL stood for row-major */
  uint64_t byte_offset; /* from data to the first element */
} DLTensor;

/* The form from before 1.0, in a capsule named "dltensor". It has no version and no flags. */
typedef struct DLManagedTensor {
  DLTensor dl_tensor;
  void *manager_ctx;
  void (*deleter)(struct DLManagedTensor *self);
} DLManagedTensor;

/* A view with its owner, in a capsule named "dltensor_versioned". Whoever takes it calls the
 * deleter once, unless that is NULL. On a foreign major version, do only that. */
typedef struct DLManagedTensorVersioned {
  DLPackVersion version;
  void *manager_ctx; /* the producer's own */
  void (*deleter)(struct DLManagedTensorVersioned *self);
  uint64_t flags;
  DLTensor dl_tensor;
} DLManagedTensorVersioned;

/* The exchange table. Each function returns 0 on success. On failure it returns another value
 * and sets a Python exception, except the allocator, which calls SetError once instead. */

/* Allocate a tensor with the dtype, shape and device of prototype. */
typedef int (*DLPackManagedTensorAllocator)(
    DLTensor *prototype, DLManagedTensorVersioned **out, void *error_ctx,
    void (*SetError)(void *error_ctx, const char *kind, const char *message));

/* Export an object of the table's type. The caller owns *out. */
typedef int (*DLPackManagedTensorFromPyObjectNoSync)(void *py_object,
                                                     DLManagedTensorVersioned **out);

/* Take over tensor, and give a new reference to an object of the table's type. */
typedef int (*DLPackManagedTensorToPyObjectNoSync)(DLManagedTensorVersioned *tensor,
                                                   void **out_py_object);

/* Describe an object without owning it. *out is good until control returns to Python. */
typedef int (*DLPackDLTensorFromPyObjectNoSync)(void *py_object, DLTensor *out);

/* Name the stream on which to work with the library's tensors on that device. */
typedef int (*DLPackCurrentWorkStream)(DLDeviceType device_type, int32_t device_id,
                                       void **out_current_stream);

/* The same in every version, so that a reader can walk back to a table that it knows. */
typedef struct DLPackExchangeAPIHeader {
  DLPackVersion version;
  struct DLPackExchangeAPIHeader *prev_api;
} DLPackExchangeAPIHeader;

/* Found on a Python type as __dlpack_c_exchange_api__, in a capsule named
 * "dlpack_exchange_api". It lives as long as the process. */
typedef struct DLPackExchangeAPI {
  DLPackExchangeAPIHeader header;
  DLPackManagedTensorAllocator managed_tensor_allocator;
  DLPackManagedTensorFromPyObjectNoSync managed_tensor_from_py_object_no_sync;
  DLPackManagedTensorToPyObjectNoSync managed_tensor_to_py_object_no_sync;
  DLPackDLTensorFromPyObjectNoSync dltensor_from_py_object_no_sync; /* alone may be NULL */
  DLPackCurrentWorkStream current_work_stream;
} DLPackExchangeAPI;

#ifdef __cplusplus
}
#endif

#endif
