"""Which framework builds a result: from a name, a module, or an array to imitate."""

from fdx.abi.dlpack cimport DLPackExchangeAPI
from fdx.frameworks.base cimport Framework, Reader
from fdx.frameworks.dispatch cimport find_framework, reader_for, target_names
from fdx.frameworks.dlpack cimport TableReader
from fdx.frameworks.table_library cimport table_library

import sys
from functools import lru_cache

from fdx.errors import BadArgumentError, NotAnArrayError, type_name
from fdx.frameworks.registered import Registered


cdef Framework target_named(object target):
    name = target if type(target) is str else str(getattr(target, "__name__", target))
    cdef Framework framework = find_framework(name)
    if framework is None:
        # A name never imports anything that fdx does not know.
        module = sys.modules.get(name.strip()) if isinstance(target, str) else target
        if not hasattr(module, "from_dlpack"):
            raise BadArgumentError(
                f"unknown target {name!r}; give one of {', '.join(target_names())}, or a module "
                "that has from_dlpack, or see fdx.register"
            )
        framework = unknown_library(name, module.from_dlpack)
    return framework


cdef Framework framework_like(object like):
    cdef Reader reader = reader_for(like)
    cdef DLPackExchangeAPI* table
    if isinstance(reader, Framework):
        return <Framework>reader
    if isinstance(reader, TableReader):
        table = (<TableReader>reader).table
        if table.managed_tensor_to_py_object_no_sync != NULL:
            return table_library(table, like)
    namespace = None
    if hasattr(like, "__array_namespace__"):
        namespace = like.__array_namespace__()
    elif hasattr(like, "__dlpack__"):
        namespace = sys.modules.get(str(type(like).__module__).partition(".")[0])
    if not hasattr(namespace, "from_dlpack"):
        raise NotAnArrayError(
            f"like is a {type_name(like)}; fdx cannot make arrays of that type, "
            "unless you add it with fdx.register"
        )
    return unknown_library(type_name(like), namespace.from_dlpack)


@lru_cache(64)
def unknown_library(name, from_dlpack):
    """It gets what is safe anywhere: NumPy's dtypes, in writable, aligned, row-major memory."""
    return Registered(name, (), from_dlpack, devices=("cpu", "cuda"), trusted=False)
