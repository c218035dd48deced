"""Finding the leaves that are one array: the same object, or the same view of the same memory."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport uint64_t, uintptr_t
from libc.string cimport memset

from fdx.core.filling cimport same_elements
from fdx.core.layout cimport (
    COPIED, DEFERRED, DESCRIBED, HANDED, NUMPY_ONLY, READ_ONLY, is_addressable, same_device,
)
from fdx.core.stream cimport same_stream
from fdx.core.tensor cimport Tensor


cdef extern from *:
    const uint64_t GOLDEN_RATIO "UINT64_C(0x9E3779B97F4A7C15)"


@cython.final
cdef class Ties:
    """Two open hash tables of indexes, since a dict would cost as much as a conversion.

    Each method notes a leaf, and returns the first that it is tied to, which may be itself.
    """

    def __dealloc__(self):
        PyMem_Free(self.by_object)

    cdef Py_ssize_t same_object(self, Py_ssize_t leaf) noexcept:
        cdef void* array = <void*>self.leaves[leaf]
        cdef uint64_t place = <uintptr_t>array * GOLDEN_RATIO >> 64 - self.bits
        while self.by_object[place] >= 0:
            if <void*>self.leaves[self.by_object[place]] == array:
                return self.by_object[place]
            place = (place + 1) % (<uint64_t>1 << self.bits)
        self.by_object[place] = leaf
        return leaf

    cdef Py_ssize_t same_view(self, Py_ssize_t leaf, Tensor tensor) except -1:
        if (
            tensor.layout.traits & (COPIED | DEFERRED | DESCRIBED | NUMPY_ONLY)
            or tensor.layout.size == 0 or not is_addressable(tensor.dl.device)
        ):
            return leaf
        # Prefixes of one array have one address, so the sizes count too.
        cdef uint64_t place = <uint64_t>tensor.layout.high * GOLDEN_RATIO + tensor.layout.size
        place = (place * GOLDEN_RATIO + <uintptr_t>tensor.dl.data) * GOLDEN_RATIO >> 64 - self.bits
        while self.by_view[place] >= 0:
            if is_same_view(<Tensor>self.views[self.by_view[place]], tensor):
                return self.by_view[place]
            place = (place + 1) % (<uint64_t>1 << self.bits)
        self.views[leaf] = tensor  # While it is held, no other memory can get its address.
        self.by_view[place] = leaf
        return leaf


cdef inline bint is_same_view(Tensor a, Tensor b) noexcept:
    """Only if the result for one would be right for the other."""
    return (
        a.dl.data == b.dl.data and same_elements(a, b) and same_device(a.dl.device, b.dl.device)
        and not (a.layout.traits ^ b.layout.traits) & (READ_ONLY | HANDED)
        and a.attached is b.attached
        and (
            a.ready is b.ready
            or a.ready is not None and b.ready is not None and same_stream(a.ready, b.ready)
        )
    )


cdef Ties ties_among(list leaves):
    cdef Ties ties = Ties.__new__(Ties)
    ties.leaves, ties.views, ties.bits = leaves, [None] * len(leaves), 1
    while <Py_ssize_t>1 << ties.bits < 2 * len(leaves):
        ties.bits += 1
    cdef size_t places = <size_t>1 << ties.bits
    ties.by_object = <Py_ssize_t*>PyMem_Malloc(2 * places * sizeof(Py_ssize_t))
    if ties.by_object == NULL:
        raise MemoryError()
    memset(ties.by_object, -1, 2 * places * sizeof(Py_ssize_t))
    ties.by_view = ties.by_object + places
    return ties
