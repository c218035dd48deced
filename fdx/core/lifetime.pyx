"""Making and freeing Tensor objects.

Cython's own slots would clear every field and allocate each object anew. These replace them: a few
freed objects are reused, and a long chain of views is released without deep recursion.
"""

from cpython.mem cimport PyMem_Free
from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_DECREF, Py_INCREF, PyObject

from fdx.core.portable cimport FREE_THREADED, reference_count
from fdx.core.release cimport drop_reference, release
from fdx.core.tensor cimport Tensor


cdef extern from "Python.h":
    void PyObject_ClearWeakRefs(PyObject* pointer)
    void PyObject_GC_Track(void* pointer)
    void PyObject_GC_UnTrack(void* pointer)
    PyObject* PyObject_Init(PyObject* pointer, PyTypeObject* kind)


cdef extern from *:
    """
    #define fdx_forget_vectorcall(kind) ((kind)->tp_vectorcall = NULL)
    #define fdx_has_weak_references(o) \\
      (*(void **)((char *)(o) + Py_TYPE(o)->tp_weaklistoffset) != NULL)
    """
    void forget_vectorcall "fdx_forget_vectorcall"(PyTypeObject* kind)
    bint has_weak_references "fdx_has_weak_references"(PyObject* pointer)


ctypedef object (*Allocator)(PyTypeObject* kind, PyObject* args, PyObject* keywords)
ctypedef void (*Deallocator)(PyObject* pointer) noexcept

cdef enum:
    MAX_SPARES = 16

# Freed Tensors whose fields are all blank but the description. The GIL guards them.
cdef PyObject* spares[MAX_SPARES]
cdef int spare_count = 0
cdef PyTypeObject* tensor_type = <PyTypeObject*>Tensor
cdef Allocator allocate_object = <Allocator>tensor_type.tp_new
cdef Deallocator free_object = <Deallocator>tensor_type.tp_dealloc
cdef tuple NO_ARGUMENTS = ()


cdef Tensor new_tensor(object owner):
    """Attach the owner first and call fill_tensor() after, so that a refusal releases it."""
    global spare_count
    cdef Tensor tensor
    if spare_count:
        spare_count -= 1
        tensor = <Tensor>PyObject_Init(spares[spare_count], tensor_type)
        Py_DECREF(tensor)
        PyObject_GC_Track(<void*>tensor)
    else:
        tensor = <Tensor>allocate_object(tensor_type, <PyObject*>NO_ARGUMENTS, NULL)
    tensor.owner = owner
    tensor.dl.shape = tensor.axes
    return tensor


cdef void free_tensor(PyObject* pointer) noexcept:
    """No variable here may be a Tensor: a counted reference would free the object again."""
    global spare_count
    PyObject_GC_UnTrack(pointer)
    if FREE_THREADED or has_weak_references(pointer):
        PyObject_ClearWeakRefs(pointer)
    if (<Tensor>pointer).dl.shape != (<Tensor>pointer).axes:
        PyMem_Free((<Tensor>pointer).dl.shape)
    if (<Tensor>pointer).releaser != NULL:
        if (<Tensor>pointer).releases_directly:
            (<Tensor>pointer).releaser((<Tensor>pointer).resource)
        else:
            release((<Tensor>pointer).releaser, (<Tensor>pointer).resource)
    (<Tensor>pointer).releaser, (<Tensor>pointer).releases_directly = NULL, False
    cdef void* owner = <void*>(<Tensor>pointer).owner
    if reference_count(<PyObject*>owner) == 1:
        Py_INCREF(<object>owner)
        (<Tensor>pointer).owner = None
        release(drop_reference, owner)
    else:
        (<Tensor>pointer).owner = None
    if (<Tensor>pointer).ready is not None:
        (<Tensor>pointer).ready = None
    if (<Tensor>pointer).deferred is not None:
        (<Tensor>pointer).deferred = None
    if (<Tensor>pointer).producer is not None:
        (<Tensor>pointer).producer = None
    if (<Tensor>pointer).attached is not None:
        (<Tensor>pointer).attached = None
    if FREE_THREADED or spare_count == MAX_SPARES:
        free_object(pointer)
    else:
        spares[spare_count] = pointer
        spare_count += 1


cdef object refuse_construction(PyTypeObject* _kind, PyObject* _args, PyObject* _keywords):
    """An undescribed Tensor must never reach a user."""
    raise TypeError("make a Tensor with fdx.from_dlpack, fdx.empty or fdx.from_pointer")


(<Allocator*>&tensor_type.tp_new)[0] = refuse_construction
(<Deallocator*>&tensor_type.tp_dealloc)[0] = free_tensor
forget_vectorcall(tensor_type)
