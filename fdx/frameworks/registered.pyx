"""A target that is described in Python: by fdx.register, or by a module in this folder."""

from fdx.abi.dlpack cimport DLDevice, kDLCPU, kDLCUDA
from fdx.core.dtypes cimport as_dtype, rows_named
from fdx.core.filling cimport view_of
from fdx.core.layout cimport COPIED, HANDED, READ_ONLY, on_gpu, on_host
from fdx.core.request cimport Request, start_dry_run
from fdx.core.tensor cimport Tensor, read_device
from fdx.frameworks.base cimport Framework
from fdx.frameworks.dispatch cimport add_framework, protocol_reader, reader_for

from fdx.core.device import as_device
from fdx.core.dtypes import NUMPY_NAMES
from fdx.errors import (
    BadArgumentError, ExchangeError, ProducerError, UnsupportedDTypeError, type_name,
)

LAYOUTS = ("row-major", "dense", "strided")


cdef class Registered(Framework):
    """The keywords are register()'s. Results of a library that is not `trusted` are checked.

    `host_view(array)` gives an ndarray sooner than the library's DLPack would, or None.
    """

    def __init__(
        self, str name, tuple array_types, build, *, dtypes=NUMPY_NAMES, layout="row-major",
        alignment=64, devices=("cpu",), immutable=False, copies=False, check=None, trusted=True,
        host_view=None,
    ):
        if layout not in LAYOUTS:
            raise BadArgumentError(f"layout is {layout!r}; give one of {', '.join(LAYOUTS)}")
        if alignment not in (None, 1, 2, 4, 8, 16, 32, 64, 128, 256):
            raise BadArgumentError(f"alignment is {alignment!r}; give a power of two up to 256")
        kinds = {as_device(device).device_type for device in as_tuple(devices)}
        if not kinds or kinds - {kDLCPU, kDLCUDA}:
            raise BadArgumentError(f'devices is {devices!r}; give "cpu", "cuda" or both')
        self.name, self.array_types, self.make_array, self.check = name, array_types, build, check
        self.immutable, self.is_trusted, self.host_view = immutable, trusted, host_view
        self.accepts.dtypes = rows_named({as_dtype(dtype).name for dtype in as_tuple(dtypes)})
        self.accepts.conditional_dtypes = 0 if check is None else self.accepts.dtypes
        self.accepts.traits = READ_ONLY if immutable or copies else 0
        self.accepts.row_major, self.accepts.gaps = layout == "row-major", layout == "strided"
        self.accepts.host, self.accepts.gpu = kDLCPU in kinds, kDLCUDA in kinds
        self.accepts.host_alignment = self.accepts.gpu_alignment = alignment or 0
        self.accepts.constant = self.accepts.strict_booleans = immutable and not copies
        self.accepts.copies = copies

    cdef Tensor read(self, object array, Request* request):
        view = None if self.host_view is None else self.host_view(array)
        cdef Tensor tensor = (
            protocol_reader(array).read(array, request) if view is None
            else reader_for(view).read(view, request)
        )
        if self.immutable and not tensor.layout.traits & COPIED:
            tensor.layout.traits |= READ_ONLY
        return tensor

    cdef bint is_native(self, object array) except -1:
        return isinstance(array, self.array_types)

    cdef int device_of(self, object array, DLDevice* out) except -1:
        if hasattr(array, "__dlpack_device__"):
            read_device(array.__dlpack_device__(), out)
        elif self.accepts.gpu:
            out[0] = look_at(array, self).dl.device
        else:
            out[0] = DLDevice(kDLCPU, 0)
        if on_host(out[0]):
            out[0] = DLDevice(kDLCPU, 0)
        elif on_gpu(out[0]):
            out.device_type = kDLCUDA
        return 0

    cdef int check_dtype(self, Tensor tensor) except -1:
        problem = self.check(tensor.shape, tensor.dtype)
        if problem:
            raise BadArgumentError(f"{self.name} cannot hold the shape {tensor.shape}: {problem}")
        return 0

    cdef object build(self, Tensor tensor, DLDevice device):
        cdef Tensor view = view_of(tensor)
        view.dl.device = device
        # A library that cannot honour the flag gets such memory only under allow_readonly.
        view.layout.traits &= ~(COPIED | HANDED | READ_ONLY & ~self.accepts.traits)
        try:
            array = self.make_array(view)
        except (ExchangeError, MemoryError):
            raise
        except Exception as error:
            raise ProducerError(f"{self.name} refused the tensor: {error}") from error
        if not self.is_trusted:
            require_same_kind(look_at(array, self), view, self.name)
        return array


cdef tuple as_tuple(object values):
    return (values,) if isinstance(values, (str, type)) else tuple(values)


cdef Tensor look_at(object array, Framework consumer):
    cdef Request request
    start_dry_run(&request, consumer)
    return reader_for(array).read(array, &request)


cdef int require_same_kind(Tensor made, Tensor given, str name) except -1:
    if made.layout.row != given.layout.row:
        raise UnsupportedDTypeError(
            f'{name} turned {given.dtype} into {made.dtype}; pass dtype="{made.dtype}" to allow it'
        )
    if made.shape != given.shape:
        raise ProducerError(f"{name} turned the shape {given.shape} into {made.shape}")
    return 0


def register(
    name, array_types, build, *, dtypes=NUMPY_NAMES, layout="row-major", alignment=64,
    devices=("cpu",), immutable=False, copies=False, check=None,
):
    """Make a library a target of `fdx.to`, `fdx.to_like`, `fdx.plan` and `fdx.empty`.

    The keywords say what the library can take as it is. fdx copies or refuses the rest.

    Args:
        name: The name that `fdx.to` will know it by, in any case.
        array_types: Its array class, or a tuple of them. fdx must be able to read these arrays,
            since it checks the dtype and the shape of each result.
        build: A function that makes such an array from a `fdx.Tensor`. On a GPU it must read the
            Tensor through `__dlpack__` or the CUDA array interface, which order the streams.
        dtypes: The types that it holds; by default NumPy's. Any other is refused.
        layout: `"row-major"`; `"dense"`, for no gaps in any order of the axes; or `"strided"`.
        alignment: The bytes to which an address must be aligned, or `None` for the element's size.
        devices: `"cpu"`, `"cuda"` or both.
        immutable: Whether its arrays never change. They are then read-only to other libraries,
            and it gets a copy of writable memory, as JAX does.
        copies: Whether `build` itself copies the data before it returns.
        check: A function of the shape and the dtype that gives a reason to refuse, or `None`.

    Raises:
        BadArgumentError: An argument is not valid.

    Examples:
        >>> class Image:
        ...     def __init__(self, tensor):
        ...         self.pixels = np.asarray(tensor)
        ...     def __array__(self, dtype=None, copy=None):
        ...         return self.pixels
        >>> fdx.register("image", Image, Image, dtypes=["uint8"])
        >>> fdx.to([[0, 255]], "image", dtype="uint8").pixels
        array([[  0, 255]], dtype=uint8)
    """
    array_types = array_types if isinstance(array_types, tuple) else (array_types,)
    if not isinstance(name, str) or not name.strip():
        raise BadArgumentError(f"name is {name!r}; give the library's name")
    for kind in array_types:
        if not isinstance(kind, type):
            raise BadArgumentError(f"array_types holds a {type_name(kind)}; give a class")
    if not callable(build) or not (check is None or callable(check)):
        raise BadArgumentError("build and check must be functions")
    framework = Registered(
        name.strip().lower(), array_types, build, dtypes=dtypes, layout=layout, alignment=alignment,
        devices=devices, immutable=immutable, copies=copies, check=check, trusted=False,
    )
    add_framework(framework)
