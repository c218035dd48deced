"""Functions of NumPy arrays, CuPy arrays and Tensors, from both callers."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest

import fdx
from fdx.errors import AutogradError, BadArgumentError


@pytest.fixture(params=["numpy", "tensor", pytest.param("cupy", marks=pytest.mark.gpu)])
def takes(request):
    return request.param


def computing(takes, function):
    """A function of NumPy or CuPy arrays, as one of the arrays of `takes`."""

    def kernel(*tensors):
        on_gpu = tensors[0].stream is not None
        result = function(*(fdx.to(x, "cupy" if on_gpu else "numpy") for x in tensors))
        return tuple(map(fdx.from_dlpack, result)) if type(result) is tuple else result

    return kernel if takes == "tensor" else function


def product(wrap, takes, **keywords):
    backward = computing(takes, lambda up, x, y: (up * y.conj() ** 2, up * 2 * (x * y).conj()))
    return wrap(computing(takes, lambda x, y: x * y**2), takes, backward=backward, **keywords)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_backward_in_torch(torch, randn, takes, dtype):
    function = product(fdx.for_torch, takes)
    x, y = (randn(2, 3, dtype=getattr(torch, dtype), grad=True) for _ in range(2))
    torch.testing.assert_close(function(x.T, y.T), (x * y**2).T)
    assert torch.autograd.gradcheck(function, (x, y))
    rows = torch.func.vmap(torch.func.grad(lambda x, y: function(x, y).real.sum()))(x, y)
    torch.testing.assert_close(rows, y.conj() ** 2)


@pytest.mark.parametrize("unit", [1, 1 + 2j])
def test_backward_in_jax(jax, jnp, x64, device, takes, unit):
    from jax.test_util import check_grads

    function = product(fdx.for_jax, takes, outputs=lambda x, y: x)
    x = jnp.arange(6.0).reshape(2, 3) * unit
    np.testing.assert_allclose(function(x, x), x**3)
    check_grads(jax.jit(jax.vmap(function, (0, None))), (x, x[1]), order=1, modes=["rev"])


def test_gradients_that_do_not_exist_in_torch(torch):
    x = torch.ones(2, requires_grad=True)
    with pytest.raises(AutogradError, match="sin takes numpy arrays, and so has no gradient"):
        fdx.for_torch(np.sin, "numpy")(x).sum().backward()
    function = product(fdx.for_torch, "numpy")
    (gradient,) = torch.autograd.grad(function(x, x).sum(), x, create_graph=True)
    with pytest.raises(AutogradError, match="only the first derivative"):
        gradient.sum().backward()
    with pytest.raises(AutogradError, match="no forward-mode derivative"):
        torch.func.jvp(function, (x, x), (x, x))
    first_only = fdx.for_torch(np.add, "numpy", backward=lambda upstream, *_: upstream)
    assert torch.autograd.grad(first_only(x, x.detach()).sum(), x)[0].tolist() == [1, 1]
    with pytest.raises(AutogradError, match="no gradient for array 1"):
        first_only(x, x).sum().backward()
    with pytest.raises(BadArgumentError, match=r"is float32\[1\], where float32\[2\]"):
        fdx.for_torch(np.sin, "numpy", backward=lambda up, x: up[:1])(x).sum().backward()


def test_gradients_that_do_not_exist_in_jax(jax):
    sine = fdx.for_jax(np.sin, "numpy", outputs=lambda x: x)
    with pytest.raises(AutogradError, match="has no gradient"):
        jax.grad(sine)(1.0)
    assert jax.grad(lambda x: sine(jax.lax.stop_gradient(x)) * x)(1.0) == np.sin(np.float32(1))
    function = product(fdx.for_jax, "numpy", outputs=lambda x, y: x)
    with pytest.raises(AutogradError, match="only the first derivative"):
        jax.grad(jax.grad(function))(1.0, np.float32(1))
    with pytest.raises(AutogradError, match="no forward-mode derivative"):
        jax.jvp(function, (1.0, 1.0), (1.0, 1.0))


def test_backward_with_containers_and_unused_results(torch, jax, jnp):
    def function(tree, count, *, scale):
        return {"sum": (tree["a"] + tree["b"]) * scale, "a": tree["a"], "count": count}

    def backward(upstream, tree, count, *, scale):
        assert upstream["count"] is None
        return {"b": upstream["sum"] * scale, "a": upstream["sum"] * scale + upstream["a"]}, None

    def outputs(tree, count, *, scale):
        return {"a": tree["a"], "count": count, "sum": tree["a"]}

    for wrap, module, grad in [
        (fdx.for_torch, torch, torch.func.grad),
        (fdx.for_jax, jnp, jax.grad),
    ]:
        call = wrap(function, "numpy", backward=backward, outputs=outputs)
        tree, count = {"a": module.ones(()), "b": module.ones(())}, module.arange(2)
        found = grad(lambda tree, call=call, count=count: call(tree, count, scale=3)["sum"])(tree)
        assert found == {"a": 3, "b": 3}


def test_results_that_depend_on_the_values(torch, jnp):
    positive = fdx.for_torch(lambda x: (x[x > 0], int((x > 0).sum()), None), "numpy")
    for values in ([1, -1], [2, 3]):
        kept, count, nothing = positive(torch.tensor(values))
        assert kept.tolist() == [v for v in values if v > 0] and (count, nothing) == (
            len(kept),
            None,
        )
    changing = fdx.for_torch(lambda x: [x] * int(x[0]), "numpy")
    changing(torch.ones(1))
    with pytest.raises(BadArgumentError, match="a container with 1 items is expected"):
        changing(torch.ones(1) * 2)
    total = fdx.for_jax(lambda x: float(x.sum()), "numpy", outputs=np.float32(0))
    assert total(jnp.ones(3)) == 3


def test_results_share_memory_with_nothing(torch, device, takes):
    constant = fdx.to(np.ones(4, "f4"), "cupy" if takes == "cupy" else "numpy")

    def function(x):
        twice = constant + 0
        return x, x[:], constant, constant[:], fdx.from_dlpack(constant), twice, twice, twice[:]

    x = torch.ones(4, device=device)
    for result in fdx.for_torch(function, takes)(x):
        assert result.device == x.device and result.add_(1).sum() == 8
    assert x.sum() == 4 and constant.sum() == 4


def test_arguments_and_new_results_are_not_copied(torch, device, takes):
    if takes != "tensor" and (takes == "cupy") != (device == "cuda"):
        pytest.skip("the data must cross the bus")
    addresses = []

    def function(x):
        result = fdx.empty(x.shape, x.dtype, like=x) if takes == "tensor" else x + 1
        addresses.extend(fdx.from_dlpack(array).data_ptr for array in (x, result))
        return result[:] if takes == "numpy" else result

    x = torch.ones(4, device=device)
    assert fdx.for_torch(function, takes)(x).data_ptr() == addresses[1]
    assert (addresses[0] == x.data_ptr()) == (takes != "cupy")


@pytest.mark.parametrize("size", [4, 1 << 14])
def test_a_function_cannot_write_to_its_callers_array(torch, jnp, device, takes, size):
    def write(x):
        x = fdx.to_numpy(x) if takes == "tensor" and device == "cpu" else x
        x += 1
        return x

    for x, wrap in [
        (torch.ones(size, device=device), fdx.for_torch),
        (jnp.ones(size), fdx.for_jax),
    ]:
        function = wrap(computing(takes, write), takes, outputs=lambda x: x)
        for _ in range(3):
            try:
                assert function(x)[0] == 2
            except Exception as error:
                assert "read-only" in str(error)
            assert (x == 1).all()


@pytest.mark.parametrize("caller", ["torch", "jax"])
def test_many_calls_leak_nothing(torch, jax, jnp, device, caller):
    if caller == "torch":
        x, function = torch.ones(5000, device=device, requires_grad=True), fdx.for_torch(jnp.sin)

        def step():
            return torch.autograd.grad(function(x), x, x)
    else:
        x, function = jnp.ones(5000), fdx.for_jax(torch.sin)
        both = jax.jit(lambda x: jax.vjp(function, x)[1](function(x)))

        def step():
            return jax.block_until_ready(both(x))

    def usage():
        for _ in range(300):
            step()
        gc.collect()
        sys._clear_type_cache()  # It holds the names that C code has looked up.
        on_gpu = torch.cuda.memory_allocated() if device == "cuda" else 0
        return tracemalloc.get_traced_memory()[0], on_gpu, len(jax.live_arrays())

    step()
    tracemalloc.start()
    try:
        before, after = usage(), usage()
    finally:
        tracemalloc.stop()
    # On a GPU, the last few results may still wait for their stream.
    allowed = (8000, 0, 0) if device == "cpu" else (100_000, 1 << 20, 150)
    np.testing.assert_array_less(np.subtract(after, before), np.add(allowed, 1))
