from fdx.core.attachment cimport Attachment
from fdx.core.tensor cimport Tensor


cdef Tensor attach(Tensor tensor, Attachment attached)
cdef object attach_backend(source, backend)
