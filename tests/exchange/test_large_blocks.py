"""Large blocks that were just freed are used again, and are never kept for long."""

from support import run_script

PRELUDE = """
    import os, time, tracemalloc, numpy as np, fdx
    MIB = 1 << 20
    tracemalloc.start()
    held = lambda: tracemalloc.get_traced_memory()[0] // MIB
    block = lambda mib: fdx.empty(mib * MIB, "uint8")
"""


def run(steps):
    return run_script(PRELUDE + steps).split()


def test_a_block_in_use_is_never_given_out():
    steps = """
    source, kept = np.empty(8 * MIB, "u1"), []
    for n in range(1, 9):
        source[:] = n
        copy = fdx.to_numpy(source, copy=True)
        if n % 2:
            kept.append(copy[::4096])
        del copy
    print(*[set(view.tolist()) for view in kept], held())
    """
    assert run(steps) == ["{1}", "{3}", "{5}", "{7}", "48"]


def test_freed_blocks_are_used_again_and_expire():
    steps = """
    for _ in range(2):
        blocks = [block(16), block(16), block(16)]
        first = {tensor.data_ptr for tensor in blocks}
        del blocks
        decoy, blocks = np.empty(16 * MIB + 255, "u1"), [block(16), block(16), block(16)]
        print({tensor.data_ptr for tensor in blocks} == first)
        del decoy, blocks
        deadline = time.monotonic() + 30
        while held() and time.monotonic() < deadline:
            time.sleep(0.05)
        print(held())
    """
    assert run(steps) == ["True", "0"] * 2


def test_another_size_replaces_it_without_raising_the_peak():
    steps = """
    block(64)
    small = block(8)
    print(held(), tracemalloc.get_traced_memory()[1] // MIB)
    block(1025)
    print(held())
    """
    assert run(steps) == ["8", "64", "8"]


def test_exit_with_one_block_spare_and_one_in_use():
    assert run("\n    kept = block(16); block(32); print(held())") == ["48"]


def test_a_forked_child_drops_it():
    steps = """
    block(16)
    if os.fork() == 0:
        print(held(), flush=True)
        os._exit(0)
    os.wait()
    """
    assert run(steps) == ["0"]
