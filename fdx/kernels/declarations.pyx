"""What an extension declares in C structs: checked, and translated into an Arg and a Signature."""

from libc.stdint cimport int32_t

from fdx.abi.api cimport (
    FDX_MAY_COPY, FDX_NEED_COLUMN_MAJOR, FDX_NEED_ROW_MAJOR, FDX_NEED_WRITABLE, FDXArg, FDXNeeds,
)
from fdx.abi.dlpack cimport DLDataType
from fdx.core.dtypes cimport dtype_of, find_row
from fdx.core.layout cimport MAX_AXES
from fdx.kernels.fitting cimport name_argument
from fdx.kernels.signature cimport MAX_ARGUMENTS, Signature

from fdx.core.device import CURRENT, Device, DeviceType
from fdx.errors import BadArgumentError
from fdx.kernels.arguments import Arg, parse_shape


cdef int check_needs(const FDXNeeds* needs) except -1:
    if not is_sensible(needs):
        raise BadArgumentError(
            f"FDXNeeds has flags {needs.flags:#x} and alignment {needs.alignment}; use the flags "
            "of fdx_api.h, and 0 or a power of two"
        )
    return 0


cdef object signature_of(const FDXArg* args, int32_t count):
    cdef dict declared = {}
    if not 0 <= count <= MAX_ARGUMENTS:
        raise BadArgumentError(f"count is {count}; give from 0 to {<int>MAX_ARGUMENTS} arguments")
    for position in range(count):
        name = text_of(args[position].needs.name)
        if not name or name in declared:
            raise BadArgumentError(f"FDXArg {position} is named {name!r}; give each its own name")
        try:
            declared[name] = arg_of(&args[position])
        except BufferError as error:
            name_argument(error, &args[position].needs)
            raise
    return Signature(**declared)


cdef object arg_of(const FDXArg* arg):
    cdef const FDXNeeds* needs = &arg.needs
    check_needs(needs)
    if needs.flags & FDX_NEED_ROW_MAJOR and needs.flags & FDX_NEED_COLUMN_MAJOR:
        raise BadArgumentError("it is declared both row-major and column-major; choose one")
    return Arg(
        dtypes_of(arg),
        shape_of(text_of(arg.shape), needs.ndim),
        dtype_of=text_of(arg.dtype_of),
        device=device_of(needs.device_type),
        contiguous="F" if needs.flags & FDX_NEED_COLUMN_MAJOR
        else bool(needs.flags & FDX_NEED_ROW_MAJOR),
        align=needs.alignment or None,
        writable=needs.flags & FDX_NEED_WRITABLE,
        optional=arg.optional,
        copy=needs.flags & FDX_MAY_COPY,
    )


cdef str text_of(const char* text):
    return None if text == NULL else text.decode("utf-8", "replace")


cdef object dtypes_of(const FDXArg* arg):
    cdef const DLDataType* entry = arg.dtypes
    if entry == NULL:
        return known_dtype(arg.needs.dtype) if arg.needs.dtype.lanes else None
    if arg.needs.dtype.lanes:
        raise BadArgumentError("it has both needs.dtype and a set of dtypes; give one of them")
    listed = []
    while entry.code or entry.bits or entry.lanes:
        listed.append(known_dtype(entry[0]))
        entry += 1
    return listed


cdef object known_dtype(DLDataType dtype):
    if find_row(dtype) < 0:
        raise BadArgumentError(f"its dtype is {dtype}, which is no DLPack type")
    return dtype_of(dtype)


cdef str shape_of(str shape, int ndim):
    if ndim < 0:
        return shape
    if shape is None:
        return "_ " * min(ndim, MAX_AXES + 1)  # Arg refuses too many axes.
    axes = parse_shape(Arg(shape=shape).shape)
    if len(axes) != ndim or any(axis.many for axis in axes):
        raise BadArgumentError(
            f"it has ndim {ndim} and shape {shape!r}; give one symbol for each axis, or allow any "
            "ndim"
        )
    return shape


cdef object device_of(int device_type):
    """FDXNeeds names a type of device, and any device of that type will do."""
    if device_type and device_type not in list(DeviceType):
        raise BadArgumentError(f"its device_type is {device_type}, which is no DLPack device")
    if device_type == DeviceType.CPU:
        return "cpu"
    return Device(device_type, CURRENT) if device_type else None
