"""Wrapped functions and conversions under torch.compile and torch's other tracers."""

import numpy as np
import pytest
from support import run_script

import fdx
from fdx.errors import AutogradError, BadArgumentError, CopyRequiredError


@pytest.fixture
def compiled(torch):
    torch.compiler.reset()
    return lambda function, **options: torch.compile(
        function, **{"fullgraph": True, "backend": "aot_eager", **options}
    )


@pytest.fixture
def model(torch, jnp):
    wave = fdx.for_torch(
        lambda tree, rows, scale: {
            "wave": jnp.sin(tree[0]) * tree[1]["y"] * scale,
            "rows": rows + 1,
        }
    )
    total = fdx.for_torch(
        np.sum, "numpy", outputs=lambda x: x[0], backward=lambda up, x: np.full_like(x, up)
    )

    def run(x, scale=2.0):
        found = wave([x * 2, {"y": x}], rows=torch.arange(2, device=x.device), scale=scale)
        return total(found["wave"].cos()) + found["rows"].sum()

    return run


def value_and_gradient(torch, function, x, *rest):
    value = function(x, *rest)
    return value, torch.autograd.grad(value, x)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_full_graph_with_changing_shapes_and_values(torch, model, compiled, randn, backend):
    function = compiled(model, backend=backend)
    for size, scale in [(3, 2.0), (4, 2.0), (5, 3.0), (3, 4.0), (3, 5), (3, 6)]:
        x = randn(size, grad=True)
        torch.testing.assert_close(
            *(value_and_gradient(torch, f, x, scale) for f in (function, model))
        )


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_inductor(torch, model, compiled, mode):
    function = compiled(model, backend="inductor", mode=mode)
    for _ in range(4):
        x = torch.randn(8, device="cuda", requires_grad=True)
        torch.testing.assert_close(*(value_and_gradient(torch, f, x) for f in (function, model)))


def test_transforms_inside_a_graph(torch, jnp, compiled, randn):
    sine, x = fdx.for_torch(jnp.sin), randn(3)
    torch.testing.assert_close(compiled(torch.func.vmap(torch.func.grad(sine)))(x), x.cos())


def test_each_wrapper_has_graphs_of_its_own(torch, jnp, compiled):
    apply = compiled(lambda function, x: function(x))
    for power in range(10):
        function = fdx.for_torch(lambda x, power=power: x**power)
        assert compiled(function, backend="eager")(torch.tensor(2.0)) == 2**power
        assert power > 2 or apply(function, torch.tensor(2.0)) == 2**power


def test_opcheck(torch, jnp, randn):
    from torch.fx.experimental.proxy_tensor import make_fx

    function, inputs = fdx.for_torch(lambda x, y: (jnp.sin(x) * y, x)), [randn(3), randn(3)]
    graph = make_fx(lambda x, y: function(x, y))(*inputs).graph
    (node,) = graph.find_nodes(op="call_function", target=torch.ops.fdx.call.default)
    found = torch.library.opcheck(node.target, ([x.requires_grad_() for x in inputs], node.args[1]))
    assert set(found.values()) == {"SUCCESS"}


def test_export_and_the_meta_device(torch, jnp):
    sine = fdx.for_torch(jnp.sin)

    class Model(torch.nn.Module):
        def forward(self, x):
            return sine(x) * 2

    x = torch.arange(3.0)
    exported = torch.export.export(Model(), (torch.zeros(3),))
    torch.testing.assert_close(exported.module()(x), x.sin() * 2)
    assert sine(x.to("meta")).is_meta


@pytest.mark.parametrize("takes", ["numpy", "jax"])
def test_a_call_that_cannot_be_traced_breaks_the_graph(torch, jax, compiled, takes):
    """The NumPy function has no outputs=, and the other gets an object that is no constant."""
    double, rest = (
        fdx.for_torch(lambda x, *_: x * 2, takes),
        [type("Options", (), {})()] * (takes == "jax"),
    )

    def function(x):
        return double(x + 1, *rest) + 1

    with pytest.raises(Exception, match="_call_outside_graph"):
        compiled(function)(torch.ones(1))
    torch.compiler.reset()
    assert compiled(function, fullgraph=False)(torch.ones(1)) == 5


CONVERSIONS = [
    lambda t, x: fdx.to_torch(np.sin(fdx.to_numpy(x))),
    lambda t, x: fdx.to_like(fdx.to_numpy(x.T, order="C", dtype="float64") + 1, x),
    lambda t, x: fdx.to_like(x, np.ones(1), dtype=np.float16, copy=True),
    lambda t, x: fdx.to_numpy(t.complex(x, x).conj()),
    lambda t, x: fdx.to_torch(x.T, device="cpu", dtype=t.bfloat16),
    lambda t, x: fdx.to(fdx.to(x.int(), "numpy", dtype="int64"), t),
    lambda t, x: fdx.to_torch(fdx.to_numpy(x)).add_(1),
    lambda t, x: fdx.to_torch(fdx.to_numpy(x, copy=True)).add_(1),
    lambda t, x: fdx.to_torch(x, copy=False).add_(1),
]


@pytest.mark.parametrize("conversion", CONVERSIONS)
def test_a_conversion_traces_and_gives_the_eager_result(torch, compiled, randn, conversion):
    x = randn(2, 3) * 9
    y = x.clone()
    found, expected = compiled(conversion)(torch, x), conversion(torch, y)
    assert type(found) is type(expected) and x.equal(y)
    assert fdx.from_dlpack(found).strides == fdx.from_dlpack(expected).strides
    torch.testing.assert_close(found, expected)


def test_a_tensor_keeps_its_gradient_through_to_torch(torch, compiled):
    x = torch.ones(2, requires_grad=True)
    compiled(lambda x: fdx.to_torch(x) * 2)(x).sum().backward()
    with torch.no_grad():
        assert compiled(lambda x: fdx.to_numpy(x) + 1)(x.grad.requires_grad_()).tolist() == [3, 3]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "conversion",
    [
        lambda x: fdx.to_jax(x),
        lambda x: fdx.from_dlpack(x),
        lambda x: fdx.to_numpy(x.bfloat16()),
        lambda x: fdx.to_numpy(x, dtype="int8"),
        lambda x: fdx.to_numpy(x, order="F"),
        lambda x: [[2.0, 2.0]],
        lambda x: fdx.tree.to_numpy({"x": x})["x"],
    ],
)
def test_any_other_call_breaks_the_graph(torch, jax, compiled, conversion):
    def function(x):
        return fdx.to_torch(conversion(x + 1), dtype="float32") * 2

    x = torch.ones(1, 2)
    with pytest.raises(Exception, match="fdx cannot trace"):
        compiled(function)(x)
    torch.compiler.reset()
    assert compiled(function, fullgraph=False)(x).tolist() == [[4, 4]]


@pytest.mark.parametrize(
    ("conversion", "error"),
    [
        (lambda x: fdx.to_numpy(x), AutogradError),
        (lambda x: fdx.to_numpy(x.detach() / 3, dtype="int8"), BadArgumentError),
        (lambda x: fdx.to_numpy(x.detach(), dtype="float64", copy=False), CopyRequiredError),
    ],
)
def test_a_refusal_is_the_same_as_in_eager_mode(torch, compiled, conversion, error):
    with pytest.raises(error):
        compiled(conversion, fullgraph=False)(torch.ones(2, requires_grad=True))


@pytest.mark.parametrize("imports", ["fdx, torch", "torch._dynamo, fdx"])
def test_the_order_of_the_imports_does_not_matter(torch, imports):
    script = f"""
        import {imports}
        from fdx import to_numpy
        function = torch.compile(lambda x: to_numpy(x) + 1, fullgraph=True, backend="eager")
        print(function(torch.ones(1)))
    """
    assert run_script(script) == "[2.]"
