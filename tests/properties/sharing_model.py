"""Random programs against a plain model of who shares what.

python sharing_model.py cpu|cuda FIRST_SEED COUNT

Each program converts in every copy mode, and writes, drops, resizes, shares, clones, donates,
pickles and forks in between. A failure prints the program. On a GPU, each step first delays a
stream, and nothing waits unless a user would have to.
"""

import os
import pickle
import random
import sys
import warnings
from dataclasses import dataclass, field

import jax
import numpy as np
import torch

import fdx
from fdx.commands.doctor import shortcuts
from fdx.conformance.samples import address_of
from fdx.core.shortcuts import SHORTCUTS_ALLOWED

SHAPE, STEPS, MOST_HOLDERS = (16, 16), 25, 5
ON_GPU = sys.argv[1] == "cuda"
COPIES_ON_WRITE = shortcuts()["torch copy-on-write"] is None
CONVERTERS = {"numpy": fdx.to_numpy, "torch": fdx.to_torch, "jax": fdx.to_jax}
CONVERTERS["fdx"] = fdx.from_dlpack
STREAMS = {}
if ON_GPU:
    import cupy
    from gpu_support import delay

    CONVERTERS["cupy"] = fdx.to_cupy
    torch.cuda.set_stream(torch.cuda.Stream())
    STREAMS = {"torch": torch.cuda.current_stream().cuda_stream}
    STREAMS["cupy"] = cupy.cuda.Stream(non_blocking=True).use().ptr

add_one_in_place = jax.jit(lambda x: x + 1, donate_argnums=0)


@dataclass(eq=False)
class Block:
    """Memory, and the values that every holder of it must show."""

    values: np.ndarray
    on_gpu: bool
    immutable: bool = False
    promised: bool = False  # JAX shares it under copy=False, so the program leaves it alone.
    viewed: bool = False
    ordered: set = field(default_factory=set)  # The streams that follow its last use.


@dataclass(eq=False)
class Holder:
    kind: str
    array: object
    block: Block
    readonly: bool
    owns_storage: bool = False  # A torch tensor whose memory came from torch's allocator.
    borrowed: int = 0  # The read-only address that a torch tensor shows until its first write.

    @property
    def stream(self):
        return self.array.stream if self.kind == "fdx" else STREAMS.get(self.kind)


class Program:
    def __init__(self, seed):
        self.random, self.holders, self.log, self.reads = random.Random(seed), [], [], []

    def run(self):
        steps = [self.convert] * 5 + [self.write] * 3 + [self.create, self.drop, self.pickle]
        steps += [self.resize, self.share_memory, self.lazy_clone, self.donate]
        for _ in range(STEPS):
            if len(self.holders) > MOST_HOLDERS:
                self.drop(self.holders[0])
            if not self.holders:
                self.create(None)
            if ON_GPU:
                delay(self.random.choice(list(STREAMS.values())), 2_000_000)
            step = self.fork if self.random.random() < 0.004 else self.random.choice(steps)
            step(self.random.choice(self.holders))
            for holder in self.holders:
                if not holder.block.on_gpu:
                    check(holder.kind, holder.array, holder.block.values)
        while self.holders:
            self.drop(self.holders[0])
        for read in self.reads:
            check(*read)

    def note(self, step, holder, *details):
        self.log.append(f"{step} {holder.kind}#{id(holder) % 9973} {' '.join(map(str, details))}")

    def add(self, kind, array, block, owns_storage=False, readonly=False):
        holder = Holder(kind, array, block, readonly or kind == "jax", owns_storage)
        block.ordered.add(holder.stream)
        self.holders.append(holder)
        self.note("  ->", holder)

    def follow(self, holder):
        """Work through another holder is the user's to wait for."""
        block = holder.block
        if block.on_gpu and not block.immutable and holder.stream not in block.ordered:
            torch.cuda.synchronize()
            block.ordered |= {holder.stream, *STREAMS.values()}

    def create(self, _):
        kind = self.random.choice([name for name in CONVERTERS if name != "fdx"])
        values = np.arange(256, dtype="f4").reshape(SHAPE) + self.random.randrange(1000)
        make = {
            "numpy": np.array,
            "torch": lambda x: torch.tensor(x, device=sys.argv[1]),
            "jax": lambda x: jax.numpy.array(x) + 0,
            "cupy": lambda x: cupy.array(x, blocking=True),
        }[kind]
        block = Block(values, ON_GPU and kind != "numpy", immutable=kind == "jax")
        self.add(kind, make(values), block, owns_storage=True)

    def convert(self, source):
        kind, block = self.random.choice(list(CONVERTERS)), source.block
        copy = self.random.choice([None, None, True, False])
        if kind == source.kind != "fdx" and not copy:
            return
        self.note("convert", source, kind, f"copy={copy}")
        self.follow(source)
        on_gpu = kind == "cupy" or (block.on_gpu and kind != "numpy")
        readonly = source.readonly
        if copy is not False and source.borrowed and source.borrowed == address_of(source.array):
            readonly, block = True, Block(block.values.copy(), False, immutable=True)
        original = block
        borrows = COPIES_ON_WRITE and readonly and kind == "torch" and not (on_gpu or copy)
        can_share = on_gpu == block.on_gpu and not (readonly and kind in ("torch", "cupy"))
        try:
            array = CONVERTERS[kind](source.array, copy=copy)
        except fdx.errors.CopyRequiredError as error:
            assert copy is False and (not can_share or "not aligned" in str(error))
            return
        assert can_share or borrows or copy is not False
        if kind == "jax" and copy is False:
            block.promised = True
        elif copy or not can_share or (kind == "jax" and (on_gpu or not readonly)):
            block = Block(block.values.copy(), on_gpu, immutable=kind == "jax")
        block.viewed |= block is original
        self.add(kind, array, block, readonly=readonly and block is original)
        if borrows:
            self.holders[-1].borrowed = address_of(array)
            assert address_of(array) == address_of(source.array)

    def write(self, holder):
        block = holder.block
        if holder.kind in ("jax", "fdx") or holder.readonly or block.promised:
            return
        self.note("write", holder)
        self.follow(holder)
        holder.array += 1
        block.values += 1
        block.ordered = {holder.stream}

    def drop(self, holder):
        """Its last use is a read that may still be queued."""
        self.note("drop", holder)
        self.follow(holder)
        if holder.kind == "fdx":
            read = fdx.from_dlpack(holder.array, copy=True)
        else:
            read = holder.array + 0
            holder.block.ordered &= {holder.stream}
        self.reads.append((holder.kind, read, holder.block.values.copy()))
        self.holders.remove(holder)

    def move(self, holder):
        """A tensor that gets new memory leaves the old with its views."""
        block = holder.block
        holder.block = Block(block.values.copy(), block.on_gpu, ordered={holder.stream})

    def resize(self, holder):
        if holder.kind != "torch" or not holder.owns_storage or holder.block.promised:
            return
        if holder.block.viewed and (holder.block.on_gpu or not SHORTCUTS_ALLOWED):
            return  # There, a view locks the storage until its stream has finished.
        if torch._C._is_cow_tensor(holder.array):
            return  # torch itself fails on the next write.
        self.note("resize", holder)
        self.follow(holder)
        storage = holder.array.untyped_storage()
        storage.resize_(2 * storage.nbytes())
        self.move(holder)

    def share_memory(self, holder):
        if holder.kind == "torch" and not (holder.block.on_gpu or holder.array.is_shared()):
            self.note("share_memory_", holder)
            holder.array.share_memory_()
            holder.owns_storage = False
            self.move(holder)

    def lazy_clone(self, holder):
        is_viewed = any(h.block is holder.block and h is not holder for h in self.holders)
        # On a GPU, torch itself races when it copies a lazy clone outside the default stream.
        if holder.kind == "torch" and holder.owns_storage and (is_viewed or not ON_GPU):
            self.note("lazy clone", holder)
            self.follow(holder)
            block = holder.block
            block.ordered &= {holder.stream}
            clone = Block(block.values.copy(), block.on_gpu)
            self.add("torch", holder.array._lazy_clone(), clone)

    def donate(self, holder):
        # On a GPU, JAX refuses to donate what a view holds.
        is_held = holder.block.on_gpu and holder.block.viewed
        if holder.kind == "jax" and not (holder.block.promised or is_held):
            self.note("donate", holder)
            block = Block(holder.block.values + 1, holder.block.on_gpu, immutable=True)
            self.add("jax", add_one_in_place(holder.array), block)
            self.holders.remove(holder)

    def pickle(self, holder):
        self.note("pickle", holder)
        self.follow(holder)
        old = holder.block
        readonly = holder.readonly or 0 < holder.borrowed == address_of(holder.array)
        loaded = pickle.loads(pickle.dumps(fdx.from_dlpack(holder.array)))
        self.add("fdx", loaded, Block(old.values.copy(), old.on_gpu), readonly=readonly)

    def fork(self, holder):
        """The child converts what is on the host, and its writes to its copies stay its own."""
        self.note("fork", holder)
        child = os.fork()
        if child == 0:
            try:
                for held in self.holders:
                    if held.kind != "jax" and not held.block.on_gpu:
                        check(held.kind, fdx.to_numpy(held.array), held.block.values)
                        fdx.to_numpy(fdx.to_torch(held.array, copy=True))[:] = -1
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0, "a forked child failed"


def check(kind, array, expected):
    read = {"cupy": lambda x: x.get(), "torch": lambda x: np.array(x.tolist())}.get(kind, np.array)
    found = read(array)
    assert np.array_equal(found, expected), f"{kind} shows {found[0, :2]}, not {expected[0, :2]}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # Of fork, and of donations that JAX declines.
    first, count = map(int, sys.argv[2:])
    for seed in range(first, first + count):
        program = Program(seed)
        try:
            program.run()
        except BaseException:
            print(f"seed {seed}:", *program.log, sep="\n")
            raise
    print(f"{count} programs agree with the model")
