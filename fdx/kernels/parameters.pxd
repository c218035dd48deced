cimport cython
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE
from libc.stdint cimport int64_t

from fdx.abi.api cimport FDXNeeds
from fdx.abi.dlpack cimport DLDataType, DLTensor
from fdx.core.dtypes cimport DType
from fdx.core.layout cimport MAX_AXES
from fdx.kernels.fitting cimport same_dtype


cdef enum:
    ANY = -1

# What match() finds. An outcome from 0 up is the slot of a name whose extents differ.
cdef enum:
    MATCHES = -1
    UNLISTED_DTYPE = -2
    OTHER_DTYPE = -3
    WRONG_SHAPE = -4

cdef struct Symbol:
    int64_t extent  # Or ANY.
    int slot  # Of its name, or ANY.
    bint may_be_one

# What a name stands for in one call: some axes of the first argument that has it, or its dtype.
cdef struct Binding:
    int argument  # Or ANY, while it is unbound.
    int count
    const int64_t* extents
    DLDataType dtype


@cython.final
cdef class Parameter:
    cdef str name
    cdef bytes encoded_name
    cdef object arg
    cdef FDXNeeds needs
    cdef bint optional
    cdef int rank  # Among the arguments of a call, the first of the highest rank leads.
    cdef int device_id  # Or ANY.
    cdef tuple dtypes  # Only if there are several.
    cdef int dtype_slot
    cdef Symbol symbols[MAX_AXES]  # All but the one for many axes.
    cdef int symbol_count
    cdef int many_at  # How many symbols come before that one; ANY if there is none.
    cdef int many_slot


cdef Parameter new_parameter(str name, object arg, dict slots)
cdef object mismatch(
    tuple parameters, int position, const DLTensor* view, int outcome, const Binding* bindings,
    tuple slot_names,
)


cdef inline int match(
    Parameter parameter, int position, const DLTensor* view, Binding* bindings
) noexcept:
    """Compare an array with its dtype set and its shape, and bind the names that it has first."""
    cdef Binding* binding
    if parameter.dtypes is not None and not is_listed(view.dtype, parameter.dtypes):
        return UNLISTED_DTYPE
    if parameter.dtype_slot != ANY:
        binding = &bindings[parameter.dtype_slot]
        if binding.argument == ANY:
            binding.argument, binding.dtype = position, view.dtype
        elif not same_dtype(binding.dtype, view.dtype):
            return OTHER_DTYPE
    return match_shape(parameter, position, view, bindings)


cdef inline bint is_listed(DLDataType dtype, tuple dtypes) noexcept:
    cdef Py_ssize_t index
    for index in range(PyTuple_GET_SIZE(dtypes)):
        if same_dtype(dtype, (<DType>PyTuple_GET_ITEM(dtypes, index)).dl):
            return True
    return False


cdef inline int match_shape(
    Parameter parameter, int position, const DLTensor* view, Binding* bindings
) noexcept:
    cdef int index, spare = view.ndim - parameter.symbol_count
    cdef const int64_t* extent = view.shape
    cdef Symbol* symbol
    if spare < 0 or spare and parameter.many_at == ANY:
        return WRONG_SHAPE
    if parameter.many_slot != ANY:
        if not bind(&bindings[parameter.many_slot], position, extent + parameter.many_at, spare):
            return parameter.many_slot
    for index in range(parameter.symbol_count):
        if index == parameter.many_at:
            extent += spare
        symbol = &parameter.symbols[index]
        if symbol.may_be_one and extent[0] == 1:
            pass
        elif symbol.slot != ANY:
            if not bind(&bindings[symbol.slot], position, extent, 1):
                return symbol.slot
        elif symbol.extent != ANY and symbol.extent != extent[0]:
            return WRONG_SHAPE
        extent += 1
    return MATCHES


cdef inline bint bind(Binding* binding, int position, const int64_t* extents, int count) noexcept:
    """False if the name already stands for other extents."""
    cdef int axis
    if binding.argument == ANY:
        binding.argument, binding.count, binding.extents = position, count, extents
        return True
    if binding.count != count:
        return False
    for axis in range(count):
        if binding.extents[axis] != extents[axis]:
            return False
    return True


cdef inline str as_in(tuple parameters, int position):
    return f" as in argument {(<Parameter>parameters[position]).name!r}"
