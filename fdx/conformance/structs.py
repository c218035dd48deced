"""The DLPack structs in ctypes: a second reading of the ABI, apart from the compiled one."""

import ctypes as c
from typing import Any

Deleter = c.CFUNCTYPE(None, c.c_void_p)
SetError = c.CFUNCTYPE(None, c.c_void_p, c.c_char_p, c.c_char_p)
READ_ONLY, IS_COPIED, IS_PADDED = 1, 2, 4
VERSION = (1, 3)
LAST_DTYPE_CODE = 17


class DLPackVersion(c.Structure):
    _fields_ = (("major", c.c_uint32), ("minor", c.c_uint32))


class DLDevice(c.Structure):
    _fields_ = (("device_type", c.c_int32), ("device_id", c.c_int32))


class DLDataType(c.Structure):
    _fields_ = (("code", c.c_uint8), ("bits", c.c_uint8), ("lanes", c.c_uint16))


class DLTensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device", DLDevice),
        ("ndim", c.c_int32),
        ("dtype", DLDataType),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    )


class DLManagedTensor(c.Structure):
    _fields_ = (("dl_tensor", DLTensor), ("manager_ctx", c.c_void_p), ("deleter", Deleter))


class DLManagedTensorVersioned(c.Structure):
    _fields_ = (
        ("version", DLPackVersion),
        ("manager_ctx", c.c_void_p),
        ("deleter", Deleter),
        ("flags", c.c_uint64),
        ("dl_tensor", DLTensor),
    )


class DLPackExchangeAPIHeader(c.Structure):
    _fields_ = (("version", DLPackVersion), ("prev_api", c.c_void_p))


_Managed = c.POINTER(DLManagedTensorVersioned)


class DLPackExchangeAPI(c.Structure):
    """The PYFUNCTYPE slots keep the GIL, and raise the exception that they set."""

    _fields_ = (
        ("header", DLPackExchangeAPIHeader),
        (
            "managed_tensor_allocator",
            c.CFUNCTYPE(c.c_int, c.POINTER(DLTensor), c.POINTER(_Managed), c.c_void_p, SetError),
        ),
        (
            "managed_tensor_from_py_object_no_sync",
            c.PYFUNCTYPE(c.c_int, c.py_object, c.POINTER(_Managed)),
        ),
        (
            "managed_tensor_to_py_object_no_sync",
            c.PYFUNCTYPE(c.c_int, _Managed, c.POINTER(c.c_void_p)),
        ),
        (
            "dltensor_from_py_object_no_sync",
            c.PYFUNCTYPE(c.c_int, c.py_object, c.POINTER(DLTensor)),
        ),
        ("current_work_stream", c.PYFUNCTYPE(c.c_int, c.c_int32, c.c_int32, c.POINTER(c.c_void_p))),
    )


def python_api(name: str, result: Any, *arguments: Any) -> Any:
    """A prototype of our own, since ctypes.pythonapi's are shared with every other library."""
    return c.PYFUNCTYPE(result, *arguments)((name, c.pythonapi))


capsule_name = python_api("PyCapsule_GetName", c.c_char_p, c.py_object)
capsule_pointer = python_api("PyCapsule_GetPointer", c.c_void_p, c.py_object, c.c_char_p)
rename_capsule = python_api("PyCapsule_SetName", c.c_int, c.py_object, c.c_char_p)
keep_forever = python_api("Py_IncRef", None, c.py_object)
_decref = python_api("Py_DecRef", None, c.c_void_p)


def managed_in(capsule: Any) -> DLManagedTensor | DLManagedTensorVersioned:
    """The struct in a DLPack capsule, which the result keeps alive and does not consume."""
    name = capsule_name(capsule)
    kind = DLManagedTensorVersioned if name.endswith(b"versioned") else DLManagedTensor
    managed = kind.from_address(capsule_pointer(capsule, name))
    managed.capsule = capsule
    return managed


def table_of(kind: type) -> DLPackExchangeAPI:
    """A type's C exchange table."""
    capsule = getattr(kind, "__dlpack_c_exchange_api__")  # noqa: B009
    return DLPackExchangeAPI.from_address(capsule_pointer(capsule, b"dlpack_exchange_api"))


def steal_object(pointer: c.c_void_p) -> Any:
    """The Python object behind a new reference."""
    result = c.cast(pointer, c.py_object).value
    _decref(pointer)
    return result
