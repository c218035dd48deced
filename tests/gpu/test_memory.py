"""Memory kinds, copies on the GPU, and transfers."""

import gc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from gpu_support import LONG, delay, soon
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import assert_same, run_script

import fdx
from fdx import errors
from fdx.conformance.samples import address_of, make_array, sample_values
from fdx.core.shortcuts import SHORTCUTS_ALLOWED

pytestmark = pytest.mark.gpu


def test_the_cupy_shortcut_is_on_where_it_should_be():
    from fdx.frameworks.cupy import private_array

    assert private_array.ENABLED == SHORTCUTS_ALLOWED


def test_gpu_arrays_are_shared_by_default(torch, cupy, jax):
    tensor = torch.arange(4.0, device="cuda")
    array = fdx.to_cupy(tensor, copy=False)
    results = [array, fdx.to_torch(array), *(fdx.to_jax(x, copy=False) for x in (array, tensor))]
    results.append(fdx.to_cupy(results[-1], allow_readonly=True))
    assert {address_of(result) for result in results} == {tensor.data_ptr()}
    fdx.to_torch(results[2]).zero_()
    assert (results[2] + 1).tolist() == [1, 2, 3, 4]


def test_jax_can_compute_at_every_offset(torch, jax):
    tensor = torch.arange(64.0, device="cuda")
    for start in (1, 2, 4, 8):
        assert (fdx.to_jax(tensor[start : start + 16]) + 1)[0] == start + 1


def test_pinned_memory_is_shared_with_every_framework(torch, jax):
    pinned = torch.arange(16.0).pin_memory()
    for convert in (fdx.to_numpy, fdx.to_cupy, fdx.to_jax, fdx.from_dlpack):
        assert address_of(convert(pinned, copy=False)) == pinned.data_ptr()
    assert fdx.to_cupy(pinned).data.ptr != pinned.data_ptr()
    array = fdx.to_cupy(pinned, copy=False)
    array += 1
    assert fdx.to_numpy(array, copy=False)[0] == pinned[0] == 1
    assert fdx.to_cupy(pinned, device="cuda").data.ptr != pinned.data_ptr()


def test_managed_memory_is_shared_with_every_framework(cupy, jax):
    managed = cupy.ndarray(16, "f4", cupy.cuda.malloc_managed(64))
    managed.fill(3)
    labelled = SimpleNamespace(
        __dlpack__=managed.__dlpack__, __dlpack_device__=managed.__dlpack_device__
    )
    for source in (managed, labelled):
        results = [to(source, copy=False) for to in (fdx.to_numpy, fdx.to_torch, fdx.to_jax)]
        results.append(fdx.to_torch(source, device="cpu"))
        assert {address_of(result) for result in results} == {managed.data.ptr}
        assert [float(result.sum()) for result in results] == [48] * 4
        assert (results[1].is_cuda, results[3].is_cuda) == (True, False)


@pytest.mark.skipif(not SHORTCUTS_ALLOWED, reason="torch has no public lock for GPU storage")
def test_gpu_storage_cannot_move_while_it_is_shared(torch):
    tensor = torch.ones(4, device="cuda")
    views = [fdx.to_cupy(tensor), fdx.from_dlpack(tensor)]
    while views:
        with pytest.raises(RuntimeError, match="not resizable"):
            tensor.untyped_storage().resize_(0)
        views.pop()
    assert tensor.resize_(100).shape == (100,)


@given(data=st.data())
def test_copy_of_random_views(data):
    shape = data.draw(arrays.array_shapes(min_dims=0, max_dims=6, min_side=1, max_side=8))
    dtype = data.draw(st.sampled_from(["uint8", "int16", "float32", "int64", "complex128"]))
    values = sample_values(dtype, shape)
    index = (*(data.draw(st.slices(n)) for n in shape), ...)
    order = data.draw(st.permutations(range(len(shape))))
    view = make_array("cupy@cuda", values)[index].transpose(order)
    assert_same(fdx.to_numpy(fdx.from_dlpack(view, copy=True)), values[index].transpose(order))


def test_copy_of_layouts_that_dlpack_cannot_express(cupy):
    raw = np.arange(64, dtype="u1")
    gpu = cupy.asarray(raw)
    for typestr, strides in (("<u4", (5,)), (">u4", (8,)), ("<u4", (0,))):
        interface = {"shape": (6,), "typestr": typestr, "strides": strides}
        source = SimpleNamespace(
            __cuda_array_interface__={**interface, "data": (gpu.data.ptr + 1, False)}
        )
        expected = np.ndarray(6, typestr, raw, 1, strides)
        assert_same(fdx.to_torch(source), expected)
        assert_same(fdx.to_numpy(source), expected)


def test_more_than_2_to_the_32_elements(torch):
    column = torch.arange(251, dtype=torch.uint8, device="cuda")
    copy = fdx.to_torch(column[:, None].expand(251, 17_200_001), copy=True)
    assert torch.equal(copy.amin(1), column) and torch.equal(copy.amax(1), column)


@pytest.mark.parametrize(
    "nbytes", [1, 4095, (1 << 18) + 1, (2 << 20) - 1, (9 << 20) + 3, 150 << 20]
)
def test_transfer_and_copy_of_every_size(torch, nbytes):
    values = np.random.default_rng(0).integers(256, size=nbytes, dtype="u1")
    for source in (values.copy(), fdx.to_numpy(torch.from_numpy(values).pin_memory())):
        delay(0, LONG // 100)
        gpu = fdx.to_cupy(source, device="cuda")
        source[:] = 0  # The call has returned, so this must not reach the GPU.
        assert np.array_equal(gpu.get(), values)
    assert np.array_equal(fdx.to_numpy(gpu), values)
    assert np.array_equal(fdx.to_numpy(gpu[::-1]), values[::-1])


def test_concurrent_transfers(cupy):
    def round_trips(seed):
        values = np.random.default_rng(seed).integers(256, size=(3 << 20) + seed, dtype="u1")
        with cupy.cuda.Stream(non_blocking=True):
            return all(np.array_equal(fdx.to_numpy(fdx.to_cupy(values)), values) for _ in range(9))

    assert all(ThreadPoolExecutor(40).map(round_trips, range(40)))


def test_out_of_memory_is_clean(torch):
    gc.collect()
    free, total = torch.cuda.mem_get_info()
    with pytest.raises(MemoryError, match="allocate"):
        fdx.empty(2 * total, "uint8", device="cuda")
    block = fdx.empty(1 << 30, "uint8", device="cuda")
    assert (block.data_ptr % 256, block.stream) == (0, 1)
    del block

    def is_back():
        torch.cuda.synchronize()
        return torch.cuda.mem_get_info()[0] > free - (512 << 20)

    assert soon(is_back)


def test_cuda_bindings_alone_with_bounded_staging_and_fork():
    script = """
        import os, sys
        from concurrent.futures import ThreadPoolExecutor
        sys.modules.update(torch=None, cupy=None, jax=None)
        import numpy as np, fdx
        from fdx.cuda import bindings
        pinned, call = [], bindings.call
        def counting(function, *arguments):
            pinned.extend(arguments[:1] * (function == "cuMemHostAlloc"))
            return call(function, *arguments)
        bindings.call = counting

        values = np.arange(1 << 22)
        def check(_=None):
            gpu = fdx.from_dlpack(values, device="cuda")
            last = gpu.data_ptr + values.nbytes - 8
            flipped = fdx.from_pointer(last, gpu.size, "i8", strides=-1, device="cuda", owner=gpu)
            return np.array_equal(fdx.to_numpy(flipped), values[::-1])

        def in_child():
            if os.fork() == 0:
                kept.clear()
                try:
                    print(check(), flush=True)
                except fdx.errors.CudaError as error:
                    print("spawn" in str(error), flush=True)
                os._exit(0)
            os.wait()

        kept = []
        in_child()
        kept.append(fdx.empty(1, "f4", device="cuda"))
        print(pinned == [], all(ThreadPoolExecutor(24).map(check, range(24))), flush=True)
        in_child()
        print(check(), 0 < sum(pinned) <= 128 << 20)
    """
    assert run_script(script).split() == ["True"] * 6


def test_a_move_is_refused_under_copy_false(cupy):
    for call, source in ((fdx.to_numpy, cupy.ones(2)), (fdx.to_cupy, np.ones(2))):
        with pytest.raises(errors.CopyRequiredError, match="must move"):
            call(source, copy=False)


@pytest.mark.parametrize("dtype", ["u1", ">f4"])
def test_uploads_of_transposed_and_narrow_arrays(dtype):
    values = np.random.default_rng(0).integers(0, 255, (1030, 3 * 771)).astype(dtype)
    for array in (values[::-1].T, values.reshape(1030, -1, 3)[..., ::-1]):
        assert_same(fdx.to_cupy(array), array)
