"""A torch function or module on JAX arrays."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import run_script

import fdx
from fdx.errors import BadArgumentError, UnsupportedDTypeError

SIZES = [8, 1 << 14]  # On the host, a small argument is copied and a large one is lent.


@pytest.fixture
def wave():
    return fdx.for_jax(lambda x, y: x.sin() * y)


@pytest.fixture
def twin(jnp):
    return lambda x, y: jnp.sin(x) * y


@pytest.fixture
def normal(jnp, device):
    generator = np.random.default_rng(0)
    return lambda *shape: jnp.asarray(generator.normal(size=shape))


@pytest.fixture
def close(jax):
    def check(found, expected):
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-5), found, expected)

    return check


def test_containers_keywords_integers_and_static_values(torch, jax, jnp, normal, close):
    @fdx.for_jax(takes="torch")
    def pick(tree, *, rows, mode):
        total = tree["b"][0][rows] * tree["a"]
        return {"value": getattr(total, mode)(), "best": total.max(0), "mode": mode}

    b, rows = normal(5), jnp.array([4, 1])
    found = pick({"b": [b], "a": 2.0}, rows=rows, mode="sum")
    assert found["mode"] == "sum" and found["best"].indices == b[rows].argmax()
    assert found["best"].indices.dtype == "int32" and found["value"].devices() == b.devices()
    gradient = jax.grad(lambda b: pick({"b": [b], "a": 2.0}, rows=rows, mode="sum")["value"])(b)
    close(gradient, np.array([0, 2, 0, 0, 2]))


@pytest.mark.parametrize(
    "transform",
    [
        lambda j, f: j.jit(f),
        lambda j, f: j.vmap(f, (1, None)),
        lambda j, f: j.vmap(j.vmap(f, (0, None)), (None, 1)),
        lambda j, f: j.jacrev(f, (0, 1)),
        lambda j, f: j.jacfwd(f),
        lambda j, f: j.hessian(lambda x, y: f(x, y).sum()),
        lambda j, f: j.vmap(j.grad(lambda x, y: f(x, y).sum(), 1), (0, None)),
        lambda j, f: j.grad(lambda x, y: j.vmap(f, (0, None))(x, y).sum(), 1),
        lambda j, f: j.grad(lambda x, y: j.checkpoint(f)(x, y).sum()),
        lambda j, f: j.grad(lambda x, y: j.lax.scan(lambda c, r: (f(c, r), 0), x[0], y)[0].sum()),
        lambda j, f: lambda x, y: j.lax.cond(x[0, 0] > 0, f, lambda x, y: y, x, y),
        lambda j, f: j.disable_jit()(j.grad(lambda x, y: f(x, y).sum())),
        lambda j, f: lambda x, y: j.grad(j.grad(j.grad(f)))(x[0, 0], y[0, 0]),
    ],
)
def test_transforms(jax, wave, twin, normal, close, transform):
    x, y = normal(2, 2), normal(2, 2)
    close(transform(jax, wave)(x, y), transform(jax, twin)(x, y))


@pytest.mark.parametrize("unit", [1, 1 + 2j])
def test_check_grads(jax, x64, normal, unit):
    from jax.test_util import check_grads

    function = fdx.for_jax(lambda x, y: (x.sin() * y.conj(), x.abs().sum()))
    check_grads(function, (normal(3) * unit + 0.5, normal(3) * unit), order=2)


def test_vmap_is_one_call_where_torch_can_batch(jax, normal, close):
    calls = []
    function = jax.vmap(fdx.for_jax(lambda x: calls.append(1) or x.cumsum(0)))
    x = normal(10, 3)
    function(x).block_until_ready()
    calls.clear()
    close(function(x), np.cumsum(x, 1))
    assert len(calls) == 1


def test_a_function_that_needs_values_takes_outputs(torch, jax, jnp, normal, close):
    def scaled(x):
        return x * 2 if x.sum().item() > 0 else x * 3

    x = jnp.array([[1.0, 1], [-1, -1]])
    with pytest.raises(BadArgumentError, match="pass outputs="):
        fdx.for_jax(scaled)(x)
    function = fdx.for_jax(scaled, outputs=lambda x: x)
    close(jax.vmap(jax.grad(lambda x: function(x).sum()))(x), np.array([[2, 2], [3, 3]]))


def test_a_kernel_never_gets_the_address_of_a_fake_tensor(normal):
    addresses = []
    with pytest.raises(BadArgumentError, match="pass outputs="):
        fdx.for_jax(lambda x: addresses.append(x.data_ptr()) or x)(normal(2))
    assert addresses == []


def test_any_layout_and_dtype(torch, jnp, normal):
    flip = fdx.for_jax(lambda x: (x.T, x[::2], x[:1].expand(3, -1), x[:0], x[0, 0], x.conj()))
    for dtype in ("float32", "bfloat16", "int8", "bool", "complex64", "float8_e4m3fn"):
        x = (normal(4, 3) * 3).astype(dtype) * (1 + 1j if dtype == "complex64" else True)
        expected = (x.T, x[::2], jnp.broadcast_to(x[:1], (3, 3)), x[:0], x[0, 0], x.conj())
        for found, wanted in zip(flip(x), expected, strict=True):
            assert found.dtype == wanted.dtype and np.array_equal(found, wanted)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("outputs", [None, lambda x: x], ids=["traced", "declared"])
@pytest.mark.parametrize(
    "write", [lambda x: x.mul_(2), lambda x: x.data[:].mul_(2) * 0 + x], ids=["in-place", "data"]
)
def test_a_write_to_an_argument_stays_in_the_function(jax, jnp, device, size, outputs, write):
    function, x = fdx.for_jax(write, outputs=outputs), jnp.ones(size)
    both = jax.jit(lambda x: function(x) + x)
    gradient = jax.jit(jax.grad(lambda x: function(x).sum()))
    for _ in range(3):
        assert (both(x) == 3).all() and gradient(x)[0] in (1, 2) and (x == 1).all()


@pytest.mark.parametrize("size", SIZES)
def test_an_argument_that_is_kept_keeps_its_values(jax, jnp, device, size):
    kept = []
    function = fdx.for_jax(lambda x: kept.append(x) or x + 1)
    chain = jax.jit(lambda x: jax.lax.fori_loop(0, 4, lambda _, x: function(x), x))
    assert chain(jnp.zeros(size))[0] == 4
    assert [x.mean().item() for x in kept[-4:]] == [0, 1, 2, 3]


def test_a_large_argument_is_lent_and_must_not_be_kept_later(jax, jnp, device):
    seen, kept, x = [], [], jnp.ones(SIZES[1])

    def function(tensor):
        seen.append(tensor.data_ptr)
        if len(seen) == 3:
            kept.append(tensor)
        return tensor

    call = fdx.for_jax(function, "tensor", outputs=x)
    call(x).block_until_ready(), call(x).block_until_ready()
    assert seen[1] == x.unsafe_buffer_pointer() != seen[0]
    with pytest.raises(Exception, match="function kept an argument"):
        call(x).block_until_ready()


def test_an_exception_arrives_with_its_message(jax, normal):
    def fail(x):
        raise KeyError("the solver diverged")

    with pytest.raises(Exception, match="the solver diverged"):
        jax.jit(fdx.for_jax(fail, outputs=lambda x: x))(normal(2)).block_until_ready()
    with pytest.raises(BadArgumentError, match="the solver diverged"):
        fdx.for_jax(fail)(normal(2))


@pytest.mark.parametrize("mode", ["inference_mode", "autocast"])
def test_the_modes_of_the_calling_thread_do_not_count(torch, jax, normal, close, device, mode):
    def loss(x):
        return fdx.for_jax(lambda x: x @ x)(x).sum()

    x = normal(3, 3)
    with torch.inference_mode() if mode == "inference_mode" else torch.autocast(device):
        close(jax.value_and_grad(loss)(x), jax.value_and_grad(lambda x: (x @ x).sum())(x))
    assert torch.is_grad_enabled()


def test_gradients_that_do_not_exist(torch, jax, normal):
    class Once(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x**3

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, upstream):
            return upstream * 3 * ctx.saved_tensors[0] ** 2

    x, cube = normal(), fdx.for_jax(lambda x: Once.apply(x) + x * x)
    assert np.isclose(jax.grad(cube)(x), 3 * x**2 + 2 * x)
    for derivative in (jax.grad(jax.grad(cube)), jax.jacfwd(cube)):
        with pytest.raises(Exception, match="cannot differentiate OnceBackward"):
            derivative(x).block_until_ready()
    with pytest.raises(Exception, match="does not depend on its arguments through autograd"):
        jax.grad(fdx.for_jax(lambda x: x.detach() * 2))(x).block_until_ready()


def test_backward_replaces_the_gradient_of_torch(torch, jax, normal, close):
    straight_through = fdx.for_jax(torch.round, backward=lambda upstream, x: upstream * x)
    x = normal(3)
    close(jax.grad(lambda x: jax.vmap(straight_through)(x).sum())(x), x)
    assert jax.grad(jax.grad(straight_through))(x[0]) == 1


def test_refusals(torch, jax, jnp, normal):
    x, same = normal(2), fdx.for_jax(lambda x, *_: x)
    with pytest.raises(UnsupportedDTypeError, match="jax_enable_x64"):
        fdx.for_jax(lambda x: x.double())(x)
    with pytest.raises(Exception, match="1099511627776 does not fit in int32"):
        fdx.for_jax(lambda x: x.long() * 0 + 2**40)(x).block_until_ready()
    with pytest.raises(Exception, match=r"is float32\[1\], where float32\[2\] is expected"):
        fdx.for_jax(lambda x: x[:1], outputs=x)(x).block_until_ready()
    with pytest.raises(BadArgumentError, match="type set is neither"):
        same(x, {1})
    with pytest.raises(UnsupportedDTypeError, match="key_data"):
        same(jax.random.key(0))
    with pytest.raises(BadArgumentError, match="pass outputs="):
        fdx.for_jax(np.sin, "numpy")
    with pytest.raises(BadArgumentError, match="a shape and a dtype"):
        fdx.for_jax(np.sin, "numpy", outputs=((2,), "float32"))(x)


def module_gradients(torch, module, x):
    loss = module(fdx.to_torch(x))
    loss = (loss[0] if isinstance(loss, tuple) else loss).square().sum()
    names, values = zip(*module.named_parameters(), strict=True)
    return dict(zip(names, map(fdx.to_numpy, torch.autograd.grad(loss, values)), strict=True))


@pytest.mark.parametrize("kind", ["tied", "lstm", "attention", "parametrized"])
def test_a_module_has_differentiable_parameters(torch, jax, normal, close, device, kind):
    torch.manual_seed(0)
    nn, linear = torch.nn, torch.nn.Linear(4, 4)
    module = {
        "tied": lambda: nn.Sequential(linear, nn.Tanh(), linear),
        "lstm": lambda: nn.LSTM(4, 4),
        "attention": lambda: nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, norm_first=True),
        "parametrized": lambda: nn.utils.parametrizations.weight_norm(linear),
    }[kind]().to(device)
    apply, x = fdx.for_jax(module), normal(3, 2, 4)
    gradient = jax.jit(jax.grad(lambda p: (jax.tree.leaves(apply(p, x))[0] ** 2).sum()))
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        parameters, expected = apply.parameters(), module_gradients(torch, module, x)
        for parameter in module.parameters():
            parameter.detach().add_(1)  # The values that count are those that are passed.
        for _ in range(2):
            close(gradient(parameters), expected)
    assert all(parameter.grad is None for parameter in module.parameters())


def test_running_statistics_are_updated_once_for_each_step(torch, jax, normal, close, device):
    module, twin = torch.nn.BatchNorm1d(3).to(device), torch.nn.BatchNorm1d(3).to(device)
    apply, x = fdx.for_jax(module), normal(5, 3)
    step = jax.jit(jax.value_and_grad(lambda p: (apply(p, x) ** 2).sum()))
    close(step(apply.parameters())[1], module_gradients(torch, twin, x))
    torch.testing.assert_close(module.state_dict(), twin.state_dict())


def test_the_gradient_through_dropout_is_refused(torch, jax, normal, device):
    module = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout()).to(device).eval()
    apply, x = fdx.for_jax(module), normal(4)
    gradient = jax.jit(jax.grad(lambda p: apply(p, x).sum()))
    assert gradient(apply.parameters())["0.bias"].tolist() == [1] * 4
    module.train()
    with pytest.raises(Exception, match="draws random numbers"):
        jax.block_until_ready(gradient(apply.parameters()))


def test_parameters_that_would_be_ignored_are_refused(torch, jnp):
    module, x = torch.nn.Linear(2, 2), np.ones(2, "f4")
    apply = fdx.for_jax(module)
    for parameters, message in [(x, "dict"), ({"b": x}, "no such"), ({"weight": x}, "shape")]:
        with pytest.raises(BadArgumentError, match=message):
            apply(parameters, x)
    module.forward = module.forward
    with pytest.raises(BadArgumentError, match="a reference of its own"):
        apply(apply.parameters(), x)


def test_one_module_on_several_threads(torch, jax, jnp, device):
    apply = fdx.for_jax(torch.nn.Linear(8, 1, bias=False).to(device))
    step, ones = jax.jit(jax.value_and_grad(lambda p, x: apply(p, x)[0])), jnp.ones(8)

    def work(value):
        for _ in range(50):
            loss, gradient = step({"weight": ones[None] * value}, ones * value)
            assert loss == 8 * value**2 and (gradient["weight"] == value).all()

    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(work, range(4)))) == 4


def test_a_jax_function_inside_a_torch_function_inside_jax(jax, jnp, normal, close):
    x, function = normal(3), fdx.for_jax(fdx.for_torch(jnp.sin))
    close(jax.grad(lambda x: function(x).sum())(x), np.cos(x))


def test_several_devices(torch, jax):
    script = """
        import fdx, jax, jax.numpy as jnp, numpy as np, torch
        from jax.sharding import AxisType, NamedSharding, PartitionSpec as P

        jax.config.update("jax_num_cpu_devices", 4)
        x, w = jnp.arange(24.0).reshape(8, 3) / 24, jnp.ones((3, 2))
        layers = [
            fdx.for_jax(lambda w, x: torch.tanh(x @ w)),
            fdx.for_jax(
                lambda w, x: np.tanh(x @ w), "numpy",
                outputs=lambda w, x: jax.ShapeDtypeStruct((x.shape[0], 2), x.dtype),
                backward=lambda up, w, x: x.T @ (up / np.cosh(x @ w) ** 2),
            ),
        ]
        expected = jax.grad(lambda w: jnp.tanh(x @ w).sum())(w)
        for kind in (AxisType.Auto, AxisType.Explicit):
            mesh = jax.make_mesh((4,), ("rows",), axis_types=(kind,))
            rows = jax.device_put(x, NamedSharding(mesh, P("rows")))
            for layer in layers:
                split = jax.shard_map(
                    layer, mesh=mesh, in_specs=(P(), P("rows")), out_specs=P("rows")
                )
                with jax.set_mesh(mesh):
                    for function in (split, layer):
                        found = jax.jit(jax.grad(lambda w, x: function(w, x).sum()))(w, rows)
                        np.testing.assert_allclose(found, expected, 1e-5)
                    np.testing.assert_allclose(split(w, rows), np.tanh(x @ w), 1e-5)
        print("right")
    """
    assert run_script(script, JAX_PLATFORMS="cpu") == "right"


@pytest.mark.parametrize("shortcuts", ["0", "1"])
def test_the_public_and_the_private_route(jax, shortcuts):
    script = """
        import fdx, jax, numpy as np
        from fdx.functions.private_lowering import _is_enabled

        both = fdx.for_jax(np.divmod, "numpy", outputs=lambda a, b: (a, a))
        print(*both(np.int32(7), np.int32(2)), int(_is_enabled()))
    """
    assert run_script(script, FDX_SHORTCUTS=shortcuts, JAX_PLATFORMS="cpu") == f"3 1 {shortcuts}"
