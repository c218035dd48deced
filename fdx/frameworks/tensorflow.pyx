"""TensorFlow, which ends the process on a dtype that DLPack lacks, and on unaligned data."""

cimport cython

from fdx.abi.dlpack cimport DLDevice
from fdx.core.export cimport Export, export_capsule
from fdx.core.layout cimport fill_row_major
from fdx.core.request cimport Request
from fdx.core.tensor cimport Tensor, export_bare
from fdx.frameworks.dlpack cimport read_producer
from fdx.frameworks.registered cimport Registered

import tensorflow as tf

from fdx.core.dtypes import NUMPY_NAMES
from fdx.errors import HiddenMeaningError, UnsupportedDTypeError

cdef frozenset EXPORTED = frozenset((*NUMPY_NAMES, "bfloat16"))
cdef object Variable = tf.Variable, from_capsule = tf.experimental.dlpack.from_dlpack


@cython.final
cdef class TensorFlow(Registered):
    cdef Tensor read(self, object array, Request* request):
        if isinstance(array, Variable):  # It moves to new memory before it next changes.
            array = tf.convert_to_tensor(array)
        if tf.is_symbolic_tensor(array):
            raise HiddenMeaningError(
                "this TensorFlow tensor is symbolic, and has no values; call fdx outside "
                "tf.function, or in tf.py_function"
            )
        if array.dtype.name not in EXPORTED:
            raise UnsupportedDTypeError(
                f"TensorFlow cannot export {array.dtype.name}; use tf.cast, or .numpy()"
            )
        return read_producer(array, request)

    cdef bint is_traced(self, object array) except -1:
        return tf.is_symbolic_tensor(array)

    cdef object build(self, Tensor tensor, DLDevice device):
        cdef Export* export = export_bare(tensor, 0, True)
        export.managed.legacy.dl_tensor.device = device
        # It checks the strides of axes of extent 1 too.
        fill_row_major(tensor.dl.ndim, tensor.dl.shape, export.managed.legacy.dl_tensor.strides)
        return from_capsule(export_capsule(export, True))


ARRAY_TYPES = (tf.Tensor, tf.Variable)
# A tf.Variable keeps the memory of the tensor that it was made from, so that must not change.
framework = TensorFlow("tensorflow", (tf.Tensor,), None, dtypes=EXPORTED, immutable=True)
