"""Each leaf gets what the single call gives it, ties survive, and an error undoes everything."""

import gc
import weakref

import numpy as np
import pytest
from support import SOURCES, TARGETS, assert_same, convert_to

import fdx
from fdx import errors
from fdx.conformance.samples import read_values, sample_values


def address(array):
    return fdx.from_dlpack(array).data_ptr


def tree_to(place, tree, **keywords):
    name, _, device = place.partition("@")
    return fdx.tree.to(tree, name, device=device or "cpu", **keywords)


def mixed_values():
    square = sample_values("float32", (300, 400))
    return [
        *(square, square.T, square[::-1, ::3], square[:0], square[3, 4, ...], square[5, 1:]),
        *(sample_values(name, (3, 7)) for name in ("bool", "bfloat16", "int8", "complex64")),
        sample_values("int16", (5,)).astype(">i2"),
    ]


@pytest.mark.parametrize("keywords", [{}, {"copy": True}, {"order": "C"}], ids=str)
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("source", SOURCES)
def test_each_leaf_is_as_from_the_single_call(source, target, keywords):
    leaves = [convert_to(source, values) for values in mixed_values()]
    for leaf, found in zip(leaves, tree_to(target, leaves, **keywords), strict=True):
        expected = convert_to(target, leaf, **keywords)
        assert type(found) is type(expected) and (found is leaf) == (expected is leaf)
        assert_same(found, read_values(expected))
        if not target.startswith("jax") and not source.startswith(("jax", "numpy")):
            ours, theirs = fdx.from_dlpack(found), fdx.from_dlpack(expected)
            assert (ours.strides, ours.device) == (theirs.strides, theirs.device)
            if ours.size:
                assert (ours.data_ptr == address(leaf)) == (theirs.data_ptr == address(leaf))


@pytest.mark.parametrize("keywords", [{}, {"copy": True}, {"dtype": "float16"}], ids=str)
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("source", [p for p in SOURCES if "jax" not in p.values[0]])
def test_the_same_view_gets_one_result(source, target, keywords):
    weight = convert_to(source, np.arange(16, dtype="f4").reshape(4, 4))
    views = [weight, weight[:], weight.T, weight[:2], weight.reshape(16), weight.T[:]]
    found = tree_to(target, views, **keywords)
    for view, result in zip(views, found, strict=True):
        assert read_values(result).tolist() == read_values(view).tolist()
    assert address(found[0]) == address(found[1]) and address(found[2]) == address(found[5])


def test_a_tied_model_stays_tied(torch):
    model = torch.nn.Sequential(torch.nn.Embedding(4, 2), torch.nn.Linear(2, 4))
    model[1].weight = model[0].weight
    copies = fdx.tree.to_numpy(model.state_dict(), copy=True)
    copies["0.weight"][:] = 5
    assert (copies["1.weight"] == 5).all() and not (model[0].weight == 5).any()


def test_views_that_differ_in_access_or_type_are_not_tied():
    values = np.arange(4, dtype="i4")
    frozen = values[:]
    frozen.flags.writeable = False
    found = fdx.tree.from_dlpack([values, frozen, values.view("f4"), values.view(">i4")])
    assert [x.readonly for x in found[:2]] == [False, True] and found[2].dtype.name == "float32"
    assert found[3].tolist() == values.view(">i4").tolist()


def test_temporaries_at_one_address_are_not_tied():
    class Lazy:
        def __init__(self, value):
            self.value = value

        def __array__(self):
            return np.frombuffer(bytearray([self.value] * 64), "u1")

    found = fdx.tree.to_numpy([Lazy(n) for n in range(50)], dtype="i4")
    assert [x[0] for x in found] == list(range(50))


def test_a_refusal_names_the_path_and_undoes_the_rest(torch):
    first, capsule = np.ones(3), np.arange(3).__dlpack__()
    alive = weakref.ref(first)
    tree = {"a": capsule, "b": first, "c": [1, (torch.ones(1, requires_grad=True),)]}
    with pytest.raises(errors.AutogradError, match=r"^at tree\['c'\]\[1\]\[0\]: this") as caught:
        fdx.tree.from_dlpack(tree)
    del first, tree
    gc.collect()
    assert alive() is None and caught.value is not None
    assert [x.tolist() for x in fdx.tree.to_numpy([capsule, capsule])] == [[0, 1, 2]] * 2


@pytest.mark.parametrize("keywords", [{"copy": 1.5}, {"dtype": "nope"}, {"order": "Z"}])
def test_a_bad_keyword_is_refused_without_a_leaf(keywords):
    with pytest.raises(errors.ExchangeError, match=r"^(?!at tree)"):
        fdx.tree.to_numpy({}, **keywords)


def test_a_dict_of_dtypes_casts_only_those(torch, jax):
    state = torch.nn.BatchNorm1d(2).state_dict()
    with pytest.raises(errors.UnsupportedDTypeError, match=r'tracked.*dtype={"int64": "int32"}'):
        fdx.tree.to_jax(state)
    found = fdx.tree.to_jax(state, dtype={torch.int64: "Int32"})
    assert [x.dtype.name for x in found.values()] == ["float32"] * 4 + ["int32"]
    with pytest.raises(errors.BadArgumentError, match=r"at tree\[0\].* does not fit"):
        fdx.tree.to_jax([np.array([2**40])], dtype={"int64": "int32"})

    weight, dates = torch.ones(2, requires_grad=True), np.zeros(1, "M8[s]")
    kept, cast = fdx.tree.to_torch([weight, torch.arange(2)], dtype={"i8": "i2"})
    assert kept is weight and cast.dtype == torch.int16
    assert fdx.tree.to_numpy([dates], dtype={"bool": "i2"})[0] is dates


def test_tensors_that_are_already_there_keep_their_graph(torch):
    weight = torch.ones(2, requires_grad=True)
    found = fdx.tree.to_like([weight, np.ones(2)], weight)
    assert found[0] is weight and torch.is_tensor(found[1])


def test_inside_jit(jax):
    @jax.jit
    def add(x):
        first, second = fdx.tree.to_like((x, np.ones(2, "f4")), jax.numpy.zeros(()))
        return first + second

    assert add(jax.numpy.ones(2)).tolist() == [2, 2]


def test_a_described_tensor_keeps_its_meaning_or_is_decoded():
    weight = fdx.formats.annotate(np.arange(4.0), alignment=8)
    kept, again = fdx.tree.from_dlpack([weight, weight], copy=True)
    assert kept is again and kept.sidecar is not None and kept.data_ptr != weight.data_ptr
    assert fdx.tree.to_numpy([weight])[0].tolist() == [0, 1, 2, 3]


def test_many_leaves():
    values = np.arange(100_000)
    found = fdx.tree.from_dlpack({n: values[:n] for n in range(100_000)})
    assert [x.size for x in found.values()] == list(range(100_000))
