"""Pickling, copying, and the stored form."""

import copy
import json
import pickle
from zlib import crc32

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same, places, run_script

import fdx
from fdx.capability import Backend
from fdx.conformance.samples import make_array, sample_values
from fdx.conformance.synthetic import SyntheticProducer
from fdx.core.dtypes import ML_DTYPES_NAMES, NUMPY_NAMES
from fdx.sharing import StoredFormError, stored

TABLE = Backend("mylib").declare("add", "float32", read_inputs=fdx.SupportLevel.FALLBACK_COPY)
VALUES = np.arange(24, dtype="f4").reshape(2, 3, 4)


def round_trip(tensor, protocol=5):
    return pickle.loads(pickle.dumps(tensor, protocol))


def out_of_band(tensor):
    buffers = []
    return pickle.dumps(tensor, 5, buffer_callback=buffers.append), buffers


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("place", places("numpy", "cupy@cuda"))
def test_every_dtype_and_layout(place, protocol):
    for dtype in (*NUMPY_NAMES, *ML_DTYPES_NAMES):
        values = sample_values(dtype, (2, 3, 4))
        if values is None:
            continue
        for select in (
            lambda a: a.T,
            lambda a: a[::-1, 1:],
            lambda a: a[:0],
            lambda a: a[0, 1, 2, ...],
        ):
            tensor = fdx.from_dlpack(select(make_array(place, values)))
            loaded = round_trip(tensor, protocol)
            assert_same(fdx.to_numpy(loaded), select(values))
            assert (loaded.device, loaded.readonly) == (tensor.device, False)
            assert loaded.origin == tensor.origin


@pytest.mark.parametrize("protocol", [4, 5])
def test_read_only_stays_read_only(protocol):
    for source in (b"abcd", memoryview(b"abcd")[::2]):
        assert round_trip(fdx.from_dlpack(source), protocol).readonly


def test_dense_buffers_go_out_of_band_without_a_copy():
    for view in (VALUES, VALUES.transpose(1, 2, 0), VALUES[1]):
        data, buffers = out_of_band(fdx.from_dlpack(view))
        loaded = pickle.loads(data, buffers=buffers)
        assert len(data) < 300 and loaded.data_ptr == view.ctypes.data
        frozen = pickle.loads(data, buffers=[bytes(buffers[0])])
        assert frozen.readonly
        assert_same(fdx.to_numpy(frozen), view)


def test_only_the_viewed_elements_are_written():
    secret = np.frombuffer(b"aXbXcXdX", "u1")
    assert bytes(out_of_band(fdx.from_dlpack(secret[::2]))[1][0]) == b"abcd"
    nibbles = SyntheticProducer(np.array([0x21, 0xF3], "u1"), dtype=(1, 4, 1), shape=(3,))
    assert bytes(out_of_band(fdx.from_dlpack(nibbles))[1][0]) == b"\x21\x03"
    # Equal tensors at two addresses store alike, so no pointer is in there.
    assert len({pickle.dumps(fdx.from_dlpack(a), 5) for a in (VALUES, VALUES.copy())}) == 1


def test_a_backend_is_stored():
    assert round_trip(fdx.from_dlpack(VALUES).with_backend(TABLE)).origin.backend == TABLE
    probed = fdx.capability.backend("numpy")
    answer = probed.capability("add", "int8")
    loaded = round_trip(fdx.from_dlpack(VALUES).with_backend(probed)).origin.backend
    assert (loaded.capability("add", "int8"), loaded.complete) == (answer, False)


@pytest.mark.parametrize("place", places("numpy", "cupy@cuda"))
def test_copies(place):
    tensor = fdx.from_dlpack(make_array(place, VALUES)[::-1]).with_backend(TABLE)
    deep = copy.deepcopy(tensor)
    assert copy.copy(tensor).data_ptr == tensor.data_ptr != deep.data_ptr
    assert (deep.origin, deep.device) == (tensor.origin, tensor.device)
    assert_same(fdx.to_numpy(deep), VALUES[::-1])


def stored_arguments(**changes):
    version, text, _, buffer = fdx.from_dlpack(VALUES).__reduce_ex__(4)[1]
    record = json.loads(text)
    for key, value in changes.items():
        (record if key in ("byteorder", "origin", "buffers") else record["buffers"][0])[key] = value
    text = json.dumps(record)
    return [version, text, crc32(text.encode()), buffer]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shape": [2, 3, 5]}, "needs 100 bytes"),
        ({"shape": [1, 3, 4]}, "needs 48 bytes"),
        ({"strides": [-12, 4, 1]}, "needs 96 bytes"),
        ({"strides": [1]}, "one for each axis"),
        ({"shape": [2**62, 3, 4]}, "overflows"),
        ({"dtype": "float31"}, "float31"),
        ({"gpu": 3}, "gpu is 3"),
        ({"gpu": "int4"}, "not a device UUID"),
        ({"byteorder": "middle"}, "middle-endian"),
        ({"buffers": []}, "needs 0 buffers"),
        ({"origin": {}}, "corrupt"),
    ],
)
def test_a_wrong_description_is_refused(changes, message):
    with pytest.raises(StoredFormError, match=message):
        stored.load(*stored_arguments(**changes))


def test_truncated_corrupt_and_newer():
    version, text, checksum, buffer = stored_arguments()
    for arguments, message in (
        ((version, text, checksum, buffer[:-1]), "truncated"),
        ((version, text[:-1], checksum, buffer), "checksum"),
        ((version, text.replace("float32", "uint32"), checksum, buffer), "checksum"),
        ((2, text, checksum, buffer), "upgrade fdx"),
    ):
        with pytest.raises(StoredFormError, match=message):
            stored.load(*arguments)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=5,
)


@given(st.sampled_from(["dtype", "shape", "strides", "padded", "origin", "buffers"]), JSON)
def test_any_description_loads_in_bounds_or_is_refused(key, value):
    try:
        tensor = stored.load(*stored_arguments(**{key: value}))
    except StoredFormError:
        return
    assert tensor.nbytes == VALUES.nbytes


@pytest.mark.gpu
def test_gpu_data_finds_its_gpu_or_else_the_host(cupy, tmp_path):
    tensor = fdx.from_dlpack(cupy.arange(3.0))
    (tmp_path / "same").write_bytes(pickle.dumps(tensor))
    script = f"""
        import pickle, fdx
        tensor = pickle.loads(open({str(tmp_path / "same")!r}, "rb").read())
        print(tensor.device, tensor.origin.uuid, fdx.to_numpy(tensor).sum())
    """
    assert run_script(script) == f"cuda:0 {tensor.origin.uuid} 3.0"
    assert run_script(script, CUDA_VISIBLE_DEVICES="") == f"cpu {tensor.origin.uuid} 3.0"
