"""examples/cpp_extension: one kernel for every framework, with gradients and under compilers."""

import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from support import SOURCES, places

from fdx import errors
from fdx.conformance.samples import make_array, read_values

DECAY, X, WEIGHTS = np.random.default_rng(0).uniform(-1, 1, (3, 200, 5)).astype("f4")


def reference(decay, x, stack):
    """The recurrence in a framework's own operations."""
    steps = [x[:, 0]]
    for t in range(1, x.shape[1]):
        steps.append(decay[:, t] * steps[-1] + x[:, t])
    return stack(steps, 1)


def assert_close(found, expected):
    np.testing.assert_allclose(read_values(found), read_values(expected), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("place", SOURCES)
def test_it_serves_each_framework(decay_scan, place):
    decay, x = make_array(place, DECAY.T.copy()).T, make_array(place, X)
    for rows in (slice(None), slice(None, None, 3), slice(0)):
        result = decay_scan.scan(decay[rows], x=x[rows])
        assert type(result) is type(x)
        assert_close(result, reference(DECAY[rows], X[rows], np.stack))
    with pytest.raises(errors.BadArgumentError, match="'x': expected shape"):
        decay_scan.scan(decay, x[1:])


def test_dtypes(decay_scan):
    assert decay_scan.scan(np.ones((1, 3)), np.ones((1, 3))).tolist() == [[1, 2, 3]]
    with pytest.raises(errors.UnsupportedDTypeError, match="float32 as in argument 'decay'"):
        decay_scan.scan(DECAY, X.astype("f8"))


@pytest.mark.skipif(shutil.which("nvcc") is None, reason="needs nvcc")
def test_the_device_code_is_built(decay_scan):
    assert b"each_row" in Path(decay_scan._native.__file__).read_bytes()


@pytest.mark.parametrize("place", places("torch", "torch@cuda"))
def test_gradients_in_torch(decay_scan, torch, place):
    scan = import_module("decay_scan.in_torch").scan
    arguments = [make_array(place, v[:3].astype("f8")).requires_grad_() for v in (DECAY, X)]
    assert torch.autograd.gradcheck(scan, arguments)


@pytest.mark.parametrize("place", places("torch", "torch@cuda"))
def test_under_torch_compile(decay_scan, torch, place):
    scan = import_module("decay_scan.in_torch").scan
    decay, x, weights = (make_array(place, values) for values in (DECAY, X, WEIGHTS))

    def loss(decay, x, scan=scan):
        return (scan(decay.tanh(), x) * weights).sum()

    arguments = decay.requires_grad_(), x.requires_grad_()
    found = torch.compile(loss, fullgraph=True, backend="aot_eager")(*arguments)
    expected = loss(*arguments, lambda decay, x: reference(decay, x, torch.stack))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(*(torch.autograd.grad(y, arguments) for y in (found, expected)))


@pytest.mark.parametrize("place", places("jax", "jax@cuda"))
def test_under_jax_jit(decay_scan, jax, place):
    scan = import_module("decay_scan.in_jax").scan
    decay, x = make_array(place, DECAY), make_array(place, X)

    def loss(decay, x, scan=scan):
        return (scan(jax.numpy.tanh(decay), x) * WEIGHTS).sum()

    gradient = jax.jit(jax.value_and_grad(loss, (0, 1)), static_argnums=2)
    expected = gradient(decay, x, lambda decay, x: reference(decay, x, jax.numpy.stack))
    jax.tree.map(assert_close, gradient(decay, x), expected)
    batch = jax.jit(jax.vmap(scan, (None, 0)))(decay, jax.numpy.stack([x, 2 * x]))
    assert_close(batch[1], 2 * reference(DECAY, X, np.stack))
