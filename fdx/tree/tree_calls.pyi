from typing import Any, Literal, TypeAlias

_Order: TypeAlias = Literal["C", "F"] | None

def from_dlpack(
    tree: object,
    /,
    *,
    copy: bool | None = None,
    device: object = None,
    stream: object = None,
    dtype: object = None,
    order: _Order = None,
) -> Any:
    """The tree with a checked `Tensor` for each array.

    Containers keep their types and the order of their keys, and values that are not arrays pass
    through. Arrays that are the same view get one result.

    Args:
        tree: Arrays in any nest of dicts, lists, tuples, dataclasses, tables and other containers.
        copy: As in `fdx.from_dlpack`, for each array.
        device: As in `fdx.from_dlpack`, for each array.
        stream: As in `fdx.from_dlpack`, for each array.
        dtype: As in `fdx.from_dlpack`, for each array. Or a dict such as
            `{"int64": "int32"}`, which casts only the arrays of those dtypes.
        order: As in `fdx.from_dlpack`, for each array.

    Returns:
        A new tree of the same structure. A table becomes a dict of its columns.

    Raises:
        ExchangeError: As `fdx.from_dlpack` does, with the path of the array in the message.
        BadArgumentError: The tree holds itself, or is nested more than 100 deep.

    Examples:
        >>> import numpy as np, fdx
        >>> fdx.tree.from_dlpack({"x": np.ones((2, 3))})["x"].shape
        (2, 3)
    """

def to_numpy(
    tree: object, /, *, copy: bool | None = None, dtype: object = None, order: _Order = None
) -> Any:
    """The tree with a NumPy array for each array.

    Containers keep their types and the order of their keys, and values that are not arrays pass
    through. Arrays that are the same view get one result.

    Args:
        tree: Arrays in any nest of dicts, lists, tuples, dataclasses, tables and other containers.
        copy: As in `fdx.to_numpy`, for each array.
        dtype: As in `fdx.to_numpy`, for each array. Or a dict such as
            `{"int64": "int32"}`, which casts only the arrays of those dtypes.
        order: As in `fdx.to_numpy`, for each array.

    Returns:
        A new tree of the same structure. A table becomes a dict of its columns.

    Raises:
        ExchangeError: As `fdx.to_numpy` does, with the path of the array in the message.
        BadArgumentError: The tree holds itself, or is nested more than 100 deep.

    Examples:
        >>> import torch, fdx
        >>> fdx.tree.to_numpy({"ids": torch.arange(3), "split": "train"})
        {'ids': array([0, 1, 2]), 'split': 'train'}
    """

def to_torch(
    tree: object,
    /,
    *,
    copy: bool | None = None,
    device: object = None,
    allow_readonly: bool = False,
    dtype: object = None,
    order: _Order = None,
) -> Any:
    """The tree with a torch tensor for each array.

    Containers keep their types and the order of their keys, and values that are not arrays pass
    through. Arrays that are the same view get one result.

    Args:
        tree: Arrays in any nest of dicts, lists, tuples, dataclasses, tables and other containers.
        copy: As in `fdx.to_torch`, for each array.
        device: As in `fdx.to_torch`, for each array.
        allow_readonly: As in `fdx.to_torch`, for each array.
        dtype: As in `fdx.to_torch`, for each array. Or a dict such as
            `{"int64": "int32"}`, which casts only the arrays of those dtypes.
        order: As in `fdx.to_torch`, for each array.

    Returns:
        A new tree of the same structure. A table becomes a dict of its columns.

    Raises:
        ExchangeError: As `fdx.to_torch` does, with the path of the array in the message.
        BadArgumentError: The tree holds itself, or is nested more than 100 deep.

    Examples:
        >>> import numpy as np, torch, fdx
        >>> fdx.tree.to_torch([np.arange(2), None])
        [tensor([0, 1]), None]
    """

def to_cupy(
    tree: object,
    /,
    *,
    copy: bool | None = None,
    device: object = None,
    allow_readonly: bool = False,
    dtype: object = None,
    order: _Order = None,
) -> Any:
    """The tree with a CuPy array for each array.

    Containers keep their types and the order of their keys, and values that are not arrays pass
    through. Arrays that are the same view get one result.

    Args:
        tree: Arrays in any nest of dicts, lists, tuples, dataclasses, tables and other containers.
        copy: As in `fdx.to_cupy`, for each array.
        device: As in `fdx.to_cupy`, for each array.
        allow_readonly: As in `fdx.to_cupy`, for each array.
        dtype: As in `fdx.to_cupy`, for each array. Or a dict such as
            `{"int64": "int32"}`, which casts only the arrays of those dtypes.
        order: As in `fdx.to_cupy`, for each array.

    Returns:
        A new tree of the same structure. A table becomes a dict of its columns.

    Raises:
        ExchangeError: As `fdx.to_cupy` does, with the path of the array in the message.
        BadArgumentError: The tree holds itself, or is nested more than 100 deep.

    Examples:
        >>> import cupy, numpy as np, fdx
        >>> fdx.tree.to_cupy({"x": np.arange(2)})
        {'x': array([0, 1])}
    """

def to_jax(
    tree: object,
    /,
    *,
    copy: bool | None = None,
    device: object = None,
    dtype: object = None,
    order: _Order = None,
) -> Any:
    """The tree with a JAX array for each array.

    Containers keep their types and the order of their keys, and values that are not arrays pass
    through. Arrays that are the same view get one result.

    Args:
        tree: Arrays in any nest of dicts, lists, tuples, dataclasses, tables and other containers.
        copy: As in `fdx.to_jax`, for each array.
        device: As in `fdx.to_jax`, for each array.
        dtype: As in `fdx.to_jax`, for each array. Or a dict such as
            `{"int64": "int32"}`, which casts only the arrays of those dtypes.
        order: As in `fdx.to_jax`, for each array.

    Returns:
        A new tree of the same structure. A table becomes a dict of its columns.

    Raises:
        ExchangeError: As `fdx.to_jax` does, with the path of the array in the message.
        BadArgumentError: The tree holds itself, or is nested more than 100 deep.

    Examples:
        >>> import jax, numpy as np, fdx
        >>> fdx.tree.to_jax({"ids": np.arange(2)}, dtype={"int64": "int32"})
        {'ids': Array([0, 1], dtype=int32)}
    """

def to_like(
    tree: object,
    like: object,
    /,
    *,
    copy: bool | None = None,
    dtype: object = None,
    order: _Order = None,
) -> Any:
    """The tree with each array in the library, and on the device, of `like`.

    Containers keep their types and the order of their keys, and values that are not arrays pass
    through. Arrays that are the same view get one result.

    Args:
        tree: Arrays in any nest of dicts, lists, tuples, dataclasses, tables and other containers.
        like: One array.
        copy: As in `fdx.to_like`, for each array.
        dtype: As in `fdx.to_like`, for each array. Or a dict such as
            `{"int64": "int32"}`, which casts only the arrays of those dtypes.
        order: As in `fdx.to_like`, for each array.

    Returns:
        A new tree of the same structure. A table becomes a dict of its columns.

    Raises:
        ExchangeError: As `fdx.to_like` does, with the path of the array in the message.
        BadArgumentError: The tree holds itself, or is nested more than 100 deep.

    Examples:
        >>> import numpy as np, torch, fdx
        >>> fdx.tree.to_like([np.arange(2)], torch.ones(1))
        [tensor([0, 1])]
    """

def to(
    tree: object,
    target: object,
    /,
    *,
    copy: bool | None = None,
    device: object = None,
    allow_readonly: bool = False,
    dtype: object = None,
    order: _Order = None,
) -> Any:
    """The tree with each array in a library.

    Containers keep their types and the order of their keys, and values that are not arrays pass
    through. Arrays that are the same view get one result.

    Args:
        tree: Arrays in any nest of dicts, lists, tuples, dataclasses, tables and other containers.
        target: The library's name, or its module.
        copy: As in `fdx.to`, for each array.
        device: As in `fdx.to`, for each array.
        allow_readonly: As in `fdx.to`, for each array.
        dtype: As in `fdx.to`, for each array. Or a dict such as
            `{"int64": "int32"}`, which casts only the arrays of those dtypes.
        order: As in `fdx.to`, for each array.

    Returns:
        A new tree of the same structure. A table becomes a dict of its columns.

    Raises:
        ExchangeError: As `fdx.to` does, with the path of the array in the message.
        BadArgumentError: The tree holds itself, or is nested more than 100 deep.

    Examples:
        >>> import numpy as np, torch, fdx
        >>> fdx.tree.to((np.arange(2), 7), "torch")
        (tensor([0, 1]), 7)
    """
