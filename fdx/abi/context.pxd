from libc.stdint cimport uint8_t, uint32_t

from fdx.abi.dlpack cimport DLDevice
from fdx.abi.sidecar cimport FDXLogical, FDXSidecar


cdef extern from "fdx.h":
    enum:
        FDX_CONTEXT_MAGIC
        FDX_ORIGIN_HAS_UUID
        FDX_ORIGIN_IS_MIG
        FDX_ORIGIN_HAS_BACKEND
        FDX_EXTENSION_CUBECL_KERNEL
        FDX_EXTENSION_NATIVE_MODULE
        FDX_EXTENSION_RUNTIME_COMPILATION
        FDX_EXTENSION_RAW_STREAM
        FDX_EXTENSION_SAME_DEVICE_ASYNC_COPY
        FDX_EXTENSION_PEER_COPY

    ctypedef struct FDXOrigin:
        uint32_t struct_bytes
        uint32_t flags
        DLDevice device
        uint8_t uuid[16]
        uint32_t compute_major
        uint32_t compute_minor
        uint32_t extensions
        uint32_t reserved

    ctypedef struct FDXContext:
        uint32_t magic
        uint32_t reserved
        const FDXSidecar* sidecar
        FDXOrigin origin
        const FDXLogical* logical
