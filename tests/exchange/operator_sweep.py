"""Run torch's own samples of each operator on copy-on-write tensors, in every variant.

python operator_sweep.py [SAMPLES]

The memory is mapped without write access, so a write that did not copy first ends the process.
"""

import ctypes
import mmap
import sys
import warnings
from itertools import islice

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

import fdx

LIBC = ctypes.CDLL(None)
# These read what was never written, or outside their input's own elements.
UNREPEATABLE = ("empty", "as_strided", "resize", "jiterator")


class Lender:
    def __init__(self):
        self.lent = []

    def __call__(self, tensor):
        if tensor.layout != torch.strided or not tensor.numel():
            return tensor
        values = fdx.to_numpy(tensor.detach(), copy=True)
        block = np.frombuffer(mmap.mmap(-1, values.nbytes), values.dtype).reshape(values.shape)
        block[...] = values
        block.flags.writeable = False
        address = ctypes.c_void_p(block.ctypes.data)
        assert LIBC.mprotect(address, ctypes.c_size_t(block.nbytes), mmap.PROT_READ) == 0
        self.lent.append((fdx.to_torch(block, copy=False), address.value))
        return self.lent[-1][0]

    def all_shared(self):
        return all(tensor.const_data_ptr() == address for tensor, address in self.lent)


def ordinary(tensor):
    return tensor.detach().contiguous().clone() if tensor.layout == torch.strided else tensor


def run(call, sample, prepare, out=None):
    first, arguments, keywords = tree_map_only(
        torch.Tensor, prepare, (sample.input, sample.args, sample.kwargs)
    )
    if out is not None:
        keywords["out"] = tree_map_only(torch.Tensor, prepare, out)
    torch.manual_seed(0)
    return call(first, *arguments, **keywords)


def agrees(call, sample, out=None):
    """Return the result and whether the inputs stayed shared, or None if torch refuses anyway."""
    try:
        expected = run(call, sample, ordinary, out)
    except Exception:
        return None
    lender = Lender()
    found = run(call, sample, lender, out)
    shared = lender.all_shared()
    torch.testing.assert_close(tree_leaves(found), tree_leaves(expected), equal_nan=True)
    return expected, shared


def sweep(samples):
    tried, unshared = set(), set()
    for op in op_db:
        if torch.float32 not in op.dtypes or any(word in op.name for word in UNREPEATABLE):
            continue
        print(op.full_name, file=sys.stderr, flush=True)
        for sample in islice(op.sample_inputs("cpu", torch.float32), samples):
            outcome = agrees(op, sample)
            if outcome is None:
                continue
            tried.add(op.full_name)
            if not outcome[1]:
                unshared.add(op.full_name)
            if op.inplace_variant is not None:
                agrees(op.inplace_variant, sample)
            if op.supports_out:
                agrees(op, sample, outcome[0])
    print(f"{len(tried)} operators agree; reading copied in {len(unshared)} operators")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sweep(int(sys.argv[1]) if sys.argv[1:] else 3)
