from fdx.abi.dlpack cimport DLPackExchangeAPI
from fdx.core.tensor cimport Tensor
from fdx.frameworks.base cimport Framework


cdef Framework table_library(DLPackExchangeAPI* table, object like)
cdef bint allocate_through_table(Tensor blank, object like) except -1
