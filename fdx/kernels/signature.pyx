"""Signature: the arguments of a kernel, checked against their Args and against each other."""

cimport cython
from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_INCREF, Py_XDECREF, PyObject
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM

from fdx.abi.dlpack cimport DLDevice, DLDeviceType, kDLCPU
from fdx.core.layout cimport on_gpu, same_device
from fdx.core.stream cimport Stream
from fdx.core.tensor cimport Tensor
from fdx.cuda.streams cimport read_stream
from fdx.kernels.fitting cimport admit, kernel_stream, move_to, name_argument, order_on, same_place
from fdx.kernels.parameters cimport (
    ANY, MATCHES, Binding, Parameter, as_in, match, mismatch, new_parameter,
)

from functools import partial
from types import MappingProxyType

from fdx.errors import BadArgumentError, StreamError, UnsupportedDeviceError
from fdx.kernels.arguments import Arg  # no-cython-lint: fdx takes it from here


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


@cython.final
cdef class Signature:
    """The array arguments of a kernel, checked against their declarations and against each other.

    Call it with arrays of any framework, by position or by name. It returns a tuple with a Tensor
    for each argument, in the order of declaration, or None for an optional one that is absent.

    The Tensors are on one device. On a GPU they are ready on one stream, which `Tensor.stream`
    names. That is the call's `stream=` if it has one, and otherwise the stream of the leading
    argument: the first writable one, or else the first that allows no copy, or else the first.

    Args:
        **args: An `Arg` for each argument, under its name. There may be up to 256.

    Returns:
        The signature, to be made once and called many times.

    Raises:
        BadArgumentError: A declaration is not valid. From a call: an array has the wrong shape,
            or cannot be written to.
        ExchangeError: From a call: another subclass, such as UnsupportedDTypeError, for any other
            array that does not fit. The message names the argument.
        TypeError: From a call: an argument is missing, unknown or given twice.

    Examples:
        >>> import numpy as np
        >>> import fdx
        >>> matmul = fdx.Signature(a=fdx.Arg("float32", "m k"), b=fdx.Arg("float32", "k n"))
        >>> a, b = matmul(np.ones((2, 3), "float32"), np.ones((3, 4), "float32"))
        >>> a.shape, b.strides
        ((2, 3), (4, 1))
        >>> try:
        ...     matmul(a, a)
        ... except ValueError as error:
        ...     print(error)
        argument 'b': expected shape (k, n) with k = 3 as in argument 'a', and got (2, 3)
    """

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


cdef object check(Signature self, PyObject** arrays, object stream):
    # Not yet a tuple: reading an array can run code that would find its empty places.
    cdef PyObject* tensors[MAX_ARGUMENTS]
    cdef int position
    admit_all(self, arrays, stream, tensors)
    try:
        result = PyTuple_New(self.count)
    except MemoryError:
        drop(tensors, self.count)
        raise
    for position in range(self.count):
        PyTuple_SET_ITEM(result, position, <object>tensors[position])
    return result


cdef int admit_all(Signature self, PyObject** arrays, object stream, PyObject** tensors) except -1:
    """Fill `tensors` with new references, each to a Tensor or None. A failure leaves none."""
    cdef Binding bindings[MAX_NAMES]
    cdef int position, outcome, held = 0
    cdef bint all_on_cpu = True
    cdef Parameter parameter = None
    cdef Tensor tensor
    unbind(self, bindings)
    try:
        for position in range(self.count):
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
                outcome = match(parameter, position, &tensor.dl, bindings)
                if outcome != MATCHES:
                    raise mismatch(
                        self.parameters, position, &tensor.dl, outcome, bindings, self.slot_names
                    )
            Py_INCREF(tensor)
            tensors[position], held = <PyObject*>tensor, position + 1
        parameter = None
        if not all_on_cpu or stream is not None:
            bring_together(self, tensors, stream)
    except BaseException as error:
        drop(tensors, held)
        if parameter is not None:
            name_argument(error, &parameter.needs)
        raise
    return 0


cdef void drop(PyObject** tensors, int count) noexcept:
    cdef int position
    for position in range(count):
        Py_XDECREF(tensors[position])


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
                whose = as_in(self.parameters, leader)
                tensor = move_to(tensor, &parameter.needs, device, whose)
                if parameter.device_id not in (ANY, tensor.dl.device.device_id):
                    raise UnsupportedDeviceError(
                        f"it must be on {parameter.arg.device}, and also on {tensor.device}"
                        f"{whose}; move that one"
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
