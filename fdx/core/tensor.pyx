"""Tensor: one checked description of memory, and whatever keeps that memory alive."""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBUF_WRITABLE
from libc.stdint cimport int64_t, uint32_t, uint64_t, uintptr_t

from fdx.abi.dlpack cimport DLDevice, DLDeviceType, kDLCPU
from fdx.core.accessible cimport readable
from fdx.core.attachment cimport read_origin
from fdx.core.buffer_export cimport fill_buffer, release_buffer
from fdx.core.dtypes cimport DType, dtype_at, dtype_of, element_bytes
from fdx.core.export cimport Export, drop_export, export_capsule, new_export
from fdx.core.later cimport later
from fdx.core.layout cimport (
    ASKED_FOR_BYTES, BACKS_NDARRAY, COPIED, DEFERRED, DESCRIBED, PACKED, PADDED, READ_ONLY,
    axes_tuple, is_addressable, on_gpu, on_host,
)

from itertools import islice
from math import prod
from numbers import Number

import numpy as np

from fdx.core.device import Device, as_device
from fdx.errors import (
    BadArgumentError, ExchangeError, HiddenMeaningError, UnsupportedDeviceError,
    UnsupportedDTypeError,
)

cdef enum:
    SHOWN_VALUES = 4


@cython.final
cdef class Tensor:
    """A checked view of an array, which belongs to no framework and keeps the memory alive.

    `fdx.from_dlpack`, `fdx.empty`, `fdx.from_pointer` and `fdx.formats` make one. Its shape, dtype
    and address never change, though the elements may. Any library can read it, through DLPack,
    the buffer protocol, `__array__` or the CUDA array interface, and it can be pickled.

    Basic indexing gives a view, as in NumPy. A list or an array of integers gives a copy of those
    rows. With a sidecar, only the first axis can be indexed, and only the chosen rows are decoded.

    There is no arithmetic, and `==` with a number or another Tensor raises `TypeError`. Convert
    it to a framework to compute.

    Examples:
        >>> tensor = fdx.from_dlpack(np.arange(6).reshape(2, 3))
        >>> tensor.shape, tensor.strides
        ((2, 3), (3, 1))
        >>> tensor[:, ::2].tolist()
        [[0, 2], [3, 5]]
        >>> np.asarray(tensor.transpose()).shape
        (3, 2)
    """

    @property
    def shape(self):
        """The length of each axis of the values. A symbolic length is `None` until it is bound."""
        if self.layout.traits & DESCRIBED:
            return self.attached.meaning.shape()
        return axes_tuple(self.dl.shape, self.dl.ndim)

    @property
    def strides(self):
        """The step along each axis, in elements."""
        self = in_place(self, "strides")
        return axes_tuple(self.dl.strides, self.dl.ndim)

    @property
    def ndim(self):
        """The number of axes."""
        return len(self.shape) if self.layout.traits & DESCRIBED else self.dl.ndim

    @property
    def size(self):
        """The number of elements, or `None` while a symbolic length is not bound."""
        if not self.layout.traits & DESCRIBED:
            return self.layout.size
        return None if None in self.shape else prod(self.shape)

    @property
    def nbytes(self):
        """The bytes that the elements take, without the gaps between them."""
        return byte_count(self)

    @property
    def dtype(self):
        """The `fdx.DType` of the values. For a quantized tensor, it is what they decode to."""
        if self.layout.traits & DESCRIBED:
            return self.attached.meaning.dtype()
        return dtype_of(self.dl.dtype)

    @property
    def device(self):
        """The `fdx.Device` that holds the memory."""
        return device_object(self.dl.device)

    @property
    def data_ptr(self):
        """The address of the first element."""
        self = in_place(self, "data_ptr")
        return <uintptr_t>self.dl.data + self.dl.byte_offset

    @property
    def readonly(self):
        """Whether the memory must not be written to."""
        return self.layout.traits & READ_ONLY != 0

    @property
    def is_copied(self):
        """Whether the call that made this Tensor copied the data."""
        return self.layout.traits & COPIED != 0

    @property
    def stream(self):
        """The CUDA stream on which the data is ready; `None` on the host, or if unknown."""
        return None if self.ready is None else self.ready.handle

    @property
    def origin(self):
        """The `fdx.Origin`, which says what device the memory came from and what it can do."""
        return later().origin(self)

    def with_backend(self, backend):
        """A Tensor for the same memory that carries a `fdx.capability.Backend` in its origin."""
        return later().with_backend(self, backend)

    @property
    def sidecar(self):
        """The `fdx.formats.Sidecar` that says what the bytes mean, or `None` for a plain tensor."""
        return self.attached.meaning.sidecar(self) if self.layout.traits & DESCRIBED else None

    @property
    def base(self):
        """The memory as it is stored, without its sidecar. `fdx.recover` gets the sidecar back."""
        return self.attached.meaning.base(self) if self.layout.traits & DESCRIBED else self

    def export(self, *, accept, stream=None, copy=None):
        """Export a versioned capsule, with the sidecar, for a consumer that understands FDX.

        Args:
            accept: The `fdx.formats.Token` flags that the consumer understands, or their names. If
                the sidecar needs one that is missing, the capsule holds plain values instead.
            stream: The consumer's CUDA stream, as for `__dlpack__`.
            copy: As for `__dlpack__`.
        """
        if self.layout.traits & DESCRIBED:
            return self.attached.meaning.export(self, accept, stream, copy)
        return later().export(self, accept, stream, copy)

    def decode(self, dtype=None):
        """Compute the values into new memory on the same device.

        Args:
            dtype: float32, float16 or bfloat16. By default it is this Tensor's `dtype`.
        """
        return later().decode(self, dtype)

    def bind(self, values=None, /, **named):
        """Give values to symbolic lengths, as `fdx.formats.bind` does. Nothing is copied."""
        if not self.layout.traits & DESCRIBED:
            raise BadArgumentError("this Tensor has no symbols; see fdx.formats.symbolic")
        return self.attached.meaning.bind(self, values, named)

    def __getitem__(self, key):
        """Basic indexing gives a view. With a sidecar, it takes only the first axis.

        A list or an array of integers gives a copy of those rows, and decodes no others.
        """
        return later().index(self, key)

    def reshape(self, *shape):
        """A view with this shape, in which one length may be -1. It raises if it needs a copy."""
        return later().reshape(self, shape)

    def transpose(self, *axes):
        """A view with the axes in this order, or reversed."""
        return later().transpose(self, axes)

    def tolist(self):
        """The values, as nested lists of Python numbers."""
        return self.__array__().tolist()

    def item(self):
        """The value of the only element, as a Python number."""
        return only_value(self, "item")

    def __len__(self):
        shape = self.shape
        if not shape or shape[0] is None:
            raise TypeError(f"len() needs a first axis of known length, and the shape is {shape}")
        return shape[0]

    def __repr__(self):
        if self.layout.traits & DESCRIBED:
            return (
                f"fdx.Tensor(shape={self.shape}, dtype={self.dtype}, device={self.device}, "
                f"sidecar={self.sidecar})"
            )
        notes = "" if self.ready is None else f", stream={self.ready.handle:#x}"
        notes += ", readonly=True" * self.readonly + ", is_copied=True" * self.is_copied
        return (
            f"fdx.Tensor({first_values(self)}shape={self.shape}, dtype={self.dtype}, "
            f"device={self.device}, strides={self.strides}, data_ptr={self.data_ptr:#x}{notes})"
        )

    def __bool__(self):
        return bool(only_value(self, "bool"))

    def __int__(self):
        return int(only_value(self, "int"))

    def __float__(self):
        return float(only_value(self, "float"))

    def __complex__(self):
        return complex(only_value(self, "complex"))

    def __eq__(self, other):
        """Python's default would call equal values unequal. NumPy answers for its own arrays."""
        if other is self:
            return True
        if not isinstance(other, np.ndarray) and (
            isinstance(other, (Number, list, tuple)) or hasattr(other, "shape")
        ):
            raise TypeError(
                "a Tensor does not compare values; use fdx.to_numpy(tensor) == other, or `is`"
            )
        return NotImplemented

    def __hash__(self):
        return <uintptr_t><void*>self >> 4

    def __reduce_ex__(self, protocol):
        return later().reduce(self, protocol)

    def __copy__(self):
        return self  # It is an immutable view.

    def __deepcopy__(self, _memo):
        return later().deep_copy(self)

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
        prepared = later().prepare_export(self, legacy, dl_device, copy, stream)
        return export_capsule(
            export_tensor(prepared, prepared.layout.traits & COPIED, legacy), legacy
        )

    def __array__(self, dtype=None, copy=None):
        """NumPy comes here for what the buffer protocol cannot carry."""
        array = later().to_numpy(self, copy)
        return np.asarray(array, dtype, copy=False if copy is False else None)

    @property
    def __numpy_dtype__(self):
        """For np.result_type, which jnp.asarray calls."""
        return self.dtype.dtype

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
            "stream": later().interface_stream(self),
        }

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        refuse_untyped_reader(self, flags)
        self = in_place(self, "the buffer protocol")
        if not on_host(self.dl.device):
            raise UnsupportedDeviceError(
                f"the buffer protocol needs host memory, not {self.device}; use fdx.to_numpy"
            )
        cdef DType dtype = buffer_dtype(self, "the buffer protocol")
        if flags & PyBUF_WRITABLE and self.readonly:
            raise ExchangeError("this Tensor is read-only; use fdx.from_dlpack(x, copy=True)")
        fill_buffer(buffer, flags, &self.dl, dtype, byte_count(self), self.readonly)
        buffer.obj = self

    def __releasebuffer__(self, Py_buffer* buffer):
        release_buffer(buffer)


cdef int refuse_untyped_reader(Tensor tensor, int flags) except -1:
    """torch.asarray takes any buffer for float32, so it must get none.

    It asks for plain writable bytes and, if refused, at once for plain bytes. A file or a hash asks
    only the second, and NumPy asks an array's base the first before it sets the writeable flag.
    """
    if flags == PyBUF_WRITABLE and not tensor.layout.traits & BACKS_NDARRAY:
        tensor.layout.traits |= ASKED_FOR_BYTES
    elif flags == PyBUF_SIMPLE and tensor.layout.traits & ASKED_FOR_BYTES:
        tensor.layout.traits &= ~ASKED_FOR_BYTES
    else:
        return 0
    raise ExchangeError(
        f"the buffer was requested without its format, so it may not be read as {tensor.dtype}; "
        "use fdx.to_torch for the values, or memoryview(tensor) for the bytes"
    )


cdef str first_values(Tensor tensor):
    """Only those that need neither a wait nor a copy."""
    if (
        not on_host(tensor.dl.device) or tensor.ready is not None or tensor.dtype.numpy is None
        or tensor.layout.traits & (PACKED | DEFERRED)
    ):
        return ""
    walk = np.nditer(tensor.__array__(), ["zerosize_ok"], order="C")
    elements = list(islice(walk, SHOWN_VALUES))
    for element in elements:  # A debugger may well print a Tensor with a wrong pointer.
        if not readable(<void*><uintptr_t>element.ctypes.data, element.itemsize):
            return ""
    return f"[{', '.join(map(str, elements))}{', ...' * (tensor.layout.size > SHOWN_VALUES)}], "


cdef object only_value(Tensor tensor, str conversion):
    if tensor.size != 1:
        raise TypeError(
            f"{conversion}() needs a Tensor of one element, and the shape is {tensor.shape}; "
            "use fdx.to_numpy(tensor) for the values"
        )
    return tensor.__array__().item()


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
