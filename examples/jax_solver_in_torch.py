"""Train a torch model through a JAX ODE solver, beside a twin that solves the same ODE in torch.

The model guesses an oscillator's stiffness and damping from a few features. The loss compares
where the oscillator ends up.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import torch

import fdx

STEPS, DURATION = 20, 2.0


def runge_kutta(slope, state, step):
    """One step. It uses only arithmetic, and so works in both frameworks."""
    k1 = slope(state)
    k2 = slope(state + step / 2 * k1)
    k3 = slope(state + step / 2 * k2)
    k4 = slope(state + step * k3)
    return state + step / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


@fdx.for_torch
@jax.vmap
def solve_in_jax(constants: jax.Array) -> jax.Array:
    def slope(state: jax.Array) -> jax.Array:
        return jnp.stack([state[1], -(constants * state).sum()])

    def advance(_: int, state: jax.Array) -> jax.Array:
        return runge_kutta(slope, state, DURATION / STEPS)

    return jax.lax.fori_loop(0, STEPS, advance, jnp.array([1.0, 0.0]))


def solve_in_torch(constants: torch.Tensor) -> torch.Tensor:
    def slope(state: torch.Tensor) -> torch.Tensor:
        return torch.stack([state[:, 1], -(constants * state).sum(1)], 1)

    state = constants.new_tensor([1.0, 0.0]).expand_as(constants)
    for _ in range(STEPS):
        state = runge_kutta(slope, state, DURATION / STEPS)
    return state


def train(solve: Callable[[torch.Tensor], torch.Tensor], device: str) -> list[float]:
    torch.manual_seed(0)
    features = torch.rand(32, 3).to(device)
    observed = solve_in_torch(features[:, :2] * 2 + features[:, 2:])
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Softplus()).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=2.0)
    losses = []
    for _ in range(40):
        loss = (solve(model(features)) - observed).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() and jax.default_backend() == "gpu" else "cpu"
    losses, twin = train(solve_in_jax, device), train(solve_in_torch, device)
    torch.testing.assert_close(losses, twin, rtol=1e-3, atol=0)
    print(f"On {device}, the loss fell from {losses[0]:.4f} to {losses[-1]:.4f}, as in the twin.")
