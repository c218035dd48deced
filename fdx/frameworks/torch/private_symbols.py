"""The C++ symbols of torch that the shortcuts use. A changed signature changes a symbol's name."""

import ctypes
from functools import cache
from pathlib import Path

import torch

SYMBOLS = {
    "included_keys": ("c10", "_ZN3c104impl26raw_local_dispatch_key_setE"),
    "allocate": ("c10", "_ZN3c109alloc_cpuEm"),
    "free": ("c10", "_ZN3c108free_cpuEPv"),
    "make_storage": (
        "c10",
        "_ZN3c1017make_storage_implENS_11StorageImpl15use_byte_size_tE"
        "NS_6SymIntENS_7DataPtrEPNS_9AllocatorEbSt8optionalINS_6DeviceEE",
    ),
    "init_tensor": (
        "c10",
        "_ZN3c1010TensorImplC1EONS_7StorageENS_14DispatchKeySetEN6caffe28TypeMetaE",
    ),
    "set_axes": (
        "c10",
        "_ZN3c1010TensorImpl21set_sizes_and_stridesENS_8ArrayRefINS_6SymIntEEES3_St8optionalIS2_E",
    ),
    "undefined_impl": ("c10", "_ZN3c1019UndefinedTensorImpl10_singletonE"),
    "wrap_tensor": ("torch_python", "_Z16THPVariable_WrapON2at10TensorBaseE"),
}
CUDA_SYMBOLS = {
    "empty_on_gpu": (
        "torch_cuda",
        "_ZN2at6detail18empty_strided_cudaEN3c108ArrayRefIlEES3_"
        "NS1_10ScalarTypeESt8optionalINS1_6DeviceEE",
    ),
}


@cache
def _library(name: str) -> ctypes.CDLL:
    return ctypes.CDLL(str(next((Path(torch.__file__).parent / "lib").glob(f"lib{name}.*"))))


def address_of(name: str) -> int:
    """For a thread-local variable, the calling thread's."""
    library, symbol = (SYMBOLS | CUDA_SYMBOLS)[name]
    return ctypes.addressof(ctypes.c_char.in_dll(_library(library), symbol))
