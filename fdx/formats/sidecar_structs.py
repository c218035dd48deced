"""The FDX structs in ctypes, through which Python writes and validates a sidecar."""

import ctypes as c


class DLDevice(c.Structure):
    _fields_ = (("device_type", c.c_int32), ("device_id", c.c_int32))


class DLDataType(c.Structure):
    _fields_ = (("code", c.c_uint8), ("bits", c.c_uint8), ("lanes", c.c_uint16))


class FDXDTypeExt(c.Structure):
    _fields_ = (
        ("logical_dtype", c.c_uint16),
        ("bit_width", c.c_uint16),
        ("packing", c.c_uint8),
        ("lanes", c.c_uint8),
        ("sub_byte_bit_order", c.c_uint8),
        ("_pad", c.c_uint8),
        ("reserved", c.c_uint32 * 2),
    )


class FDXQuant(c.Structure):
    _fields_ = (
        ("family", c.c_uint16),
        ("ggml_dtype", c.c_uint16),
        ("block_ndim", c.c_uint8),
        ("_pad0", c.c_uint8 * 3),
        ("block_shape", c.c_uint32 * 4),
        ("block_axes", c.c_int32 * 4),
        ("pack_order", c.c_uint8),
        ("_pad1", c.c_uint8 * 3),
        ("scale_present", c.c_uint8),
        ("scale_dtype", c.c_uint16),
        ("scale_placement", c.c_uint8),
        ("scale_granularity", c.c_uint8),
        ("_pad2", c.c_uint8 * 3),
        ("scale_buffer", c.c_uint32),
        ("zp_present", c.c_uint8),
        ("zp_dtype", c.c_uint16),
        ("_pad3", c.c_uint8),
        ("zp_buffer", c.c_uint32),
        ("scale_pair_act", c.c_uint8),
        ("scale_pair_weight", c.c_uint8),
        ("role", c.c_uint8),
        ("_pad4", c.c_uint8),
        ("reserved", c.c_uint32 * 6),
    )


class FDXAffineTerm(c.Structure):
    _fields_ = (("coeff", c.c_int64), ("sym_id", c.c_uint32), ("_pad", c.c_uint32))


class FDXAffine(c.Structure):
    _fields_ = (
        ("c0", c.c_int64),
        ("term_count", c.c_uint8),
        ("_pad", c.c_uint8 * 7),
        ("terms", FDXAffineTerm * 4),
    )


class FDXExtent(c.Structure):
    _fields_ = (
        ("kind", c.c_uint8),
        ("_pad", c.c_uint8 * 3),
        ("min", c.c_uint64),
        ("capacity", c.c_uint64),
        ("sym_id", c.c_uint32),
        ("sym_scope", c.c_uint8),
        ("_pad2", c.c_uint8 * 3),
        ("cap_kind", c.c_uint8),
        ("_pad3", c.c_uint8 * 3),
        ("_pad4", c.c_uint32),
        ("affine", FDXAffine),
        ("reserved", c.c_uint32 * 2),
    )


class FDXTiling(c.Structure):
    _fields_ = (
        ("alignment_bytes", c.c_uint32),
        ("access_granularity_bits", c.c_uint32),
        ("tile_ndim", c.c_uint8),
        ("_pad", c.c_uint8 * 7),
        ("tile_shape", c.c_uint32 * 4),
        ("reserved", c.c_uint32 * 4),
    )


class FDXResidency(c.Structure):
    _fields_ = (
        ("tier", c.c_uint8),
        ("substrate", c.c_uint8),
        ("backend_id", c.c_uint8),
        ("_pad", c.c_uint8),
        ("device_index", c.c_uint32),
        ("is_mmap_view", c.c_uint8),
        ("_pad2", c.c_uint8 * 7),
        ("reserved", c.c_uint32 * 4),
    )


class FDXStorage(c.Structure):
    _fields_ = (
        ("class_", c.c_uint8),
        ("_pad", c.c_uint8 * 3),
        ("_pad_align", c.c_uint32),
        ("session_id", c.c_uint64),
        ("reserved", c.c_uint32 * 4),
    )


class FDXOutputView(c.Structure):
    _fields_ = (
        ("byte_offset", c.c_uint64),
        ("len_elements", c.c_uint64),
        ("dtype", c.c_uint16),
        ("_pad", c.c_uint8 * 2),
        ("ndim", c.c_uint32),
        ("shape", c.c_uint64 * 6),
        ("strides", c.c_int64 * 6),
        ("name_hash", c.c_uint64),
        ("reserved", c.c_uint32 * 4),
    )


class FDXBlockTable(c.Structure):
    _fields_ = (
        ("table_buffer", c.c_uint32),
        ("id_dtype", c.c_uint16),
        ("_pad0", c.c_uint16),
        ("max_blocks_per_seq", c.c_uint32),
        ("unmapped_sentinel", c.c_uint32),
        ("layout_flags", c.c_uint32),
        ("reserved", c.c_uint32 * 4),
    )


class FDXIndexedResidency(c.Structure):
    _fields_ = (
        ("kind", c.c_uint8),
        ("_pad0", c.c_uint8 * 3),
        ("num_blocks", c.c_uint64),
        ("block_size", c.c_uint64),
        ("pool_buffer", c.c_uint32),
        ("_pad1", c.c_uint32),
        ("physical_ndim", c.c_uint8),
        ("_pad2", c.c_uint8 * 7),
        ("physical_shape", c.c_uint64 * 6),
        ("physical_strides", c.c_int64 * 6),
        ("element_dtype", c.c_uint16),
        ("_pad3", c.c_uint8 * 2),
        ("block_table", FDXBlockTable),
        ("num_sequences", c.c_uint64),
        ("max_seq_capacity", c.c_uint64),
        ("logical_ndim", c.c_uint8),
        ("seq_axis", c.c_uint8),
        ("_pad4", c.c_uint8 * 6),
        ("logical_shape", c.c_uint64 * 6),
        ("logical_extents_count", c.c_uint8),
        ("_pad5", c.c_uint8 * 7),
        ("logical_extents", FDXExtent * 6),
        ("context_lens_buffer", c.c_uint32),
        ("context_len_sym", c.c_uint32),
        ("context_len_scope", c.c_uint8),
        ("_pad6", c.c_uint8 * 3),
        ("reserved", c.c_uint32 * 6),
    )


class FDXBufferRef(c.Structure):
    _fields_ = (
        ("role", c.c_uint8),
        ("_pad", c.c_uint8 * 1),
        ("dtype", c.c_uint16),
        ("_pad2", c.c_uint32),
        ("data", c.c_void_p),
        ("device", DLDevice),
        ("byte_offset", c.c_uint64),
        ("size_bytes", c.c_uint64),
        ("ndim", c.c_uint32),
        ("_pad3", c.c_uint32),
        ("shape", c.c_uint64 * 6),
        ("strides", c.c_int64 * 6),
        ("reserved", c.c_uint32 * 4),
    )


class FDXSymBinding(c.Structure):
    _fields_ = (("sym_id", c.c_uint32), ("_pad", c.c_uint32), ("value", c.c_uint64))


class FDXSymEnv(c.Structure):
    _fields_ = (("count", c.c_uint32), ("_pad", c.c_uint32), ("bindings", c.POINTER(FDXSymBinding)))


class FDXSidecar(c.Structure):
    _fields_ = (
        ("magic", c.c_uint32),
        ("version", c.c_uint32),
        ("struct_bytes", c.c_uint32),
        ("flags", c.c_uint32),
        ("dtype_ext", FDXDTypeExt),
        ("quant", FDXQuant),
        ("extents_count", c.c_uint32),
        ("_pad0", c.c_uint32),
        ("extents", c.POINTER(FDXExtent)),
        ("tiling", FDXTiling),
        ("residency", FDXResidency),
        ("storage", FDXStorage),
        ("buffers_count", c.c_uint32),
        ("_pad1", c.c_uint32),
        ("buffers", c.POINTER(FDXBufferRef)),
        ("views_count", c.c_uint32),
        ("_pad2", c.c_uint32),
        ("views", c.POINTER(FDXOutputView)),
        ("gather", FDXIndexedResidency),
        ("reserved", c.c_uint64 * 2),
    )


class FDXLogical(c.Structure):
    _fields_ = (
        ("struct_bytes", c.c_uint32),
        ("flags", c.c_uint32),
        ("dtype", DLDataType),
        ("ndim", c.c_uint32),
        ("shape", c.c_uint64 * 6),
        ("symbols", FDXSymEnv),
        ("slot_names", c.POINTER(c.c_char_p)),
        ("codebook", c.c_float * 16),
    )
