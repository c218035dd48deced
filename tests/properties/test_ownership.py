"""Random sequences of export, import and drop. Memory goes exactly once, with its last holder."""

import ctypes
import weakref
from importlib import import_module

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from support import PLACES, assert_same, need_versioned_numpy

import fdx
from fdx import errors, formats
from fdx.capability import Backend
from fdx.conformance import structs
from fdx.conformance.synthetic import SyntheticProducer

VALUES = np.arange(6, dtype="f4").reshape(2, 3)
SIGNATURE = fdx.Signature(x=fdx.Arg("float32", "m n"))
MISMATCH = fdx.Signature(x=fdx.Arg("float32", "m n"), y=fdx.Arg("float32", "n m"))
TABLE = structs.table_of(fdx.Tensor)
BACKEND = Backend("mylib")


@pytest.fixture(autouse=True)
def versioned_numpy():
    need_versioned_numpy()


def is_capsule(value):
    return type(value).__name__ == "PyCapsule"


class Managed:
    """A managed tensor from the exchange table, as a consumer in C would hold it."""

    def __init__(self, tensor):
        self.pointer = ctypes.POINTER(structs.DLManagedTensorVersioned)()
        TABLE.managed_tensor_from_py_object_no_sync(tensor, self.pointer)

    def take(self):
        pointer, self.pointer, result = self.pointer, None, ctypes.c_void_p()
        TABLE.managed_tensor_to_py_object_no_sync(pointer, result)
        return structs.steal_object(result)

    def __del__(self):
        if self.pointer:
            self.pointer[0].deleter(self.pointer)


class Offer:
    """NumPy takes a capsule only from a producer."""

    def __init__(self, capsule):
        self.capsule = capsule

    def __dlpack__(self, **_):
        return self.capsule


def capsule_of(source, **keywords):
    return fdx.from_dlpack(source).__dlpack__(**keywords)


SHARES = {
    "from_dlpack": fdx.from_dlpack,
    "to_numpy": lambda x: fdx.to_numpy(x, copy=False),
    "legacy capsule": capsule_of,
    "versioned capsule": lambda x: capsule_of(x, max_version=(1, 3)),
    "aware capsule": lambda x: fdx.from_dlpack(x).export(accept="all"),
    "table": lambda x: Managed(fdx.from_dlpack(x)),
    "buffer": lambda x: memoryview(fdx.from_dlpack(x)),
    "numpy imports": lambda x: np.from_dlpack(Offer(capsule_of(x, max_version=(1, 3)))),
    "numpy exports": lambda x: fdx.to_numpy(x).__dlpack__(),
    "signature": lambda x: SIGNATURE(x)[0],
    "backend": lambda x: fdx.from_dlpack(x).with_backend(BACKEND),
    "described": lambda x: formats.annotate(fdx.from_dlpack(x), session_id=1),
    "base": lambda x: fdx.from_dlpack(x).base,
}
if "torch" in PLACES:
    torch = import_module("torch")
    SHARES |= {
        "to_torch": lambda x: fdx.to_torch(x, copy=False),
        "torch view": lambda x: fdx.to_torch(x)[:],
        "torch imports": lambda x: torch.from_dlpack(capsule_of(x)),
        "torch exports": lambda x: fdx.to_torch(x).__dlpack__(),
    }


def foreign_capsule(version):
    producer = SyntheticProducer(VALUES.copy(), version=version)
    return producer.capsule(), lambda: producer.deletions


def watched(wrap):
    array, deaths = VALUES.copy(), []
    weakref.finalize(array, deaths.append, None)
    return wrap(array), lambda: len(deaths)


ROOTS = {
    "legacy capsule": lambda: foreign_capsule(None),
    "versioned capsule": lambda: foreign_capsule((1, 3)),
    "numpy": lambda: watched(lambda array: array),
    "buffer": lambda: watched(memoryview),
    "pointer": lambda: watched(lambda a: fdx.from_pointer(a.ctypes.data, (2, 3), "f4", owner=a)),
}
if "torch" in PLACES:
    ROOTS["torch"] = lambda: watched(torch.from_numpy)

positions = st.integers(0, 7)
holding = precondition(lambda self: self.held)


class Holders(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.counters = []  # For each block of memory, how often it has been released.
        self.held = []  # Each holder, with the number of its block.

    def pick(self, position):
        """Capsules and managed tensors can be used once, so using one takes it off the list."""
        position %= len(self.held)
        holder, block = self.held[position]
        if is_capsule(holder) or isinstance(holder, Managed):
            del self.held[position]
        return holder.take() if isinstance(holder, Managed) else holder, block

    @initialize(kind=st.sampled_from(list(ROOTS)))
    def start(self, kind):
        self.create(kind)

    @precondition(lambda self: len(self.held) < 3)
    @rule(kind=st.sampled_from(list(ROOTS)))
    def create(self, kind):
        holder, counter = ROOTS[kind]()
        self.held.append((holder, len(self.counters)))
        self.counters.append(counter)

    @holding
    @rule(position=positions, ways=st.lists(st.sampled_from(list(SHARES)), min_size=1, max_size=3))
    def share(self, position, ways):
        for way in ways:
            holder, block = self.pick(position)
            self.held.append((SHARES[way](holder), block))
            position = -1

    @holding
    @rule(position=positions)
    def copy(self, position):
        self.held.append((fdx.from_dlpack(self.pick(position)[0], copy=True), None))

    @holding
    @rule(position=positions)
    def refuse(self, position):
        holder, _ = self.pick(position)
        with pytest.raises(ValueError, match="expected shape"):
            MISMATCH(holder, VALUES)
        if is_capsule(holder):
            with pytest.raises(errors.MalformedTensorError, match="already consumed"):
                fdx.from_dlpack(holder)

    @holding
    @rule(position=positions)
    def drop(self, position):
        del self.held[position % len(self.held)]

    @invariant()
    def released_once_and_never_early(self):
        living = {block for _, block in self.held}
        expected = [int(block not in living) for block in range(len(self.counters))]
        assert [counter() for counter in self.counters] == expected

    @invariant()
    def values_are_intact(self):
        for holder, _ in self.held:
            if not is_capsule(holder) and not isinstance(holder, Managed):
                assert_same(holder, VALUES)

    def teardown(self):
        while self.held:
            self.held.pop(0)
            self.released_once_and_never_early()


TestHolders = Holders.TestCase
TestHolders.settings = settings(max_examples=150, stateful_step_count=30)
