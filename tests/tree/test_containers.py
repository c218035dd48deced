"""What counts as a container, an array and neither, and that the structure comes back."""

import dataclasses
import functools
import pickle
from collections import ChainMap, OrderedDict, UserDict, UserList, defaultdict, deque, namedtuple
from collections.abc import MutableMapping
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest

import fdx
from fdx import errors
from fdx.tree.structure import flatten

Pair = namedtuple("Pair", "z a")


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    z: object
    a: object

    def __post_init__(self):
        assert isinstance(self.z, np.ndarray)


class Wrapped(MutableMapping):
    """A shallow copy of it shares its items."""

    def __init__(self, items):
        self.inner = dict(items)

    def __getitem__(self, key):
        return self.inner[key]

    def __setitem__(self, key, value):
        self.inner[key] = value

    def __delitem__(self, key):
        del self.inner[key]

    def __iter__(self):
        return iter(self.inner)

    def __len__(self):
        return len(self.inner)


class Attributes(dict):
    def __init__(self, items):
        super().__init__(items)
        self.__dict__ = self


class Immutable(dict):
    def __setitem__(self, key, value):
        raise TypeError("immutable")


class Row(tuple):
    def __new__(cls, first, second):
        return super().__new__(cls, (first, second))


MAPPINGS = [
    *(dict, OrderedDict, functools.partial(defaultdict, list), UserDict, ChainMap),
    *(MappingProxyType, Wrapped, Attributes, Immutable),
]


@pytest.mark.parametrize("make", MAPPINGS)
def test_a_mapping_keeps_its_type_and_order(make):
    array = np.arange(3)
    tree = make({"z": array, "a": "text", 3: None})
    result = fdx.tree.from_dlpack(tree)
    assert type(result) is type(tree) and list(result) == ["z", "a", 3]
    assert result["z"].data_ptr == array.ctypes.data and result["a"] == "text"
    assert tree["z"] is array


@pytest.mark.parametrize("make", [list, tuple, deque, UserList, Pair._make, lambda x: Row(*x)])
def test_a_sequence_keeps_its_type(make):
    tree = make([np.arange(3), 7])
    result = fdx.tree.from_dlpack(tree)
    assert type(result) is type(tree) and result[0].tolist() == [0, 1, 2] and result[1] == 7
    assert type(result[0]) is fdx.Tensor and type(tree[0]) is np.ndarray


@pytest.mark.parametrize("make", [Frozen, SimpleNamespace, Pair, lambda **x: Attributes(x)])
def test_a_record_keeps_its_type(make):
    tree = make(z=np.arange(3), a=[np.ones(2)])
    result = fdx.tree.from_dlpack(tree)
    assert type(result) is type(tree) and type(tree.z) is np.ndarray
    assert type(result.z) is type(result.a[0]) is fdx.Tensor


def test_what_a_container_holds_besides_its_items(torch):
    state = torch.nn.BatchNorm1d(2).state_dict()
    assert fdx.tree.to_numpy(state)._metadata == state._metadata
    assert fdx.tree.to_numpy(defaultdict(set, x=torch.ones(1))).default_factory is set
    assert fdx.tree.to_numpy(deque([torch.ones(1)], 3)).maxlen == 3
    found = fdx.tree.to_numpy(torch.tensor([[1, 5]]).max(1))
    assert type(found) is torch.return_types.max and type(found.indices) is np.ndarray


def test_values_that_are_not_arrays_pass_through():
    config = Frozen.__new__(Frozen)
    others = [1, 2.5, 1j, True, None, "a", b"b", bytearray(1), np.str_("c"), {1}, len, config]
    others += [np.ndarray, np.dtype("f4"), np.datetime64(1, "s"), range(3), Pair(1, 2)]
    result = fdx.tree.from_dlpack(others)
    assert result is not others and all(a is b for a, b in zip(result, others, strict=True))
    assert fdx.tree.to_numpy({"ids": [1, 2]}) == {"ids": [1, 2]}


def test_every_kind_of_array_is_a_leaf():
    values = np.arange(3, dtype="u1")

    @dataclasses.dataclass
    class Exporter:
        inner: object
        __dlpack__ = values.__dlpack__
        __dlpack_device__ = values.__dlpack_device__

    class Lazy:
        def __array__(self):
            return values

    interface = SimpleNamespace(__array_interface__=values.__array_interface__)
    leaves = [memoryview(values), values.__dlpack__(), Exporter(values), Lazy(), interface]
    assert [x.tolist() for x in fdx.tree.to_numpy(leaves)] == [[0, 1, 2]] * len(leaves)
    assert fdx.tree.from_dlpack([np.float64(2)])[0].item() == 2
    assert fdx.tree.from_dlpack(values).shape == (3,)


def test_an_open_file_becomes_a_dict(tmp_path):
    np.savez(tmp_path / "arrays", b=np.arange(2), a=np.ones(1))
    with np.load(tmp_path / "arrays.npz") as file:
        result = fdx.tree.from_dlpack(file)
    assert {key: x.tolist() for key, x in result.items()} == {"b": [0, 1], "a": [1]}


@pytest.mark.parametrize("library", ["jax", "torch"])
def test_a_class_that_is_registered_later(library):
    module = pytest.importorskip({"jax": "jax.tree_util", "torch": "torch.utils._pytree"}[library])

    class Layer:
        def __init__(self, weight, name):
            self.weight, self.name = weight, name

    layer = Layer({"z": np.ones(2), "a": np.array(["x"])}, np.zeros(1))
    assert fdx.tree.from_dlpack([layer])[0] is layer
    build = (lambda n, c: Layer(*c, n)) if library == "jax" else (lambda c, n: Layer(*c, n))
    module.register_pytree_node(Layer, lambda x: ([x.weight], x.name), build)
    with pytest.raises(errors.UnsupportedDTypeError, match=r"at tree\[0\].*\['a'\]: "):
        fdx.tree.from_dlpack([layer])
    layer.weight["a"] = 1
    (result,) = fdx.tree.from_dlpack([layer])
    assert type(result) is Layer and result.name is layer.name
    assert list(result.weight) == ["z", "a"] and type(result.weight["z"]) is fdx.Tensor


def test_a_tokenizers_output(torch):
    transformers = pytest.importorskip("transformers")
    batch = transformers.BatchEncoding({"input_ids": torch.ones(1, 2, dtype=torch.int64)})
    result = fdx.tree.to_numpy(batch)
    assert type(result) is type(batch) and type(result.input_ids) is np.ndarray
    assert type(batch.input_ids) is torch.Tensor


@pytest.mark.parametrize("library", ["pyarrow", "pandas", "polars"])
def test_a_table_gives_its_columns(library):
    module = pytest.importorskip(library)
    make = module.table if library == "pyarrow" else module.DataFrame
    result = fdx.tree.to_numpy([make({"z": [2**53 + 1, 2], "columns": [0.5, 1.5]})])[0]
    assert type(result) is dict and list(result) == ["z", "columns"]
    assert result["z"].tolist() == [2**53 + 1, 2] and result["columns"].dtype == "f8"
    with pytest.raises(errors.UnsupportedDTypeError, match=r"at tree\['name'\]: "):
        fdx.tree.from_dlpack(make({"n": [1], "name": ["a"]}))


def test_two_columns_of_one_name():
    table = pytest.importorskip("pyarrow").table([[1], [2]], names=["a", "a"])
    with pytest.raises(errors.BadArgumentError, match=r"at tree\[0\]: two columns are named 'a'"):
        fdx.tree.to_numpy([table])


def test_a_cycle_and_deep_nesting_are_refused():
    loop = {"a": [np.ones(1)]}
    loop["a"].append(loop)
    with pytest.raises(errors.BadArgumentError, match=r"at tree\['a'\]\[1\]: .* holds itself"):
        fdx.tree.to_numpy(loop)

    def nest(depth):
        return functools.reduce(lambda inner, _: [inner], range(depth), np.ones(1))

    assert str(fdx.tree.to_numpy(nest(100))) == str(nest(100))
    with pytest.raises(errors.BadArgumentError, match="more than 100 deep") as caught:
        fdx.tree.to_numpy(nest(100_000))
    assert len(str(caught.value)) < 100


def test_a_container_in_many_places_is_visited_once():
    tree = functools.reduce(lambda inner, _: [inner, inner], range(90), [np.ones(1)])
    result = fdx.tree.from_dlpack(tree)
    assert result[0] is result[1] and result is not tree
    with pytest.raises(errors.UnsupportedDTypeError, match=r"at tree\[1\]: "):
        fdx.tree.from_dlpack([tree, np.array(["a"])])


def test_a_structure_is_pickled_without_its_arrays():
    large = np.zeros(100_000)
    tree = [Frozen(large, Pair(large, 1)), UserDict(x=large), OrderedDict(y=deque([large]))]
    structure = flatten(tree)
    structure.forget_arrays()
    data = pickle.dumps(structure)
    assert len(data) < 2000
    first, second, third = pickle.loads(data).rebuild([1, 2, 3, 4])
    assert (first.z, first.a, second, third) == (1, Pair(2, 1), {"x": 3}, {"y": deque([4])})
