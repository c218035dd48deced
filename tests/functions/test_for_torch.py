"""A JAX function on torch tensors, called eagerly."""

import gc
import weakref
from collections import UserDict, namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

import fdx
from fdx.errors import BadArgumentError, UnsupportedDTypeError

Pair = namedtuple("Pair", "first second")


@dataclass(frozen=True)
class State:
    position: object
    steps: int


@pytest.fixture
def wave(jnp):
    return fdx.for_torch(lambda x, y: jnp.sin(x) * y)


def twin(x, y):
    return x.sin() * y


def test_containers_keywords_integers_and_static_values(torch, jnp, randn, device):
    @fdx.for_torch(takes="jax")
    def pick(pair, state, *, rows, mode="sum", scale=1):
        total = pair.first["a"][rows] * scale + state.position * state.steps
        value = getattr(jnp, mode)(total)
        return {"value": value, "rest": [State(rows + 1, 7), None, mode, pair.second > 0]}

    a, position, rows = (
        randn(5, grad=True),
        randn(2, grad=True),
        torch.tensor([4, 1], device=device),
    )
    found = pick(Pair({"a": a}, position), State(position, 3), rows=rows, mode="max", scale=2.0)
    expected = (a[rows] * 2 + position * 3).max()
    torch.testing.assert_close(found["value"], expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(value, (a, position)) for value in (found["value"], expected))
    )
    state, nothing, mode, signs = found["rest"]
    assert (state.position.tolist(), state.steps, nothing, mode) == ([5, 2], 7, None, "max")
    assert signs.equal(position > 0) and not signs.requires_grad


def test_a_registered_pytree_and_a_numpy_array_are_arguments(torch, jax, jnp):
    add = fdx.for_torch(lambda function, y: function(y))
    bound = jax.tree_util.Partial(jnp.add, torch.ones(2))
    assert add(bound, np.ones(2, "f4")).tolist() == [2, 2]


def test_static_values_that_are_equal_stay_apart(torch, jnp):
    show = fdx.for_torch(lambda x, value: (x, repr(value)))
    values = [1, 1.0, True, 0.0, -0.0]
    assert [show(torch.ones(1), value)[1] for value in values] == list(map(repr, values))


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_gradcheck(torch, jnp, x64, randn, dtype):
    function = fdx.for_torch(lambda x, y: (jnp.sin(x) * y.conj(), abs(x).sum(), abs(x).argmax()))
    inputs = [randn(3, dtype=getattr(torch, dtype), grad=True) for _ in range(2)]
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, inputs, check_fwd_over_rev=True)


def test_the_fourth_derivative(torch, jnp, randn):
    x = randn(3, grad=True)
    value = fdx.for_torch(jnp.sin)(x)
    for _ in range(4):
        (value,) = torch.autograd.grad(value.sum(), x, create_graph=True)
    torch.testing.assert_close(value, x.sin())


@pytest.mark.parametrize(
    "transform",
    [
        lambda t, f: t.grad(lambda x, y: f(x, y).sum(), (0, 1)),
        lambda t, f: t.vmap(f, (1, None)),
        lambda t, f: t.vmap(t.vmap(f, (0, None)), (None, 1)),
        lambda t, f: t.jacrev(f, 1),
        lambda t, f: t.jacrev(f, chunk_size=1),
        lambda t, f: t.jacfwd(f),
        lambda t, f: t.hessian(lambda x, y: f(x, y).sum()),
        lambda t, f: t.vmap(t.grad(lambda x, y: f(x, y).sum(), 1), (0, None)),
        lambda t, f: t.grad(lambda x, y: t.vmap(f)(x, y).sum()),
    ],
)
def test_torch_func(torch, wave, randn, transform):
    x, y = randn(2, 2), randn(2, 2)
    torch.testing.assert_close(*(transform(torch.func, f)(x, y) for f in (wave, twin)))


@pytest.mark.parametrize("mode", ["no_grad", "inference_mode"])
def test_without_gradients(torch, wave, randn, mode):
    x = randn(3, grad=True)
    with getattr(torch, mode)():
        found = wave(x, x * 2)
        torch.testing.assert_close(found, twin(x, x * 2))
    assert not found.requires_grad


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(torch, wave, randn, reentrant):
    from torch.utils.checkpoint import checkpoint

    x = randn(3, grad=True)
    checkpoint(lambda x: wave(x * 2, x), x, use_reentrant=reentrant).sum().backward()
    torch.testing.assert_close((x.grad,), torch.autograd.grad(twin(x * 2, x).sum(), x))


def test_a_signature_is_traced_and_compiled_once(torch, jax, jnp, caplog):
    traces = []
    function = fdx.for_torch(lambda x: traces.append(x.shape) or jnp.tanh(x))
    with jax.log_compiles():
        for size in (3, 3, 4, 3):
            function(torch.ones(size, requires_grad=True)).sum().backward()
    assert traces == [(3,), (4,)]
    compiled = [r for r in caplog.messages if r.startswith("Compiling") and "lambda" in r]
    assert len(compiled) == 4


def test_a_saved_argument_that_was_changed_raises(wave, randn):
    x, y = randn(3, grad=True), randn(3)
    result = wave(x, y)
    y.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_an_unused_result_adds_no_nan(torch, jnp, device):
    x = torch.zeros(2, device=device, requires_grad=True)
    fdx.for_torch(lambda x: (x * 2, jnp.sqrt(x)))(x)[0].sum().backward()
    assert x.grad.tolist() == [2, 2]


@pytest.mark.parametrize("eager", [False, True])
def test_results_share_memory_with_nothing(torch, jax, jnp, device, eager):
    constant, x = jnp.ones(64), torch.ones(64, device=device)
    function = fdx.for_torch(lambda x: (x, x, x.reshape(8, 8), constant, constant, jnp.ones(64)))
    for _ in range(2):
        with jax.disable_jit(eager):
            results = function(x)
        for result in results:
            assert result.add_(1).sum() == 128
    assert x.sum() == 64 and constant.sum() == 64


def test_a_later_write_does_not_reach_the_call(torch, jax, jnp, device):
    def slow(x):
        square = jax.lax.fori_loop(0, 8, lambda _, a: a @ a, jnp.zeros((256, 256)) * x[0])
        return x + square[0, 0]

    function, x = fdx.for_torch(slow), torch.empty(1024, device=device)
    for value in range(20):
        result = function(x.fill_(value))
        x.fill_(-1)
        assert result.eq(value).all()


def test_any_layout_and_dtype(torch, randn, device):
    double = fdx.for_torch(lambda x: x + x)
    base = randn(6, 8)
    views = [base.T, base[::2, 1:], base.flatten()[1:], base[0].expand(3, 8), base[:0], base[0, 0]]
    views += [base.bfloat16(), base.to(torch.int8), base > 0, torch.complex(base, base).conj()]
    for view in [*views, views[-1].imag, torch.nn.Parameter(base)]:
        torch.testing.assert_close(double(view), view + view)
    torch.testing.assert_close(fdx.for_torch(lambda a, b: a * b)(torch.tensor(2.0), base), base * 2)


def test_backward_keeps_the_x64_setting_of_its_forward(torch, jax, jnp, randn):
    x = randn(3, dtype=torch.float64, grad=True)
    with jax.enable_x64(True):
        result = fdx.for_torch(jnp.sin)(x)
    torch.testing.assert_close(torch.autograd.grad(result.sum(), x)[0], x.cos())


def test_backward_replaces_the_gradient_of_jax(torch, jnp, randn):
    straight_through = fdx.for_torch(jnp.round, backward=lambda upstream, x: upstream * x)
    x = randn(3)
    torch.testing.assert_close(torch.func.vmap(torch.func.grad(straight_through))(x), x)
    assert torch.func.grad(torch.func.grad(straight_through))(x[0]) == 1


def test_several_threads(torch, wave, device):
    def work(value):
        for _ in range(50):
            x = torch.full((40,), float(value), device=device, requires_grad=True)
            wave(x, x).sum().backward()
            torch.testing.assert_close(x.grad, x.cos() * x + x.sin())

    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(work, range(4)))) == 4


def test_a_wrapper_is_freed(torch, jnp):
    def function(x):
        return jnp.sin(x)

    fdx.for_torch(function)(torch.ones(2, requires_grad=True)).sum().backward()
    alive = weakref.ref(function)
    del function
    gc.collect()
    assert alive() is None


def test_refusals(torch, jnp, device):
    x, same = torch.ones(2, device=device), fdx.for_torch(lambda x, *_: x)
    with pytest.raises(UnsupportedDTypeError, match="jax_enable_x64"):
        same(x.double())
    with pytest.raises(BadArgumentError, match=r"1099511627776 does not fit.*jax_enable_x64"):
        same(x.long() << 40)
    with pytest.raises(BadArgumentError, match="type set is neither"):
        same(x, {1})
    with pytest.raises(BadArgumentError, match="needs a tensor"):
        same(1.0)
    with pytest.raises(BadArgumentError, match="gives no array"):
        fdx.for_torch(lambda x: None)(x)
    with pytest.raises(TypeError, match="incompatible shapes"):
        fdx.for_torch(lambda x: x + jnp.ones(3))(x)
    with pytest.raises(BufferError, match="to_dense"):
        same(x.to_sparse())


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        (["jax"], {}, "write takes= by name"),
        ([abs, "torch"], {}, "must be one of"),
        ([abs], {"backward": 1}, "must be a function"),
        ([abs], {"outputs": np.ones(1)}, "leave out outputs="),
    ],
)
def test_bad_options(arguments, keywords, message):
    with pytest.raises(BadArgumentError, match=message):
        fdx.for_torch(*arguments, **keywords)


def test_any_mapping_arrives_as_a_dict(torch, jnp):
    double = fdx.for_torch(lambda batch: batch["x"] * 2)
    assert double(UserDict(x=torch.ones(2))).tolist() == [2, 2]


def test_an_old_jax_is_refused_by_name(torch, jax, monkeypatch):
    monkeypatch.setattr(jax, "__version_info__", (0, 6, 2))
    for wrap in (fdx.for_torch, fdx.for_jax):
        with pytest.raises(ImportError, match=r"JAX 0\.10 or later"):
            wrap(abs)
    assert fdx.for_torch(abs, takes="numpy")(-torch.ones(())) == 1
