"""Two kernels for any framework's arrays: one with a Signature, one with the borrow."""

from libc.stdint cimport int64_t

from fdx.api cimport (
    DLDataType, FDXNeeds, FDXView, fdx_borrow, fdx_import, fdx_release, kDLCPU, kDLFloat,
)

import fdx

fdx_import()

cdef object signature = fdx.Signature(
    a=fdx.Arg("float32", "m k", device="cpu"), b=fdx.Arg("float32", "k n")
)
cdef FDXNeeds MATRIX = FDXNeeds("matrix", DLDataType(kDLFloat, 32, 1), 2, kDLCPU, 0, 0)


def matmul(a, b):
    """The product of two float32 matrices, in the type of `a`."""
    cdef const float[:, :] left, right
    left, right = signature(a, b)
    out = fdx.empty((left.shape[0], right.shape[1]), "float32", like=a)
    cdef float[:, ::1] product = out
    cdef Py_ssize_t i, j, k
    with nogil:
        product[...] = 0
        for i in range(left.shape[0]):
            for k in range(left.shape[1]):
                for j in range(right.shape[1]):
                    product[i, j] += left[i, k] * right[k, j]
    return fdx.to_like(out, a)


def trace(matrix):
    """The sum of a float32 matrix's diagonal."""
    cdef FDXView view
    cdef double total = 0
    cdef int64_t i
    fdx_borrow(matrix, &MATRIX, NULL, &view)
    for i in range(min(view.tensor.shape[0], view.tensor.shape[1])):
        total += (<float*>view.tensor.data)[i * view.tensor.strides[0] + i * view.tensor.strides[1]]
    fdx_release(&view)
    return total
