"""for_torch and for_jax, against hand-written bridges, jax.pure_callback and torch2jax.

With --gpu, the arrays are on a GPU. torch2jax takes part if wrap-torch2jax is installed; its first
run compiles C++ for a minute or more.
"""

import argparse
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from timing import describe_machine, duration, heading, race, row

import fdx

SMALL, LARGE = (64, 17), (8192, 8192)
CALLS, CHAIN = 100, 50

FIRST_CALL = """
import time, fdx, jax, torch
compiling = []
jax.monitoring.register_event_duration_secs_listener(
    lambda name, seconds, **_: compiling.append(seconds * ("backend_compile" in name))
)
x = torch.ones(64, 17, device="{device}")
y = fdx.to_jax(x.tanh()).block_until_ready()
start = time.perf_counter()
{call}
print(time.perf_counter() - start - sum(compiling))
"""


def in_jax(x: Any) -> Any:
    return jnp.tanh(x) + x


def in_torch(x: Any) -> Any:
    return torch.tanh(x) + x


jitted = jax.jit(in_jax)
jitted_backward = jax.jit(lambda x, upstream: jax.vjp(in_jax, x)[1](upstream)[0])


def imported(tensor: Any) -> Any:
    return jax.dlpack.from_dlpack(tensor.detach().contiguous())


class Usual(torch.autograd.Function):
    """The common recipe, with jax.vjp at each call."""

    @staticmethod
    def forward(ctx: Any, x: Any) -> Any:
        result, ctx.pull = jax.vjp(jitted, imported(x))
        return torch.from_dlpack(result)

    @staticmethod
    def backward(ctx: Any, upstream: Any) -> Any:
        return torch.from_dlpack(ctx.pull(imported(upstream))[0])


class Best(torch.autograd.Function):
    """The same with a backward that is compiled once."""

    @staticmethod
    def forward(ctx: Any, x: Any) -> Any:
        ctx.x = imported(x)
        return torch.from_dlpack(jitted(ctx.x))

    @staticmethod
    def backward(ctx: Any, upstream: Any) -> Any:
        return torch.from_dlpack(jitted_backward(ctx.x, imported(upstream)))


def with_backward(function: Callable[[Any], Any], x: Any) -> Any:
    return torch.autograd.grad(function(x), x, x)


def compare(label: str, times: list[float]) -> None:
    ours, *peers = times
    row(label, duration(ours), *(f"{duration(peer)} ({peer / ours:.1f}x)" for peer in peers))


def time_for_torch(device: str, settle: Callable[[], object]) -> None:
    heading("A JAX function in torch", "Work", "fdx", "By hand at its best", "The usual recipe")
    x = torch.randn(SMALL, device=device, requires_grad=True)
    functions = [fdx.for_torch(in_jax), Best.apply, Usual.apply]
    for label, calls in [
        ("forward", functions),
        ("with backward", [partial(with_backward, function) for function in functions]),
    ]:
        torch.testing.assert_close(calls[0](x), calls[1](x))
        compare(label, race(calls, lambda: [x] * CALLS, settle=settle))
    nested = fdx.for_torch(lambda tree, scale: {"y": in_jax(tree["x"]) * scale})
    calls = [lambda x: nested({"x": x}, scale=1), *functions[1:]]
    compare("forward, fdx with dicts", race(calls, lambda: [x] * CALLS, settle=settle))


def chained(function: Callable[[Any], Any], count: int) -> Callable[[Any], Any]:
    def run(x: Any) -> Any:
        for _ in range(count):
            x = function(x)
        return x

    staged = jax.jit(run)
    return lambda x: staged(x).block_until_ready()


def time_for_jax(device: str) -> None:
    x = fdx.to_jax(torch.randn(SMALL, device=device) / 1000)

    def on_host(values: Any) -> Any:
        return in_torch(torch.tensor(np.asarray(values), device=device)).cpu().numpy()

    peers = {"pure_callback": lambda x: jax.pure_callback(on_host, x, x)}
    if find_spec("wrap_torch2jax"):
        from wrap_torch2jax import torch2jax

        peers["torch2jax"] = torch2jax(in_torch, fdx.to_torch(x))
    heading("A torch function in JAX", "Work", "fdx", *peers)
    functions = [fdx.for_jax(in_torch), *peers.values()]
    single = race([chained(function, 1) for function in functions], lambda: [x] * CALLS)
    many = race([chained(function, CHAIN + 1) for function in functions], lambda: [x] * 5)
    compare(
        "each further call in a jit", [(b - a) / CHAIN for a, b in zip(single, many, strict=True)]
    )
    compare("a jit of one call", single)
    calls = [lambda x, f=function: f(x).block_until_ready() for function in functions]
    compare("an eager call", race(calls, lambda: [x] * 20))
    (alone,) = race([in_torch], lambda: [fdx.to_torch(x, copy=True)] * CALLS)
    row("the torch function alone", duration(alone), *["-"] * len(peers))


def time_large(device: str, settle: Callable[[], object]) -> None:
    heading("256 MiB", "Call", "fdx", "The function alone", "One copy")
    tensor = torch.ones(LARGE, device=device)
    array, copy = fdx.to_jax(tensor), jax.jit(jnp.copy)
    ours = fdx.for_torch(in_jax), fdx.for_jax(in_torch)
    calls = {
        "for_torch": [lambda _: ours[0](tensor), lambda _: jitted(array).block_until_ready()],
        "for_jax": [lambda _: ours[1](array).block_until_ready(), lambda _: in_torch(tensor)],
    }
    for label, pair in calls.items():
        pair.append(lambda _: copy(array).block_until_ready())
        row(label, *map(duration, race(pair, lambda: [None], rounds=5, settle=settle)))


def time_first_calls(device: str) -> None:
    heading("The first call, without XLA's compilation", "Call", "fdx")
    for label, call in [
        ("for_torch", "fdx.for_torch(jax.numpy.tanh)(x)"),
        ("for_jax", "fdx.for_jax(torch.tanh)(y).block_until_ready()"),
    ]:
        script = FIRST_CALL.format(device=device, call=call)
        row(label, duration(float(subprocess.check_output([sys.executable, "-c", script])) * 1e9))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--small", action="store_true", help="leave out 256 MiB and first calls")
    options = parser.parse_args()
    device = "cuda" if options.gpu else "cpu"
    settle = torch.cuda.synchronize if options.gpu else lambda: None
    describe_machine("torch", "jax")
    time_for_torch(device, settle)
    time_for_jax(device)
    if not options.small:
        time_large(device, settle)
        time_first_calls(device)


if __name__ == "__main__":
    main()
