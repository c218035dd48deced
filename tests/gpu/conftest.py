from types import SimpleNamespace

import pytest


@pytest.fixture(autouse=True)
def idle_gpu(torch):
    yield
    torch.cuda.synchronize()


@pytest.fixture
def streams(torch, cupy):
    """torch and CuPy on a side stream each."""
    first, second = torch.cuda.Stream(), cupy.cuda.Stream(non_blocking=True)
    with torch.cuda.stream(first), second:
        yield SimpleNamespace(torch=first, cupy=second)
