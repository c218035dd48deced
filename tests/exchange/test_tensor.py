"""Tensor's attributes and its five ways out."""

import ctypes
import hashlib
import io
import operator

import numpy as np
import pytest
from support import assert_same

import fdx
from fdx import errors
from fdx.conformance import structs
from fdx.conformance.samples import sample_values
from fdx.conformance.synthetic import SyntheticProducer

VALUES = np.arange(12, dtype="f4").reshape(3, 4)
NEW = (1, 3)
TABLE = structs.table_of(fdx.Tensor)


def read_only():
    return fdx.from_dlpack(np.frombuffer(VALUES.tobytes(), "f4"))


def test_attributes():
    view = VALUES[::-1, 1::2]
    t = fdx.from_dlpack(view)
    assert (t.shape, t.strides, t.ndim, t.size, t.nbytes) == ((3, 2), (-4, 2), 2, 6, 24)
    assert (t.dtype, t.device, t.data_ptr) == ("float32", "cpu", view.ctypes.data)
    assert (t.readonly, t.is_copied, t.stream) == (False, False, None)
    assert repr(t).count("shape=(3, 2), dtype=float32, device=cpu, strides=(-4, 2)") == 1
    assert "readonly=True" in repr(read_only())
    assert not hasattr(t, "__cuda_array_interface__")


def test_is_copied_speaks_of_the_call_that_made_the_tensor():
    copy = fdx.from_dlpack(read_only(), copy=True)
    assert (copy.is_copied, copy.readonly) == (True, False)
    assert not fdx.from_dlpack(copy, copy=False).is_copied


def test_a_tensor_cannot_be_made_empty():
    for make in (fdx.Tensor, lambda: fdx.Tensor.__new__(fdx.Tensor)):
        with pytest.raises(TypeError, match="from_dlpack"):
            make()


@pytest.mark.parametrize(
    ("version", "name"),
    [(None, b"dltensor"), ((0, 8), b"dltensor"), ((1, 0), b"dltensor_versioned")],
)
def test_max_version_picks_the_capsule(version, name):
    assert structs.capsule_name(fdx.from_dlpack(VALUES).__dlpack__(max_version=version)) == name


def test_an_export_has_strides_a_deleter_and_no_offset():
    source = SyntheticProducer(VALUES, shape=(2, 2), strides=None, byte_offset=8, deleter=False)
    managed = structs.managed_in(fdx.from_dlpack(source).__dlpack__(max_version=(9, 0)))
    view = managed.dl_tensor
    assert (managed.version.major, managed.version.minor, bool(managed.deleter)) == (1, 3, True)
    assert (view.data, view.byte_offset, view.strides[:2]) == (VALUES.ctypes.data + 8, 0, [2, 1])
    assert structs.managed_in(fdx.from_dlpack(VALUES[:0]).__dlpack__()).dl_tensor.data is None


def test_flags():
    tensor = read_only()
    shared = structs.managed_in(tensor.__dlpack__(max_version=NEW, dl_device=(1, 0), copy=False))
    copied = structs.managed_in(tensor.__dlpack__(max_version=NEW, copy=True))
    assert (shared.flags, shared.dl_tensor.data) == (structs.READ_ONLY, tensor.data_ptr)
    assert copied.flags == structs.IS_COPIED and copied.dl_tensor.data != tensor.data_ptr
    padded = fdx.from_dlpack(sample_values("int4")).__dlpack__(max_version=NEW)
    assert structs.managed_in(padded).flags == structs.IS_PADDED


def test_a_legacy_capsule_never_shares_read_only_memory():
    tensor = read_only()
    assert structs.managed_in(tensor.__dlpack__()).dl_tensor.data != tensor.data_ptr
    with pytest.raises(errors.CopyRequiredError, match="read-only"):
        tensor.__dlpack__(copy=False)


@pytest.mark.parametrize(
    ("keywords", "error"),
    [
        ({"stream": 1}, errors.StreamError),
        ({"dl_device": (8, 0)}, errors.UnsupportedDeviceError),
        ({"dl_device": (1,)}, errors.BadArgumentError),
        ({"max_version": 1}, errors.BadArgumentError),
        ({"copy": "yes"}, errors.BadArgumentError),
    ],
)
def test_bad_keywords(keywords, error):
    with pytest.raises(error):
        fdx.from_dlpack(VALUES).__dlpack__(**keywords)


def test_the_frameworks_take_a_tensor(torch, jax):
    tensor = fdx.from_dlpack(VALUES)
    for take in (np.from_dlpack, np.asarray, torch.from_dlpack, jax.numpy.from_dlpack):
        assert_same(take(tensor), VALUES)


def test_numpy_gets_ml_dtypes_through_asarray():
    values = sample_values("bfloat16")
    assert np.shares_memory(np.asarray(fdx.from_dlpack(values)), values)
    assert not np.shares_memory(np.array(fdx.from_dlpack(values)), values)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i8", "f2", "c8", "c16"])
def test_the_buffer_protocol(dtype):
    view = VALUES.astype(dtype)[::-1, ::2]
    memory = memoryview(fdx.from_dlpack(view))
    assert (memory.format, memory.strides) == (memoryview(view).format, view.strides)
    assert (memory.tobytes(), memory.readonly) == (view.tobytes(), False)


def test_the_buffer_protocol_refuses_what_it_cannot_say():
    assert hashlib.sha256(fdx.from_dlpack(VALUES)).digest() == hashlib.sha256(VALUES).digest()
    with pytest.raises(BufferError, match="contiguous"):
        hashlib.sha256(fdx.from_dlpack(VALUES.T))
    with pytest.raises(TypeError):
        io.BytesIO(b"abcd").readinto(read_only())
    with pytest.raises(errors.UnsupportedDTypeError, match="bfloat16"):
        memoryview(fdx.empty(2, "bfloat16"))


def test_the_table_exports_and_imports():
    producer = SyntheticProducer(VALUES, flags=structs.READ_ONLY)
    managed, result = ctypes.POINTER(structs.DLManagedTensorVersioned)(), ctypes.c_void_p()
    TABLE.managed_tensor_from_py_object_no_sync(fdx.from_dlpack(producer), managed)
    assert (managed[0].flags, TABLE.header.version.minor) == (structs.READ_ONLY, 3)
    TABLE.managed_tensor_to_py_object_no_sync(managed, result)
    tensor = structs.steal_object(result)
    assert (tensor.data_ptr, tensor.readonly, producer.deletions) == (VALUES.ctypes.data, True, 0)
    del tensor
    assert producer.deletions == 1


def test_the_table_deletes_what_it_refuses():
    producer = SyntheticProducer(VALUES, ndim=-1)
    with pytest.raises(errors.MalformedTensorError):
        TABLE.managed_tensor_to_py_object_no_sync(producer.managed, ctypes.c_void_p())
    assert producer.deletions == 1


def test_the_table_lends():
    tensor, view, stream = fdx.from_dlpack(VALUES.T), structs.DLTensor(), ctypes.c_void_p(5)
    TABLE.dltensor_from_py_object_no_sync(tensor, view)
    assert (view.data, view.shape[:2], view.strides[:2]) == (tensor.data_ptr, [4, 3], [1, 4])
    assert (TABLE.current_work_stream(2, 0, stream), stream.value) == (0, None)
    with pytest.raises(errors.ExchangeError, match="read-only"):
        TABLE.dltensor_from_py_object_no_sync(read_only(), view)
    with pytest.raises(errors.NotAnArrayError):
        TABLE.dltensor_from_py_object_no_sync(VALUES, view)


def test_the_table_allocates_without_the_gil():
    failures = []
    report = structs.SetError(lambda _, kind, message: failures.append((kind, message)))
    managed = ctypes.POINTER(structs.DLManagedTensorVersioned)()
    prototype = SyntheticProducer(VALUES.T, data=None).managed.dl_tensor
    assert TABLE.managed_tensor_allocator(prototype, managed, None, report) == 0
    view = managed[0].dl_tensor
    assert (view.data % 256, view.shape[:2], view.strides[:2]) == (0, [4, 3], [3, 1])
    managed[0].deleter(managed)
    prototype.ndim = -2
    assert TABLE.managed_tensor_allocator(prototype, managed, None, report) == -1
    assert len(failures) == 1 and b"ndim is -2" in failures[0][1]


def test_builtins_give_the_value_or_an_error():
    assert bool(fdx.from_dlpack(np.array(False))) is False
    assert int(fdx.from_dlpack(np.array([49], "u1"))) == 49
    assert float(fdx.from_dlpack(np.array([[2.5]], fdx.as_dtype("bfloat16").numpy))) == 2.5
    assert complex(fdx.from_dlpack(np.array(1j))) == 1j
    for convert in (bool, int, float):
        for count in (0, 2):
            with pytest.raises(TypeError, match="one element"):
                convert(fdx.from_dlpack(np.full(count, 49, "u1")))


def test_equality_never_calls_equal_values_unequal():
    tensor = fdx.from_dlpack(np.zeros(1))
    for other in (0, 0.0, [0], fdx.from_dlpack(np.zeros(1))):
        for compare in (operator.eq, operator.ne):
            with pytest.raises(TypeError, match="to_numpy"):
                compare(tensor, other)
    assert (tensor == np.zeros(1)).all()
    assert tensor in {tensor} and tensor not in (None, "text")


@pytest.mark.parametrize("dtype", ["f8", "u1"])
def test_torch_asarray_cannot_read_the_buffer_as_float32(torch, dtype):
    tensor = fdx.from_dlpack(np.arange(4, dtype=dtype))
    with pytest.raises(RuntimeError, match="buffer"):
        torch.asarray(tensor)
    assert hashlib.sha256(tensor).digest() == hashlib.sha256(bytes(tensor)).digest()


def test_a_buffer_without_axes_has_no_shape_or_strides():
    view, full_read_only = (ctypes.c_void_p * 10)(), 0x11C
    tensor = ctypes.py_object(fdx.from_dlpack(np.array(1.0)))
    ctypes.pythonapi.PyObject_GetBuffer(tensor, view, full_read_only)
    shape_and_strides = view[6:8]
    ctypes.pythonapi.PyBuffer_Release(view)
    assert shape_and_strides == [None, None]


def test_a_result_can_be_made_read_only_and_writable_again():
    array = fdx.to_numpy(fdx.empty(3, "float32"))
    array.flags.writeable = False
    array.flags.writeable = True
    array[:] = 1
    assert array.sum() == 3
