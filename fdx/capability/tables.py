"""A backend's table of operations."""

from collections.abc import Iterable
from itertools import product
from typing import Any

from fdx.capability.catalog import Op, output_dtype
from fdx.capability.entries import Axis, BackendId, Capability, Query, as_axis, as_backend_id
from fdx.capability.levels import SupportLevel
from fdx.capability.refusals import NotProbedError, UnsupportedOperationError
from fdx.errors import BadArgumentError, type_name


class Backend:
    """An immutable, picklable table of the operations that a library supports.

    It only informs, and runs nothing.

    Args:
        id: The library's name.
        entries: `Capability` values. The first one that matches a question answers it.
        complete: Whether what the table leaves out is unsupported. Otherwise it is not probed.

    Examples:
        >>> table = fdx.capability.Backend("mylib").declare(["add", "mul"], "float32")
        >>> table.capability("mul", "float32").result
        <SupportLevel.NATIVE: 2>
        >>> table.capability("exp", "float32") is None
        True
    """

    def __init__(
        self, id: BackendId | str, entries: Iterable[Capability] = (), *, complete: bool = True
    ) -> None:
        self._id, self._entries, self._complete = as_backend_id(id), tuple(entries), complete
        self._by_query: dict[Query, Capability] = {}
        for entry in self._entries:
            if not isinstance(entry, Capability):
                raise BadArgumentError(f"a backend's entry is a Capability, not {type_name(entry)}")
            if entry.backend == self._id:
                self._by_query.setdefault(entry.query, entry)

    @property
    def id(self) -> BackendId:
        """The library's `BackendId`."""
        return self._id

    @property
    def complete(self) -> bool:
        """Whether what the table leaves out is unsupported."""
        return self._complete

    def capabilities(self) -> tuple[Capability, ...]:
        """Every entry."""
        return self._entries

    def declare(
        self,
        ops: str | Op | Iterable[str | Op],
        dtypes: object,
        result: SupportLevel | None = SupportLevel.NATIVE,
        **other_axes: SupportLevel | None,
    ) -> "Backend":
        """A new table with an entry added for each of the operations and each of the dtypes.

        `result` and the keywords are the levels on each `Axis`. The others are unsupported.
        """
        levels: dict[str, Any] = {as_axis(name).value: level for name, level in other_axes.items()}
        entries = list(self.capabilities())
        for op, dtype in product(
            [ops] if isinstance(ops, str | Op) else ops,
            dtypes if isinstance(dtypes, Iterable) and not isinstance(dtypes, str) else [dtypes],
        ):
            query = Query.of(op, dtype)
            if (output := output_dtype(*query)) is None:
                raise BadArgumentError(
                    f"the catalog's {query.op} does not admit {query.dtype}; to declare it "
                    "anyway, pass Backend a Capability with its output dtype"
                )
            entries.append(Capability(self.id, *query, output, result=result, **levels))
        return Backend(self.id, entries, complete=self.complete)

    def capability(self, op: str | Op, dtype: object) -> Capability | None:
        """This backend's first entry for the operation and dtype; None if it declares none."""
        query = Query.of(op, dtype)
        if query in self._by_query or self.complete:
            return self._by_query.get(query)
        return Capability.not_probed(self.id, query, "this table holds earlier answers only")

    def require(
        self, op: str | Op, dtype: object, axis: Axis | str = Axis.OWNED_RESULT
    ) -> Capability:
        """The entry, if the axis is supported, be it through a copy.

        Raises:
            UnsupportedOperationError: It is not supported.
            NotProbedError: The answer is unknown.
        """
        query, axis = Query.of(op, dtype), as_axis(axis)
        entry = self.capability(*query)
        if entry is None:
            raise UnsupportedOperationError(self.id, *query, axis)
        level = entry.axis(axis)
        if level is None:
            raise NotProbedError(self.id, *query, axis, entry.note)
        if not level.is_supported:
            raise UnsupportedOperationError(self.id, *query, axis, entry.note)
        return entry

    def __eq__(self, other: object) -> bool:
        if type(other) is not Backend or type(self) is not Backend:
            return NotImplemented  # A subclass may still be learning, so it has only identity.
        return vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}: {len(self.capabilities())} entries>"
