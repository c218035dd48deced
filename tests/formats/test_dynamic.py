"""Symbolic axes and paged caches."""

import gc
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same

import fdx
from fdx import formats
from fdx.errors import BadArgumentError, CopyRequiredError
from fdx.formats import Extent, errors

RANDOM = np.random.default_rng(0)


def test_live_part_is_a_view(jax):
    cache = RANDOM.random((2, 9, 4), np.float32)
    unbound = formats.symbolic(cache, {-2: "n"})
    assert (unbound.shape, unbound.size, unbound.base.shape) == ((2, None, 4), None, (2, 9, 4))
    tensor = formats.bind(unbound, n=np.int64(5))
    for live in (fdx.to_numpy(tensor, copy=False), np.from_dlpack(tensor), np.asarray(tensor)):
        assert np.shares_memory(live, cache)
        assert_same(live, cache[:, :5])
    assert memoryview(tensor).shape == (2, 5, 4) and unbound.shape[1] is None
    assert_same(fdx.to_jax(tensor), cache[:, :5])
    assert not np.shares_memory(fdx.to_numpy(tensor.decode()), cache)
    with pytest.raises(CopyRequiredError):
        fdx.to_jax(tensor, copy=False)
    assert fdx.to_numpy(tensor.bind(n=0)).shape == (2, 0, 4)


def test_symbols_are_bound_in_steps_and_travel():
    live = Extent({"past": 1, 7: -2}, constant=1)
    tensor = formats.symbolic(np.zeros((20, 9)), {0: live, 1: 7}).bind(past=10)
    with pytest.raises(errors.UnboundSymbol, match=r"\[7\]"):
        fdx.to_numpy(tensor)
    imported = fdx.from_dlpack(tensor.bind({7: 3}).export(accept="symbolic"))
    assert imported.shape == (5, 3) and imported.sidecar.symbols == {"past": 10, 7: 3}
    with pytest.raises(BadArgumentError, match="past"):
        tensor.bind(Past=1)
    with pytest.raises(BadArgumentError, match="integer"):
        tensor.bind(past=1.5)


def test_rebinding_keeps_no_chain():
    tensor = formats.symbolic(np.zeros(9), {0: "n"})
    before = len(gc.get_objects())
    for step in range(10_000):
        tensor = tensor.bind(n=step % 9)
    assert len(gc.get_objects()) < before + 100


@given(st.data())
def test_gather(data):
    inner = data.draw(st.lists(st.integers(1, 4), max_size=3))
    tokens, axis = data.draw(st.integers(1, 5)), data.draw(st.integers(0, len(inner)))
    order = [0, *data.draw(st.permutations(range(1, 2 + len(inner))))]
    shape = np.array([data.draw(st.sampled_from([1, 6])), tokens, *inner])
    pool = RANDOM.random(shape[order]).astype(np.float16).transpose(np.argsort(order))
    table = np.asfortranarray(RANDOM.integers(0, len(pool), (3, 4), np.int32))
    lengths = np.int32([data.draw(st.integers(0, 4 * tokens)) for _ in range(6)])[::2]
    expected = pool[table].reshape(3, 4 * tokens, *inner)[:, : lengths.max()]
    shared = formats.paged(pool, table, length="n", seq_axis=axis).bind(n=lengths.max())
    assert_same(fdx.to_numpy(shared), np.moveaxis(expected, 1, axis + 1))
    for sequence, length in enumerate(lengths):
        expected[sequence, length:] = 0
        table[sequence, -(-length // tokens) :] = -1
    tensor, expected = (
        formats.paged(pool, table, lengths, seq_axis=axis),
        np.moveaxis(expected, 1, axis + 1),
    )
    assert_same(fdx.to_numpy(tensor), expected)
    assert_same(tensor.decode("float32"), expected.astype(np.float32))


def test_later_changes_are_seen_and_checked():
    pool, table, lengths = np.arange(8.0).reshape(4, 2), np.int32([[3, -1]]), np.int32([2])
    tensor = formats.paged(pool, table, lengths)
    lengths[0] = 3
    with pytest.raises(errors.BlockIdOutOfRange, match="unmapped"):
        fdx.to_numpy(tensor)
    table[0, 1] = 4
    assert [error.rule for error in formats.findings(tensor)] == ["V21c"]
    with pytest.raises(errors.BlockIdOutOfRange, match="block 4"):
        fdx.to_numpy(tensor)
    table[0, 1] = 1
    assert fdx.to_numpy(tensor).tolist() == [[6, 7, 2]]
    with pytest.raises(errors.ExtentOutOfRange, match="bound length"):
        fdx.to_numpy(formats.paged(pool, table, lengths, length="n").bind(n=2))
    lengths[0] = -1
    with pytest.raises(errors.ExtentOutOfRange):
        fdx.to_numpy(tensor)


def test_table_that_changes_during_a_gather():
    pool, table = np.ones((4, 16, 256), np.float32), np.zeros((8, 64), np.int32)
    tensor, done = formats.paged(pool, table, length="n").bind(n=1024), threading.Event()

    def flip():
        while not done.is_set():
            table[...] = 2**30
            table[...] = 1

    writer, seen = threading.Thread(target=flip), set()
    writer.start()
    try:
        for _ in range(40):
            try:
                seen |= set(fdx.to_numpy(tensor)[..., 0].flat)
            except errors.BlockIdOutOfRange:
                seen.add(0)
    finally:
        done.set()
        writer.join()
    assert seen <= {0, 1}
