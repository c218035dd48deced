"""TensorFlow, whose export ends the process on a dtype that DLPack lacks."""

cimport cython

from fdx.core.request cimport Request
from fdx.core.tensor cimport Tensor
from fdx.frameworks.base cimport Reader
from fdx.frameworks.dlpack cimport read_producer

import tensorflow as tf

from fdx.core.dtypes import NUMPY_NAMES
from fdx.errors import HiddenMeaningError, UnsupportedDTypeError

cdef frozenset EXPORTED = frozenset((*NUMPY_NAMES, "bfloat16"))


@cython.final
cdef class TensorFlowReader(Reader):
    cdef Tensor read(self, object array, Request* request):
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


framework = TensorFlowReader()
ARRAY_TYPES = (tf.Tensor,)
