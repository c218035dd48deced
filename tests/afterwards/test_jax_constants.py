"""JAX takes its arrays to be constant, so it gets values that nothing else can change."""

import numpy as np
import pytest
from support import assert_same, places, run_script

import fdx
from fdx import errors
from fdx.conformance.samples import address_of, make_array

jax = pytest.importorskip("jax")
DEVICES = places("jax", "jax@cuda")


def aligned(values):
    array = fdx.to_numpy(fdx.empty(values.shape, values.dtype))
    array[...] = values
    return array


def test_a_later_write_reaches_neither_the_array_nor_a_call_in_flight(torch):
    weights, square = torch.ones(1000), jax.numpy.zeros((700, 700))
    slow = jax.jit(lambda x, square: x + (square @ square @ square)[0, 0])
    array = fdx.to_jax(weights)
    result = slow(array, square)
    weights.add_(1)
    assert (array == 1).all() and (result == 1).all()
    assert "cannot change" in fdx.plan(weights, "jax").reason


def test_copy_false_and_read_only_memory_are_shared():
    source = aligned(np.ones((4, 4), "f4"))
    assert address_of(fdx.to_jax(source, copy=False)) == source.ctypes.data
    assert address_of(fdx.to_jax(source.T, copy=False)) == source.ctypes.data
    source.flags.writeable = False
    assert address_of(fdx.to_jax(source)) == source.ctypes.data


@pytest.mark.parametrize("place", DEVICES)
def test_an_output_is_shared_once_and_is_read_only_from_then_on(place):
    like = make_array(place, np.ones(1, "f4"))
    out = fdx.empty(8, "float32", like=like)
    assert address_of(fdx.to_like(out, like)) == out.data_ptr
    with pytest.raises(errors.BadArgumentError, match="read-only"):
        fdx.Signature(out=fdx.Arg(writable=True))(out)


def test_memory_that_is_no_output_is_copied():
    staging = fdx.empty(8, "float32")
    view = fdx.to_numpy(staging)
    view[:] = 1
    array = fdx.to_jax(staging)
    view[:] = 2
    assert array.tolist() == [1] * 8 and not staging.readonly


@pytest.mark.parametrize("copy", [None, True])
@pytest.mark.parametrize("writeable", [True, False])
def test_a_transpose_survives_device_put(copy, writeable):
    source = aligned(np.arange(12, dtype="f4").reshape(3, 4))
    source.flags.writeable = writeable
    assert_same(jax.device_put(fdx.to_jax(source.T, copy=copy), may_alias=False) + 0, source.T)


def test_a_pillow_bitmap_sums_to_its_set_pixels():
    image = pytest.importorskip("PIL.Image").new("1", (2, 1), 1)
    assert fdx.to_jax(image).sum() == 2


@pytest.mark.parametrize("place", [*DEVICES, *places("cupy@cuda")])
def test_any_byte_but_zero_counts_as_one(place):
    name, _, device = place.partition("@")
    source = aligned(np.arange(256, dtype="u1")).view(bool)
    source.flags.writeable = False
    for view in (source, source[::3]):
        result = getattr(fdx, f"to_{name}")(view, device=device or "cpu")
        assert result.astype("int32").tolist() == [0] + [1] * (len(view) - 1)
    with pytest.raises(errors.CopyRequiredError, match="0 and 1"):
        fdx.to_jax(source, copy=False)


def test_a_copy_stays_on_its_cpu_device():
    script = """
        import fdx, jax, numpy as np
        devices = jax.devices("cpu")
        array = jax.device_put(np.ones(3, "f4"), devices[2])
        mesh = jax.sharding.Mesh(np.array(devices), "x")
        everywhere = jax.device_put(array, jax.NamedSharding(mesh, jax.sharding.PartitionSpec()))
        assert fdx.to_jax(everywhere, device=devices[0]).devices() == {devices[0]}
        print(fdx.to_jax(array, copy=True).device.id)
    """
    assert run_script(script, XLA_FLAGS="--xla_force_host_platform_device_count=3") == "2"
