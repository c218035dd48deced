"""Refusing a subclass or a wrapper whose attributes say that its bytes are not its values.

No protocol declares a mask or a quantization, so these rules go by what libraries have in common.
"""

from cpython.object cimport PyObject_HasAttr

from fdx.abi.dlpack cimport kDLBool, kDLComplex, kDLInt, kDLUInt
from fdx.core.tensor cimport Tensor

import re
from functools import lru_cache

import numpy as np

from fdx.errors import HiddenMeaningError, type_name

# Words in the names of attributes that say how to decode.
DECODING_WORDS = re.compile(
    "quant|packed|scale|zero_?point|absmax|codebook|gg(ml|uf)|tensor_type|(block|group)_?size", re.I
)
cdef object has_decoding_word = lru_cache(1024)(DECODING_WORDS.search)
cdef dict NO_STATE = {}


cdef int refuse_hidden_meaning(object array, Tensor tensor) except -1:
    """`tensor` is what `array` exported."""
    for name in ("_mask", "mask"):
        if PyObject_HasAttr(array, name) and hides_values(getattr(array, name), tensor):
            raise HiddenMeaningError(
                f"this {type_name(array)} has masked values, and the mask cannot cross; "
                "use .filled(value), or .data to ignore it"
            )
    for name, value in (state_of(array) if may_be_codes(tensor) else NO_STATE).items():
        if value is not None and value is not False and (
            has_decoding_word(name) or is_table_of_floats(value) or extends_parameter(array)
        ):
            raise packed_codes(array, name)
    if PyObject_HasAttr(array, "quant_state") and array.quant_state is not None:
        raise packed_codes(array, "quant_state")  # bitsandbytes can store codes in any dtype.
    return 0


cdef bint hides_values(object mask, Tensor tensor) except -1:
    if isinstance(mask, (np.ndarray, np.bool_)):
        return mask.dtype == bool and mask.shape in ((), tensor.shape) and mask.any()
    # Other libraries disagree on whether True hides a value or keeps it.
    return getattr(mask, "shape", None) == tensor.shape and "bool" in str(mask.dtype)


cdef inline bint may_be_codes(Tensor tensor) noexcept:
    if tensor.dl.dtype.code in (kDLInt, kDLUInt):
        return True
    return tensor.dl.dtype.bits <= 8 and tensor.dl.dtype.code not in (kDLBool, kDLComplex)


cdef dict state_of(object array):
    state = array.__dict__ if PyObject_HasAttr(array, "__dict__") else NO_STATE
    if not PyObject_HasAttr(array, "__slots__"):
        return state if type(state) is dict else dict(state)
    return {**{name: getattr(array, name, None) for name in array.__slots__}, **state}


cdef bint is_table_of_floats(object value) except -1:
    """Scales, under any name. Only torch's tensors count: NumPy's are as often coordinates."""
    return PyObject_HasAttr(type(value), "is_floating_point") and value.is_floating_point() is True


cdef bint extends_parameter(object array) except -1:
    """Integers cannot be trained, so libraries extend torch's Parameter to hold codes."""
    for kind in type(array).__mro__[1:]:
        if kind.__name__ == "Parameter":
            return True
    return False


cdef object packed_codes(object array, str attribute):
    return HiddenMeaningError(
        f"this {type_name(array)} holds packed codes, which its attribute {attribute!r} explains; "
        "use fdx.formats.wrap or its own library for the values, or a plain array for the codes"
    )
