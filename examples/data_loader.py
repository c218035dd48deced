"""torch's DataLoader, with worker processes, feeds a training loop in JAX."""

import jax
import jax.numpy as jnp
import torch
from torch.utils.data import DataLoader, StackDataset

import fdx


@jax.jit
def step(weights: jax.Array, batch: dict[str, jax.Array]) -> jax.Array:
    def loss(weights: jax.Array) -> jax.Array:
        return jnp.mean((batch["features"] @ weights - batch["target"]) ** 2)

    return weights - 0.2 * jax.grad(loss)(weights)


def main() -> None:
    features = torch.randn(2048, 3, generator=torch.manual_seed(0))
    dataset = StackDataset(features=features, target=features @ torch.tensor([1.0, -2.0, 3.0]))
    # JAX has threads, so its process must not be forked.
    loader = DataLoader(dataset, batch_size=32, num_workers=1, multiprocessing_context="spawn")
    weights = jnp.zeros(3)
    for batch in loader:
        weights = step(weights, fdx.tree.to_like(batch, weights))  # On the GPU, if JAX is there.
    print([round(weight, 2) for weight in weights.tolist()])


if __name__ == "__main__":
    main()
