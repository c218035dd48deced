"""Wrapped functions on a GPU: late streams, reused memory, threads and graph captures."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from gpu_support import count_wrong, delay, slow_jax_sum

import fdx
from fdx.errors import StreamError, UnsupportedDeviceError

pytestmark = pytest.mark.gpu

ROUNDS, SIZE = 100, 1 << 16


def slow_copy(takes, torch, jax, cupy):
    """A function that reads its argument late."""

    def in_cupy(x):
        delay(cupy.cuda.get_current_stream())
        return x + 0

    def in_torch(x):
        delay(torch.cuda.current_stream())
        return x + 0

    def kernel(x):
        out = fdx.empty(x.shape, x.dtype, like=x)
        delay(0 if x.stream == 1 else x.stream)
        cupy.cuda.runtime.memcpyAsync(out.data_ptr, x.data_ptr, SIZE * 4, 3, x.stream)
        return out

    def on_another_stream(x):
        with side:
            return fdx.from_dlpack(in_cupy(fdx.to_cupy(x, allow_readonly=True)))

    side = cupy.cuda.Stream(non_blocking=True)
    functions = {"cupy": in_cupy, "torch": in_torch, "tensor": kernel, "numpy": lambda x: x + 0}
    functions |= {"tensor elsewhere": on_another_stream}
    return slow_jax_sum(jax) if takes == "jax" else functions[takes]


@pytest.mark.parametrize("on_side_stream", [False, True])
@pytest.mark.parametrize("takes", ["jax", "cupy", "tensor", "tensor elsewhere", "numpy"])
def test_torch_writes_before_and_after_the_call(torch, jax, cupy, takes, on_side_stream):
    function = fdx.for_torch(slow_copy(takes, torch, jax, cupy), takes.split()[0])
    stream = torch.cuda.Stream() if on_side_stream else torch.cuda.default_stream()

    def one_round(n):
        x = torch.empty(SIZE, device="cuda")
        delay(stream)
        result = function(x.fill_(n))
        x.fill_(-1)
        delay(stream)
        total = result.mean()
        del x, result  # Neither library may reuse the memory under the mean.
        function(torch.full((SIZE,), -2.0, device="cuda"))
        return total.item()

    with torch.cuda.stream(stream):
        assert count_wrong(one_round, ROUNDS) == 0


@pytest.mark.parametrize("takes", ["torch", "cupy", "tensor", "tensor elsewhere", "numpy"])
def test_xla_writes_before_and_after_the_call(torch, jax, jnp, cupy, takes):
    function = fdx.for_jax(
        slow_copy(takes, torch, jax, cupy), takes.split()[0], outputs=lambda x: x
    )
    late = slow_jax_sum(jax)
    run = jax.jit(lambda x: jax.lax.fori_loop(0, 3, lambda _, x: function(x + 1), late(x)))
    assert count_wrong(lambda n: run(jnp.full(SIZE, n - 3.0)).mean().item(), ROUNDS) == 0


@pytest.mark.parametrize("on_side_stream", [False, True])
def test_torch_updates_the_functions_own_tensor_around_the_call(torch, jax, jnp, on_side_stream):
    weight = torch.empty(SIZE, device="cuda")
    function, late = fdx.for_jax(lambda x: x + weight), slow_jax_sum(jax)
    runs, zeros = [function, jax.jit(lambda x: function(late(x)))], jnp.zeros(SIZE)
    stream = torch.cuda.Stream() if on_side_stream else torch.cuda.default_stream()

    def one_round(n):
        delay(stream)
        weight.fill_(n)
        result = runs[n % 2](zeros)
        weight.fill_(-1)
        assert torch.cuda.current_stream() == stream
        return result.mean().item()

    with torch.cuda.stream(stream):
        assert count_wrong(one_round, ROUNDS) == 0


def test_a_traced_function_reads_xlas_own_buffer(torch, jnp):
    addresses, x = [], jnp.ones(SIZE)

    def function(x):
        if type(x) is torch.Tensor:
            addresses.append(x.data_ptr())
        return x.add_(1) if len(addresses) == 3 else x + 1

    call = fdx.for_jax(function)
    assert call(x)[0] == call(x)[0] == 2 and addresses[1] == x.unsafe_buffer_pointer()
    with pytest.raises(Exception, match="wrote to an argument"):
        call(x).block_until_ready()


def test_a_stream_for_each_thread(torch, jax):
    function = fdx.for_torch(slow_jax_sum(jax))

    def work(offset):
        def one_round(n):
            x = torch.empty(SIZE, device="cuda")
            delay(torch.cuda.current_stream())
            x = x.fill_(n + offset).requires_grad_()
            return torch.autograd.grad(function(x), x, x)[0].mean().item() - offset

        with torch.cuda.stream(torch.cuda.Stream()):
            return count_wrong(one_round, ROUNDS // 2)

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(work, range(0, 4000, 1000))) == 0


@pytest.mark.parametrize("takes", ["jax", "cupy", "tensor", "numpy", "torch"])
def test_a_capture_refuses_the_call_and_stays_valid(torch, jnp, takes):
    x, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
    wrap, argument = (fdx.for_jax, jnp.ones(4)) if takes == "torch" else (fdx.for_torch, x)
    function = wrap(lambda x: x, takes)
    assert function(argument).sum() == 4
    with torch.cuda.graph(graph, capture_error_mode="relaxed"):
        with pytest.raises(Exception if takes == "torch" else StreamError, match="graph capture"):
            function(argument).block_until_ready()
        doubled = x * 2
    x.fill_(3)
    graph.replay()
    assert doubled.tolist() == [6] * 4


def test_an_argument_can_be_resized_after_the_call(torch, jnp):
    x = torch.ones(4, device="cuda")
    result = fdx.for_torch(jnp.negative)(x)
    assert x.resize_(SIZE).fill_(5).numel() == SIZE and result.tolist() == [-1] * 4


def test_arguments_on_two_devices_are_refused(torch, jnp):
    with pytest.raises(UnsupportedDeviceError, match="move them to one device"):
        fdx.for_torch(jnp.add)(torch.ones(2), torch.ones(2, device="cuda"))


def test_a_pinned_argument_waits_for_its_download(torch, jnp):
    function, pinned = fdx.for_torch(jnp.negative), torch.empty(SIZE).pin_memory()

    def one_round(n):
        delay(torch.cuda.current_stream())
        pinned.copy_(torch.full((SIZE,), -n, dtype=torch.float32, device="cuda"), non_blocking=True)
        result = function(pinned)
        assert result.is_cpu
        return result.mean().item()

    assert count_wrong(one_round, ROUNDS) == 0
