"""Tensor.export: a capsule with the sidecar for a consumer that knows it, and values otherwise."""

from libc.stdint cimport uint32_t, uint64_t

from fdx.core.attachment cimport read_origin
from fdx.core.export cimport Export, export_capsule, new_export
from fdx.core.layout cimport COPIED, DESCRIBED, READ_ONLY, on_gpu
from fdx.core.request cimport Request
from fdx.core.stream cimport LEGACY_STREAM
from fdx.core.tensor cimport Tensor
from fdx.exchange.convert cimport convert, read_stream_argument, start_request
from fdx.formats.binding cimport Binding, Format
from fdx.formats.buffer_views cimport align_data
from fdx.formats.decode.values cimport describe_subbyte
from fdx.frameworks.base cimport Framework
from fdx.frameworks.dispatch cimport load_framework

from fdx.formats.codes import read_tokens

cdef Framework native = load_framework("fdx")
cdef dict token_masks = {}


cdef object export_described(Tensor tensor, Format format, accept, stream, copy):
    cdef uint32_t offered = token_mask(accept)
    if not offered or format.tokens & ~offered:
        return export_aligned(prepare(tensor, stream, copy, False), True)
    if stream is None and copy is None and not (on_gpu(tensor.dl.device) or format.waits):
        return export_aligned(tensor, False)
    return export_aligned(prepare(tensor, stream, copy, True), True)


cdef uint32_t token_mask(object accept) except? 0:
    """Reading names, or even masking an IntFlag, would cost as much as several exports."""
    cdef bint lasting = isinstance(accept, (int, str, tuple, frozenset))
    mask = token_masks.get(accept) if lasting else None
    if mask is None:
        mask = int(read_tokens(accept)) & 0xFFFFFFFF
        if lasting and len(token_masks) < 256:
            token_masks[accept] = mask
    return mask


cdef Tensor prepare(Tensor tensor, object stream, object copy, bint keep_meaning):
    """Order and copy as __dlpack__ does, where no stream means the legacy default one."""
    cdef Request request
    start_request(&request, native, copy, None)
    request.keep_meaning = keep_meaning
    if stream is None and on_gpu(tensor.dl.device):
        stream = LEGACY_STREAM
    if stream is not None:
        read_stream_argument(stream, &request)
    return convert(tensor, &request)


cdef object export_aligned(Tensor tensor, bint prepared):
    """Only a Tensor that this very call prepared can be the export's own copy."""
    cdef uint64_t flags = tensor.layout.traits & (READ_ONLY | (COPIED if prepared else 0))
    cdef Export* export = new_export(tensor, &tensor.dl, flags, False)
    align_data(&export.managed.versioned.dl_tensor, tensor)
    if tensor.layout.traits & DESCRIBED:
        export.context.sidecar = tensor.attached.sidecar
        export.context.logical = &(<Binding>tensor.attached.meaning).logical
    capsule = export_capsule(export, False)
    read_origin(tensor.attached, tensor.dl.device, &export.context.origin)
    return capsule


def export_plain(Tensor tensor, accept, stream, copy):
    cdef Tensor described
    cdef bint aware = token_mask(accept)
    if tensor.dl.dtype.bits >= 8:
        return export_aligned(prepare(tensor, stream, copy, False), True)
    described = describe_subbyte(tensor, copy)
    if aware and described.layout.traits & COPIED:
        described = prepare(described, stream, None, True)
        described.layout.traits |= COPIED
        return export_aligned(described, True)
    return described.export(accept=accept, stream=stream, copy=copy)
