from fdx.core.tensor cimport Tensor


cdef bint has_odd_booleans(Tensor tensor) noexcept
cdef void tidy_booleans(Tensor tensor) noexcept
