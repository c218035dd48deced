"""The kernel of silu.cu as a differentiable torch function. Run build.py first."""

from typing import Any

import torch
from silu import silu


class Silu(torch.autograd.Function):
    """Grad mode is off in both methods, so fdx takes tensors that require grad as they are."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(x)
        return silu(x)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> torch.Tensor:
        return silu(*ctx.saved_tensors, upstream)


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.linspace(-4, 4, 1000, device=device, requires_grad=True)
    (found,) = torch.autograd.grad(Silu.apply(x).sum(), x)
    (expected,) = torch.autograd.grad(torch.nn.functional.silu(x).sum(), x)
    torch.testing.assert_close(found, expected)
    print(f"The gradient on {device} agrees with torch.")
