"""Unusual and malformed managed tensors, and who calls the deleter."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import HOST_PLACES, assert_same, need_versioned_numpy, run_python

import fdx
from fdx import errors
from fdx.conformance import structs
from fdx.conformance.synthetic import SyntheticProducer

VALUES = np.arange(6, dtype="f4").reshape(2, 3)
ROCM = (10, 1)
NEW_DEVICES = ("tpu", "tpu_host", "ascend")

MALFORMED = [
    ({"version": (2, 0), "ndim": -5, "shape": None}, "version.major is 2"),
    ({"version": (0, 8)}, "version.major is 0"),
    ({"ndim": -1}, "ndim is -1"),
    ({"ndim": 2**30}, "ndim is 1073741824"),
    ({"shape": None}, "shape is NULL"),
    ({"shape": None, "version": None}, "shape is NULL"),
    ({"shape": (2, -3)}, r"shape is \(2, -3\)"),
    ({"data": None}, "data is NULL"),
    ({"data": None, "byte_offset": 4096}, "data is NULL"),
    ({"dtype": (99, 8, 1)}, "code 99"),
    ({"dtype": (2, 0, 1)}, "bits 0"),
    ({"dtype": (2, 24, 1)}, "bits 24"),
    ({"dtype": (4, 32, 1)}, "code 4, bits 32"),
    ({"dtype": (17, 8, 1)}, "code 17, bits 8"),
    ({"dtype": (2, 32, 0)}, "lanes 0"),
    ({"dtype": (17, 4, 2), "flags": structs.IS_PADDED}, "ambiguous"),
    ({"device": (5, 0), "claimed_device": (1, 0)}, "device_type is 5"),
    ({"device": (99, 0), "claimed_device": (1, 0)}, "device_type is 99"),
    ({"device": (1, -1), "claimed_device": (1, 0)}, "device_id is -1"),
    ({"device": (2, 0), "claimed_device": (1, 0)}, "__dlpack_device__ says cpu"),
    ({"shape": (2**40, 2**40), "strides": (0, 0)}, "element count overflows"),
    ({"shape": (2**62,), "strides": (0,)}, "element count overflows"),
    ({"shape": (0, 2**40, 2**40), "strides": (1, 1, 1)}, "element count overflows"),
    ({"strides": (2**62, 1)}, "byte span overflows"),
    ({"strides": (-(2**63), 1)}, "byte span overflows"),
    ({"strides": (2**60, -(2**59))}, "byte span overflows"),
    ({"strides": (-(2**58), 1)}, "address overflows"),
    ({"data": 2**64 - 8}, "address overflows"),
    ({"byte_offset": 2**64 - 4}, "address overflows"),
]


def check_malformed():
    for fields, message in MALFORMED:
        for convert in (fdx.from_dlpack, fdx.to_numpy):
            producer = SyntheticProducer(VALUES, **fields)
            with pytest.raises(errors.MalformedTensorError, match=message):
                convert(producer)
            assert producer.deletions == 1, fields


def test_malformed_tensors_are_refused_and_deleted_once():
    assert run_python(__file__) == f"{len(MALFORMED)} refused"


@pytest.mark.parametrize("target", HOST_PLACES)
@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"strides": None}, VALUES),
        ({"strides": None, "version": None}, VALUES),
        ({"version": (1, 99), "flags": 1 << 40}, VALUES),
        ({"deleter": False}, VALUES),
        ({"claimed_device": (3, 0)}, VALUES),
        ({"device": (3, 0)}, VALUES),
        ({"shape": None, "strides": None, "ndim": 0, "byte_offset": 8}, VALUES[0, 2]),
        ({"shape": (3,), "strides": (-2,), "byte_offset": 20}, np.array([5, 3, 1], "f4")),
        ({"shape": (1, 3), "strides": (-(2**62), 1)}, VALUES[:1]),
        ({"shape": (0, 3), "strides": (-5, 2**62), "data": None}, VALUES[:0]),
    ],
)
def test_unusual_tensors_are_accepted(target, fields, expected):
    producer = SyntheticProducer(VALUES, **fields)
    assert_same(fdx.to(producer, target), expected)
    if target != "jax":  # JAX frees on another thread, later.
        assert producer.deletions == fields.get("deleter", True)


@pytest.mark.parametrize("version", [None, (1, 0)])
def test_a_capsule_is_consumed_once(version):
    producer = SyntheticProducer(VALUES, version=version)
    capsule = producer.capsule()
    assert fdx.plan(capsule, "numpy").level is fdx.SupportLevel.NATIVE
    tensor = fdx.from_dlpack(capsule)
    assert structs.capsule_name(capsule).startswith(b"used_dltensor")
    with pytest.raises(errors.MalformedTensorError, match="already consumed"):
        fdx.from_dlpack(capsule)
    view = fdx.to_numpy(tensor)
    del capsule, tensor
    assert producer.deletions == 0
    del view
    assert producer.deletions == 1


@pytest.mark.parametrize("name", [b"something_else", b"used_dltensor", b"\xff", None])
def test_a_capsule_that_is_not_ours_is_left_alone(name):
    producer = SyntheticProducer(VALUES, name=name)
    capsule = producer.capsule()
    with pytest.raises(errors.MalformedTensorError, match="capsule name"):
        fdx.from_dlpack(capsule)
    assert (structs.capsule_name(capsule), producer.deletions) == (name, 0)


def test_a_bad_argument_consumes_nothing():
    capsule = SyntheticProducer(VALUES).capsule()
    for keywords in ({"device": "abacus"}, {"copy": "no"}):
        with pytest.raises(errors.BadArgumentError):
            fdx.from_dlpack(capsule, **keywords)
    assert fdx.from_dlpack(capsule).shape == (2, 3)


def test_a_refusal_after_the_import_deletes_once():
    producer = SyntheticProducer(VALUES, dtype=(2, 16, 2))
    assert str(fdx.from_dlpack(producer).dtype) == "float16x2"
    with pytest.raises(errors.UnsupportedDTypeError, match="float16x2"):
        fdx.to_numpy(producer)
    assert producer.deletions == 2


@pytest.mark.parametrize("answer", [None, "cpu", (1,), (1, "0"), (0, 0)])
def test_a_bad_dlpack_device(answer):
    with pytest.raises(errors.MalformedTensorError, match="__dlpack_device__"):
        fdx.from_dlpack(SyntheticProducer(VALUES, claimed_device=answer))


def test_strided_packed_values():
    raw = np.array([0x10, 0x32, 0x54], "u1")
    fields = {"dtype": (1, 4, 1), "shape": (2, 2), "strides": (-2, 1), "byte_offset": 2}
    assert fdx.to_numpy(SyntheticProducer(raw, **fields)).tolist() == [[4, 5], [2, 3]]


def test_packed_float4_is_shared_with_torch(torch):
    raw = np.arange(6, dtype="u1")
    pairs = fdx.to_torch(SyntheticProducer(raw, dtype=(17, 4, 1), shape=(2, 6)), copy=False)
    assert (pairs.shape, pairs.data_ptr()) == ((2, 3), raw.ctypes.data)


def test_other_devices_pass_through_untouched():
    producer = SyntheticProducer(VALUES, device=ROCM, data=0x1234, byte_offset=8)
    tensor = fdx.from_dlpack(producer, stream=0)
    exported = structs.managed_in(tensor.__dlpack__(stream=77, max_version=(1, 3)))
    assert (exported.dl_tensor.data, exported.dl_tensor.byte_offset) == (0x1234, 8)
    assert (tensor.__dlpack_device__(), str(tensor.device)) == (ROCM, "rocm:1")
    assert [request["stream"] for request in producer.requests] == [0, 77]
    with pytest.raises(errors.UnsupportedDeviceError, match="rocm:1"):
        fdx.to_numpy(producer.capsule())


def test_the_producer_copies_from_another_device():
    need_versioned_numpy()

    class Remote(SyntheticProducer):
        def __dlpack__(self, dl_device=None, **keywords):
            if dl_device == (1, 0):
                return VALUES.copy().__dlpack__(max_version=(1, 0))
            return self.capsule()

    assert_same(fdx.to_numpy(Remote(VALUES, device=ROCM, data=0x1234)), VALUES)


@pytest.mark.parametrize("version", [(1, 3), (1, 4)])
def test_the_codes_of_dlpack_1_4(version):
    cases = [({"device": (19 + i, 0)}, f"device={name}:0") for i, name in enumerate(NEW_DEVICES)]
    for fields, name in [*cases, ({"dtype": (18, 32, 1)}, "dtype=bcomplex32")]:
        tensor = fdx.from_dlpack(SyntheticProducer(VALUES, version=version, **fields))
        assert name in repr(fdx.from_dlpack(tensor.__dlpack__(max_version=(1, 3))))
        assert fdx.validate(SyntheticProducer(VALUES, version=version, **fields)).ok


def test_a_newer_minor_version_may_bring_a_new_device():
    assert (
        fdx.from_dlpack(SyntheticProducer(VALUES, device=(22, 0), version=(1, 5))).device[0] == 22
    )


WILD = st.integers(-3, 5) | st.sampled_from([2**31, 2**61, -(2**61), 2**63 - 1, -(2**63)])


@given(st.lists(st.tuples(WILD, WILD), max_size=4))
def test_the_overflow_checks_agree_with_unbounded_integers(axes):
    shape, strides = [a[0] for a in axes], [a[1] for a in axes]
    count = int(np.prod([n or 1 for n in shape], dtype=object))
    low = 4 * sum((n - 1) * s for n, s in axes if s < 0)
    high = 4 * sum((n - 1) * s for n, s in axes if s > 0) + 4
    fits = 0 in shape or (high - low < 2**63 and VALUES.ctypes.data + low > 0)
    valid = min(shape, default=0) >= 0 and count * 4 < 2**63 and fits
    level = fdx.plan(SyntheticProducer(VALUES, shape=shape, strides=strides), "fdx").level
    assert level.is_supported == valid


if __name__ == "__main__":
    check_malformed()
    print(len(MALFORMED), "refused")
