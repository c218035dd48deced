"""fdx_signature and fdx_borrow_all, through the public .pxd."""

from cpython.ref cimport PyObject
from libc.stdint cimport uintptr_t

from fdx.api cimport (
    DLDataType, FDXArg, FDXNeeds, FDXView, fdx_borrow_all, fdx_release, fdx_signature,
)


cdef const char* text(bytes value):
    return NULL if value is None else <const char*>value


cdef DLDataType c_dtype(tuple dtype):
    return DLDataType(dtype[0], dtype[1], dtype[2])


def signature(*declared):
    """Each of at most four dicts holds the fields of an FDXArg, and of its needs."""
    cdef FDXArg args[4]
    cdef DLDataType sets[4][4]
    cdef int i, j
    for i, given in enumerate(declared):
        get = given.get
        args[i].needs = FDXNeeds(
            text(get("name", b"x")), c_dtype(get("dtype", (0, 0, 0))), get("ndim", -1),
            get("device", 0), get("flags", 0), get("alignment", 0),
        )
        args[i].shape, args[i].dtype_of = text(get("shape")), text(get("dtype_of"))
        args[i].optional, args[i].dtypes = get("optional", 0), NULL
        if "dtypes" in given:
            args[i].dtypes = sets[i]
            for j, dtype in enumerate([*given["dtypes"], (0, 0, 0)]):
                sets[i][j] = c_dtype(dtype)
    return fdx_signature(args, len(declared))


def borrow_all(signature, *given):
    """The address and the ndim of each view. An Ellipsis stands for NULL."""
    cdef PyObject* arrays[4]
    cdef FDXView views[4]
    cdef FDXView* pointers[4]
    cdef int i
    for i, array in enumerate(given):
        arrays[i], pointers[i] = NULL if array is ... else <PyObject*>array, &views[i]
    found = []
    try:
        fdx_borrow_all(signature, arrays, pointers, len(given))
        for i in range(len(given)):
            found.append((<uintptr_t>views[i].tensor.data, views[i].tensor.ndim))
    finally:
        for i in range(len(given)):
            fdx_release(&views[i])
    return found
