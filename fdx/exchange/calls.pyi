from typing import Any, Literal, TypeAlias, TypeVar

import cupy
import jax
import torch
from numpy.typing import NDArray

from fdx.core.tensor import Tensor

_Array = TypeVar("_Array")
_Order: TypeAlias = Literal["C", "F"] | None

def from_dlpack(
    x: object,
    /,
    *,
    copy: bool | None = None,
    device: object = None,
    stream: object = None,
    dtype: object = None,
    order: _Order = None,
) -> Tensor:
    """Read any array as a checked `fdx.Tensor`, which belongs to no framework.

    Args:
        x: An array of any library, a DLPack capsule, a buffer, or a list of numbers.
        copy: `None` shares memory if that is safe, and copies otherwise. `False` shares or raises.
            `True` always gives new memory.
        device: Where the result should be, such as `"cpu"` or `"cuda:1"`; see `fdx.as_device`.
            By default it stays on the device of `x`, if the target has arrays there.
        stream: The CUDA stream on which you will use the data: a stream object, a handle, 1 for
            the legacy default stream or 2 for the per-thread one. It is made to wait for the
            data. `None` stays on the stream of `x`, which `Tensor.stream` names, and -1 orders
            nothing.
        dtype: Cast to this type; see `fdx.as_dtype`. Floats are rounded, and a value that an
            integer type cannot hold is refused. By default every bit is kept.
        order: `"C"` for a row-major result or `"F"` for a column-major one, without gaps. The
            data is copied only if it is not laid out that way already.

    Returns:
        A `fdx.Tensor` that keeps the memory alive. A sidecar is kept too, unless `dtype` or
        `order` asks for the values.

    Raises:
        CopyRequiredError: `copy` is `False`, and only a copy would be right.
        AutogradError: A gradient would be lost. Detach `x`, or see `fdx.for_torch`.
        ExchangeError: `x` is refused for another reason, which the subclass and the message name.

    Examples:
        >>> tensor = fdx.from_dlpack(np.zeros((2, 3), np.float32))
        >>> tensor.shape, tensor.strides, tensor.dtype, tensor.device
        ((2, 3), (3, 1), DType('float32'), Device('cpu'))
    """

def to_numpy(
    x: object, /, *, copy: bool | None = None, dtype: object = None, order: _Order = None
) -> NDArray[Any]:
    """Convert any array to NumPy, in the same memory whenever that is safe.

    Data on a GPU is copied to the host. Types that NumPy lacks, such as bfloat16, get their dtype
    from ml_dtypes.

    Args:
        x: An array of any library, a DLPack capsule, a buffer, or a list of numbers.
        copy: `None` shares memory if that is safe, and copies otherwise. `False` shares or raises.
            `True` always gives new memory.
        dtype: Cast to this type; see `fdx.as_dtype`. Floats are rounded, and a value that an
            integer type cannot hold is refused. By default every bit is kept.
        order: `"C"` for a row-major result or `"F"` for a column-major one, without gaps. The
            data is copied only if it is not laid out that way already.

    Returns:
        A `numpy.ndarray` with the values of `x`. It is read-only if it shares read-only memory.

    Raises:
        CopyRequiredError: `copy` is `False`, and only a copy would be right.
        AutogradError: A gradient would be lost. Detach `x`, or see `fdx.for_torch`.
        ExchangeError: `x` is refused for another reason, which the subclass and the message name.

    Examples:
        >>> import torch
        >>> tensor = torch.zeros(3, dtype=torch.bfloat16)
        >>> array = fdx.to_numpy(tensor)
        >>> tensor[0] = 7  # The two share their memory.
        >>> print(array, array.dtype)
        [7 0 0] bfloat16
    """

def to_torch(
    x: object,
    /,
    *,
    copy: bool | None = None,
    device: object = None,
    allow_readonly: bool = False,
    dtype: object = None,
    order: _Order = None,
) -> torch.Tensor:
    """Convert any array to torch, in the same memory whenever that is safe.

    torch has no read-only tensors. So read-only memory, such as a JAX array's, is copied: at the
    first write where torch can do that (on the host, in 2.13 and 2.14), and otherwise at once.

    Args:
        x: An array of any library, a DLPack capsule, a buffer, or a list of numbers.
        copy: `None` shares memory if that is safe, and copies otherwise. `False` shares or raises.
            `True` always gives new memory.
        device: Where the result should be, such as `"cpu"` or `"cuda:1"`; see `fdx.as_device`.
            By default it stays on the device of `x`, if the target has arrays there.
        allow_readonly: Share read-only memory with a library that cannot mark it as such. This is
            your promise not to write to the result.
        dtype: Cast to this type; see `fdx.as_dtype`. Floats are rounded, and a value that an
            integer type cannot hold is refused. By default every bit is kept.
        order: `"C"` for a row-major result or `"F"` for a column-major one, without gaps. The
            data is copied only if it is not laid out that way already.

    Returns:
        A `torch.Tensor` with the values of `x`. If `x` is already such a tensor, it is returned
        as it is, with its autograd graph.

    Raises:
        CopyRequiredError: `copy` is `False`, and only a copy would be right.
        AutogradError: A gradient would be lost. Detach `x`, or see `fdx.for_torch`.
        ExchangeError: `x` is refused for another reason, which the subclass and the message name.

    Examples:
        >>> import torch
        >>> array = np.arange(4)
        >>> fdx.to_torch(array).data_ptr() == array.ctypes.data
        True
        >>> fdx.to_torch(array[::-1])  # torch has no negative strides, so this one is a copy.
        tensor([3, 2, 1, 0])
        >>> fdx.to_torch(array, dtype=torch.float16)
        tensor([0., 1., 2., 3.], dtype=torch.float16)
    """

def to_cupy(
    x: object,
    /,
    *,
    copy: bool | None = None,
    device: object = None,
    allow_readonly: bool = False,
    dtype: object = None,
    order: _Order = None,
) -> cupy.ndarray:
    """Convert any array to CuPy, in the same memory whenever that is safe.

    Host data is copied to the current GPU. CuPy has no read-only arrays, so read-only memory is
    copied too. CuPy's current stream waits for the data, and the host does not.

    Args:
        x: An array of any library, a DLPack capsule, a buffer, or a list of numbers.
        copy: `None` shares memory if that is safe, and copies otherwise. `False` shares or raises.
            `True` always gives new memory.
        device: Where the result should be, such as `"cpu"` or `"cuda:1"`; see `fdx.as_device`.
            By default it stays on the device of `x`, if the target has arrays there.
        allow_readonly: Share read-only memory with a library that cannot mark it as such. This is
            your promise not to write to the result.
        dtype: Cast to this type; see `fdx.as_dtype`. Floats are rounded, and a value that an
            integer type cannot hold is refused. By default every bit is kept.
        order: `"C"` for a row-major result or `"F"` for a column-major one, without gaps. The
            data is copied only if it is not laid out that way already.

    Returns:
        A `cupy.ndarray` with the values of `x`.

    Raises:
        CopyRequiredError: `copy` is `False`, and only a copy would be right.
        AutogradError: A gradient would be lost. Detach `x`, or see `fdx.for_torch`.
        ExchangeError: `x` is refused for another reason, which the subclass and the message name.

    Examples:
        >>> import cupy, torch
        >>> tensor = torch.ones(3, device="cuda")
        >>> fdx.to_cupy(tensor).data.ptr == tensor.data_ptr()
        True
    """

def to_jax(
    x: object,
    /,
    *,
    copy: bool | None = None,
    device: object = None,
    dtype: object = None,
    order: _Order = None,
) -> jax.Array:
    """Convert any array to JAX, with values that cannot change afterwards.

    JAX assumes that its arrays are constant. So by default it shares only read-only host memory
    and a kernel's output, and gets a copy of the rest. `copy=False` shares any dense, aligned
    array, and is your promise not to write to `x` and not to donate the result.

    Args:
        x: An array of any library, a DLPack capsule, a buffer, or a list of numbers.
        copy: `None` shares memory if that is safe, and copies otherwise. `False` shares or raises.
            `True` always gives new memory.
        device: Where the result should be, such as `"cpu"` or `"cuda:1"`; see `fdx.as_device`.
            By default it stays on the device of `x`, if the target has arrays there.
        dtype: Cast to this type; see `fdx.as_dtype`. Floats are rounded, and a value that an
            integer type cannot hold is refused. By default every bit is kept.
        order: `"C"` for a row-major result or `"F"` for a column-major one, without gaps. The
            data is copied only if it is not laid out that way already.

    Returns:
        A `jax.Array` with the values of `x`.

    Raises:
        UnsupportedDTypeError: The data has 64 bits and `jax_enable_x64` is off, so JAX would
            narrow it. Pass `dtype` for a checked cast.
        BadArgumentError: `order` is `"F"`. JAX takes only row-major arrays.
        CopyRequiredError: `copy` is `False`, and only a copy would be right.
        AutogradError: A gradient would be lost. Detach `x`, or see `fdx.for_torch`.
        ExchangeError: `x` is refused for another reason, which the subclass and the message name.

    Examples:
        >>> import jax
        >>> source = np.ones(3, np.float32)
        >>> array = fdx.to_jax(source)
        >>> source[0] = 5  # This does not reach JAX.
        >>> array
        Array([1., 1., 1.], dtype=float32)
        >>> fdx.to_jax(np.arange(3), dtype="int32")
        Array([0, 1, 2], dtype=int32)
    """

def to_like(
    x: object,
    like: _Array,
    /,
    *,
    copy: bool | None = None,
    dtype: object = None,
    order: _Order = None,
) -> _Array:
    """Convert any array to the library, and the device, of another.

    Use it to return a result in the type that your caller gave you.

    Args:
        x: An array of any library, a DLPack capsule, a buffer, or a list of numbers.
        like: An array whose library and device the result takes. Its dtype and shape are ignored.
        copy: `None` shares memory if that is safe, and copies otherwise. `False` shares or raises.
            `True` always gives new memory.
        dtype: Cast to this type; see `fdx.as_dtype`. Floats are rounded, and a value that an
            integer type cannot hold is refused. By default every bit is kept.
        order: `"C"` for a row-major result or `"F"` for a column-major one, without gaps. The
            data is copied only if it is not laid out that way already.

    Returns:
        An array of the library of `like`, with the values of `x`.

    Raises:
        CopyRequiredError: `copy` is `False`, and only a copy would be right.
        AutogradError: A gradient would be lost. Detach `x`, or see `fdx.for_torch`.
        ExchangeError: `x` is refused for another reason, which the subclass and the message name.

    Examples:
        >>> import torch
        >>> def median(values):
        ...     return fdx.to_like(np.median(fdx.to_numpy(values), axis=0), values)
        >>> median(torch.tensor([[1.0], [2.0], [9.0]]))
        tensor([2.])
    """

def to(
    x: object,
    target: object,
    /,
    *,
    copy: bool | None = None,
    device: object = None,
    allow_readonly: bool = False,
    dtype: object = None,
    order: _Order = None,
) -> Any:
    """Convert any array to a library that is given by its name or its module.

    Args:
        x: An array of any library, a DLPack capsule, a buffer, or a list of numbers.
        target: `"numpy"`, `"torch"`, `"cupy"`, `"jax"`, `"tensorflow"`, `"pyarrow"`, `"mlx"`,
            `"warp"`, `"numba"`, `"fdx"`, a name given to `fdx.register`, or a module that has
            `from_dlpack`.
        copy: `None` shares memory if that is safe, and copies otherwise. `False` shares or raises.
            `True` always gives new memory.
        device: Where the result should be, such as `"cpu"` or `"cuda:1"`; see `fdx.as_device`.
            By default it stays on the device of `x`, if the target has arrays there.
        allow_readonly: Share read-only memory with a library that cannot mark it as such. This is
            your promise not to write to the result.
        dtype: Cast to this type; see `fdx.as_dtype`. Floats are rounded, and a value that an
            integer type cannot hold is refused. By default every bit is kept.
        order: `"C"` for a row-major result or `"F"` for a column-major one, without gaps. The
            data is copied only if it is not laid out that way already.

    Returns:
        An array of that library with the values of `x`.

    Raises:
        BadArgumentError: The target is unknown.
        CopyRequiredError: `copy` is `False`, and only a copy would be right.
        AutogradError: A gradient would be lost. Detach `x`, or see `fdx.for_torch`.
        ExchangeError: `x` is refused for another reason, which the subclass and the message name.

    Examples:
        >>> import torch
        >>> fdx.to([1, 2], "torch")
        tensor([1, 2])
        >>> fdx.to(torch.ones(2), np)
        array([1., 1.], dtype=float32)
    """
