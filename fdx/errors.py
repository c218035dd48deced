"""Every refusal of a tensor is an ExchangeError, and so a BufferError."""


class ExchangeError(BufferError):
    """fdx refused a tensor. The message names the cause and the remedy."""


class NotAnArrayError(ExchangeError, TypeError):
    """The object offers none of the protocols that fdx reads."""


class BadArgumentError(ExchangeError, ValueError):
    """A dtype, device, shape or other argument cannot be understood."""


class MalformedTensorError(ExchangeError):
    """A capsule or an array description breaks the rules of its protocol."""


class ProducerError(ExchangeError):
    """The source's own library refused to export it."""


class UnsupportedDTypeError(ExchangeError):
    """The target cannot hold the dtype without changing the values."""


class UnsupportedDeviceError(ExchangeError):
    """The target cannot reach the device."""


class CopyRequiredError(ExchangeError, ValueError):
    """Only a copy would be right, and copy=False forbids it."""


class AutogradError(ExchangeError):
    """Exchanging the tensor would silently cut it from its autograd graph."""


class HiddenMeaningError(ExchangeError):
    """The array's values are not all in its bytes."""


class StreamError(ExchangeError, ValueError):
    """The stream is not valid here, or a graph capture forbids the operation."""


class CudaError(ExchangeError):
    """A call to the CUDA driver failed."""


class CudaUnavailableError(CudaError):
    """The call needs the CUDA driver and cuda-bindings, and one of them is missing."""


class DeviceMemoryError(CudaError, MemoryError):
    """CUDA could not allocate the memory."""


def type_name(value: object) -> str:
    """The name of a value's type, as an error message should give it."""
    kind = type(value)
    return f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
