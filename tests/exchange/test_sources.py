"""Buffers, array interfaces, Arrow, and producers of every age."""

import array
import ctypes
import mmap
from types import SimpleNamespace

import numpy as np
import pytest
from support import assert_same, places

import fdx
from fdx import errors
from fdx.commands.doctor import shortcuts
from fdx.conformance import structs
from fdx.conformance.synthetic import SyntheticProducer

VALUES = np.arange(6, dtype="f4").reshape(2, 3)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (b"ab", np.array([97, 98], "u1")),
        (bytearray(b""), np.array([], "u1")),
        (array.array("l", [1, -2]), np.array([1, -2], "l")),
        (memoryview(VALUES[::-1, ::2]), VALUES[::-1, ::2]),
        (memoryview(VALUES.astype(">c8")), VALUES.astype("c8")),
        (memoryview(VALUES > 2), VALUES > 2),
        ((ctypes.c_long * 2 * 1)((3, 4)), np.array([[3, 4]], "l")),
        (ctypes.c_double(2.5), np.array(2.5)),
        (np.float16(3), np.array(3, "f2")),
    ],
)
def test_buffers_and_scalars(source, expected):
    assert_same(fdx.to_numpy(source), expected)
    assert_same(np.from_dlpack(fdx.from_dlpack(source)), expected)


def test_a_buffer_cannot_move_while_it_is_viewed():
    source = bytearray(4)
    view = fdx.to_numpy(source)
    view[0] = 7
    with pytest.raises(BufferError):
        source.extend(bytes(1000))
    del view
    source.append(1)
    assert source == b"\7\0\0\0\1"


def test_read_only_memory_is_never_written(torch, tmp_path):
    path = tmp_path / "data"
    path.write_bytes(b"abcd")
    with path.open("rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    for source in (np.frombuffer(b"abcd", "u1"), np.memmap(path, mode="r"), mapping):
        fdx.to_torch(source).zero_()
        assert bytes(source) == b"abcd"
        assert not fdx.to_numpy(source).flags.writeable
        shared = fdx.to_torch(source, allow_readonly=True, copy=False)
        assert shared.data_ptr() == fdx.from_dlpack(source).data_ptr
        if shortcuts()["torch copy-on-write"]:  # The reason why it is off.
            with pytest.raises(errors.CopyRequiredError, match="read-only"):
                fdx.to_torch(source, copy=False)


def test_overlapping_results_of_broadcast_arrays_are_read_only():
    assert fdx.from_dlpack(np.broadcast_arrays(np.ones(3), np.ones((2, 1)))[0]).readonly


@pytest.mark.parametrize("dtype", ["U1", "O", "M8[s]", "V4", "i4,i4", np.dtypes.StringDType()])
def test_dtypes_that_are_not_numbers_are_refused(dtype):
    with pytest.raises(errors.UnsupportedDTypeError, match="no DLPack equivalent"):
        fdx.from_dlpack(np.zeros(2, dtype))


@pytest.mark.skipif(np.finfo(np.longdouble).nmant != 63, reason="needs x87 long double")
def test_long_double_is_not_passed_off_as_float128():
    for source in (np.ones(1, np.longdouble), memoryview(np.ones(1, np.longdouble))):
        with pytest.raises(errors.UnsupportedDTypeError):
            fdx.from_dlpack(source)


def test_a_mask_is_refused_only_if_it_hides_something():
    with pytest.raises(errors.HiddenMeaningError, match="MaskedArray"):
        fdx.to_numpy(np.ma.array([1, 2], mask=[0, 1]))
    assert type(fdx.to_numpy(np.ma.array([1, 2]))) is np.ndarray


@pytest.mark.parametrize("source", [{}, object(), None, "text"])
def test_other_objects_are_refused(source):
    with pytest.raises(errors.NotAnArrayError, match=type(source).__name__):
        fdx.to_numpy(source)


def described(**changes):
    return SimpleNamespace(__array_interface__={**VALUES.__array_interface__, **changes})


def test_array_interface():
    assert fdx.from_dlpack(described()).data_ptr == VALUES.ctypes.data
    assert_same(fdx.to_numpy(described(shape=(3, 2), strides=(4, 12))), VALUES.T)
    assert fdx.from_dlpack(described(data=(VALUES.ctypes.data, True))).readonly
    inside = described(data=VALUES.tobytes(), offset=12, shape=(3,))
    assert_same(fdx.to_numpy(inside), VALUES[1])
    assert fdx.from_dlpack(inside).readonly


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": (0, False)}, "data is NULL"),
        ({"data": b"short"}, "outside the 5 bytes"),
        ({"data": (-1, False)}, "malformed"),
        ({"typestr": "nonsense"}, "nonsense"),
        ({"strides": (4,)}, "one for each axis"),
        ({"shape": (2, -3)}, "negative"),
        ({"shape": (1.5,)}, "integers"),
        ({"mask": VALUES > 1}, "mask"),
    ],
)
def test_bad_array_interfaces(changes, message):
    with pytest.raises(errors.ExchangeError, match=message):
        fdx.from_dlpack(described(**changes))


def test_old_signatures():
    class StreamOnly:
        def __dlpack__(self, stream=None):
            return VALUES.__dlpack__()

    class Bare:
        def __dlpack__(self):
            return VALUES.__dlpack__()

    instance_only = SimpleNamespace(__dlpack__=VALUES.__dlpack__)
    for producer in (StreamOnly(), Bare(), instance_only):
        tensor = fdx.from_dlpack(producer, copy=False)
        assert (tensor.data_ptr, tensor.readonly) == (VALUES.ctypes.data, False)


def test_a_producers_own_error_is_kept_and_not_retried():
    class Broken:
        calls = 0

        def __dlpack__(self, **keywords):
            self.calls += 1
            raise TypeError("out of cheese")

    producer = Broken()
    with pytest.raises(errors.ProducerError, match="out of cheese") as caught:
        fdx.from_dlpack(producer)
    assert (producer.calls, type(caught.value.__cause__)) == (1, TypeError)


def test_a_producer_that_copies_under_copy_false():
    producer = SyntheticProducer(VALUES, flags=structs.IS_COPIED)
    assert fdx.from_dlpack(producer).is_copied
    with pytest.raises(errors.CopyRequiredError):
        fdx.from_dlpack(producer, copy=False)
    assert producer.requests[-1]["copy"] is False


@pytest.mark.parametrize("newer_first", [False, True])
def test_a_type_with_only_an_exchange_table(newer_first):
    producer = SyntheticProducer(VALUES, flags=structs.READ_ONLY)
    slots = dict(structs.DLPackExchangeAPI._fields_)

    def export(_, out):
        out[0] = ctypes.pointer(producer.managed)
        return 0

    table = structs.DLPackExchangeAPI(((1, 3), None))
    name = "managed_tensor_from_py_object_no_sync"
    setattr(table, name, slots[name](export))
    table.current_work_stream = structs.table_of(fdx.Tensor).current_work_stream
    head = structs.DLPackExchangeAPI(((2, 0), ctypes.addressof(table))) if newer_first else table
    new = structs.python_api("PyCapsule_New", ctypes.py_object, *[ctypes.c_void_p] * 3)
    label = b"dlpack_exchange_api"

    class TableOnly:
        __dlpack_c_exchange_api__ = new(ctypes.addressof(head), label, None)

    view = fdx.to_numpy(TableOnly())
    assert_same(view, VALUES)
    assert (view.flags.writeable, producer.deletions) == (False, 0)
    del view
    assert producer.deletions == 1


def test_many_source_types_do_not_confuse_the_dispatch():
    for count in range(1200):
        base = (bytearray, array.array)[count % 2]
        source = type("Source", (base,), {})(*[("h", [1]), (b"\1",)][1 - count % 2])
        assert fdx.from_dlpack(source).dtype == ("uint8", "int16")[count % 2]


class TestArrow:
    @pytest.fixture
    def pa(self):
        return pytest.importorskip("pyarrow")

    def test_numbers_are_shared_read_only(self, pa):
        column = pa.array([1, 2, 3, 4]).slice(1)
        for source in (column, pa.chunked_array([column])):
            view = fdx.to_numpy(source, copy=False)
            assert (view.tolist(), view.flags.writeable) == ([2, 3, 4], False)

    def test_booleans_and_chunks_are_copied(self, pa):
        flags = pa.array([True, False, False, True]).slice(1)
        assert_same(fdx.to_numpy(flags), np.array([False, False, True]))
        assert fdx.to_numpy(pa.chunked_array([[1], [2, 3]])).tolist() == [1, 2, 3]
        with pytest.raises(errors.CopyRequiredError, match="bits"):
            fdx.to_numpy(flags, copy=False)

    @pytest.mark.parametrize("start", [0, 1, 7, 8, 9, 67])
    @pytest.mark.parametrize("length", [0, 1, 7, 8, 1001])
    def test_any_slice_of_booleans(self, pa, start, length):
        values = np.random.default_rng(start).random(start + length) < 0.5
        for copy in (None, True):
            result = fdx.from_dlpack(pa.array(values).slice(start), copy=copy)
            assert_same(result, values[start:])
            assert result.is_copied and not result.readonly

    @pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float32", "float64"])
    def test_chunks_keep_their_dtype(self, pa, dtype):
        values = np.arange(5).astype(dtype)
        for cuts in ([], [0, 2], [5]):
            column = pa.chunked_array([pa.array(part) for part in np.split(values, cuts)])
            assert_same(fdx.to_numpy(column), values)
        assert_same(fdx.to_numpy(pa.chunked_array([], column.type)), values[:0])

    def test_nulls_and_strings_are_refused(self, pa):
        for values in ([1, None], [True, None]):
            with pytest.raises(errors.HiddenMeaningError, match="1 nulls"):
                fdx.to_numpy(pa.array(values))
        for source in (pa.array(["a"]), pa.chunked_array([["a"], ["b"]])):
            with pytest.raises(errors.ExchangeError):
                fdx.to_numpy(source)

    @pytest.mark.parametrize("source", places("numpy", "jax"))
    def test_arrow_takes_a_tensor(self, pa, source):
        if not hasattr(pa.Array, "from_dlpack"):
            pytest.skip("this PyArrow imports no DLPack")
        original = np.arange(3, dtype="i4")
        if source == "jax":
            original = fdx.to_jax(original)
        assert pa.Array.from_dlpack(fdx.from_dlpack(original)).to_pylist() == [0, 1, 2]


@pytest.mark.parametrize("code", "?bBhHiIlLqQefdFD")
def test_a_scalar_of_each_builtin_type(code):
    expected = np.array(3 + 2j if code in "FD" else 3, code)
    view = fdx.to_numpy(expected[()])
    assert_same(view, expected)
    assert not view.flags.writeable


@pytest.mark.parametrize("shape", [(), (0, 3), (5, 7), (300, 301)])
def test_a_copy_within_numpy_is_new_and_writable(shape):
    values = np.asarray(np.random.default_rng(0).random(shape))
    values.flags.writeable = False
    for source in (values, values.T, values.astype(">f8")):
        copy = fdx.to_numpy(source, copy=True)
        assert_same(copy, source)
        assert copy.flags.writeable and copy.dtype.isnative
        assert not np.shares_memory(copy, source)


def test_items_that_the_format_does_not_describe_are_refused():
    class Either(ctypes.Union):
        _fields_ = (("number", ctypes.c_double), ("bits", ctypes.c_int64))

    with pytest.raises(errors.UnsupportedDTypeError, match="items of 8 bytes"):
        fdx.to_numpy((Either * 2)())
