from fdx.core.stream cimport Stream


cdef bint has_cuda

cdef int current_gpu() except -1
cdef object gpu_device(int index)
cdef Stream current_stream(int device)
cdef Stream stream_after_all_gpus(bint dry_run)
