"""Describing without validating again, where only the addresses differ from an earlier time.

A model has thousands of weights and a few shapes. The validators read the description, and the
dtype, shape, strides, device and alignment of each buffer. Where all of those are the same, so is
their verdict, except that buffers must lie apart. A Pattern holds no array and no address.
"""

cimport cython
from libc.stdint cimport int64_t, uint32_t, uintptr_t
from libc.string cimport memcpy

from fdx.abi.dlpack cimport DLTensor
from fdx.abi.sidecar cimport FDX_FLAG_READ_ONLY, FDXBufferRef, FDXSidecar
from fdx.core.attachment cimport Attachment, amend
from fdx.core.dtypes cimport DType, as_dtype
from fdx.core.filling cimport view_of
from fdx.core.layout cimport DESCRIBED, INLINE_AXES, PADDED, READ_ONLY, on_gpu
from fdx.core.tensor cimport Tensor
from fdx.core.views cimport sub_view
from fdx.formats.binding cimport Binding, Format
from fdx.formats.buffer_views cimport align_data

from fdx.formats.buffer_views import buffer_of

cdef enum:
    MAX_PATTERNS = 1024
    WIDEST_ELEMENT = 8  # No rule asks for more alignment, without an alignment hint.
    FACTS = 8 + 2 * INLINE_AXES  # Room for what geometry_of writes of one buffer.

cdef dict patterns = {}
cdef object UNFIT = object()


@cython.final
cdef class Pattern:
    """A validated description of packed or quantized data, to be given other memory."""

    cdef Tensor apply(self, list sources, const int64_t* shifts, Attachment attached):
        """Buffer i lies in source i as it did at first, or `shifts[i]` bytes further on."""
        cdef Binding binding = twin_of(self.binding)
        cdef Format format = binding.format
        cdef Tensor source, buffer
        cdef DLTensor view
        format.memory = bytearray(self.binding.format.seal)
        cdef FDXSidecar* sidecar = <FDXSidecar*><char*>format.memory
        cdef FDXBufferRef* references = <FDXBufferRef*>(sidecar + 1)
        buffers = []
        for index in range(len(self.outlines)):
            source, view = sources[index], (<Tensor>self.outlines[index]).dl
            view.data = <char*>source.dl.data + self.offsets[index]
            if shifts != NULL:
                view.data = <char*>view.data + shifts[index]
            buffer = sub_view(source, &view, 0)
            buffers.append(buffer)
            format.waits |= buffer.ready is not None and not on_gpu(buffer.dl.device)
            align_data(&view, buffer)
            references[index].data, references[index].byte_offset = view.data, view.byte_offset
            references[index].size_bytes = view.byte_offset + buffer.layout.high
        sidecar.buffers = references
        format.sidecar, format.buffers = sidecar, tuple(buffers)
        format.seal = (<char*>sidecar)[:len(format.memory)]
        cdef Tensor tensor = view_of(buffers[0])
        tensor.layout.traits |= DESCRIBED | (READ_ONLY if format.flags & FDX_FLAG_READ_ONLY else 0)
        tensor.attached = amend(attached, tensor.dl.device)
        tensor.attached.sidecar, tensor.attached.meaning = sidecar, binding
        return tensor


cdef Binding twin_of(Binding model):
    """All of a Binding with no symbols, and of its Format, that does not depend on the memory."""
    kind = type(model)
    cdef Binding binding = <Binding>kind.__new__(kind)
    cdef Format format = Format.__new__(Format), other = model.format
    format.assembly, format.flags, format.tokens = other.assembly, other.flags, other.tokens
    format.dtype, format.transposed, format.ndim = other.dtype, other.transposed, other.ndim
    format.symbol_ids, format.decoder, format.slices = other.symbol_ids, other.decoder, other.slices
    binding.format, binding.logical = format, model.logical
    binding.logical.symbols.bindings = &binding.values[0]
    memcpy(binding.lengths, model.lengths, sizeof(model.lengths))
    return binding


cdef Pattern pattern_of(Tensor described, list sources):
    """None unless the Tensor is packed or quantized, with each buffer a part of its source."""
    if not described.layout.traits & DESCRIBED:
        return None
    cdef Binding binding = <Binding>described.attached.meaning
    cdef Format format = binding.format
    cdef Tensor source, buffer, outline
    cdef int64_t offset
    if format.decoder is None or format.sidecar.extents_count:
        return None
    if not len(format.buffers) == len(sources) <= MAX_BUFFERS:
        return None
    cdef Pattern pattern = Pattern.__new__(Pattern)
    pattern.outlines = []
    for index in range(len(sources)):
        source, buffer = sources[index], format.buffers[index]
        offset = <uintptr_t>buffer.dl.data - <uintptr_t>source.dl.data
        if not buffer.layout.size or not (
            source.layout.low - buffer.layout.low <= offset
            <= source.layout.high - buffer.layout.high
        ):
            return None
        outline = view_of(buffer)
        outline.owner = outline.ready = outline.attached = outline.producer = None
        outline.dl.data, pattern.offsets[index] = NULL, offset
        pattern.outlines.append(outline)
    pattern.binding = twin_of(binding)
    pattern.binding.format.seal = format.seal
    pattern.binding.format.assembly = format.assembly.over(bytearray(format.seal))
    return pattern


def recall(describe, tuple arrays, tuple arguments, dict keywords):
    """describe(*arguments, **keywords), whose first parameters have the names in `arrays`."""
    cdef list given = list(arguments), sources = [], key = [describe]
    cdef Py_ssize_t index
    for index in range(len(arrays)):
        value = given[index] if index < len(given) else keywords.get(arrays[index])
        key.append(value is None)
        if value is not None:  # It is read only once, since it may be a capsule.
            sources.append(buffer_of(value))
            if index < len(given):
                given[index] = sources[-1]
            else:
                keywords[arrays[index]] = sources[-1]
    for index in range(len(arrays), len(given)):
        key.append(key_of(given[index]))
    for name, value in keywords.items():
        if name not in arrays:
            key.append(name)
            key.append(as_dtype(value) if name == "dtype" and value is not None else key_of(value))
    key.append(geometry_of(sources))
    for part in key:
        if part is UNFIT:
            return describe(*given, **keywords)
    frozen = tuple(key)
    cdef Pattern pattern = patterns.get(frozen)
    if pattern is not None:
        return pattern.apply(sources, NULL, None)
    result = describe(*given, **keywords)
    pattern = pattern_of(result, sources)
    if pattern is not None:
        if len(patterns) >= MAX_PATTERNS:
            patterns.clear()
        patterns[frozen] = pattern
    return result


cdef object key_of(value):
    """Something immutable that equals only values with the same meaning, or UNFIT."""
    kind = type(value)
    if value is None or kind is int or kind is str or kind is DType:
        return value
    if isinstance(value, int):  # A bool, or a member of an enum.
        return kind, value
    if kind is float:
        return kind, value.hex()  # 0.0 equals -0.0.
    if not isinstance(value, (tuple, list)):
        return UNFIT
    parts = []
    for item in value:
        parts.append(key_of(item))
        if parts[-1] is UNFIT:
            return UNFIT
    return tuple(parts)


cdef object geometry_of(list sources):
    """What the validators read of the buffers. UNFIT if two may overlap: they must decide."""
    cdef int64_t facts[MAX_BUFFERS * FACTS]
    cdef int64_t* end = facts
    cdef Tensor tensor, other
    cdef uint32_t traits
    if len(sources) > MAX_BUFFERS:
        return UNFIT
    for index in range(len(sources)):
        tensor = sources[index]
        if tensor.dl.ndim > INLINE_AXES:
            return UNFIT
        for earlier in range(index):
            other = sources[earlier]
            if address(tensor, tensor.layout.low) < address(other, other.layout.high) and (
                address(other, other.layout.low) < address(tensor, tensor.layout.high)
            ):
                return UNFIT
        traits = tensor.layout.traits & (READ_ONLY | PADDED)
        end[0], end[1], end[2] = tensor.dl.dtype.code, tensor.dl.dtype.bits, tensor.dl.dtype.lanes
        end[3], end[4] = tensor.dl.device.device_type, tensor.dl.device.device_id
        end[5], end[6], end[7] = traits, address(tensor, 0) % WIDEST_ELEMENT, tensor.dl.ndim
        end += 8
        for axis in range(tensor.dl.ndim):
            end[0], end[1] = tensor.dl.shape[axis], tensor.dl.strides[axis]
            end += 2
    return (<char*>facts)[:(end - facts) * sizeof(int64_t)]


cdef inline uintptr_t address(Tensor tensor, int64_t offset) noexcept:
    return <uintptr_t>tensor.dl.data + offset
