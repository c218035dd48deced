from collections.abc import Mapping
from typing import Any, ClassVar, final

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fdx.capability import Backend
from fdx.capability.origin import Origin
from fdx.core.device import Device
from fdx.core.dtypes import DType
from fdx.formats.sidecar import Sidecar

@final
class Tensor:
    """A checked view of an array, which belongs to no framework and keeps the memory alive.

    `fdx.from_dlpack`, `fdx.empty`, `fdx.from_pointer` and `fdx.formats` make one. Its shape, dtype
    and address never change, though the elements may. Any library can read it, through DLPack,
    the buffer protocol, `__array__` or the CUDA array interface, and it can be pickled.

    Basic indexing gives a view, as in NumPy. A list or an array of integers gives a copy of those
    rows. With a sidecar, only the first axis can be indexed, and only the chosen rows are decoded.

    There is no arithmetic, and `==` with a number or another Tensor raises `TypeError`. Convert
    it to a framework to compute.

    Examples:
        >>> tensor = fdx.from_dlpack(np.arange(6).reshape(2, 3))
        >>> tensor.shape, tensor.strides
        ((2, 3), (3, 1))
        >>> tensor[:, ::2].tolist()
        [[0, 2], [3, 5]]
        >>> np.asarray(tensor.transpose()).shape
        (3, 2)
    """

    __dlpack_c_exchange_api__: ClassVar[object]
    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis of the values. A symbolic length is `None` until it is bound."""
    @property
    def strides(self) -> tuple[int, ...]:
        """The step along each axis, in elements."""
    @property
    def ndim(self) -> int:
        """The number of axes."""
    @property
    def size(self) -> int:
        """The number of elements, or `None` while a symbolic length is not bound."""
    @property
    def nbytes(self) -> int:
        """The bytes that the elements take, without the gaps between them."""
    @property
    def dtype(self) -> DType:
        """The `fdx.DType` of the values. For a quantized tensor, it is what they decode to."""
    @property
    def device(self) -> Device:
        """The `fdx.Device` that holds the memory."""
    @property
    def data_ptr(self) -> int:
        """The address of the first element."""
    @property
    def readonly(self) -> bool:
        """Whether the memory must not be written to."""
    @property
    def is_copied(self) -> bool:
        """Whether the call that made this Tensor copied the data."""
    @property
    def stream(self) -> int | None:
        """The CUDA stream on which the data is ready; `None` on the host, or if unknown."""
    @property
    def __numpy_dtype__(self) -> np.dtype[Any]: ...
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...
    @property
    def origin(self) -> Origin:
        """The `fdx.Origin`, which says what device the memory came from and what it can do."""
    @property
    def sidecar(self) -> Sidecar | None:
        """The `fdx.formats.Sidecar` that says what the bytes mean, or `None` for a plain tensor."""
    @property
    def base(self) -> Tensor:
        """The memory as it is stored, without its sidecar. `fdx.recover` gets the sidecar back."""
    def export(self, *, accept: Any, stream: Any = None, copy: bool | None = None) -> Any:
        """Export a versioned capsule, with the sidecar, for a consumer that understands FDX.

        Args:
            accept: The `fdx.formats.Token` flags that the consumer understands, or their names. If
                the sidecar needs one that is missing, the capsule holds plain values instead.
            stream: The consumer's CUDA stream, as for `__dlpack__`.
            copy: As for `__dlpack__`.
        """
    def decode(self, dtype: object = None) -> Tensor:
        """Compute the values into new memory on the same device.

        Args:
            dtype: float32, float16 or bfloat16. By default it is this Tensor's `dtype`.
        """
    def bind(self, values: Mapping[Any, int] | None = None, /, **named: int) -> Tensor:
        """Give values to symbolic lengths, as `fdx.formats.bind` does. Nothing is copied."""
    def with_backend(self, backend: Backend) -> Tensor:
        """A Tensor for the same memory that carries a `fdx.capability.Backend` in its origin."""
    def __getitem__(self, key: Any, /) -> Tensor: ...
    def reshape(self, *shape: Any) -> Tensor:
        """A view with this shape, in which one length may be -1. It raises if it needs a copy."""
    def transpose(self, *axes: Any) -> Tensor:
        """A view with the axes in this order, or reversed."""
    def tolist(self) -> Any:
        """The values, as nested lists of Python numbers."""
    def item(self) -> Any:
        """The value of the only element, as a Python number."""
    def __len__(self) -> int: ...
    def __bool__(self) -> bool: ...
    def __int__(self) -> int: ...
    def __float__(self) -> float: ...
    def __complex__(self) -> complex: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...
    def __copy__(self) -> Tensor: ...
    def __deepcopy__(self, memo: object, /) -> Tensor: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> NDArray[Any]: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
