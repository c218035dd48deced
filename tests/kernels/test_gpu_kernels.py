"""Kernels on the caller's stream, and in graph captures."""

import numpy as np
import pytest
from gpu_support import count_wrong, delay, soon
from support import assert_same, places

import fdx
from fdx import Arg, Signature, errors
from fdx.conformance.samples import make_array

pytestmark = pytest.mark.gpu
GPU_PLACES = places("torch@cuda", "cupy@cuda", "jax@cuda")
VALUES = np.arange(24, dtype="f4").reshape(2, 3, 4)
PAIR = Signature(a=Arg(), b=Arg())
ROUNDS = 100


@pytest.fixture(autouse=True)
def idle_gpu(torch):
    yield
    torch.cuda.synchronize()


@pytest.fixture
def copy(decay_scan):
    """The example's kernel, which copies a matrix of one column."""
    return lambda x: decay_scan.scan(x, x)


@pytest.mark.parametrize("place", GPU_PLACES)
def test_an_output_shares_the_arguments_stream(torch, cupy, place):
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
        x = make_array(place, VALUES)
        a, _ = PAIR(x, x)
        for like in (x, a):
            out = fdx.empty(3, "f4", like=like)
            assert (out.stream, out.data_ptr % 256) == (a.stream, 0)


def test_each_call_asks_for_the_streams_anew(torch, cupy):
    tensor, array = torch.ones(3, device="cuda"), cupy.ones(3)
    four = Signature(a=Arg(), b=Arg(), c=Arg(), d=Arg())
    for _ in range(2):
        ours, theirs = torch.cuda.Stream(), cupy.cuda.Stream(non_blocking=True)
        with torch.cuda.stream(ours), theirs:
            assert {x.stream for x in four(tensor, tensor, array, array)} == {ours.cuda_stream}
            assert {x.stream for x in four(array, array, tensor, tensor)} == {theirs.ptr}


def test_a_copied_argument_does_not_name_its_siblings_stream(torch):
    signature = Signature(a=Arg(device="cuda", copy=True), out=Arg(writable=True))
    with torch.cuda.stream(side := torch.cuda.Stream()):
        _, out = signature(torch.ones(3), torch.ones(3, device="cuda"))
    assert out.stream == side.cuda_stream


def test_the_kernel_runs_on_torchs_stream(copy, torch):
    side = torch.cuda.Stream()

    def one_round(n):
        delay(side)
        return copy(x.fill_(n))[0].item()

    with torch.cuda.stream(side):
        x = torch.zeros(8, 1, device="cuda")
        assert count_wrong(one_round, ROUNDS) == 0


def test_the_kernel_runs_on_cupys_stream(copy, cupy):
    def one_round(n):
        delay(side)
        x.fill(n)
        return copy(x)[0].item()

    with cupy.cuda.Stream(non_blocking=True) as side:
        x = cupy.zeros((8, 1), "f4")
        assert count_wrong(one_round, ROUNDS) == 0


def test_the_kernel_in_torchs_capture(copy, torch):
    x, graph = torch.ones(8, 1, device="cuda"), torch.cuda.CUDAGraph()
    copy(x)
    with torch.cuda.graph(graph):
        result = copy(x + 1)
    for n in (3, 5):
        x.fill_(n)
        graph.replay()
        assert result.tolist() == [[n + 1]] * 8


def test_the_kernel_in_cupys_capture(copy, cupy):
    with cupy.cuda.Stream(non_blocking=True) as side:
        x = cupy.ones((8, 1), "f4")
        copy(x)  # Also leaves a block in CuPy's pool, which cannot grow in a capture.
        side.begin_capture()
        try:
            result = copy(x)
        finally:
            graph = side.end_capture()
        for n in (3, 5):
            x.fill(n)
            graph.launch(side)
            assert result.tolist() == [[n]] * 8


def test_which_stream_a_call_gets(torch, cupy, probe):
    first, second, third = torch.cuda.Stream(), cupy.cuda.Stream(), cupy.cuda.Stream()
    with torch.cuda.stream(first), second:
        a, b = torch.ones(2, device="cuda"), cupy.ones(2)
        for tensors, handle in [
            (PAIR(a, b), first.cuda_stream),
            (PAIR(b, a), second.ptr),
            (Signature(a=Arg(), b=Arg(writable=True))(a, b), second.ptr),
            (PAIR(a, b, stream=third), third.ptr),
        ]:
            assert [tensor.stream for tensor in tensors] == [handle] * 2
        assert probe.borrow(b, beside=probe.borrow(a)).fields["stream"] == first.cuda_stream


def test_views_in_cpp_know_their_device_and_share_a_stream(torch, cupy, with_nanobind):
    first, second = torch.cuda.Stream(), cupy.cuda.Stream()
    with torch.cuda.stream(first), second:
        a, b = torch.ones(2, 2, device="cuda"), cupy.ones(2, "f4")
        assert with_nanobind.streams(a, b) == (first.cuda_stream,) * 2
        assert with_nanobind.streams(b, a) == (second.ptr,) * 2
        with_nanobind.on_cuda(b)
    for call in (lambda: with_nanobind.scaled(a, 1), lambda: with_nanobind.streams(a, VALUES)):
        with pytest.raises(errors.UnsupportedDeviceError, match="expected device"):
            call()
    assert soon(a.untyped_storage().resizable)  # No view is left to lock it.


def test_a_checked_function_waits_for_an_argument_on_another_stream(decay_scan, torch, cupy):
    ours, theirs = torch.cuda.Stream(), cupy.cuda.Stream(non_blocking=True)

    def one_round(n):
        delay(theirs if n % 2 else ours)
        x.fill(n)
        return decay_scan.scan(decay, x)[0].item()

    with torch.cuda.stream(ours), theirs:
        decay, x = torch.zeros(8, 1, device="cuda"), cupy.zeros((8, 1), "f4")
        assert count_wrong(one_round, ROUNDS) == 0


def test_streams_are_ordered_into_the_kernel_and_back(torch, cupy):
    signature = Signature(x=Arg(), out=Arg(writable=True))
    home, away = torch.cuda.Stream(), cupy.cuda.Stream(non_blocking=True)

    def one_round(n):
        delay(home)
        source, target = signature(x.fill_(n), out, stream=away)
        delay(away, 300_000 if n % 2 else 1)
        cupy.cuda.runtime.memcpyAsync(
            target.data_ptr, source.data_ptr, 4, cupy.cuda.runtime.memcpyDeviceToDevice, away.ptr
        )
        del source, target
        return out.item()

    with torch.cuda.stream(home):
        x, out = torch.zeros(1, device="cuda"), torch.zeros(1, device="cuda")
        assert count_wrong(one_round, ROUNDS) == 0


@pytest.mark.parametrize(("order", "strides"), [("C", (8, 4, 1)), ("F", (1, 3, 6))])
def test_permitted_copies_and_moves(cupy, order, strides):
    signature = Signature(a=Arg(contiguous=order, copy=True), b=Arg())
    values, on_gpu = VALUES.transpose(1, 0, 2), cupy.asarray(VALUES).transpose(1, 0, 2)
    for a, b in ((on_gpu, on_gpu), (values, on_gpu), (on_gpu, values)):
        copy, other = signature(a, b)
        assert (copy.strides, copy.device, copy.stream) == (strides, other.device, other.stream)
        assert_same(fdx.to_numpy(copy), values)
    with pytest.raises(errors.UnsupportedDeviceError, match="cuda:0 as in argument 'a'"):
        PAIR(on_gpu, values)


def test_wrapped_memory_is_ordered_and_freed(torch, cupy, probe):
    deleted, like = [], torch.ones(1, device="cuda")
    with cupy.cuda.Stream(non_blocking=True) as side:
        x = cupy.zeros(4, "f4")
        x.fill(1)
        delay(side, 20_000_000)
        x.fill(7)
    result = probe.wrap(x.data.ptr, 4, lambda: deleted.append(1), like, device=2, stream=side.ptr)
    assert result.tolist() == [7] * 4 and not deleted
    del result
    assert soon(lambda: deleted == [1])
