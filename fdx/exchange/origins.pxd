from fdx.abi.context cimport FDXOrigin
from fdx.core.attachment cimport Attachment


cdef object origin_object(const FDXOrigin* record, Attachment attached)
