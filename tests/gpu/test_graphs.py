"""Exchanges within CUDA graph captures."""

import time

import numpy as np
import pytest
from support import run_script

import fdx
from fdx import errors

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:ExternalStream")]


def assert_replays(replay, source, result, formula):
    import torch

    for n in (3, 5):
        source[...] = n
        torch.cuda.synchronize()
        replay()
        torch.cuda.synchronize()
        assert result.tolist() == [formula(n)] * len(result)


@pytest.mark.parametrize("stream", ["same", "external", "side", "blocking side"])
def test_a_cupy_kernel_in_torchs_capture(torch, cupy, stream):
    source, graph = torch.ones(8, device="cuda"), torch.cuda.CUDAGraph()
    side = cupy.cuda.Stream(non_blocking=stream == "side")
    cupy.ones(8, "f4").__imul__(2)
    with torch.cuda.graph(graph):
        if stream == "same":
            side = cupy.cuda.Stream.from_external(torch.cuda.current_stream())
        elif stream == "external":
            side = cupy.cuda.ExternalStream(torch.cuda.current_stream().cuda_stream)
        with side:
            array = fdx.to_cupy(source + 1)
            array *= 2
            result = fdx.to_torch(array) + fdx.to_torch(array[::-1])
        del array
        time.sleep(0.01)  # The releasing thread gets a turn.
    assert_replays(graph.replay, source, result, lambda n: 4 * (n + 1))


@pytest.mark.parametrize("stream", ["legacy", "side"])
def test_a_bare_exchange_in_torchs_capture(torch, cupy, stream):
    source, graph = torch.ones(8, device="cuda"), torch.cuda.CUDAGraph()
    with cupy.cuda.Stream(null=stream == "legacy"), torch.cuda.graph(graph):
        kept = fdx.to_cupy(source)
        result = fdx.to_torch(fdx.to_cupy(source + 1)) * 2
    assert_replays(graph.replay, source, result, lambda n: 2 * (n + 1))
    assert kept.sum() == 8 * 5


def test_a_stream_rejoins_when_its_array_is_dropped(torch, cupy):
    source, graph = torch.ones(8, device="cuda"), torch.cuda.CUDAGraph()
    cupy.ones(8, "f4").__imul__(2)
    with cupy.cuda.Stream(non_blocking=True), torch.cuda.graph(graph):
        result = source + 1
        fdx.to_cupy(result).__imul__(2)
    assert_replays(graph.replay, source, result, lambda n: 2 * (n + 1))


def test_a_kernel_that_the_capture_would_miss_is_an_error():
    script = """
        import os, cupy, torch, fdx
        source = torch.ones(8, device="cuda")
        cupy.ones(8, "f4").__imul__(2)
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            try:
                fdx.to_cupy(source + 1).__imul__(2)
            except Exception as error:
                print(error, flush=True)
            os._exit(0)
    """
    assert "CAPTURE_IMPLICIT" in run_script(script)


@pytest.mark.parametrize("non_blocking", [False, True])
@pytest.mark.parametrize("stream", ["same", "side", "legacy"])
def test_torch_in_cupys_capture(torch, cupy, stream, non_blocking):
    source, result = torch.ones(8, device="cuda"), cupy.ones(8, "f4")
    capture = cupy.cuda.Stream(non_blocking=non_blocking)
    current = {
        "same": torch.cuda.ExternalStream(capture.ptr),
        "side": torch.cuda.Stream(),
        "legacy": torch.cuda.default_stream(),
    }[stream]
    cupy.add(result, 1, out=result), result.__imul__(2), source.mul_(3)
    torch.cuda.synchronize()
    with capture, torch.cuda.stream(current):
        capture.begin_capture()
        cupy.add(fdx.to_cupy(source), 1, out=result)
        tensor = fdx.to_torch(result)
        if stream != "legacy":
            tensor.mul_(3)
        fdx.to_cupy(tensor).__imul__(2)
        del tensor
        graph = capture.end_capture()
    factor = 2 if stream == "legacy" else 6
    assert_replays(graph.launch, source, result, lambda n: factor * (n + 1))


def test_releases_do_not_break_an_unrelated_capture(torch, cupy):
    source, graph = torch.ones(8, device="cuda"), torch.cuda.CUDAGraph()
    side = cupy.cuda.Stream(non_blocking=True)
    held = [fdx.from_dlpack(torch.ones(8, device="cuda"), stream=s) for s in (side, side.ptr)]
    held.append(fdx.empty(8, "f4", device="cuda"))
    with torch.cuda.graph(graph):
        held.clear()
        time.sleep(0.01)
        result = source + 1
    assert_replays(graph.replay, source, result, lambda n: n + 1)


def test_host_copies_are_refused_without_breaking_the_capture(torch):
    source, graph = torch.ones(8, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in (
            lambda: fdx.to_numpy(source),
            lambda: fdx.to_torch(np.ones(2), device="cuda"),
            lambda: fdx.from_dlpack(source, copy=True),
        ):
            with pytest.raises(errors.StreamError, match="capture"):
                call()
        result = fdx.to_torch(source, copy=True)
    assert_replays(graph.replay, source, result, lambda n: n)


def test_the_first_transfer_may_follow_a_capture():
    script = """
        import cupy, numpy as np, torch, fdx
        source = torch.ones(8, device="cuda")
        cupy.ones(8, "f4").__imul__(2)
        with cupy.cuda.Stream(non_blocking=True), torch.cuda.graph(torch.cuda.CUDAGraph()):
            fdx.to_cupy(source + 1).__imul__(2)
        print(fdx.to_numpy(fdx.to_cupy(np.ones(1 << 20))).sum())
    """
    assert float(run_script(script)) == 1 << 20
