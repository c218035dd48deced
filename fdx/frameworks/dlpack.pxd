from fdx.abi.dlpack cimport DLDevice, DLPackExchangeAPI
from fdx.core.export cimport Export
from fdx.core.request cimport Request
from fdx.core.stream cimport Stream
from fdx.core.tensor cimport Tensor
from fdx.frameworks.base cimport Reader


cdef class TableReader(Reader):
    cdef DLPackExchangeAPI* table


cdef DLPackExchangeAPI* find_table(object kind) except? NULL
cdef Tensor read_producer(object array, Request* request)
cdef Tensor read_foreign(object array, Request* request)
cdef Tensor read_table(DLPackExchangeAPI* table, object array)
cdef object build_through_table(DLPackExchangeAPI* table, Export* export, DLDevice device)
cdef object producer_failure(object array, object error)
cdef int order_through_producer(Tensor tensor, Request* request) except -1
cdef Tensor copy_through_producer(Tensor tensor, Request* request, DLDevice device)
cdef Stream stream_for_producer(Request* request, DLDevice device)
cdef Tensor read_host_producer(object array)
