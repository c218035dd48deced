"""The range check of the commonest checked cast: int64, such as token ids, to a narrower type."""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint64_t

cnp.import_array()


def surely_fits(array, low, high):
    """One pass, where min() and max() take two. False also for any array that is not plain int64.

    The range holds a power of two of values.
    """
    if not (
        cnp.PyArray_CheckExact(array) and cnp.PyArray_TYPE(array) == cnp.NPY_INT64
        and cnp.PyArray_ISCARRAY_RO(array) and cnp.PyArray_ISNOTSWAPPED(array) and high >> 32 == 0
    ):
        return False
    cdef const uint64_t* values = <const uint64_t*>cnp.PyArray_DATA(array)
    cdef uint64_t seen = 0, least = <int64_t>low
    cdef Py_ssize_t index
    for index in range(cnp.PyArray_SIZE(array)):
        seen |= values[index] - least
    return seen <= <uint64_t>(high - low)
