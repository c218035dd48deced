"""Described tensors keep their meaning in a pickle, a copy and another process."""

import copy
import json
import pickle
from pathlib import Path
from zlib import crc32

import numpy as np
import pytest
from awkward_samples import at_address, awkward
from described_samples import described, values_of
from support import assert_same, places, run_script

import fdx
from fdx.capability import Backend
from fdx.conformance.samples import make_array
from fdx.sharing import StoredFormError, stored

FIXTURES = Path(__file__).parent / "stored_v1"


def assert_alike(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert repr(found.sidecar) == repr(expected.sidecar)
    assert found.sidecar.storage == expected.sidecar.storage
    for one, other in zip(values_of(found), values_of(expected), strict=True):
        assert_same(one, other)


@pytest.mark.parametrize("place", places("numpy", "cupy@cuda"))
@pytest.mark.parametrize("name", described())
def test_every_way_across(name, place):
    tensor = described(lambda array: make_array(place, array))[name]
    with fdx.share(tensor) as handle:
        for found in (pickle.loads(pickle.dumps(tensor, 5)), copy.deepcopy(tensor), handle.open()):
            assert_alike(found, tensor)
            assert (found.device, found.origin) == (tensor.device, tensor.origin)


@pytest.mark.parametrize("place", places("numpy", "cupy@cuda"))
def test_another_process_opens_a_described_tensor(place):
    tensor = described(lambda array: make_array(place, array))["affine"]
    with fdx.share(tensor) as handle:
        script = f"""
            import pickle, fdx
            print(fdx.to_numpy(pickle.loads({pickle.dumps(handle)!r}).open()).tolist())
        """
        assert run_script(script) == str(fdx.to_numpy(tensor).tolist())


def test_a_loaded_tensor_can_be_recovered():
    loaded = pickle.loads(pickle.dumps(described()["ggml"]))
    assert fdx.recover(fdx.to_numpy(loaded.base)) is loaded


def test_loading_runs_the_validators():
    version, text, _, *buffers = described()["paged"].__reduce_ex__(4)[1]
    buffers[1][0] = 99
    with pytest.raises(StoredFormError, match="V21"):
        stored.load(version, text, crc32(text.encode()), *buffers)
    version, text, _, *buffers = described()["ggml"].__reduce_ex__(4)[1]
    record = json.loads(text)
    record["sidecar"]["logical"]["shape"] = [4, 32]
    text = json.dumps(record)
    with pytest.raises(StoredFormError, match="FDX rule"):
        stored.load(version, text, crc32(text.encode()), *buffers)


def fixture(name):
    """These files were written once. They are never written again."""
    return pickle.loads((FIXTURES / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", described())
def test_version_1_described(name):
    assert_alike(fixture(name), described()[name])


def test_version_1_plain():
    plain = fixture("plain")
    assert_same(plain["transposed"], np.arange(6, dtype="f4").reshape(2, 3).T)
    assert plain["transposed"].strides == (1, 3)
    assert np.asarray(plain["bfloat16"]).tolist() == [1, 2.5]
    assert (
        np.asarray(plain["padded"]).tolist() == np.asarray(plain["packed"]).tolist() == [1, -2, 3]
    )
    assert (plain["packed"].nbytes, plain["empty"].shape, plain["0-d"].shape) == (2, (0, 3), ())
    assert plain["read-only"].readonly and not plain["transposed"].readonly
    assert plain["backend"].origin.backend == Backend("mylib").declare("add", "float32")


def test_version_1_from_a_gpu_that_is_not_here():
    tensor = fixture("gpu")
    assert str(tensor.origin.uuid) == "GPU-00112233-4455-6677-8899-aabbccddeeff"
    assert (tensor.origin.device, tensor.origin.compute_capability) == ("cuda:3", (9, 0))
    assert tensor.device == ("cuda:0" if fdx.devices() else "cpu")
    assert fdx.to_numpy(tensor).tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", awkward())
def test_version_1_whose_buffers_need_placing(name):
    assert_alike(fixture(name), awkward()[name])


@pytest.mark.parametrize("name", awkward())
def test_every_copy_fits_its_description(name):
    tensor = awkward()[name]
    copies = [pickle.loads(pickle.dumps(tensor, protocol)) for protocol in (2, 4, 5)]
    copies += [copy.deepcopy(tensor), fdx.from_dlpack(tensor, copy=True)]
    for found in copies:
        assert_alike(found, tensor)
        assert found.sidecar.tiling == tensor.sidecar.tiling
        assert fdx.formats.findings(found) == [] or name == "stale-page"


@pytest.mark.gpu
def test_a_copy_on_a_gpu_keeps_its_alignment():
    tensor = awkward()["aligned-to-pages"]
    on_gpu = fdx.from_dlpack(tensor, device="cuda")
    for found in (on_gpu, copy.deepcopy(on_gpu), pickle.loads(pickle.dumps(on_gpu))):
        assert_alike(found, tensor)
        assert (found.device, found.base.data_ptr % (1 << 16)) == ("cuda:0", 0)


@pytest.mark.parametrize("name", described())
def test_frames_may_arrive_at_any_address(name):
    tensor, frames = described()[name], []
    data = pickle.dumps(tensor, 5, buffer_callback=frames.append)
    moved = [at_address(np.frombuffer(frame, "u1"), 16, 1) for frame in frames]
    assert_alike(pickle.loads(data, buffers=moved), tensor)


def test_frames_with_equal_bytes_may_arrive_as_one():
    ones, frames = np.ones((1, 1), "i1"), []
    tensor = fdx.formats.affine(ones, np.ones((1, 1), "f4"), ones.copy())
    data = pickle.dumps(tensor, 5, buffer_callback=frames.append)
    assert_alike(pickle.loads(data, buffers=[*frames[:2], frames[0]]), tensor)


def test_what_would_not_load_is_not_stored():
    tensor = described()["paged"]
    fdx.to_numpy(tensor.sidecar.arrays[1])[0, 0] = 99
    with pytest.raises(fdx.formats.errors.BlockIdOutOfRange, match="page 0"):
        pickle.dumps(tensor)
