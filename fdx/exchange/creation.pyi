from collections.abc import Iterable
from ctypes import c_void_p

from fdx.core.tensor import Tensor

def empty(
    shape: int | Iterable[int], dtype: object, *, device: object = None, like: object = None
) -> Tensor:
    """Allocate an uninitialised, row-major `fdx.Tensor`, aligned to 256 bytes.

    Args:
        shape: The length of each axis, or one length.
        dtype: The element type; see `fdx.as_dtype`.
        device: The CPU or a CUDA GPU; see `fdx.as_device`. By default it is the device of `like`,
            or else the CPU.
        like: For a kernel's output, the kernel's input. It gives the device, the stream and, if
            its library lends one, the allocator. Such an output reaches JAX without a copy, and
            is read-only from then on.

    Returns:
        A `fdx.Tensor` that owns the new memory.

    Raises:
        ExchangeError: The shape, the dtype or the device is not valid.
        MemoryError: There is not enough memory.

    Examples:
        >>> out = fdx.empty((2, 3), "float32")
        >>> fdx.to_numpy(out)[:] = 1
        >>> out.tolist()
        [[1.0, 1.0, 1.0], [1.0, 1.0, 1.0]]
    """

def from_pointer(
    ptr: int | c_void_p,
    shape: int | Iterable[int],
    dtype: object,
    *,
    strides: Iterable[int] | None = None,
    device: object = None,
    owner: object,
    readonly: bool = False,
) -> Tensor:
    """Wrap the memory at an address in a `fdx.Tensor`, without a copy.

    fdx checks that the description makes sense, and trusts you that the memory is there.

    Args:
        ptr: The address of the first element, as an integer or a `ctypes.c_void_p`.
        shape: The length of each axis, or one length.
        dtype: The element type; see `fdx.as_dtype`.
        strides: The step along each axis, in elements. By default the layout is row-major.
        device: Where the memory is; see `fdx.as_device`. By default it is on the CPU.
        owner: The object that keeps the memory valid. It lives as long as the Tensor, and as
            anything that shares the Tensor's memory.
        readonly: Whether consumers must not write to the memory.

    Returns:
        A `fdx.Tensor` over that memory.

    Raises:
        BadArgumentError: `ptr` is not an address, or another argument is not understood.
        MalformedTensorError: No array can have this description, as with a NULL pointer.

    Examples:
        >>> import ctypes
        >>> memory = (ctypes.c_int32 * 4)(1, 2, 3, 4)
        >>> fdx.from_pointer(ctypes.addressof(memory), (2, 2), "int32", owner=memory).tolist()
        [[1, 2], [3, 4]]
    """
