"""Immutable memory stays so, although a legacy capsule has no flag to say it."""

from importlib.util import find_spec

import numpy as np
import pytest
from support import run_script

import fdx

needs_tensorflow = pytest.mark.skipif(not find_spec("tensorflow"), reason="needs TensorFlow")


@needs_tensorflow
def test_a_tensorflow_constant_is_never_written(torch):
    script = """
        import torch, tensorflow as tf, fdx
        for export in (lambda x: x, tf.experimental.dlpack.to_dlpack):
            fdx.to_torch(export(tf.constant(5.0))).add_(1)
            print(float(tf.constant(5.0)))
    """
    assert run_script(script).split() == ["5.0"] * 2


@needs_tensorflow
def test_what_tensorflow_cannot_export_is_refused():
    script = """
        import tensorflow as tf, fdx

        def refusal(x):
            try:
                fdx.to_numpy(x)
            except fdx.errors.ExchangeError as error:
                print(type(error).__name__)

        refusal(tf.constant(["a"])), refusal(tf.constant([1], tf.qint8))
        refusal(tf.Variable(1.0).handle), tf.function(refusal, autograph=False)(tf.ones(2))
    """
    assert run_script(script).split() == ["UnsupportedDTypeError"] * 3 + ["HiddenMeaningError"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_bare_capsules_of_jax_and_arrow_are_read_only(jax):
    arrow = pytest.importorskip("pyarrow")
    for array in (jax.device_put(np.ones(3, "f4"), jax.devices("cpu")[0]), arrow.array([1, 2])):
        assert fdx.from_dlpack(array.__dlpack__()).readonly
    assert not fdx.from_dlpack(np.ones(3).__dlpack__()).readonly


@pytest.mark.parametrize("readonly", [True, False])
def test_a_legacy_producer_is_asked_through_its_array_interface(readonly):
    array = np.ones(3)
    interface = {**array.__array_interface__, "data": (array.ctypes.data, readonly)}

    class Producer:
        __array_interface__ = interface

        def __dlpack__(self):
            return array.__dlpack__()

    assert fdx.from_dlpack(Producer()).readonly == readonly


@pytest.mark.parametrize("kind", [bytes, bytearray])
def test_a_legacy_producer_is_asked_through_its_buffer(kind):
    class Producer(kind):
        def __dlpack__(self):
            address = np.frombuffer(self, "u1").ctypes.data
            return fdx.from_pointer(address, len(self), "uint8", owner=self).__dlpack__()

    assert fdx.from_dlpack(Producer(b"abc")).readonly == (kind is bytes)


@pytest.mark.skipif(not find_spec("warp"), reason="needs Warp")
def test_warp_arrays_stay_writable(tmp_path):
    script = """
        import warp, fdx
        array = warp.zeros(3, dtype=float, device="cpu")
        for source in (array, array.__dlpack__()):
            fdx.to_numpy(source)[:] += 1
        print(array.numpy().tolist())
    """
    assert run_script(script, WARP_CACHE_PATH=str(tmp_path)).endswith("[2.0, 2.0, 2.0]")
