from fdx.abi.context cimport FDXContext
from fdx.formats.binding cimport Binding


cdef int check_unchanged(
    Binding binding, object tensor, bint same_base, const FDXContext* context
) except -1
