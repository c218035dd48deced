"""An Arg in the form that a call reads, and the checks of dtypes and shapes across arguments."""

cimport cython

from fdx.abi.api cimport (
    FDX_ANY_NDIM, FDX_MAY_COPY, FDX_NEED_COLUMN_MAJOR, FDX_NEED_ROW_MAJOR, FDX_NEED_WRITABLE,
)
from fdx.abi.dlpack cimport DLTensor
from fdx.core.dtypes cimport DType, dtype_of
from fdx.core.layout cimport axes_tuple

from fdx.errors import BadArgumentError, UnsupportedDTypeError, type_name
from fdx.kernels.arguments import Arg, parse_shape


@cython.final
cdef class Parameter:
    pass


cdef Parameter new_parameter(str name, object arg, dict slots):
    if not isinstance(arg, Arg):
        raise BadArgumentError(f"argument {name!r} is a {type_name(arg)}; it must be an fdx.Arg")
    cdef Parameter made = Parameter.__new__(Parameter)
    made.name, made.encoded_name, made.arg, made.optional = name, name.encode(), arg, arg.optional
    made.needs.name, made.needs.ndim = made.encoded_name, FDX_ANY_NDIM
    made.needs.alignment = arg.align or 0
    made.needs.flags = (
        (FDX_NEED_WRITABLE if arg.writable else 0) | (FDX_MAY_COPY if arg.copy else 0)
        | (FDX_NEED_ROW_MAJOR if arg.contiguous == "C" else 0)
        | (FDX_NEED_COLUMN_MAJOR if arg.contiguous == "F" else 0)
    )
    made.rank = 3 if arg.writable else 2 if not arg.copy else arg.device is not None
    made.device_id = made.dtype_slot = made.many_at = made.many_slot = ANY
    if arg.device is not None:
        made.needs.device_type, made.device_id = arg.device
    if arg.dtype is not None and len(arg.dtype) == 1:
        made.needs.dtype = (<DType?>arg.dtype[0]).dl
    elif arg.dtype is not None:
        made.dtypes = tuple(<DType?>dtype for dtype in arg.dtype)
    for axis in parse_shape(arg.shape):
        slot = ANY
        if axis.name is not None:
            slot = slots.setdefault("*" * axis.many + axis.name, len(slots))
        if axis.many:
            made.many_at, made.many_slot = made.symbol_count, slot
        else:
            extent = ANY if axis.extent is None else axis.extent
            made.symbols[made.symbol_count] = Symbol(extent, slot, axis.may_be_one)
            made.symbol_count += 1
    return made


cdef object mismatch(
    tuple parameters, int position, const DLTensor* view, int outcome, const Binding* bindings,
    tuple slot_names,
):
    """The error for an outcome of match()."""
    cdef Parameter parameter = parameters[position]
    cdef const Binding* binding
    cdef str bound = ""
    if outcome == UNLISTED_DTYPE:
        return wrong_dtype(" or ".join(map(str, parameter.dtypes)), view)
    if outcome == OTHER_DTYPE:
        binding = &bindings[parameter.dtype_slot]
        return wrong_dtype(f"{dtype_of(binding.dtype)}{as_in(parameters, binding.argument)}", view)
    if outcome != WRONG_SHAPE:
        name, binding = slot_names[outcome], &bindings[outcome]
        extents = axes_tuple(binding.extents, binding.count)
        bound = f" with {name} = {extents if name.startswith('*') else extents[0]}"
        bound += as_in(parameters, binding.argument)
    return BadArgumentError(
        f"expected shape ({', '.join(parameter.arg.shape.split())}){bound}, "
        f"and got {axes_tuple(view.shape, view.ndim)}"
    )


cdef object wrong_dtype(str expected, const DLTensor* view):
    return UnsupportedDTypeError(
        f"expected dtype {expected}, and got {dtype_of(view.dtype)}; convert it first"
    )
