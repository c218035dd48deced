"""Release that needs little stack, however long a chain of views grows."""

from cpython.exc cimport PyErr_Fetch, PyErr_Restore
from cpython.ref cimport Py_XDECREF, PyObject
from libc.stdlib cimport free, malloc


cdef extern from "portable.h":
    """
    typedef struct { int depth; void *postponed; } fdx_releases;
    static FDX_THREAD_LOCAL fdx_releases fdx_thread_releases;
    """
    ctypedef struct Releases "fdx_releases":
        int depth
        void* postponed
    Releases thread_releases "fdx_thread_releases"


cdef enum:
    MAX_DEPTH = 16

cdef struct Postponed:
    Releaser releaser
    void* resource
    void* rest


cdef inline void run(Releaser releaser, void* resource) noexcept:
    """A foreign deleter neither sees an exception on its way up, nor leaves one."""
    cdef PyObject* kind
    cdef PyObject* value
    cdef PyObject* traceback
    if releaser == drop_reference:
        releaser(resource)
        return
    PyErr_Fetch(&kind, &value, &traceback)
    releaser(resource)
    PyErr_Restore(kind, value, traceback)


cdef void release(Releaser releaser, void* resource) noexcept:
    """Run the releaser, or leave it to the outermost release on this thread."""
    cdef Releases* releases = &thread_releases
    cdef Postponed* link
    if releases.depth >= MAX_DEPTH:
        link = <Postponed*>malloc(sizeof(Postponed))
        if link != NULL:
            link.releaser, link.resource, link.rest = releaser, resource, releases.postponed
            releases.postponed = link
            return
    releases.depth += 1
    run(releaser, resource)
    while releases.depth == 1 and releases.postponed != NULL:
        link = <Postponed*>releases.postponed
        releases.postponed = link.rest
        run(link.releaser, link.resource)
        free(link)
    releases.depth -= 1


cdef void drop_reference(void* reference) noexcept:
    Py_XDECREF(<PyObject*>reference)
