"""A described Tensor: how it is put together, and what each kind of consumer sees of it."""

cimport cython
from libc.stdint cimport int64_t, uint32_t, uintptr_t
from libc.string cimport memcpy

from fdx.abi.context cimport FDXContext
from fdx.abi.dlpack cimport DLTensor
from fdx.abi.sidecar cimport (
    FDX_FLAG_HAS_DTYPE_EXT, FDX_FLAG_HAS_GATHER, FDX_FLAG_HAS_QUANT, FDX_FLAG_READ_ONLY,
    FDX_LOGICAL_TRANSPOSED, FDXExtent, FDXLogical, FDXSidecar,
)
from fdx.core.attachment cimport Attachment, amend
from fdx.core.filling cimport view_of
from fdx.core.layout cimport COPIED, DESCRIBED, READ_ONLY, on_gpu, same_device
from fdx.core.request cimport ALWAYS, NO_DEVICE, Request
from fdx.core.tensor cimport Tensor
from fdx.core.views cimport sub_view
from fdx.exchange.convert cimport convert
from fdx.exchange.recovery cimport attach
from fdx.formats.aware_export cimport export_described
from fdx.formats.binding cimport AXES, UNKNOWN, Binding, Format
from fdx.formats.decode.decoding cimport Decoder, Pages
from fdx.formats.decode.values cimport result_device, swap_last_strides, values_of
from fdx.formats.validate.rechecks cimport check_unchanged
from fdx.frameworks.base cimport defer

from ctypes import addressof

from fdx.formats.describe import placement
from fdx.formats.describe.assembly import Assembly
from fdx.formats.errors import BufferRefOutOfRange, Misaligned
from fdx.formats.decode.plans import plan_decode
from fdx.formats.sidecar import Sidecar


@cython.final
cdef class Described(Binding):
    cdef object sidecar(self, object tensor):
        cdef uint32_t i
        values = {}
        for i in range(self.count):
            values[self.values[i].sym_id] = self.values[i].value
        assembly = self.format.assembly
        if self.format.memory is not None:
            assembly = assembly.over(self.format.memory)
        return Sidecar(assembly, tuple(buffers_now(self.format, tensor)), values)

    cdef object base(self, object described):
        cdef Tensor tensor = <Tensor>described
        # The stand-in is listed for as long as somebody holds the base, and no longer.
        return without_meaning(view_of(attach(tensor, tensor.attached)), tensor)

    cdef object for_blind(self, object described):
        cdef Tensor tensor = <Tensor>described, result
        cdef Format format = self.format
        cdef DLTensor view = tensor.dl
        cdef int64_t shape[AXES]
        self.require_values()
        memcpy(shape, self.lengths, sizeof(shape))
        view.shape = shape
        if format.decoder is None and format.pages is None:
            return without_meaning(sub_view(tensor, &view, 0), tensor)
        if format.pages is not None and not format.live_count:
            shape[format.pages.seq_axis + 1] = (  # A bound: the lengths are read only to gather.
                format.pages.table.dl.shape[1] * format.pages.pool.dl.shape[1]
            )
        view.ndim, view.dtype, view.device = format.ndim, format.dtype.dl, result_device(tensor)
        result = defer(
            &view,
            "the values are stored packed or quantized, and must be decoded" if format.pages is None
            else "the sequences are stored in pages, and must be gathered",
            None,
        )
        result.deferred.described = tensor
        if format.transposed:
            swap_last_strides(result)
        return result

    cdef object compute(self, object described, Request* request):
        return values_of(self, <Tensor>described, self.format.dtype, request)

    cdef object keep(self, object described, Request* request):
        cdef Tensor tensor = <Tensor>described, result, first
        if (
            request.copy != ALWAYS and request.device.device_type == NO_DEVICE
            and request.stream == NULL and not (request.unordered or self.format.waits)
        ):
            return tensor
        before = buffers_now(self.format, tensor)
        after = []
        for buffer in before:
            after.append(convert(buffer, request))
        first = after[0]
        for old, new in zip(before, after):
            if (<Tensor>old).dl.data != (<Tensor>new).dl.data or not same_device(
                (<Tensor>old).dl.device, (<Tensor>new).dl.device
            ):
                result = restore(self.sidecar(tensor).description(), after, True)
                result.layout.traits |= first.layout.traits & COPIED
                return result
        result = view_of(tensor)
        result.owner, result.ready = after, first.ready
        return result

    cdef object export(self, object described, object accept, object stream, object copy):
        return export_described(<Tensor>described, self.format, accept, stream, copy)

    cdef int check_import(self, object tensor, bint same_base, const FDXContext* context) except -1:
        return check_unchanged(self, tensor, same_base, context)


def rebuild(description, buffers):
    """Make a described Tensor from the plain form of its sidecar, and validate it again.

    Args:
        description: What `Sidecar.description` gave.
        buffers: The arrays of `Sidecar.arrays`, or copies of them, in the same order.

    Returns:
        A `fdx.Tensor` over those buffers.

    Raises:
        ValidationError: The description breaks a rule of FDX, or does not fit the buffers.

    Examples:
        >>> sidecar = fdx.formats.affine(np.int8([2, 4]), np.float32([0.5])).sidecar
        >>> fdx.formats.rebuild(sidecar.description(), sidecar.arrays).tolist()
        [1.0, 2.0]
    """
    return check_pages(assemble(Assembly(description, buffers), None), True)


cpdef Tensor check_pages(Tensor tensor, bint unused_too):
    """Check the block table of a described Tensor, if it has one, and return the Tensor."""
    cdef Pages pages = (<Binding>tensor.attached.meaning).format.pages
    if pages is not None and unused_too:
        pages.check_ids()
    if pages is not None and pages.lengths is not None:
        pages.live_length(UNKNOWN)
    return tensor


def restore(description, buffers, bint may_copy):
    """rebuild() for the buffers of a Tensor that was valid, or for copies of them.

    A block table changes in use, and stale ids past a sequence's end come along.
    """
    description = placement.follow_pool(description, buffers[0])
    try:
        assembly = Assembly(description, buffers)
    except (BufferRefOutOfRange, Misaligned):
        if not may_copy:
            raise
        assembly = Assembly(description, placement.aligned_copies(description, buffers))
    return check_pages(assemble(assembly, (<Tensor>buffers[0]).attached), False)


cdef Tensor assemble(object assembly, Attachment attached):
    cdef Format format = Format.__new__(Format)
    cdef Binding binding = Described.__new__(Described)
    cdef Tensor tensor = view_of(assembly.base), buffer
    subject = assembly.subject
    format.assembly, format.buffers, format.dtype = assembly, assembly.buffers, assembly.dtype
    format.sidecar = <const FDXSidecar*><uintptr_t>addressof(assembly.memory)
    format.seal, format.flags = bytes(assembly.memory), format.sidecar.flags
    format.tokens = assembly.tokens
    binding.format = format
    binding.logical = (<FDXLogical*><uintptr_t>addressof(assembly.logical))[0]
    for buffer in format.buffers:
        format.waits |= buffer.ready is not None and not on_gpu(buffer.dl.device)

    shape, extents = list(subject.base_shape), subject.extents
    if format.flags & FDX_FLAG_HAS_GATHER:
        gather = assembly.sidecar.gather
        format.pages = Pages(gather, format.buffers)
        shape = [gather.num_sequences, *gather.logical_shape[:gather.logical_ndim]]
        shape[gather.seq_axis + 1] = UNKNOWN
        extents = [None, *subject.paged_extents]
    elif format.flags & (FDX_FLAG_HAS_DTYPE_EXT | FDX_FLAG_HAS_QUANT):
        format.transposed = binding.logical.flags & FDX_LOGICAL_TRANSPOSED
        shape = assembly.logical.shape[:binding.logical.ndim]
        if format.transposed:
            shape[-2:] = shape[-1], shape[-2]
        format.decoder, format.slices = Decoder(plan_decode(subject), shape, format.transposed), {}
    format.ndim = len(shape)
    for axis, length in enumerate(shape):
        binding.lengths[axis] = length
    note_symbols(format, extents)

    tensor.layout.traits &= ~COPIED
    tensor.layout.traits |= DESCRIBED | (READ_ONLY if format.flags & FDX_FLAG_READ_ONLY else 0)
    tensor.attached = amend(attached or (<Tensor>format.buffers[0]).attached, tensor.dl.device)
    tensor.attached.sidecar = format.sidecar
    return binding.bind(tensor, assembly.values, {})


cdef int note_symbols(Format format, list extents) except -1:
    ids = set()
    for axis, extent in enumerate(extents):
        if extent is not None and extent.kind:
            format.live_axes[format.live_count] = axis
            format.extents[format.live_count] = (<FDXExtent*><uintptr_t>addressof(extent))[0]
            format.live_count += 1
            terms = extent.affine.terms[:extent.affine.term_count]
            ids |= {term.sym_id for term in terms} or {extent.sym_id}
    format.symbol_ids = {symbol: symbol for symbol in ids}
    for name, symbol in format.assembly.symbol_ids.items():
        if symbol in ids:
            format.symbol_ids[name] = symbol
    return 0


cdef Tensor without_meaning(Tensor view, Tensor described):
    cdef Attachment attached = None
    if described.attached.backend is not None:
        attached = amend(described.attached, described.dl.device)
        attached.meaning, attached.sidecar = None, NULL
    view.attached = attached
    view.layout.traits &= ~(DESCRIBED | COPIED)
    return view


cdef list buffers_now(Format format, Tensor tensor):
    """The first buffer is the Tensor's own memory, which may have changed streams since."""
    cdef Tensor first = view_of(format.buffers[0])
    first.owner, first.ready = tensor, tensor.ready
    return [first, *format.buffers[1:]]
