"""Signature: the arguments of a kernel, checked against their Args and against each other."""

cimport cython
from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_INCREF, Py_XDECREF, PyObject
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport int64_t, uint64_t

from fdx.abi.api cimport (
    FDX_ANY_NDIM, FDX_MAY_COPY, FDX_NEED_COLUMN_MAJOR, FDX_NEED_ROW_MAJOR, FDX_NEED_WRITABLE,
    FDXNeeds,
)
from fdx.abi.dlpack cimport DLDevice, DLDeviceType, kDLCPU
from fdx.core.dtypes cimport VECTOR_ROW, DType, has_row
from fdx.core.layout cimport MAX_AXES, axes_tuple, on_gpu, same_device
from fdx.core.stream cimport Stream
from fdx.core.tensor cimport Tensor
from fdx.cuda.streams cimport read_stream
from fdx.kernels.fitting cimport (
    admit, kernel_stream, move_to, name_argument, order_on, same_dtype, same_place,
)

from functools import partial
from types import MappingProxyType

from fdx.errors import (
    BadArgumentError, StreamError, UnsupportedDeviceError, UnsupportedDTypeError, type_name,
)
from fdx.kernels.arguments import Arg, parse_shape


cdef extern from "Python.h":
    object PyVectorcall_Call(object callable, tuple arguments, dict keywords)
    Py_ssize_t PyVectorcall_NARGS(size_t count)


cdef extern from *:
    """
    /* Cython's __call__ packs a tuple and a dict, which costs as much as checking an array. */
    static void fdx_use_vectorcall(PyTypeObject *kind, Py_ssize_t offset) {
      kind->tp_vectorcall_offset = offset;
      kind->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
    }
    """
    void use_vectorcall "fdx_use_vectorcall"(PyTypeObject* kind, Py_ssize_t offset)


cdef enum:
    MAX_ARGUMENTS = 256
    MAX_NAMES = 512
    ANY = -1

cdef struct Symbol:
    int64_t extent  # Or ANY.
    int slot  # Of its name, or ANY.
    bint may_be_one

# What a name stands for in one call: some axes of the first argument that has it, or its dtype.
cdef struct Binding:
    int argument  # Or ANY, while it is unbound.
    int count
    const int64_t* extents


@cython.final
cdef class Parameter:
    """An Arg, in the form that a call reads."""
    cdef str name
    cdef bytes encoded_name
    cdef object arg
    cdef FDXNeeds needs
    cdef bint optional
    cdef int rank  # Among the arguments of a call, the first of the highest rank leads.
    cdef int device_id  # Or ANY.
    cdef tuple dtypes  # Only if there are several.
    cdef uint64_t dtype_rows  # Those of them that have a row to themselves.
    cdef int dtype_slot
    cdef Symbol symbols[MAX_AXES]  # All but the one for many axes.
    cdef int symbol_count
    cdef int many_at  # How many symbols come before that one; ANY if there is none.
    cdef int many_slot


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
    else:
        made.dtypes = arg.dtype
        for dtype in arg.dtype or ():
            if (<DType?>dtype).row != VECTOR_ROW:
                made.dtype_rows |= <uint64_t>1 << (<DType>dtype).row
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


@cython.final
cdef class Signature:
    """Checks a kernel's arguments: Signature(a=Arg("float32", "m k"), b=Arg("float32", "k n")).

    Call it with arrays of any framework, by position or by name, to get a tuple of Tensors. They
    are on one device. On a GPU they are ready on one stream, which Tensor.stream names: `stream=`
    if given, or else that of the first writable argument, or else that of the first argument.
    """
    cdef void* entry  # The vectorcall function.
    cdef int count, slot_count
    cdef tuple parameters
    cdef dict positions
    cdef tuple slot_names
    cdef readonly object args

    def __cinit__(self, /, **args):
        cdef dict slots = {}
        if "stream" in args:
            raise BadArgumentError("a call takes its stream as stream=; rename that argument")
        if len(args) > MAX_ARGUMENTS:
            raise BadArgumentError(f"a Signature has at most {<int>MAX_ARGUMENTS} arguments")
        self.args = MappingProxyType(args)
        self.positions = {name: position for position, name in enumerate(args)}
        self.parameters = tuple(new_parameter(name, arg, slots) for name, arg in args.items())
        for name, arg in args.items():
            if arg.dtype_of is not None:
                root = dtype_root(args, name)
                slot = slots.setdefault((root,), len(slots))
                (<Parameter>self.parameters[self.positions[name]]).dtype_slot = slot
                (<Parameter>self.parameters[self.positions[root]]).dtype_slot = slot
        if len(slots) > MAX_NAMES:
            raise BadArgumentError(f"a Signature has at most {<int>MAX_NAMES} shared names")
        self.count, self.slot_count, self.slot_names = len(args), len(slots), tuple(slots)
        self.entry = <void*>call

    def __call__(self, /, *arrays, **named):
        return PyVectorcall_Call(self, arrays, named)

    def __repr__(self):
        return f"fdx.Signature({', '.join(map('{}={!r}'.format, self.args, self.args.values()))})"

    def __reduce__(self):
        return partial(Signature, **self.args), ()


cdef str dtype_root(dict args, str name):
    """The argument at the end of a chain of dtype_of."""
    for _ in range(len(args)):
        other = args[name].dtype_of
        if other is None:
            return name
        if not isinstance(other, str) or other not in args:
            raise BadArgumentError(
                f"argument {name!r} has dtype_of={other!r}; give one of {', '.join(args)}"
            )
        name = other
    raise BadArgumentError(f"the dtype_of of argument {name!r} leads back to itself")


cdef object call(Signature self, PyObject** given, size_t flagged_count, PyObject* keywords):
    cdef Py_ssize_t count = PyVectorcall_NARGS(flagged_count)
    if keywords == NULL and count == self.count:
        return check(self, given, None)
    return call_by_name(self, given, count, keywords)


cdef object call_by_name(Signature self, PyObject** given, Py_ssize_t count, PyObject* keywords):
    cdef Py_ssize_t position
    cdef PyObject* arrays[MAX_ARGUMENTS]
    cdef object stream = None
    if count > self.count:
        raise TypeError(f"expected the arguments ({', '.join(self.args)}), and got {count}")
    for position in range(self.count):
        arrays[position] = given[position] if position < count else NULL
    for name in () if keywords == NULL else <tuple>keywords:
        position = self.positions.get(name, ANY)
        if position != ANY and arrays[position] == NULL:
            arrays[position] = given[count]
        elif name == "stream":
            stream = <object>given[count]
        elif position == ANY:
            raise TypeError(f"unexpected argument {name!r}; the names are {', '.join(self.args)}")
        else:
            raise TypeError(f"argument {name!r} was given twice")
        count += 1
    for position in range(self.count):
        if arrays[position] == NULL:
            if not parameter_at(self, position).optional:
                raise TypeError(f"argument {parameter_at(self, position).name!r} is missing")
            arrays[position] = <PyObject*>None
    return check(self, arrays, stream)


cdef inline Parameter parameter_at(Signature self, Py_ssize_t position):
    return <Parameter>PyTuple_GET_ITEM(self.parameters, position)


cdef object check(Signature self, PyObject** arrays, object stream):
    cdef Binding bindings[MAX_NAMES]
    # Not yet a tuple: reading an array can run code that would find its empty places.
    cdef PyObject* tensors[MAX_ARGUMENTS]
    cdef int position, count = self.count, held = 0
    cdef bint all_on_cpu = True
    cdef Parameter parameter = None
    cdef Tensor tensor
    for position in range(self.slot_count):
        bindings[position].argument = ANY
    try:
        for position in range(count):
            parameter = parameter_at(self, position)
            if arrays[position] == <PyObject*>None and parameter.optional:
                tensor = None
            else:
                tensor = admit(
                    <object>arrays[position], &parameter.needs, False,
                    NULL if all_on_cpu else sibling_of(position, arrays, tensors),
                )
                if parameter.device_id > 0 or tensor.dl.device.device_type != kDLCPU:
                    tensor, all_on_cpu = on_own_device(parameter, tensor), False
                if parameter.dtypes is not None or parameter.dtype_slot != ANY:
                    match_dtype(self, parameter, position, tensor, tensors, bindings)
                match_shape(self, parameter, position, tensor, bindings)
            Py_INCREF(tensor)
            tensors[position], held = <PyObject*>tensor, position + 1
        parameter = None
        if not all_on_cpu or stream is not None:
            bring_together(self, tensors, stream)
        result = PyTuple_New(count)
    except BaseException as error:
        for position in range(held):
            Py_XDECREF(tensors[position])
        if parameter is not None:
            name_argument(error, &parameter.needs)
        raise
    for position in range(count):
        PyTuple_SET_ITEM(result, position, <object>tensors[position])
    return result


cdef inline PyObject* sibling_of(int position, PyObject** arrays, PyObject** tensors) noexcept:
    """Arrays of one type share a current stream, which is slow to ask for."""
    if arrays[position - 1].ob_type != arrays[position].ob_type:
        return NULL
    return NULL if tensors[position - 1] == <PyObject*>None else tensors[position - 1]


cdef inline Tensor on_own_device(Parameter parameter, Tensor tensor):
    cdef DLDevice device = DLDevice(<DLDeviceType>parameter.needs.device_type, parameter.device_id)
    if parameter.device_id == ANY or same_place(tensor.dl.device, device):
        return tensor
    return move_to(tensor, &parameter.needs, device, "")


cdef inline int match_dtype(
    Signature self, Parameter parameter, int position, Tensor tensor, PyObject** tensors,
    Binding* bindings,
) except -1:
    cdef Binding* binding
    if parameter.dtypes is not None and not has_row(parameter.dtype_rows, tensor.layout.row):
        require_listed_dtype(parameter, tensor)
    if parameter.dtype_slot != ANY:
        binding = &bindings[parameter.dtype_slot]
        if binding.argument == ANY:
            binding.argument = position
        elif not same_dtype((<Tensor>tensors[binding.argument]).dl.dtype, tensor.dl.dtype):
            raise wrong_dtype(
                f"{(<Tensor>tensors[binding.argument]).dtype}{as_in(self, binding.argument)}",
                tensor,
            )
    return 0


cdef int require_listed_dtype(Parameter parameter, Tensor tensor) except -1:
    if tensor.dtype not in parameter.dtypes:
        raise wrong_dtype(" or ".join(map(str, parameter.dtypes)), tensor)
    return 0


cdef object wrong_dtype(str expected, Tensor tensor):
    return UnsupportedDTypeError(
        f"expected dtype {expected}, and got {tensor.dtype}; convert it first"
    )


cdef inline int match_shape(
    Signature self, Parameter parameter, int position, Tensor tensor, Binding* bindings
) except -1:
    cdef int index, spare = tensor.dl.ndim - parameter.symbol_count
    cdef const int64_t* extent = tensor.dl.shape
    cdef Symbol* symbol
    cdef Binding* binding
    if spare < 0 or spare and parameter.many_at == ANY:
        raise wrong_shape(self, parameter, tensor, ANY, bindings)
    if parameter.many_slot != ANY:
        binding = &bindings[parameter.many_slot]
        if binding.argument == ANY:
            binding[0] = Binding(position, spare, extent + parameter.many_at)
        elif not same_extents(binding, extent + parameter.many_at, spare):
            raise wrong_shape(self, parameter, tensor, parameter.many_slot, bindings)
    for index in range(parameter.symbol_count):
        if index == parameter.many_at:
            extent += spare
        symbol = &parameter.symbols[index]
        if symbol.may_be_one and extent[0] == 1:
            pass
        elif symbol.slot != ANY:
            binding = &bindings[symbol.slot]
            if binding.argument == ANY:
                binding[0] = Binding(position, 1, extent)
            elif binding.extents[0] != extent[0]:
                raise wrong_shape(self, parameter, tensor, symbol.slot, bindings)
        elif symbol.extent != ANY and symbol.extent != extent[0]:
            raise wrong_shape(self, parameter, tensor, ANY, bindings)
        extent += 1
    return 0


cdef inline bint same_extents(Binding* binding, const int64_t* extents, int count) noexcept:
    cdef int axis
    if binding.count != count:
        return False
    for axis in range(count):
        if binding.extents[axis] != extents[axis]:
            return False
    return True


cdef str as_in(Signature self, int position):
    return f" as in argument {parameter_at(self, position).name!r}"


cdef object wrong_shape(
    Signature self, Parameter parameter, Tensor tensor, int slot, Binding* bindings
):
    cdef str bound = ""
    if slot != ANY:
        name = self.slot_names[slot]
        extents = axes_tuple(bindings[slot].extents, bindings[slot].count)
        bound = f" with {name} = {extents if name.startswith('*') else extents[0]}"
        bound += as_in(self, bindings[slot].argument)
    return BadArgumentError(
        f"expected shape ({', '.join(parameter.arg.shape.split())}){bound}, and got {tensor.shape}"
    )


cdef int find_leader(Signature self, PyObject** tensors) noexcept:
    """The argument that decides the device and the stream; ANY if all are None."""
    cdef int position, leader = ANY, best = -1
    for position in range(self.count):
        if tensors[position] != <PyObject*>None and parameter_at(self, position).rank > best:
            leader, best = position, parameter_at(self, position).rank
    return leader


cdef int bring_together(Signature self, PyObject** tensors, object wanted_stream) except -1:
    """Replace each tensor by one on the leader's device and the call's stream."""
    cdef int position, leader = find_leader(self, tensors)
    if leader == ANY:
        return 0
    cdef Tensor tensor = <Tensor>tensors[leader]
    cdef DLDevice device = tensor.dl.device
    cdef Parameter parameter
    cdef Stream stream = None
    if on_gpu(device):
        stream = (
            kernel_stream(tensor) if wanted_stream is None
            else read_stream(wanted_stream, device.device_id)
        )
    elif wanted_stream is not None:
        raise StreamError(
            f"stream is {wanted_stream!r}, and fdx drives no streams on {tensor.device}; pass None"
        )
    for position in range(self.count):
        parameter, tensor = parameter_at(self, position), <Tensor>tensors[position]
        if tensor is None or tensor.ready is stream and same_device(tensor.dl.device, device):
            continue
        try:
            if not same_place(tensor.dl.device, device):
                tensor = move_to(tensor, &parameter.needs, device, as_in(self, leader))
                if parameter.device_id not in (ANY, tensor.dl.device.device_id):
                    raise UnsupportedDeviceError(
                        f"it must be on {parameter.arg.device}, and also on {tensor.device}"
                        f"{as_in(self, leader)}; move that one"
                    )
            if stream is not None:
                tensor = order_on(tensor, stream)
        except BufferError as error:
            name_argument(error, &parameter.needs)
            raise
        Py_INCREF(tensor)
        Py_XDECREF(tensors[position])
        tensors[position] = <PyObject*>tensor
    return 0


cdef Signature sample = Signature()
use_vectorcall(<PyTypeObject*>Signature, <char*>&sample.entry - <char*><PyObject*>sample)
