"""Handles through which another process on this machine opens a tensor, or a tree of them."""

from collections.abc import Iterable
from typing import Any

from fdx.core.tensor import Tensor
from fdx.errors import BadArgumentError
from fdx.exchange import creation
from fdx.exchange.calls import from_dlpack
from fdx.sharing import blocks, leases, parts, placing
from fdx.tree.leaves import read_leaves
from fdx.tree.structure import Structure, flatten

Contents = tuple[list[tuple[parts.Record, int]] | None, list[int], Structure | None]
"""Each tensor's record and how many buffers it has, unless all are plain; which tensor each leaf
is; and the tree, unless it is a single array."""


class SharedTensor:
    """A small picklable handle for an array or a tree. The one from `share` keeps the offer open.

    It is also a context manager, which closes it.

    Attributes:
        is_copied: Whether `share` copied anything, so that writes do not reach the original.

    Examples:
        >>> import pickle, numpy as np, fdx
        >>> with fdx.share(np.arange(3)) as handle:
        ...     pickle.loads(pickle.dumps(handle)).open().tolist()
        [0, 1, 2]
    """

    __slots__ = ("__weakref__", "_contents", "_key", "_manifest", "_offer", "is_copied")

    def __init__(self, key: Any, manifest: Any, contents: Contents, is_copied: bool) -> None:
        self._key, self._manifest, self._contents = key, manifest, contents
        self._offer: leases.Offer | None = None
        self.is_copied = is_copied

    def open(self) -> Any:
        """The shared memory. On a GPU, it follows the writes that were queued before `share`.

        Returns:
            A `Tensor`, or a tree with a `Tensor` in the place of each array.

        Raises:
            SharingError: The owner has closed or dropped its handle, or has died.
            UnsupportedDeviceError: This process cannot see the GPU.
        """
        own = leases.own_offer(self._key)  # CUDA cannot open a process's own handles.
        if own is None:
            tensors = placing.open_buffers(self._manifest, leases.take_lease(self._key))
        else:
            tensors, _ = own.held
        records, chosen, structure = self._contents
        if records is not None:
            buffers = iter(tensors)
            tensors = [
                parts.join(record, [next(buffers) for _ in range(count)], may_copy=False)
                for record, count in records
            ]
        return tensors[0] if structure is None else structure.rebuild([tensors[n] for n in chosen])

    def close(self) -> None:
        """In the owner, refuse further opens. Tensors that are open stay valid."""
        if self._offer is not None:
            self._offer.close()

    def __enter__(self) -> "SharedTensor":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedTensor, (self._key, self._manifest, self._contents, self.is_copied)

    def __repr__(self) -> str:
        return f"<fdx.sharing.SharedTensor of process {self._key[0]}>"


def share(x: object, /, *, copy: bool | None = None) -> SharedTensor:
    """A handle whose `open()` gives the same memory in another process on this machine.

    Keep the handle until that call has returned. Host data is copied into shared memory once,
    unless it is there already. GPU data is shared where it is, if CUDA can do that.

    Args:
        x: An array, or a tree of them as `fdx.tree` takes it. Tied arrays stay tied.
        copy: With None, copy what cannot be shared in place. True copies everything, which makes
            a snapshot. False refuses to copy.

    Returns:
        A handle that can be pickled.

    Raises:
        CopyRequiredError: `copy` is False, and the memory is private to this process.
        SharingError: This system cannot share memory.
        ExchangeError: As `fdx.from_dlpack` does.

    Examples:
        >>> import numpy as np, fdx
        >>> with fdx.share({"weight": np.ones(2), "step": 7}) as handle:
        ...     fdx.tree.to_numpy(handle.open())
        {'weight': array([1., 1.]), 'step': 7}
    """
    if copy not in (None, True, False):
        raise BadArgumentError(f"copy is {copy!r}; it must be True, False or None")
    structure, reading = flatten(x), False if copy is False else None
    is_tree = bool(structure.leaves) and structure.leaves[0] is not x
    leaves = read_leaves(structure, reading) if is_tree else [from_dlpack(x, copy=reading)]

    numbers: dict[int, int] = {}
    records, buffers, first_leaves = [], [], []
    for position, tensor in enumerate(leaves):
        if id(tensor) not in numbers:  # Tied leaves are one Tensor.
            numbers[id(tensor)] = len(records)
            record, own = parts.split(tensor, stays_in_place=True)
            records.append((record, len(own)))
            buffers += own
            first_leaves += [position] * len(own)
    manifest, offered, needed = placing.place(
        buffers, copy, lambda index, error: structure.blame(first_leaves[index], error)
    )
    structure.forget_arrays()
    contents = (
        records if any(record for record, _ in records) else None,
        [numbers[id(tensor)] for tensor in leaves],
        structure if is_tree else None,
    )
    offer = leases.open_offer((offered, needed))
    is_copied = any(tensor.is_copied for tensor in leaves + offered)
    handle = SharedTensor(offer.key, manifest, contents, is_copied)
    handle._offer = offer
    return handle


def empty(shape: int | Iterable[int], dtype: object, *, device: object = None) -> Tensor:
    """As `fdx.empty`, in memory that `share` never needs to copy.

    Args:
        shape: The extent of each axis.
        dtype: A dtype of any library, or its name.
        device: The CPU, which is the default, or a GPU.

    Returns:
        A row-major `Tensor` whose values are not set.

    Raises:
        SharingError: This system cannot share memory.

    Examples:
        >>> import fdx
        >>> fdx.share(fdx.sharing.empty((2, 3), "float32")).is_copied
        False
    """
    stand_in = creation.from_pointer(256, shape, dtype, owner=None)
    block = placing.allocate(stand_in.nbytes, "cpu" if device is None else device)
    return blocks.view_in(block, 0, blocks.outline(stand_in), False)
