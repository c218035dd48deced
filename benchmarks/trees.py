"""Batches and state dicts, against a torch loop, TensorDict, JAX, optree and safetensors.

python benchmarks/trees.py [host|gpu|file]
"""

import sys
import tempfile
from time import sleep
from typing import Any

import optree
import torch
from state_dicts import gpt2, resnet50, small_batch
from timing import Call, describe_machine, duration, heading, race, row

import fdx

REST_SECONDS = 0.02  # Thread pools spin for a while after their turn.


def on_the_host() -> None:
    heading("torch to NumPy, shared", "Leaves", "fdx", "For each leaf", "optree", "Ratio")
    for count in (3, 300, 10_000, 100_000):
        tree = {f"layer{n}.weight": torch.ones(4, 4) for n in range(count)}
        calls = [fdx.tree.to_numpy, lambda tree: optree.tree_map(torch.Tensor.numpy, tree)]
        ours, theirs = race(calls, ([tree] * max(1, 3000 // count)).copy)
        row(
            count, duration(ours), duration(ours / count), duration(theirs), f"{theirs / ours:.1f}x"
        )


def compare(label: str, tree: dict[str, Any], calls: dict[str, Call], cold: bool = False) -> None:
    """Each call is waited for, and its result is freed inside the timing.

    fdx uses freed host blocks again for up to a second. A `cold` call comes after that.
    """
    nbytes = sum(tensor.nbytes for tensor in tree.values())

    def waited(call: Call) -> Call:
        return lambda tree: (call(tree), torch.cuda.synchronize())

    def inputs() -> list[Any]:
        sleep(0.4 if cold else REST_SECONDS)  # The calls take turns, so fdx's are 1.2 s apart.
        return [tree] if cold else [tree] * min(max((256 << 20) // nbytes, 2), 100)

    ours, *peers = race(list(map(waited, calls.values())), inputs, 3 if nbytes > 1 << 26 else 7)
    others = zip(list(calls)[1:], peers, strict=True)
    row(
        label,
        f"{duration(ours)}, {nbytes / ours:.0f} GB/s",
        "; ".join(f"{name} {time / ours:.2f}x" for name, time in others),
    )


def across_the_bus() -> None:
    import jax
    from tensordict import TensorDict

    heading(torch.cuda.get_device_name(), "Work", "fdx", "Against")
    for name, make in (("16 x 4 KiB", small_batch), ("ResNet-50", resnet50), ("GPT-2", gpt2)):
        host = make()
        arrays, there = fdx.tree.to_numpy(host), fdx.tree.to_torch(host, device="cuda")
        up, down = TensorDict(host), TensorDict(there)
        ups: dict[str, Call] = {
            "fdx": lambda tree: fdx.tree.to_torch(tree, device="cuda"),
            "torch loop": lambda tree: {k: v.cuda(non_blocking=True) for k, v in tree.items()},
            "TensorDict": lambda _, up=up: up.to("cuda"),
            "device_put": lambda _, arrays=arrays: jax.block_until_ready(jax.device_put(arrays)),
        }
        compare(f"{name}, up", host, ups)
        to_jax: Call = lambda tree: jax.block_until_ready(fdx.tree.to_jax(tree, device="cuda"))  # noqa: E731
        compare(f"{name}, up to JAX", host, {"fdx": to_jax, "device_put": ups["device_put"]})
        downs: dict[str, Call] = {
            "fdx": lambda tree: fdx.tree.to_torch(tree, device="cpu"),
            "TensorDict": lambda _, down=down: down.to("cpu"),
        }
        is_large = make is not small_batch
        if is_large:
            compare(f"{name}, down, in a loop", there, downs)
        downs["torch loop"] = lambda tree: {k: v.cpu() for k, v in tree.items()}
        compare(f"{name}, down" + ", into new pages" * is_large, there, downs, is_large)
    for mib in (1, 4, 16, 64):
        array = torch.rand(mib << 18)
        pinned = array.pin_memory()
        calls: dict[str, Call] = {
            "fdx": lambda tree: fdx.to_torch(tree["x"], device="cuda"),
            "pinned": lambda _, pinned=pinned: pinned.cuda(non_blocking=True),
        }
        compare(f"{mib} MiB, up", {"x": array}, calls)


def from_a_file() -> None:
    from safetensors.torch import load_file, save_file

    state = {f"layer{n}": torch.full((2048, 2048), n, dtype=torch.float32) for n in range(120)}
    with tempfile.NamedTemporaryFile(suffix=".safetensors") as file:
        save_file(state, file.name)
        calls: dict[str, Call] = {
            "fdx": lambda _: fdx.tree.to_torch(load_file(file.name), device="cuda"),
            "safetensors": lambda _: load_file(file.name, device="cuda"),
        }
        heading("A file in the page cache, opened and closed each time", "Work", "fdx", "Against")
        compare("2 GB, up", state, calls)


if __name__ == "__main__":
    describe_machine("numpy", "torch")
    for part in sys.argv[1:] or ["host"]:
        {"host": on_the_host, "gpu": across_the_bus, "file": from_a_file}[part]()
