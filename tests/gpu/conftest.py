import pytest


@pytest.fixture(autouse=True)
def idle_gpu(torch):
    yield
    torch.cuda.synchronize()
