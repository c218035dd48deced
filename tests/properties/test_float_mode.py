"""Decoding and casts give IEEE 754's values in any mode of the processor, and leave it set."""

import platform

import pytest
from support import compile_library, run_script

# The register that holds the mode, and its value when tiny floats are flushed to zero and the rest
# is rounded towards zero. On aarch64, halves then also have no infinity, and all NaNs are one.
MODES = {
    "x86_64": ("__builtin_ia32_stmxcsr", "__builtin_ia32_ldmxcsr", 0xFFC0),
    "aarch64": ("__builtin_aarch64_get_fpcr", "__builtin_aarch64_set_fpcr", 0x7C00000),
}


@pytest.mark.skipif(platform.machine() not in MODES, reason="needs x86-64 or aarch64 Linux")
def test_in_the_caller_and_in_workers_that_it_started(tmp_path):
    read, write, odd = MODES[platform.machine()]
    source = f"int swap(int mode) {{ int old = {read}(); {write}(mode); return old; }}"
    compile_library(source, tmp_path / "mode.so")
    script = f"""
        import ctypes, numpy as np, fdx, fdx.formats, support

        swap = ctypes.CDLL({str(tmp_path / "mode.so")!r}).swap
        for rows in (1, 1 << 16):
            codes, scales = np.full((rows, 16), 0x22, "u1"), np.zeros((rows, 1), "u1")
            ones_scaled_to_tiny = fdx.formats.mx(codes, scales, "F4", (rows, 32))
            singles = np.tile(np.array([0.7, 1e-7, 7e4, -np.inf], "f4"), 8 * rows)
            halves = np.tile(np.array([0x399A, 2, 0x7C00, 0xFC00], "u2"), 8 * rows).view("f2")
            small = np.array([1e-40])

            usual = swap({odd})
            tiny = fdx.to_numpy(ones_scaled_to_tiny)
            narrowed = fdx.from_dlpack(singles).decode("float16")
            widened = fdx.from_dlpack(halves).decode("float32")
            cast = fdx.to_numpy(small, dtype="float32")
            flushed = tiny[0] * 1
            assert swap(usual) & ~63 == {odd}  # The lowest bits record exceptions.

            assert (tiny.view("u4") == 1 << 22).all() and not flushed.view("u4").any()
            support.assert_same(cast, small.astype("f4"))
            support.assert_same(narrowed, halves)
            support.assert_same(widened, halves.astype("f4"))
    """
    run_script(script)
