"""Sources that show no memory of their own, and are read through an ndarray or an Arrow array."""

cimport cython
cimport numpy as cnp
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from fdx.abi.dlpack cimport DLDevice, DLTensor, kDLCPU
from fdx.core.dtypes cimport as_dtype
from fdx.core.filling cimport read_geometry
from fdx.core.layout cimport COPIED, MAX_AXES, READ_ONLY
from fdx.core.portable cimport reference_count
from fdx.core.request cimport ALWAYS, IF_NEEDED, NEVER, Request
from fdx.core.tensor cimport Tensor
from fdx.frameworks.base cimport Framework, Reader, defer
from fdx.frameworks.dlpack cimport producer_failure
from fdx.frameworks.hidden cimport refuse_hidden_meaning
from fdx.frameworks.literals cimport literal_values

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from importlib import import_module

from fdx.errors import (
    CopyRequiredError, HiddenMeaningError, NotAnArrayError, UnsupportedDeviceError,
    UnsupportedDTypeError, type_name,
)
from fdx.frameworks import numpy

cnp.import_array()

cdef Reader numpy_reader = numpy.framework
cdef tuple ARROW_PROTOCOLS = ("__arrow_c_array__", "__arrow_c_device_array__", "__arrow_c_stream__")
cdef tuple INSTANCE_PROTOCOLS = (
    "__array__", "__dlpack__", "__array_interface__", "__cuda_array_interface__"
)


@cython.final
cdef class StandInReader(Reader):
    """`stand_in(array)` gives an ndarray or an Arrow column, or None to use the protocols.

    A library that `writes_anyway` goes on changing memory that it shows as read-only.
    """
    cdef object stand_in
    cdef bint writes_anyway

    def __init__(self, stand_in, writes_anyway=False):
        self.stand_in, self.writes_anyway = stand_in, writes_anyway

    cdef Tensor read(self, object array, Request* request):
        values = self.stand_in(array)
        if values is None:
            return read_array_like(array, request)
        if not cnp.PyArray_Check(values):
            return (<Reader?>arrow_support().framework).read(values, request)
        cdef Tensor tensor = read_values(values, is_fresh(<PyObject*>values), array, request)
        if self.writes_anyway and request.copy != NEVER:
            if (<Framework>request.consumer).accepts.constant:
                tensor.layout.traits &= ~READ_ONLY  # So that it gets a copy.
        return tensor


@cache
def arrow_support():
    try:
        return import_module("fdx.frameworks.arrow")
    except ImportError as error:  # __array__ is no fallback, since it hides nulls.
        raise NotAnArrayError("reading Arrow data needs PyArrow; install pyarrow") from error


cdef bint is_fresh(PyObject* values) noexcept:
    """Whether the caller's reference is the only way to the memory of this ndarray."""
    while values != NULL and reference_count(values) == 1 and cnp.PyArray_Check(<object>values):
        if cnp.PyArray_CHKFLAGS(<cnp.ndarray>values, cnp.NPY_ARRAY_OWNDATA):
            return True
        values = <PyObject*>cnp.PyArray_BASE(<cnp.ndarray>values)
    return False


cdef Tensor read_values(object values, bint copied, object source, Request* request):
    """Read the ndarray that stands for `source`."""
    if copied and request.copy == NEVER:
        raise copy_needed(source)
    if cnp.PyArray_TYPE(<cnp.ndarray>values) == cnp.NPY_OBJECT:
        raise UnsupportedDTypeError(
            f"this {type_name(source)} holds Python objects; use its astype() for a numeric dtype"
        )
    cdef Tensor tensor = numpy_reader.read(values, request)
    if copied:
        tensor.layout.traits |= COPIED
        if request.copy == ALWAYS and not tensor.layout.traits & READ_ONLY:
            request.copy = IF_NEEDED  # This is the copy.
    return tensor


cdef object copy_needed(object source):
    return CopyRequiredError(
        f"a copy is needed because this {type_name(source)} gives no view of its values; "
        "copy=False forbids it, so pass copy=None"
    )


cdef Tensor read_array_like(object array, Request* request):
    kind = type(array)
    # Arrow shows nulls, but has the shape of a table: xarray's export is flattened.
    for protocol in () if hasattr(kind, "ndim") and hasattr(kind, "__array__") else ARROW_PROTOCOLS:
        if hasattr(kind, protocol):
            return read_arrow_export(array, protocol, request)
    if hasattr(array, "__array__") and not isinstance(array, type):
        return read_through_array(array, request)
    if isinstance(array, (int, float, complex, list, tuple)) and not hasattr(array, "tensor_type"):
        return (<Reader>literal_reader).read(array, request)
    raise NotAnArrayError(f"{type_name(array)} is not an array; {remedy_for(array)}")


cdef bint has_any_protocol(object value) except -1:
    """Whether the last resort would find a way to read it as an array."""
    for protocol in INSTANCE_PROTOCOLS:
        if hasattr(value, protocol):
            return True
    for protocol in ARROW_PROTOCOLS:
        if hasattr(type(value), protocol):
            return True
    return False


cdef Tensor read_arrow_export(object array, str protocol, Request* request):
    cdef bint is_stream = protocol == "__arrow_c_stream__"
    if is_stream and (request.dry_run or request.copy == NEVER) and not hasattr(array, "__len__"):
        raise CopyRequiredError(
            f"this {type_name(array)} may be readable only once, so fdx cannot tell first whether "
            "it can share it; pass pyarrow.chunked_array(x)"
        )
    arrow = arrow_support()
    try:
        column = (arrow.pa.chunked_array if is_stream else arrow.pa.array)(array)
    except Exception as error:
        raise producer_failure(array, error)
    if not column.is_cpu:
        raise UnsupportedDeviceError("fdx reads Arrow data only on the CPU; copy it there")
    return (<Reader>arrow.framework).read(column, request)


cdef Tensor read_through_array(object array, Request* request):
    values = None
    if request.copy == NEVER or request.dry_run:  # Neither should read a file.
        try:
            values = array.__array__(copy=False)
        except Exception as error:
            if request.copy == NEVER and isinstance(error, (ValueError, TypeError, RuntimeError)):
                raise copy_needed(array) from error
            with suppress(AttributeError, BufferError):
                if not isinstance(error, TypeError):  # An older signature has no `copy`.
                    return describe_unread(array)
    if values is None:
        try:
            values = array.__array__()
        except Exception as error:
            raise producer_failure(array, error)
    if not cnp.PyArray_Check(values):
        raise NotAnArrayError(f"__array__ of {type_name(array)} gave a {type_name(values)}")
    if shows_nulls_as_nan(getattr(array, "dtype", None), values):
        raise HiddenMeaningError(
            f"this {type_name(array)} has nulls, which its __array__ hides; use .fillna(value)"
        )
    cdef Tensor tensor = read_values(values, is_fresh(<PyObject*>values), array, request)
    refuse_hidden_meaning(array, tensor)
    return tensor


cdef bint shows_nulls_as_nan(object declared, object values) except -1:
    if values.dtype.kind != "f":
        return False
    if hasattr(declared, "na_value"):  # One of pandas' nullable dtypes.
        return (values != values).any()
    return getattr(declared, "kind", None) in ("b", "i", "u")


cdef Tensor describe_unread(object array):
    cdef int64_t axes[2 * MAX_AXES]
    cdef DLTensor view
    view.device, view.dtype = DLDevice(kDLCPU, 0), as_dtype(array.dtype).dl
    read_geometry(array.shape, None, &view, axes)
    return defer(&view, f"{type_name(array)} gives no view of its values", None)


cdef str remedy_for(object value):
    if hasattr(value, "toarray"):
        return "it is sparse, so use .toarray()"
    if hasattr(value, "tensor_type"):
        return "use fdx.formats.wrap(x) for a GGUF tensor"
    if isinstance(value, Mapping):
        return "use fdx.tree, which converts each of its values"
    if isinstance(value, Iterable) and not isinstance(value, str):
        return "use list(x) if it holds numbers"
    return "pass an array, a buffer, a number or a list of numbers"


def values_of_literal(literal):
    return literal_values(literal)


literal_reader = StandInReader(values_of_literal)
