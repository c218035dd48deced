from fdx.core.request cimport Request
from fdx.tree.structure cimport Structure


cdef list convert_leaves(
    Structure structure, const Request* request, object dtype, object order, object like
)
