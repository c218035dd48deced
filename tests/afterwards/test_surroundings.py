"""A transform, a trace or a float mode around a call changes nothing, and loses nothing."""

import numpy as np
import pytest
from support import run_script

import fdx
from fdx import errors, formats

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def test_a_tangent_is_never_dropped(torch):
    forward, plain = torch.autograd.forward_ad, torch.ones(3)
    fdx.to_numpy(plain)
    with forward.dual_level():
        dual = forward.make_dual(torch.ones(3), torch.ones(3))
        for tensor in (dual, dual[1:], dual * 2):
            for mode in (torch.enable_grad(), torch.no_grad()):
                with mode, pytest.raises(errors.AutogradError, match="tangent"):
                    fdx.to_numpy(tensor)
        assert fdx.to_numpy(dual.detach()).sum() == fdx.to_numpy(plain[:]).sum() == 3


def jit_trace(torch, function):
    return torch.jit.trace(function, torch.ones(2), check_trace=False)


def make_fx(torch, function, **options):
    from torch.fx.experimental import proxy_tensor

    return proxy_tensor.make_fx(function, **options)(torch.ones(2))


@pytest.mark.parametrize(
    "trace", [jit_trace, make_fx, lambda *given: make_fx(*given, pre_dispatch=True)]
)
def test_a_traced_tensor_is_refused_and_a_constant_is_not(torch, trace):
    constant = torch.tensor([1 + 2j, 3 + 4j])
    fdx.to_numpy(torch.ones(2))
    with pytest.raises(errors.AutogradError, match="traced"):
        trace(torch, lambda x: fdx.to_torch(fdx.to_numpy(x + 1)))
    lazy = constant.conj().imag
    traced = trace(torch, lambda x: x + fdx.to_torch(fdx.to_numpy(lazy, copy=True)))
    assert traced(torch.tensor([10.0, 20.0])).tolist() == [8, 16]


TORCH_SURROUNDINGS = {
    "jit.trace": "torch.jit.trace(run, torch.ones(2), check_trace=False)",
    "func.grad": "torch.func.grad(run)(torch.ones(2))",
    "vmap": "torch.vmap(run)(torch.ones(2, 2))",
    "fake tensors": "with torch._subclasses.FakeTensorMode(): run(torch.ones(2))",
    "inference on meta": "with torch.inference_mode(), torch.device('meta'): run(torch.ones(2))",
}


@pytest.mark.parametrize("around", TORCH_SURROUNDINGS)
def test_the_first_call_may_come_inside_a_torch_transform(torch, around):
    from fdx.frameworks.torch import private_constructors, private_tensor

    script = f"""
        import numpy as np, torch, fdx
        source, results = torch.arange(3, dtype=torch.int16), []
        lazy = torch.tensor([1j]).conj()

        def run(x):
            results.extend([fdx.to_torch(np.ones(2, "i1")), fdx.to_numpy(source)])
            results.extend([fdx.to_torch(lazy, copy=True), fdx.empty(0, "u1", like=source)])
            results.append(fdx.to_numpy(fdx.empty(2, "u1", like=source)) * 0)
            return x.sum()

        {TORCH_SURROUNDINGS[around]}
        from fdx.frameworks.torch import private_constructors
        from fdx.frameworks.torch import private_tensor
        assert [fdx.to_numpy(x).tolist() for x in results] == [[1, 1], [0, 1, 2], [-1j], [], [0, 0]]
        print(private_tensor.ENABLED, private_constructors.ENABLED)
    """
    assert run_script(script) == f"{private_tensor.ENABLED} {private_constructors.ENABLED}"


@pytest.mark.parametrize(
    "around",
    [
        "jax.jit(jax.vmap(jax.grad(run)))(np.ones(2, 'f4'))",
        "with jax.transfer_guard('disallow'), jax.checking_leaks(): run(1.0)",
    ],
)
def test_the_first_call_may_come_inside_a_jax_transform(jax, around):
    from fdx.core.shortcuts import SHORTCUTS_ALLOWED

    script = f"""
        import jax, numpy as np, fdx
        results = []

        def run(x):
            results.append(fdx.to_jax(np.arange(3, dtype="i2")))
            return x

        {around}
        from fdx.frameworks.jax.private_routes import export_array, export_publicly
        print(results[0].tolist(), export_array is not export_publicly)
    """
    assert run_script(script) == f"[0, 1, 2] {SHORTCUTS_ALLOWED}"


def tiny_values(rows):
    """Ones under the scale 2**-127, which is below the normal floats."""
    return formats.mx(np.full((rows, 16), 0x22, "u1"), np.zeros((rows, 1), "u1"), "F4", (rows, 32))


def test_workers_started_under_flush_to_zero_decode_tiny_values(jax):
    script = """
        import jax, numpy as np, fdx

        def first_large_copy():
            fdx.to_numpy(np.ones(1 << 22), copy=True)
            return np.float32(0)

        with jax.default_device(jax.devices("cpu")[0]):
            outline = jax.ShapeDtypeStruct((), "float32")
            jax.jit(lambda: jax.pure_callback(first_large_copy, outline))().block_until_ready()
        rows = 1 << 17
        codes, scales = np.full((rows, 16), 0x22, "u1"), np.zeros((rows, 1), "u1")
        tiny = fdx.formats.mx(codes, scales, "F4", (rows, 32))
        print({int(fdx.to_numpy(tiny).view("u4").min()) for _ in range(20)})
    """
    assert run_script(script) == str({1 << 22})


def test_the_callers_flush_to_zero_is_ignored_and_kept(torch):
    if not torch.set_flush_denormal(True):
        pytest.skip("this CPU does not flush to zero")
    try:
        decoded = fdx.to_numpy(tiny_values(1))
        still_flushing = (decoded * 1).view("u4").max() == 0
    finally:
        torch.set_flush_denormal(False)
    assert (decoded.view("u4") == 1 << 22).all() and still_flushing
