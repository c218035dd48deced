"""A described Tensor: its symbols, its aware export, and the values that blind consumers get."""

cimport cython
from cpython.pycapsule cimport PyCapsule_CheckExact
from libc.stdint cimport int64_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memcmp, memcpy

from fdx.abi.context cimport FDXContext
from fdx.abi.dlpack cimport (
    DLPACK_MAJOR_VERSION, DLDevice, DLManagedTensorVersioned, DLTensor, kDLCPU, kDLCUDA,
)
from fdx.abi.sidecar cimport (
    FDX_EXTENT_RANGE, FDX_FLAG_HAS_DTYPE_EXT, FDX_FLAG_HAS_GATHER, FDX_FLAG_HAS_QUANT,
    FDX_FLAG_IS_BUNDLE, FDX_FLAG_READ_ONLY, FDX_LOGICAL_TRANSPOSED, FDXExtent, FDXLogical,
    FDXSidecar, FDXSymBinding, FDXSymEnv,
)
from fdx.core.attachment cimport Attachment, Meaning, amend, read_origin
from fdx.core.capsules cimport open_capsule
from fdx.core.dtypes cimport DType, element_bytes
from fdx.core.export cimport Export, export_capsule, new_export, own_export
from fdx.core.host cimport allocate_host
from fdx.core.layout cimport (
    COPIED, DESCRIBED, READ_ONLY, SCATTERED, axes_tuple, on_gpu, same_device,
)
from fdx.core.stream cimport LEGACY_STREAM, Stream, legacy_stream
from fdx.core.tensor cimport Tensor, describe, new_tensor, view_of
from fdx.cuda.handover cimport hand_over, hand_to_host
from fdx.cuda.memory cimport allocate_gpu
from fdx.cuda.streams cimport reachable
from fdx.exchange.convert cimport convert, read_stream_argument, start_request
from fdx.exchange.dispatch cimport load_framework
from fdx.exchange.recovery cimport attach
from fdx.formats.decoding cimport Decoder, Pages, convert_strided
from fdx.formats.views cimport align_data, read_base, sub_view
from fdx.frameworks.base cimport (
    ALWAYS, NO_DEVICE, Deferred, Framework, Request, defer, requested_stream,
)

from ctypes import addressof
from math import prod
from operator import index

from fdx import formats
from fdx.errors import BadArgumentError, HiddenMeaningError, MalformedTensorError, type_name
from fdx.exchange.calls import from_dlpack
from fdx.formats import errors, rules, structs
from fdx.formats.assembly import Assembly
from fdx.formats.codes import read_tokens
from fdx.formats.plans import plan_decode
from fdx.formats.sidecar import Sidecar
from fdx.formats.subject import Subject
from fdx.formats.views import base_of, buffer_of, decoded_dtype

cdef enum:
    AXES = 7  # A paged tensor has one more than a sidecar's shapes: its sequences.
    MAX_SYMBOLS = 24  # Four terms on each of six axes.
    UNKNOWN = -1

cdef Framework native = load_framework("fdx")
cdef dict token_masks = {}
cdef object INT128_LIMIT = <object>1 << <object>127


@cython.final
cdef class Format:
    """All that the bindings of one description share.

    Exports point into `assembly`. fdx itself works from private copies, so that a consumer that
    writes to a sidecar cannot move a read.
    """
    cdef object assembly
    cdef const FDXSidecar* sidecar
    cdef bytes seal  # The sidecar and its arrays as they were validated.
    cdef tuple buffers
    cdef uint32_t flags, tokens
    cdef DType dtype
    cdef bint transposed, waits  # waits: a buffer on the host is still being written by a GPU.
    cdef int ndim, live_count
    cdef int live_axes[AXES]
    cdef FDXExtent extents[AXES]
    cdef dict symbol_ids  # From each symbol's name, and from its id.
    cdef Decoder decoder
    cdef Pages pages


@cython.final
cdef class Binding(Meaning):
    """A Format, with values for some of its symbols."""
    cdef Format format
    cdef FDXLogical logical
    cdef FDXSymBinding values[MAX_SYMBOLS]
    cdef uint32_t count
    cdef int64_t lengths[AXES]

    @property
    def shape(self):
        shape = axes_tuple(self.lengths, self.format.ndim)
        return tuple([None if n == UNKNOWN else n for n in shape]) if UNKNOWN in shape else shape

    @property
    def size(self):
        shape = self.shape
        return None if None in shape else prod(shape)

    @property
    def dtype(self):
        return self.format.dtype

    def view(self, Tensor tensor):
        values = {self.values[i].sym_id: self.values[i].value for i in range(self.count)}
        return Sidecar(self.format.assembly, tuple(buffers_now(self.format, tensor)), values)

    def base(self, Tensor tensor):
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
            return without_meaning(sub_view(tensor, &view), tensor)
        if format.pages is not None and not format.live_count:
            shape[format.pages.seq_axis + 1] = (  # A bound: the lengths are read only to gather.
                format.pages.table.dl.shape[1] * format.pages.pool.dl.shape[1]
            )
        view.ndim, view.dtype, view.device = format.ndim, format.dtype.dl, result_device(tensor)
        result = defer(
            &view,
            "the values are stored packed or quantized, and must be decoded" if format.pages is None
            else "the sequences are stored in pages, and must be gathered",
            tensor.decode,
        )
        (<Deferred>result.producer).described = tensor
        return result

    cdef int require_values(self) except -1:
        cdef Format format = self.format
        cdef int i
        if format.flags & FDX_FLAG_IS_BUNDLE:
            raise HiddenMeaningError(
                f"this Tensor is a bundle of {', '.join(format.assembly.slots)}; "
                "take one with Tensor.sidecar.slot(name), or the bytes with Tensor.base"
            )
        for i in range(format.live_count):
            if self.lengths[format.live_axes[i]] == UNKNOWN:
                raise unbound(self, format.live_axes[i])
        return 0

    cdef object compute(self, object described, void* request):
        return self.values_of(<Tensor>described, self.format.dtype, <Request*>request)

    cdef object values_of(self, Tensor tensor, DType dtype, Request* request):
        cdef Format format = self.format
        cdef int64_t shape[AXES]
        cdef Stream stream = work_stream(tensor, request)
        cdef int token_axis
        memcpy(shape, self.lengths, sizeof(shape))
        if format.pages is not None:
            token_axis = format.pages.seq_axis + 1
            shape[token_axis] = format.pages.live_length(shape[token_axis])
        cdef Tensor out = blank(tensor, dtype, format.ndim, shape, format.transposed)
        array = allocate(out, stream, request)
        if out.layout.size:
            # Held until the work is queued: then their guards wait for it.
            held = []  # In a comprehension, Cython 3.3 frees an item twice if the list cannot grow.
            for buffer in (tensor, *format.buffers[1:]):
                held.append(make_ready(buffer, stream))
            if format.pages is None:
                format.decoder.run(out, stream)
            else:
                format.pages.gather(out, stream)
            del held
        return out if array is None else array

    cdef object keep(self, object described, void* pointer):
        cdef Request* request = <Request*>pointer
        cdef Tensor tensor = <Tensor>described, result, first
        if (
            request.copy != ALWAYS and request.device.device_type == NO_DEVICE
            and request.stream == NULL and not (request.unordered or self.format.waits)
        ):
            return tensor
        before = buffers_now(self.format, tensor)
        after = []
        for buffer in before:  # Not a comprehension: see values_of.
            after.append(convert(buffer, request))
        first = after[0]
        for old, new in zip(before, after):
            if (<Tensor>old).dl.data != (<Tensor>new).dl.data or not same_device(
                (<Tensor>old).dl.device, (<Tensor>new).dl.device
            ):
                result = rebuild(self.view(tensor).description(), after)
                result.layout.traits |= first.layout.traits & COPIED
                return result
        result = view_of(tensor)
        result.owner, result.ready = after, first.ready
        return result

    cdef object export(self, object described, object accept, object stream, object copy):
        cdef Tensor tensor = <Tensor>described
        cdef uint32_t offered = token_mask(accept)
        if not offered or self.format.tokens & ~offered:
            return export_aligned(prepare(tensor, stream, copy, False), True)
        if stream is None and copy is None and not (on_gpu(tensor.dl.device) or self.format.waits):
            return export_aligned(tensor, False)
        return export_aligned(prepare(tensor, stream, copy, True), True)

    cdef object bind(self, object described, object values, dict named):
        cdef Tensor tensor = <Tensor>described, result = view_of(tensor)
        cdef Binding fresh = Binding.__new__(Binding)
        cdef Format format = self.format
        cdef int i
        fresh.format, fresh.logical, fresh.count = format, self.logical, self.count
        memcpy(fresh.values, self.values, self.count * sizeof(FDXSymBinding))
        memcpy(fresh.lengths, self.lengths, sizeof(self.lengths))
        if values is not None:
            if not hasattr(values, "items"):
                raise BadArgumentError(f"values is a {type_name(values)}; give a dict of symbols")
            for symbol, value in values.items():
                fresh.set_value(symbol, value)
        for symbol, value in named.items():
            fresh.set_value(symbol, value)
        fresh.logical.symbols = FDXSymEnv(fresh.count, 0, &fresh.values[0])
        for i in range(format.live_count):
            fresh.lengths[format.live_axes[i]] = live_length(
                &format.extents[i], &fresh.logical.symbols
            )
        if type(tensor.owner) is Tensor and tensor.releaser == NULL:
            result.owner = tensor.owner  # Binding in a loop must not grow a chain.
        result.layout.traits &= ~COPIED
        result.attached = amend(tensor.attached, tensor.dl.device)
        result.attached.meaning = fresh
        return result

    cdef int set_value(self, object symbol, object value) except -1:
        """Keep the values sorted by id, as FDXSymEnv demands."""
        cdef FDXSymBinding binding = FDXSymBinding(0, 0, 0)
        cdef uint32_t at = 0, later
        known = self.format.symbol_ids.get(symbol)
        if known is None:
            raise BadArgumentError(
                f"this Tensor has no symbol {symbol!r}; it has {symbol_names(self.format)}"
            )
        binding.sym_id = known
        try:
            binding.value = value if type(value) is int else index(value)
        except OverflowError:
            raise errors.ExtentOutOfRange(
                "V14", f"{symbol} is {value}; a symbol's value lies in [0, 2**64)"
            ) from None
        except TypeError:
            raise BadArgumentError(f"{symbol} is {value!r}; it must be an integer") from None
        while at < self.count and self.values[at].sym_id < binding.sym_id:
            at += 1
        if at == self.count or self.values[at].sym_id != binding.sym_id:
            if self.count == MAX_SYMBOLS:
                raise MalformedTensorError("a consumer has written to this Tensor's symbols")
            for later in range(self.count, at, -1):
                self.values[later] = self.values[later - 1]
            self.count += 1
        self.values[at] = binding
        return 0

    cdef int check_import(self, object tensor, bint same_base, const FDXContext* context) except -1:
        """Bytes that equal the validated ones are valid. Others go through the validators."""
        cdef bytes seal = self.format.seal
        if context.sidecar == self.format.sidecar and context.logical == &self.logical:
            if same_base and memcmp(context.sidecar, <char*>seal, len(seal)) == 0:
                return 0
            rules.validate(subject_at(context, base_of(tensor)))
        raise MalformedTensorError(
            "malformed tensor: its base or its sidecar changed after the export; export it again"
        )


cdef inline const FDXSymBinding* find_value(const FDXSymEnv* symbols, uint32_t symbol) noexcept:
    cdef uint32_t i
    for i in range(symbols.count):
        if symbols.bindings[i].sym_id == symbol:
            return &symbols.bindings[i]
    return NULL


cdef int64_t live_length(const FDXExtent* extent, const FDXSymEnv* symbols) except -2:
    """Rules V17 and V14. The length is UNKNOWN while one of its symbols has no value."""
    cdef const FDXSymBinding* found
    cdef object total, product
    cdef int i
    if extent.kind == FDX_EXTENT_RANGE:
        found = find_value(symbols, extent.sym_id)
        if found == NULL:
            return UNKNOWN
        if extent.min <= found.value <= extent.capacity:
            return found.value
        total = found.value
    else:
        total = extent.affine.c0
        for i in range(extent.affine.term_count):
            found = find_value(symbols, extent.affine.terms[i].sym_id)
            if found == NULL:
                return UNKNOWN
            product = <object>extent.affine.terms[i].coeff * <object>found.value
            total += product
            if total >= INT128_LIMIT or total < 0 and -total > INT128_LIMIT:
                raise errors.AffineOverflow("V17", "the terms of a live length overflow 128 bits")
        if extent.min <= total <= extent.capacity:
            return total
    raise errors.ExtentOutOfRange(
        "V17" if total < 0 or total >> 64 else "V14",
        f"the live length would be {total}; it must lie between {extent.min} and {extent.capacity}",
    )


cdef list symbol_names(Format format):
    names = {symbol: name for name, symbol in format.assembly.symbol_ids.items()}
    return [names.get(symbol, symbol) for symbol in sorted(set(format.symbol_ids.values()))]


cdef object unbound(Binding binding, int axis):
    missing = [
        name for name in symbol_names(binding.format)
        if find_value(&binding.logical.symbols, binding.format.symbol_ids[name]) == NULL
    ]
    return errors.UnboundSymbol(
        "V14", f"the length of axis {axis} is unknown; give {missing} values with Tensor.bind"
    )


def rebuild(description, buffers):
    """The Tensor for a description and its buffers, as Sidecar gives them, validated anew."""
    assembly = Assembly(description, buffers)
    cdef Format format = Format.__new__(Format)
    cdef Binding binding = Binding.__new__(Binding)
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
        format.pages.check_ids()
        if format.pages.lengths is not None:
            format.pages.live_length(UNKNOWN)
        shape = [gather.num_sequences, *gather.logical_shape[:gather.logical_ndim]]
        shape[gather.seq_axis + 1] = UNKNOWN
        extents = [None, *subject.paged_extents]
    elif format.flags & (FDX_FLAG_HAS_DTYPE_EXT | FDX_FLAG_HAS_QUANT):
        format.decoder = Decoder(plan_decode(subject), format.buffers)
        format.transposed = binding.logical.flags & FDX_LOGICAL_TRANSPOSED
        shape = assembly.logical.shape[:binding.logical.ndim]
        if format.transposed:
            shape[-2:] = shape[-1], shape[-2]
    format.ndim = len(shape)
    for axis, length in enumerate(shape):
        binding.lengths[axis] = length
    note_symbols(format, extents)

    tensor.layout.traits &= ~COPIED
    tensor.layout.traits |= DESCRIBED | (READ_ONLY if format.flags & FDX_FLAG_READ_ONLY else 0)
    tensor.attached = amend((<Tensor>format.buffers[0]).attached, tensor.dl.device)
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
            ids.update([term.sym_id for term in terms] or [extent.sym_id])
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


cdef inline DLDevice result_device(Tensor source) noexcept:
    if on_gpu(source.dl.device):
        return DLDevice(kDLCUDA, source.dl.device.device_id)
    return DLDevice(kDLCPU, 0)


cdef inline bint stays_on_gpu(Tensor source, Request* request) noexcept:
    return request != NULL and same_device(request.device, result_device(source))


cdef Stream work_stream(Tensor source, Request* request):
    """None on the host. On a GPU, the consumer's stream, or else the data's own."""
    cdef int device = source.dl.device.device_id
    cdef Stream stream = None
    if not on_gpu(source.dl.device):
        return None
    if stays_on_gpu(source, request):
        stream = requested_stream(request, device)
    return stream or reachable(source.ready) or legacy_stream(device)


cdef inline Tensor make_ready(Tensor buffer, Stream stream):
    return hand_to_host(buffer) if stream is None else hand_over(buffer, stream)


cdef Tensor blank(Tensor source, DType dtype, int ndim, int64_t* shape, bint transposed):
    """A dense result with no memory yet. A transposed one keeps the order of its source."""
    cdef Tensor out = new_tensor(None)
    cdef DLTensor view = DLTensor(<void*>out, result_device(source), ndim, dtype.dl, shape, NULL, 0)
    describe(out, &view, COPIED)
    if transposed and out.layout.size:
        out.dl.strides[ndim - 2], out.dl.strides[ndim - 1] = 1, shape[ndim - 2]
        if shape[ndim - 2] > 1 and shape[ndim - 1] > 1:
            out.layout.traits |= SCATTERED
    return out


cdef object allocate(Tensor out, Stream stream, Request* request):
    """Give `out` memory. Return the consumer's own array, if that is where the memory is."""
    if stream is None:
        allocate_host(out)
        return None
    if stays_on_gpu(out, request):
        out.owner = (<Framework>request.consumer).allocate(out)
    if out.owner is not None:
        return out.owner
    allocate_gpu(out, stream)


def decode(Tensor tensor, dtype):
    cdef DType wanted = None if dtype is None else decoded_dtype(dtype)
    cdef Binding binding
    if not tensor.layout.traits & DESCRIBED and tensor.dl.dtype.bits < 8:
        tensor = describe_subbyte(tensor)
    if tensor.layout.traits & DESCRIBED:
        binding = <Binding>tensor.attached.meaning
        if binding.format.decoder is not None or binding.format.pages is not None:
            binding.require_values()
            return binding.values_of(tensor, wanted or binding.format.dtype, NULL)
        tensor = binding.for_blind(tensor)
    if wanted is None or wanted.row == tensor.layout.row:
        return from_dlpack(tensor, copy=True)
    tensor = buffer_of(tensor)
    if <uintptr_t>tensor.dl.data % element_bytes(tensor.dl.dtype):
        tensor = from_dlpack(tensor, copy=True)
    cdef Stream stream = work_stream(tensor, NULL)
    cdef Tensor out = blank(tensor, wanted, tensor.dl.ndim, tensor.dl.shape, False)
    allocate(out, stream, NULL)
    if out.layout.size:
        convert_strided(out, make_ready(tensor, stream), stream)
    return out


cdef Tensor describe_subbyte(Tensor tensor, object copy=None):
    """FDX has no sub-byte base, so such a tensor travels as described bytes."""
    cdef bint gaps = tensor.layout.traits & SCATTERED
    if gaps and copy is not False:
        tensor = from_dlpack(tensor, copy=True)
    cdef Tensor result = formats.packed(tensor)
    if gaps and copy is not False:
        result.layout.traits |= COPIED
    return result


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


cdef object subject_at(const FDXContext* context, object base):
    logical = structs.FDXLogical()
    if context.logical != NULL:
        logical = structs.FDXLogical.from_address(<uintptr_t>context.logical)
    return Subject(structs.FDXSidecar.from_address(<uintptr_t>context.sidecar), base, logical)


def findings(x, /):
    """The FDX rule that a Tensor or an unconsumed capsule breaks, as a list of ValidationErrors.

    Checks stop at the first failure. The list is empty if there is none, or no sidecar.
    """
    cdef bint legacy
    if not PyCapsule_CheckExact(x):
        if type(x) is not Tensor or not (<Tensor>x).layout.traits & DESCRIBED:
            return []
        x = export_aligned(x, False)
    cdef DLManagedTensorVersioned* managed = <DLManagedTensorVersioned*>open_capsule(x, &legacy)
    if legacy or managed.version.major != DLPACK_MAJOR_VERSION:
        return []
    cdef Export* export = own_export(managed, False)
    if export == NULL or export.context.sidecar == NULL:
        return []
    # The validators let other threads run, and one of them may consume the capsule.
    cdef Tensor owner = <Tensor>export.owner
    cdef FDXContext context = export.context
    try:
        rules.validate(subject_at(&context, read_base(&managed.dl_tensor)))
        if owner.layout.traits & DESCRIBED:
            check_contents(<Binding>owner.attached.meaning)
    except errors.ValidationError as error:
        return [error.with_traceback(None)]
    return []


cdef int check_contents(Binding binding) except -1:
    """The rules that depend on the symbols' values and on what the block table holds now."""
    cdef Pages pages = binding.format.pages
    cdef int i
    for i in range(binding.format.live_count):
        live_length(&binding.format.extents[i], &binding.logical.symbols)
    if pages is not None:
        pages.check_ids()
        pages.live_length(binding.lengths[pages.seq_axis + 1])
    return 0
