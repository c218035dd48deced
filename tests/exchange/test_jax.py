"""What JAX's own routes get wrong."""

import numpy as np
import pytest
from support import assert_same, run_script

import fdx
from fdx import errors
from fdx.conformance.samples import address_of
from fdx.core.shortcuts import SHORTCUTS_ALLOWED

jax = pytest.importorskip("jax")


def on_cpu(values):
    return jax.device_put(np.array(values, "f4"), jax.devices("cpu")[0]).copy()


def test_the_shortcut_is_on_where_it_should_be():
    from fdx.frameworks.jax import private_routes

    public = private_routes.choose_routes()[0] is private_routes.export_publicly
    assert public != SHORTCUTS_ALLOWED


def test_a_round_trip_through_numpy_is_shared_and_read_only():
    array = on_cpu([1, 2])
    view = fdx.to_numpy(array, copy=False)
    assert not view.flags.writeable
    with pytest.raises(ValueError):
        view.flags.writeable = True
    assert address_of(fdx.to_jax(view, copy=False)) == address_of(array)


@pytest.mark.parametrize("dtype", ["i8", "u8", "f8", "c16"])
def test_wide_types_are_never_narrowed(dtype):
    with pytest.raises(errors.UnsupportedDTypeError, match="jax_enable_x64"):
        fdx.to_jax(np.array([2**40 + 7], dtype))


def test_wide_types_pass_with_x64(x64):
    assert fdx.to_jax(np.array([2**40 + 7])).tolist() == [2**40 + 7]
    assert fdx.to_jax(np.ones((0, 3), "f8")).dtype == "f8"


def test_a_copy_of_an_aligned_array_is_independent():
    source = fdx.to_numpy(fdx.empty(4, "float32"))
    source[:] = 1
    copy = fdx.to_jax(source, copy=True)
    source[:] = 2
    assert copy.tolist() == [1] * 4


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_view_survives_donation_and_deletion(dtype):
    array = on_cpu(np.ones(1000)).astype(dtype)
    view = fdx.to_numpy(array)
    jax.jit(lambda x: x + 1, donate_argnums=0)(array).block_until_ready()
    if not array.is_deleted():
        array.delete()
    assert (view == 1).all()
    with pytest.raises(errors.ProducerError, match="deleted"):
        fdx.to_numpy(array)


def test_donating_an_import_leaves_read_only_memory_alone():
    source = fdx.to_numpy(fdx.empty(1000, "float32"))
    source[:] = 1
    source.flags.writeable = False
    jax.jit(lambda x: x + 1, donate_argnums=0)(fdx.to_jax(source, copy=False)).block_until_ready()
    assert source.sum() == 1000


def test_pending_work_is_finished_first():
    square = on_cpu(np.ones((600, 600)))
    assert (fdx.to_numpy(square @ square @ square) == 600 * 600).all()


def test_tracers_and_keys_are_refused_by_name():
    with pytest.raises(errors.HiddenMeaningError, match="Tracer"):
        jax.jit(fdx.to_numpy)(on_cpu([1]))
    with pytest.raises(errors.HiddenMeaningError, match="key_data"):
        fdx.to_numpy(jax.random.key(0))


def test_an_import_inside_jit_is_a_constant():
    add = jax.jit(lambda x: x + fdx.to_jax(np.array([1, 2], "f4")))
    assert_same(add(on_cpu([10, 20])), np.array([11, 22], "f4"))


@pytest.mark.parametrize(("dtype", "length"), [("float32", 0), ("int4", 3)])
def test_what_jax_copies_itself_is_a_constant_too(dtype, length):
    values, made = np.arange(length).astype(fdx.as_dtype(dtype).numpy), []
    jax.jit(lambda: made.append(fdx.to_jax(values)))()
    for _ in range(2):
        assert_same(fdx.to_numpy(made[0]), values)
    made[0].delete()
    with pytest.raises(errors.ProducerError, match="deleted"):
        fdx.to_numpy(made[0])


def test_several_cpu_devices():
    script = """
        import fdx, jax, numpy as np
        from jax.sharding import Mesh, NamedSharding, PartitionSpec
        devices = jax.devices("cpu")
        mesh, values = Mesh(np.array(devices), "x"), np.arange(8, dtype="f4")
        for spec in (PartitionSpec("x"), PartitionSpec()):
            sharded = jax.device_put(values, NamedSharding(mesh, spec))
            assert fdx.to_jax(sharded) is sharded
            assert np.array_equal(fdx.to_numpy(sharded), values)
            assert fdx.to_numpy(sharded, copy=True).flags.writeable
        with jax.set_mesh(mesh):
            assert fdx.to_jax(values.astype(fdx.as_dtype("int4").numpy)).dtype == "int4"
        second = fdx.to_jax(values, device=devices[1])
        assert second.device == fdx.to_like(values, second).device == devices[1]
        print(fdx.to_numpy(second).sum())
    """
    assert run_script(script, XLA_FLAGS="--xla_force_host_platform_device_count=2") == "28.0"
