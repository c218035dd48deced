import pytest


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, torch, jax):
    """Where JAX makes its arrays during the test. torch is told each time."""
    place = jax.devices(request.param)[0]
    with jax.default_device(place), jax.default_matmul_precision("highest"):
        yield request.param


@pytest.fixture
def jnp(jax):
    return jax.numpy


@pytest.fixture
def randn(torch, device):
    generator = torch.Generator().manual_seed(0)

    def make(*shape, dtype=torch.float32, grad=False):
        return torch.randn(shape, dtype=dtype, generator=generator).to(device).requires_grad_(grad)

    return make
