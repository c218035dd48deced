from fdx.core.tensor import Tensor

def recover(array: object, /) -> Tensor | None:
    """Find a `fdx.Tensor` again, with its sidecar or operation table, from a framework's array.

    NumPy, torch, CuPy and JAX drop whatever is attached to a Tensor. This looks for the one live
    Tensor with an attachment that has the address, dtype, shape and strides of `array`. On a
    GPU, that Tensor's stream is made to wait for the framework's current one.

    Args:
        array: An array that shares the memory of a Tensor, or of its `base`.

    Returns:
        That Tensor. A slice, a copy, an empty or plain tensor, or two candidates give `None`.

    Raises:
        NotAnArrayError: `array` is not an array.

    Examples:
        >>> weight = fdx.formats.affine(np.int8([2, 4]), np.float32([0.5]))
        >>> stored = fdx.to_numpy(weight.base)
        >>> fdx.recover(stored) is weight, fdx.recover(stored[1:])
        (True, None)
    """
