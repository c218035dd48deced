"""An owner that holds a Tensor over its own memory is freed by the collector.

NumPy arrays, torch tensors and capsules hide their references from it, so no step is one of them.
"""

import gc
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fdx
from fdx import formats
from fdx.capability import Backend

SIZE = 68


class Array(np.ndarray):
    pass


class Bytes(bytearray):
    pass


class Interface:
    def __init__(self):
        self.memory = np.zeros(SIZE, "u1")
        self.__array_interface__ = self.memory.__array_interface__


def by_pointer(owner):
    return fdx.from_pointer(owner.memory.ctypes.data, SIZE, "uint8", owner=owner)


# How to make an owner, and how to make a Tensor of it.
OWNERS = {
    "pointer": (Interface, by_pointer),
    "array interface": (Interface, fdx.from_dlpack),
    "ndarray subclass": (lambda: np.zeros(SIZE, "u1").view(Array), fdx.from_dlpack),
    "buffer": (lambda: Bytes(SIZE), fdx.from_dlpack),
}
# Each of these gives plain bytes again.
VIEWS = {
    "view": fdx.from_dlpack,
    "backend": lambda x: x.with_backend(Backend("mylib")),
    "signature": lambda x: fdx.Signature(x=fdx.Arg("uint8", "n"))(x)[0],
    "base": lambda x: formats.packed(x, "U4").base,
    "slot": lambda x: formats.bundle(x, {"y": ("uint8", SIZE)}).sidecar.slot("y"),
    "array of a sidecar": lambda x: formats.ggml(x, "Q8_0").sidecar.arrays[0],
}
ENDS = {
    "plain": lambda x: x,
    "results": fdx.Signature(x=fdx.Arg("uint8", "n")),
    "quantized": lambda x: formats.ggml(x, "Q8_0"),
    "zero points": lambda x: formats.affine(np.ones(SIZE, "u1"), np.ones(SIZE, "f4"), x),
    "bound": lambda x: formats.symbolic(x, {0: "n"}).bind(n=3).bind(n=4),
    "paged": lambda x: formats.paged(
        fdx.from_pointer(x.data_ptr, (2, 2, 17), "uint8", owner=x), np.int32([[0]]), np.int32([1])
    ),
    "sidecar": lambda x: formats.annotate(x, session_id=1).sidecar,
}


@pytest.fixture(autouse=True)
def quick_collections():
    gc.freeze()  # Otherwise each collection walks all of torch and JAX.
    yield
    gc.unfreeze()


def assert_collected(close_cycle):
    """A weak reference would also die if the cycle was found, and then could not be broken."""
    witness = object()
    before = sys.getrefcount(witness)
    holder = close_cycle()
    holder.witness = witness
    gc.collect()
    assert holder.witness is witness
    del holder
    gc.collect()
    assert sys.getrefcount(witness) == before


@pytest.mark.parametrize("kind", OWNERS)
@given(views=st.lists(st.sampled_from(list(VIEWS)), max_size=3), end=st.sampled_from(list(ENDS)))
def test_a_cycle_through_the_owner(kind, views, end):
    def close_cycle():
        make, read = OWNERS[kind]
        owner = make()
        tensor = read(owner)
        for view in views:
            tensor = VIEWS[view](tensor)
        owner.tensor = ENDS[end](tensor)
        return owner

    assert_collected(close_cycle)


def test_a_cycle_through_an_attached_backend():
    def close_cycle():
        backend = type("Table", (Backend,), {})("mylib")
        backend.tensor = fdx.from_dlpack(np.ones(3)).with_backend(backend)
        return backend

    assert_collected(close_cycle)


def test_an_export_keeps_a_cycle_alive():
    owner = Bytes(b"abc")
    owner.tensor = fdx.from_dlpack(owner)
    capsule = owner.tensor.__dlpack__()
    del owner
    gc.collect()
    assert bytes(fdx.from_dlpack(capsule)) == b"abc"
