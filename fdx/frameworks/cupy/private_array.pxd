from fdx.core.tensor cimport Tensor


cdef bint enabled

cdef Tensor read_fields(object array)
cdef object new_array(tuple shape, object dtype, object memory, object strides)
