import os

import pytest

# JAX would take most of the GPU before torch and CuPy get any.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
pytest.register_assert_rewrite("support")

from hypothesis import settings  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    from support import PLACES

    if item.get_closest_marker("gpu") and not {"torch@cuda", "cupy@cuda"} <= set(PLACES):
        pytest.skip("needs a CUDA GPU, with torch and CuPy")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def x64(jax):
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)
