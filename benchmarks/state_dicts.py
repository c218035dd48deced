"""Random state dicts with the shapes of real models."""

import torch

State = dict[str, torch.Tensor]


def small_batch() -> State:
    return {f"field{n}": torch.rand(1024) for n in range(16)}


def resnet50() -> State:
    """320 tensors, 102 MB. The step counters are 32-bit here, so that JAX takes them."""
    convolutions, channels = [(64, 3, 7, 7)], 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            convolutions += [
                (width, channels, 1, 1),
                (width, width, 3, 3),
                (4 * width, width, 1, 1),
            ]
            convolutions += [(4 * width, channels, 1, 1)] * (block == 0)
            channels = 4 * width
    state = {}
    for n, shape in enumerate(convolutions):
        state[f"conv{n}"] = torch.rand(shape)
        state |= {f"norm{n}_{part}": torch.rand(shape[0]) for part in range(4)}
        state[f"steps{n}"] = torch.tensor(n, dtype=torch.int32)
    return state | {"weight": torch.rand(1000, 2048), "bias": torch.rand(1000)}


def gpt2() -> State:
    """149 tensors, 652 MB. No weight is tied here, so that every route moves the same bytes."""
    shapes = [(50257, 768), (1024, 768), (768,), (768,), (50257, 768)]
    for rows, columns in ((768, 2304), (768, 768), (768, 3072), (3072, 768)) * 12:
        shapes += [(rows, columns), (columns,), (768,)]
    return {f"weight{n}": torch.rand(shape) for n, shape in enumerate(shapes)}
