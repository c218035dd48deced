"""One Tensor of each kind that has a sidecar. The stored fixtures of version 1 hold these."""

import numpy as np

from fdx import formats


def described(place=lambda array: array):
    def ramp(shape, dtype):
        return place((np.arange(np.prod(shape)) * 7 % 120).astype(dtype).reshape(shape))

    def integers(values):
        return place(np.array(values, np.int32))

    def words(*shape):
        return integers(np.arange(1, np.prod(shape) + 1).reshape(shape) * 123456789)

    block = np.frombuffer((np.float16(0.5).tobytes() + bytes(range(32))) * 2, "u1")
    cache = formats.symbolic(ramp((2, 8), "f4"), {1: "length"})
    return {
        "ggml": formats.ggml(place(block), "Q8_0", (2, 32)),
        "nf4": formats.nf4(ramp((64,), "u1"), ramp((4,), "f4")[::2], (2, 64)),
        "mx": formats.mx(ramp((2, 16), "u1"), ramp((2, 1), "u1") + 120, "F4", (2, 32)),
        "affine": formats.affine(ramp((3, 4), "i1"), ramp((3, 1), "f4"), ramp((3, 1), "i1")),
        "symbolic": cache.bind(length=3),
        "paged": formats.paged(ramp((3, 2, 4), "f2"), integers([[2, 0]]), integers([3])),
        "paged-permuted": formats.paged(
            ramp((3, 4, 2), "f2").swapaxes(1, 2), integers([[2, 0]]), integers([3])
        ),
        "bundle": formats.bundle(ramp((16,), "u1"), {"y": ("uint8", (2, 4)), "z": ("int32", (2,))}),
        "annotated": formats.annotate(ramp((4, 4), "f4"), tile=(2, 2), session_id=5),
        "ggml-extra": formats.ggml(place(block[:18].copy()), "IQ4_NL"),
        "gptq": formats.gptq(words(2, 8), ramp((2, 8), "f2"), words(2, 1), integers([1, 0] * 8)),
        "awq": formats.awq(words(16, 1), ramp((2, 8), "f2"), words(2, 1)),
        "pack-quantized": formats.pack_quantized(words(3, 2), ramp((3, 2), "f2"), words(1, 2)),
        "nvfp4": formats.nvfp4(ramp((2, 16), "u1"), ramp((2, 2), "u1"), ramp((2,), "f4")[1:]),
        "rows": formats.mx(ramp((4, 16), "u1"), ramp((4, 1), "u1") + 120, "F4")[1:3],
    }


def values_of(tensor):
    names = tensor.sidecar.slot_names
    return [np.asarray(part) for part in map(tensor.sidecar.slot, names)] or [np.asarray(tensor)]
