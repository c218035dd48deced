from fdx.core.tensor cimport Tensor
from fdx.frameworks.base cimport Framework


cdef Framework framework_like(object like)
cdef bint allocate_through_table(Tensor blank, object like) except -1
