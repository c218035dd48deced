"""Train a torch module in a JAX loop, beside a twin that is written in JAX alone."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import torch

import fdx

Parameters = dict[str, jax.Array]
Model = Callable[[Parameters, jax.Array], jax.Array]


def in_jax(parameters: Parameters, x: jax.Array) -> jax.Array:
    hidden = jnp.tanh(x @ parameters["0.weight"].T + parameters["0.bias"])
    return hidden @ parameters["2.weight"].T + parameters["2.bias"]


def train(model: Model, parameters: Parameters) -> tuple[Parameters, jax.Array]:
    """The whole loop is one XLA executable."""
    x = jnp.linspace(-2, 2, 64)[:, None]

    def loss_of(parameters: Parameters) -> jax.Array:
        return jnp.mean((model(parameters, x) - jnp.sin(2 * x)) ** 2)

    def step(parameters: Parameters, _: None) -> tuple[Parameters, jax.Array]:
        loss, gradients = jax.value_and_grad(loss_of)(parameters)
        return jax.tree.map(lambda p, g: p - 0.1 * g, parameters, gradients), loss

    return jax.lax.scan(step, parameters, length=300)


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() and jax.default_backend() == "gpu" else "cpu"
    jax.config.update("jax_default_matmul_precision", "highest")  # As in torch.
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(1, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
    model = fdx.for_jax(module.to(device))

    trained, losses = train(model, model.parameters())
    np.testing.assert_allclose(losses, train(in_jax, model.parameters())[1], rtol=1e-3)
    module.load_state_dict({name: fdx.to_torch(value) for name, value in trained.items()})
    print(f"On {device}, the loss fell from {losses[0]:.4f} to {losses[-1]:.4f}, as in the twin.")
