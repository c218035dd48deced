/* What fdx carries on manager_ctx, for C99 and C++11. */
#ifndef FDX_H_
#define FDX_H_

#include "dlpack.h"

#ifdef __cplusplus
extern "C" {
#endif

#define FDX_CONTEXT_MAGIC 0x43584446u /* "FDXC" in little-endian memory */

/* Bits of FDXOrigin.flags. */
#define FDX_ORIGIN_HAS_UUID 1u    /* uuid, the compute capability and extensions are filled */
#define FDX_ORIGIN_IS_MIG 2u      /* the UUID names a MIG instance */
#define FDX_ORIGIN_HAS_BACKEND 4u /* an operation table is attached; Python reads it */

/* Bits of FDXOrigin.extensions: what outside code can do on the device. */
#define FDX_EXTENSION_CUBECL_KERNEL 1u
#define FDX_EXTENSION_NATIVE_MODULE 2u
#define FDX_EXTENSION_RUNTIME_COMPILATION 4u
#define FDX_EXTENSION_RAW_STREAM 8u
#define FDX_EXTENSION_SAME_DEVICE_ASYNC_COPY 16u
#define FDX_EXTENSION_PEER_COPY 32u /* never set here: it depends on the pair of devices */

/* Where a tensor's memory came from. It holds no pointer, so its bytes can be stored as they
 * are. Later versions only append fields: check struct_bytes before reading one. */
typedef struct {
  uint32_t struct_bytes;
  uint32_t flags;
  DLDevice device; /* the ordinal means something only in the process that made the record */
  uint8_t uuid[16];
  uint32_t compute_major, compute_minor; /* these determine the device's features */
  uint32_t extensions;
  uint32_t reserved;
} FDXOrigin;

typedef struct FDXSidecar FDXSidecar;

/* manager_ctx of every managed tensor that fdx exports. Read it only if the tensor's deleter is
 * fdx's own, and check the magic after that: any other manager_ctx may point anywhere. */
typedef struct {
  uint32_t magic;
  uint32_t reserved;
  const FDXSidecar *sidecar; /* NULL for a plain tensor */
  FDXOrigin origin;
} FDXContext;

#ifdef __cplusplus
}
#endif

#endif
