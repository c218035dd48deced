"""Tensor: one checked description of memory, and whatever keeps that memory alive."""

cimport cython
from cpython.buffer cimport (
    PyBUF_ANY_CONTIGUOUS, PyBUF_C_CONTIGUOUS, PyBUF_F_CONTIGUOUS, PyBUF_FORMAT, PyBUF_ND,
    PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_IsContiguous,
)
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_DECREF, Py_INCREF, PyObject
from libc.stdint cimport int64_t, uint32_t, uint64_t, uintptr_t

from fdx.abi.dlpack cimport DLDevice, DLDeviceType, DLTensor, kDLCPU
from fdx.core.attachment cimport read_origin
from fdx.core.dtypes cimport DType, dtype_at, dtype_of, element_bytes
from fdx.core.export cimport Export, drop_export, export_capsule, new_export
from fdx.core.layout cimport (
    BYTE_STRIDES, COPIED, DEFERRED, DESCRIBED, LENT, LISTED, PADDED, READ_ONLY, SWAPPED, axes_tuple,
    explain_faults, fill_row_major, inspect_layout, is_addressable, on_gpu, on_host, same_device,
)
from fdx.core.portable cimport FREE_THREADED, mul_overflows, reference_count
from fdx.core.release cimport drop_reference, release

from fdx.core import services
from fdx.core.device import Device, as_device
from fdx.errors import (
    BadArgumentError, ExchangeError, HiddenMeaningError, MalformedTensorError,
    UnsupportedDeviceError, UnsupportedDTypeError,
)


@cython.final
@cython.freelist(16)
cdef class Tensor:
    """An immutable, checked view of an array. fdx.from_dlpack makes one."""

    def __dealloc__(self):
        if self.dl.shape != self.axes:
            PyMem_Free(self.dl.shape)
        if self.releaser != NULL:
            release(self.releaser, self.resource)
        cdef void* owner = <void*>self.owner
        if reference_count(<PyObject*>owner) == 1:
            Py_INCREF(self.owner)
            self.owner = None
            release(drop_reference, owner)

    @property
    def shape(self):
        """With a sidecar, the shape of the values, and None for a length not yet known."""
        if self.layout.traits & DESCRIBED:
            return self.attached.meaning.shape
        return axes_tuple(self.dl.shape, self.dl.ndim)

    @property
    def strides(self):
        """The step along each axis, in elements."""
        self = in_place(self, "strides")
        return axes_tuple(self.dl.strides, self.dl.ndim)

    @property
    def ndim(self):
        return len(self.shape) if self.layout.traits & DESCRIBED else self.dl.ndim

    @property
    def size(self):
        return self.attached.meaning.size if self.layout.traits & DESCRIBED else self.layout.size

    @property
    def nbytes(self):
        """The bytes that the elements take, without the gaps between them."""
        return byte_count(self)

    @property
    def dtype(self):
        if self.layout.traits & DESCRIBED:
            return self.attached.meaning.dtype
        return dtype_of(self.dl.dtype)

    @property
    def device(self):
        return device_object(self.dl.device)

    @property
    def data_ptr(self):
        """The address of the first element."""
        self = in_place(self, "data_ptr")
        return <uintptr_t>self.dl.data + self.dl.byte_offset

    @property
    def readonly(self):
        return self.layout.traits & READ_ONLY != 0

    @property
    def is_copied(self):
        """Whether the call that made this Tensor copied the data."""
        return self.layout.traits & COPIED != 0

    @property
    def stream(self):
        """The CUDA stream on which the data is ready; None on the host, or if unknown."""
        return None if self.ready is None else self.ready.handle

    @property
    def origin(self):
        """The identity and the capabilities of the device that the memory came from."""
        return services.provider.origin(self)

    def with_backend(self, backend):
        """A Tensor for the same memory whose exports carry this operation table."""
        return services.provider.attach_backend(self, backend)

    @property
    def sidecar(self):
        """The FDX description, or None for a plain tensor."""
        return self.attached.meaning.view(self) if self.layout.traits & DESCRIBED else None

    @property
    def base(self):
        """The memory as it is stored, without its sidecar. fdx.recover gets that back."""
        return self.attached.meaning.base(self) if self.layout.traits & DESCRIBED else self

    def export(self, *, accept, stream=None, copy=None):
        """A versioned capsule for a consumer that understands the FDX tokens in `accept`.

        If the sidecar needs a token that is missing, the capsule holds plain values instead.
        """
        if self.layout.traits & DESCRIBED:
            return self.attached.meaning.export(self, accept, stream, copy)
        return services.formats().export_plain(self, accept, stream, copy)

    def decode(self, dtype=None):
        """The values in new memory on the same device, as float32, float16 or bfloat16."""
        return services.formats().decode(self, dtype)

    def bind(self, values=None, /, **named):
        """A Tensor for the same memory, with values for symbols given by name or in a mapping."""
        if not self.layout.traits & DESCRIBED:
            raise BadArgumentError("this Tensor has no symbols; see fdx.formats.symbolic")
        return self.attached.meaning.bind(self, values, named)

    def __repr__(self):
        if self.layout.traits & DESCRIBED:
            return (
                f"fdx.Tensor(shape={self.shape}, dtype={self.dtype}, device={self.device}, "
                f"sidecar={self.sidecar})"
            )
        notes = "" if self.ready is None else f", stream={self.ready.handle:#x}"
        notes += ", readonly=True" * self.readonly + ", is_copied=True" * self.is_copied
        return (
            f"fdx.Tensor(shape={self.shape}, dtype={self.dtype}, device={self.device}, "
            f"strides={self.strides}, data_ptr={self.data_ptr:#x}{notes})"
        )

    def __reduce_ex__(self, protocol):
        return services.storage().reduce(self, protocol)

    def __copy__(self):
        return self  # It is an immutable view.

    def __deepcopy__(self, _memo):
        return services.storage().deep_copy(self)

    def __dlpack_device__(self):
        return <int>self.dl.device.device_type, self.dl.device.device_id

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        """Export a capsule, as the array API standard describes."""
        cdef bint legacy = max_version is None or major_version(max_version) < 1
        cdef Tensor prepared
        if (
            self.dl.device.device_type == kDLCPU
            and stream is None and dl_device is None and (copy is None or copy is False)
            and not self.layout.traits & (DESCRIBED | (READ_ONLY | PADDED if legacy else 0))
        ):
            return export_capsule(export_tensor(self, 0, legacy), legacy)
        prepared = services.provider.prepare_export(self, legacy, dl_device, copy, stream)
        return export_capsule(
            export_tensor(prepared, prepared.layout.traits & COPIED, legacy), legacy
        )

    def __array__(self, dtype=None, copy=None):
        """NumPy comes here for what the buffer protocol cannot carry."""
        return services.provider.to_numpy(self, dtype, copy)

    @property
    def __cuda_array_interface__(self):
        if not on_gpu(self.dl.device):
            raise AttributeError(f"a Tensor on {self.device} has no __cuda_array_interface__")
        self = in_place(self, "the CUDA array interface")
        cdef DType dtype = buffer_dtype(self, "the CUDA array interface")
        return {
            "version": 3,
            "shape": self.shape,
            "strides": axes_tuple(self.dl.strides, self.dl.ndim, element_bytes(self.dl.dtype)),
            "typestr": dtype.cached_numpy.str,
            "data": (self.data_ptr if self.layout.size else 0, self.readonly),
            "stream": services.provider.interface_stream(self),
        }

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        self = in_place(self, "the buffer protocol")
        cdef int axis, ndim = self.dl.ndim
        if not on_host(self.dl.device):
            raise UnsupportedDeviceError(
                f"the buffer protocol needs host memory, not {self.device}; use fdx.to_numpy"
            )
        cdef DType dtype = buffer_dtype(self, "the buffer protocol")
        if flags & PyBUF_WRITABLE and self.readonly:
            raise ExchangeError("this Tensor is read-only; use fdx.from_dlpack(x, copy=True)")
        cdef Py_ssize_t* strides = <Py_ssize_t*>PyMem_Malloc(ndim * sizeof(Py_ssize_t))
        if strides == NULL:
            raise MemoryError()
        buffer.buf = self.dl.data
        buffer.len = byte_count(self)
        buffer.itemsize = element_bytes(self.dl.dtype)
        buffer.readonly = self.readonly
        buffer.format = <char*>dtype.buffer_format if flags & PyBUF_FORMAT else NULL
        buffer.ndim = ndim
        buffer.shape = <Py_ssize_t*>self.dl.shape
        buffer.strides = buffer.internal = strides
        buffer.suboffsets = NULL
        for axis in range(ndim):
            strides[axis] = self.dl.strides[axis] * buffer.itemsize
        if not fit_request(buffer, flags):
            PyMem_Free(strides)
            raise ExchangeError(
                f"a contiguous buffer was requested, and the strides are {self.strides}; "
                "use numpy.ascontiguousarray"
            )
        buffer.obj = self

    def __releasebuffer__(self, Py_buffer* buffer):
        PyMem_Free(buffer.internal)


cdef extern from *:
    """
    #define fdx_forget_vectorcall(kind) (((PyTypeObject *)(kind))->tp_vectorcall = NULL)
    """
    void forget_vectorcall "fdx_forget_vectorcall"(object kind)


cdef object refuse_construction(PyTypeObject* _kind, PyObject* _args, PyObject* _keywords):
    raise TypeError("make a Tensor with fdx.from_dlpack, fdx.empty or fdx.from_pointer")


# An undescribed Tensor must never reach a user. new_tensor does not go through these slots.
(<void**>&(<PyTypeObject*>Tensor).tp_new)[0] = <void*>refuse_construction
forget_vectorcall(Tensor)


cdef int64_t major_version(object version) except? -1:
    try:
        major, _ = version
        return major
    except (TypeError, ValueError, OverflowError):
        raise BadArgumentError(f"max_version is {version!r}: it must be (major, minor)") from None


cdef inline Tensor in_place(Tensor tensor, str use):
    """The values where they lie, for a use that cannot own a decoded copy."""
    tensor = for_blind(tensor)
    if tensor.layout.traits & DEFERRED:
        raise hidden_values(use)
    return tensor


cdef object hidden_values(str use):
    return HiddenMeaningError(
        f"{use} cannot show values that only a sidecar explains; "
        "use Tensor.decode() for the values, or Tensor.base for the stored bytes"
    )


cdef DType buffer_dtype(Tensor tensor, str protocol):
    cdef DType dtype = dtype_at(tensor.layout.row)
    if dtype.buffer_format is None:
        raise UnsupportedDTypeError(
            f"{protocol} has no code for {tensor.dtype}; use fdx.to_numpy or fdx.to_cupy"
        )
    return dtype


cdef bint fit_request(Py_buffer* buffer, int flags) noexcept:
    """Leave out what the consumer did not ask for, or say that the layout does not allow that."""
    cdef bint strided = flags & PyBUF_STRIDES == PyBUF_STRIDES
    cdef char order = 0
    if not strided or flags & PyBUF_C_CONTIGUOUS == PyBUF_C_CONTIGUOUS:
        order = b"C"
    elif flags & PyBUF_F_CONTIGUOUS == PyBUF_F_CONTIGUOUS:
        order = b"F"
    elif flags & PyBUF_ANY_CONTIGUOUS == PyBUF_ANY_CONTIGUOUS:
        order = b"A"
    if order and not PyBuffer_IsContiguous(buffer, order):
        return False
    if not strided:
        buffer.strides = NULL
    if not flags & PyBUF_ND:
        buffer.shape = NULL
        buffer.ndim = 1
    return True


cdef extern from "Python.h":
    void PyObject_GC_Track(void* pointer)
    void PyObject_GC_UnTrack(void* pointer)
    PyObject* PyObject_Init(PyObject* pointer, PyTypeObject* kind)


cdef extern from *:
    """
    #define fdx_has_weak_references(o) \\
      (*(void **)((char *)(o) + Py_TYPE(o)->tp_weaklistoffset) != NULL)
    """
    bint has_weak_references "fdx_has_weak_references"(PyObject* pointer)


cdef enum:
    MAX_SPARES = 16

# Freed Tensors whose fields are all blank but the description, so that they need no clearing.
cdef PyObject* spares[MAX_SPARES]
cdef int spare_count = 0
cdef void (*free_fully)(PyObject*) noexcept


cdef void free_tensor(PyObject* pointer) noexcept:
    """Most Tensors hold only an array that outlives them, so freeing them runs no other code."""
    global spare_count
    if (
        spare_count == MAX_SPARES or (<Tensor>pointer).releaser != NULL
        or (<Tensor>pointer).dl.shape != (<Tensor>pointer).axes
        or (<Tensor>pointer).ready is not None or (<Tensor>pointer).producer is not None
        or (<Tensor>pointer).attached is not None or has_weak_references(pointer)
        or reference_count(<PyObject*>(<Tensor>pointer).owner) == 1
    ):
        free_fully(pointer)
        return
    PyObject_GC_UnTrack(pointer)
    (<Tensor>pointer).owner = None
    spares[spare_count] = pointer
    spare_count += 1


if not FREE_THREADED:  # The GIL guards the spares.
    free_fully = <void (*)(PyObject*) noexcept>(<PyTypeObject*>Tensor).tp_dealloc
    (<void**>&(<PyTypeObject*>Tensor).tp_dealloc)[0] = <void*>free_tensor


cdef Tensor new_tensor(object owner):
    """Attach the owner first and call describe() after, so that a refusal releases it."""
    global spare_count
    cdef Tensor tensor
    if spare_count:
        spare_count -= 1
        tensor = <Tensor>PyObject_Init(spares[spare_count], <PyTypeObject*>Tensor)
        Py_DECREF(tensor)
        PyObject_GC_Track(<void*>tensor)
    else:
        tensor = Tensor.__new__(Tensor)
    tensor.owner = owner
    tensor.dl.shape = tensor.axes
    return tensor


cdef int describe(Tensor tensor, const DLTensor* source, uint32_t traits) except -1:
    """Check `source`, and copy it into a new Tensor. This is the only way in."""
    cdef uint32_t faults = inspect_layout(source, traits, &tensor.layout)
    if faults:
        raise malformed(source, faults)
    copy_description(tensor, source)
    if is_addressable(source.device):
        tensor.dl.data = <void*>(<uintptr_t>source.data + source.byte_offset)
        tensor.dl.byte_offset = 0
    if source.strides == NULL or tensor.layout.size == 0:
        fill_row_major(source.ndim, tensor.dl.shape, tensor.dl.strides)
        tensor.layout.traits &= ~BYTE_STRIDES
    else:
        copy_strides(tensor, source.strides)
    return 0


cdef object malformed(const DLTensor* source, uint32_t faults):
    _, field, value, requirement = explain_faults(source, faults)[0]
    return MalformedTensorError(f"malformed tensor: {field} is {value}; {requirement}")


cdef inline int copy_description(Tensor tensor, const DLTensor* source) except -1:
    """Copy everything but the values of the strides."""
    cdef int axis, ndim = source.ndim
    cdef int64_t* axes = tensor.axes
    if ndim > INLINE_AXES:
        axes = <int64_t*>PyMem_Malloc(2 * ndim * sizeof(int64_t))
        if axes == NULL:
            raise MemoryError()
    tensor.dl = source[0]
    tensor.dl.shape, tensor.dl.strides = axes, axes + ndim
    for axis in range(ndim):
        axes[axis] = source.shape[axis]
    return 0


cdef inline void copy_strides(Tensor tensor, const int64_t* strides) noexcept:
    """Count in elements if possible, and tame the strides that no index ever multiplies."""
    cdef int64_t itemsize = element_bytes(tensor.dl.dtype), ragged = 0, stride, unused
    cdef const int64_t* shape = tensor.dl.shape
    cdef int64_t* out = tensor.dl.strides
    cdef int axis, shift = 0, ndim = tensor.dl.ndim
    if tensor.layout.traits & BYTE_STRIDES:
        # Byte strides come only with NumPy's dtypes, whose sizes are powers of two.
        for axis in range(ndim):
            ragged |= strides[axis] if shape[axis] > 1 else 0
        if not ragged & (itemsize - 1):
            tensor.layout.traits &= ~BYTE_STRIDES
            shift = (itemsize >= 2) + (itemsize >= 4) + (itemsize >= 8) + (itemsize >= 16)
    for axis in range(ndim):
        stride = strides[axis] >> shift
        if shape[axis] == 1 and (stride < 0 or mul_overflows(stride, itemsize, &unused)):
            stride = 1
        out[axis] = stride


cdef Tensor view_of(Tensor tensor):
    """A second Tensor for the same elements, which the caller may still adjust."""
    cdef Tensor view = new_tensor(tensor)
    cdef int axis
    copy_description(view, &tensor.dl)
    for axis in range(tensor.dl.ndim):
        view.dl.strides[axis] = tensor.dl.strides[axis]
    view.layout = tensor.layout
    view.layout.traits &= ~(LENT | LISTED)
    view.attached = tensor.attached
    view.ready = tensor.ready
    view.producer = tensor.producer
    return view


cdef bint same_elements(Tensor a, Tensor b) noexcept:
    """Pinned and managed memory changes its label on the way, so only the address counts there."""
    cdef int axis
    if (
        a.dl.data != b.dl.data and a.layout.size  # An empty tensor is exported with no address.
        or a.dl.byte_offset != b.dl.byte_offset or a.dl.ndim != b.dl.ndim
        or a.layout.row != b.layout.row or a.dl.dtype.code != b.dl.dtype.code
        or a.dl.dtype.bits != b.dl.dtype.bits or a.dl.dtype.lanes != b.dl.dtype.lanes
        or (a.layout.traits ^ b.layout.traits) & (PADDED | BYTE_STRIDES | SWAPPED)
    ):
        return False
    if not same_device(a.dl.device, b.dl.device):
        if not (is_addressable(a.dl.device) and is_addressable(b.dl.device)):
            return False
    for axis in range(a.dl.ndim):
        if a.dl.shape[axis] != b.dl.shape[axis]:
            return False
        if a.dl.shape[axis] > 1 and a.dl.strides[axis] != b.dl.strides[axis]:
            return False
    return True


cdef Export* export_tensor(Tensor tensor, uint32_t copied, bint legacy) except NULL:
    cdef Export* export = export_bare(tensor, copied, legacy)
    try:
        read_origin(tensor.attached, tensor.dl.device, &export.context.origin)
    except BaseException:
        drop_export(export)
        raise
    return export


cdef Export* export_bare(Tensor tensor, uint32_t copied, bint legacy) except NULL:
    """With an empty origin, for a framework that hides the context behind its own."""
    if tensor.layout.traits & DESCRIBED:
        raise hidden_values("a plain export")
    cdef uint64_t flags = tensor.layout.traits & (READ_ONLY | PADDED) | copied
    cdef Export* export = new_export(tensor, &tensor.dl, flags, legacy)
    if tensor.layout.size == 0 and is_addressable(tensor.dl.device):
        exported_view(export, legacy).data = NULL
    return export


cdef object CPU = Device(kDLCPU, 0)


cdef object device_object(DLDevice device):
    if device.device_type == kDLCPU and device.device_id == 0:
        return CPU
    return Device(<int>device.device_type, device.device_id)


cdef int read_device(object value, DLDevice* out) except -1:
    kind, out.device_id = as_device(value)
    out.device_type = <DLDeviceType><int>kind
    return 0
