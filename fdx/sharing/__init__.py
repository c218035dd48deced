"""Tensors across processes: the stored form, shared memory and CUDA IPC."""

from fdx.sharing.errors import SharingError, StoredFormError
from fdx.sharing.handles import SharedTensor, empty, share

__all__ = ["SharedTensor", "SharingError", "StoredFormError", "empty", "share"]
