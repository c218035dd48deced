"""Nothing that a program does to the source after a copy reaches the copy."""

from types import SimpleNamespace

import numpy as np
import pytest
from gpu_support import LONG, SHORT, count_wrong, delay, slow_jax_sum
from support import run_script

import fdx
from fdx import formats
from fdx.conformance.samples import address_of

pytestmark = pytest.mark.gpu
N, ROUNDS = 1024, 30


def as_producer(array):
    return SimpleNamespace(__dlpack__=array.__dlpack__, __dlpack_device__=array.__dlpack_device__)


def scaled(torch, tensor):
    return formats.affine(torch.ones(1, N, dtype=torch.int8, device="cuda"), tensor[:1])


def paged(torch, tensor):
    table, lengths = (torch.tensor(x, dtype=torch.int32, device="cuda") for x in ([[0]], [N]))
    return formats.paged(tensor.view(1, N), table, lengths)


# From a torch tensor, the source of a conversion to CuPy, and its copy mode.
SOURCES = {
    "copy": (lambda _, t: t, True),
    "strided copy": (lambda _, t: t[::2], True),
    "Tensor": (lambda _, t: fdx.from_dlpack(t), True),
    "producer": (lambda _, t: as_producer(t), True),
    "read-only": (
        lambda _, t: fdx.from_pointer(t.data_ptr(), N, "f4", device="cuda", owner=t, readonly=True),
        None,
    ),
    "decode": (scaled, None),
    "gather": (paged, None),
}


@pytest.mark.parametrize("name", SOURCES)
def test_a_copy_on_a_late_stream_keeps_the_old_values(torch, cupy, streams, name):
    make, copy = SOURCES[name]
    tensor = torch.zeros(N, device="cuda")
    source = make(torch, tensor)

    def race(n):
        tensor.fill_(n)
        delay(streams.cupy, 4 * SHORT)
        result = fdx.to_cupy(source, copy=copy)
        tensor.add_(1)
        return float(result.max())

    assert count_wrong(race, ROUNDS) == 0


def test_a_writer_on_an_unknown_stream_is_held_back(torch, cupy, streams):
    tensor, unknown = torch.zeros(N, device="cuda"), torch.cuda.Stream()

    def race(n):
        with torch.cuda.stream(unknown):
            capsule = tensor.fill_(n).__dlpack__(stream=-1)
        delay(streams.cupy, 4 * SHORT)
        result = fdx.to_cupy(capsule, copy=True)
        with torch.cuda.stream(unknown):
            tensor.add_(1)
        return float(result.max())

    assert count_wrong(race, ROUNDS) == 0


def test_a_later_write_waits_for_a_kernel_that_reads(torch, cupy, streams):
    signature = fdx.Signature(out=fdx.Arg(writable=True), x=fdx.Arg())
    tensor, result = torch.zeros(N, device="cuda"), cupy.zeros(N, "f4")

    def race(n):
        out, x = signature(result, tensor.fill_(n))
        delay(out.stream, 4 * SHORT)
        result.data.copy_from_async(x.data_ptr, 4 * N, streams.cupy)
        del out, x
        tensor.add_(1)
        return float(result.max())

    assert count_wrong(race, ROUNDS) == 0


def test_an_implicit_copy_for_torch(torch, cupy, streams):
    array = cupy.zeros(N, "f4")

    def race(n):
        array.fill(n)
        delay(streams.torch, 4 * SHORT)
        result = fdx.to_torch(array[::-1])
        array.fill(-1)
        return result.min().item()

    assert count_wrong(race, ROUNDS) == 0


def test_the_host_may_write_to_managed_memory_after_a_copy(cupy, streams):
    managed = cupy.ndarray(N, "f4", cupy.cuda.malloc_managed(4 * N))
    view = fdx.to_numpy(managed)
    view[:] = 1
    delay(streams.torch, 20 * SHORT)
    result = fdx.to_torch(managed, copy=True)
    view[:] = 2
    assert result.max().item() == 1


def test_a_snapshot_blocks_neither_the_host_nor_a_resize(torch, jax, streams):
    tensor = torch.ones(N, device="cuda")
    calls = (
        lambda: fdx.to_cupy(tensor, copy=True),
        lambda: fdx.to_cupy(tensor.__dlpack__(stream=-1), copy=True),
        lambda: fdx.to_jax(tensor),
    )
    for call in calls:
        call()
    delay(streams.cupy, LONG)
    copies = [call() for call in calls]
    tensor.resize_(100 * N).zero_()
    assert not streams.cupy.done and not streams.torch.query()
    assert [float(copy.sum()) for copy in copies] == [N] * 3


def test_a_large_copy_for_jax_on_the_default_streams(torch, jax):
    tensor = torch.empty(1 << 28, device="cuda")

    def race(n):
        result = fdx.to_jax(tensor.fill_(n), copy=True)
        tensor[-N:].zero_()
        return float(result[-1])

    assert count_wrong(race, 10) == 0


def test_a_later_write_does_not_reach_a_jitted_call(torch, jax):
    slow, tensor = slow_jax_sum(jax), torch.zeros(N, device="cuda")

    def race(n):
        result = slow(fdx.to_jax(tensor.fill_(n)))
        tensor.add_(1)
        return float(np.asarray(result)[0])

    assert count_wrong(race, ROUNDS) == 0


@pytest.mark.parametrize("readonly", [False, True])
def test_donation_leaves_the_source_alone(torch, jax, readonly):
    tensor = torch.ones(N, device="cuda")
    address = tensor.data_ptr()
    source = fdx.from_pointer(address, N, "f4", device="cuda", owner=tensor, readonly=readonly)
    assert jax.jit(lambda x: x + 1, donate_argnums=0)(fdx.to_jax(source)).sum() == 2 * N
    assert tensor.sum() == N


def test_a_jax_array_may_be_donated_after_a_copy(jax, streams):
    add_one = jax.jit(lambda x: x + 1, donate_argnums=0)

    def race(n):
        array = jax.numpy.full(N, n, "f4")
        delay(streams.torch, 4 * SHORT)
        copy = fdx.to_torch(array)
        add_one(array)
        return copy.max().item()

    assert count_wrong(race, ROUNDS) == 0


def test_a_pinned_buffer_may_be_reused(torch, streams):
    pinned = torch.zeros(N).pin_memory()

    def race(n):
        array = fdx.to_cupy(pinned.fill_(n))
        delay(streams.cupy, 4 * SHORT)
        total = array.sum()
        pinned.fill_(-1)
        assert address_of(array) != pinned.data_ptr()
        return float(total) / N

    assert count_wrong(race, ROUNDS) == 0


def test_jax_gets_row_major_booleans_of_0_and_1(torch, jax):
    codes = torch.arange(256, device="cuda").to(torch.uint8).view(16, 16)
    for view in (codes, codes.T, codes[:, 1:], codes.view(-1)[:6], codes.view(-1)[:12]):
        result = fdx.to_jax(view.view(torch.bool))
        assert np.array_equal(np.asarray(result).view("u1"), (view != 0).cpu().numpy())


@pytest.mark.parametrize("shortcuts", ["1", "0"])
def test_a_view_outlives_a_lazy_clone(shortcuts):
    script = """
        import torch, fdx
        tensor = torch.ones(1024, device="cuda")
        view = fdx.to_cupy(tensor)
        clone = tensor._lazy_clone()
        tensor.add_(0)
        del clone
        litter = [torch.full((1024,), -1.0, device="cuda") for _ in range(4)]
        print(view.sum())
    """
    assert run_script(script, FDX_SHORTCUTS=shortcuts) == "1024.0"


def test_a_lazy_clone_is_copied_after_the_work_that_fills_it(torch, streams):
    def race(n):
        tensor = torch.empty(N, device="cuda")
        delay(streams.torch, 4 * SHORT)
        return float(fdx.to_cupy(tensor.fill_(n)._lazy_clone()).max())

    assert count_wrong(race, ROUNDS) == 0


def test_a_view_of_pinned_memory_outlives_share_memory(torch):
    from fdx.core.shortcuts import SHORTCUTS_ALLOWED

    if not SHORTCUTS_ALLOWED:
        pytest.skip("torch has no public way to take over pinned bytes")
    tensor = torch.ones(N).pin_memory()
    views = [fdx.to_numpy(tensor) for _ in range(2)]
    tensor.share_memory_()
    litter = [torch.zeros(N).pin_memory() for _ in range(4)]
    assert views[1].sum() == N * len(litter) / 4


def test_torch_still_delays_the_reuse_of_a_pinned_block_that_had_a_view(torch):
    pinned, gpu = torch.ones(2 * N).pin_memory(), torch.zeros(N, device="cuda")
    fdx.to_numpy(pinned)
    delay(0, LONG // 10)
    gpu.copy_(pinned[N:], non_blocking=True)
    del pinned
    torch.empty(2 * N, pin_memory=True).zero_()
    assert gpu.sum() == N
