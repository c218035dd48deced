"""Build a kernel for a float16 torch tensor and run it in place. Needs a GPU, torch and CuPy."""

import fdx
from fdx.capability import Target


def softplus_source(target: Target, dtype: object) -> str:
    """CUDA or HIP source for x = log1p(exp(x)). exp has a half form, and log1p is widened."""
    element = target.type_name(dtype)
    return f"""{target.includes(dtype)}
extern "C" __global__ void softplus({element}* x, long long count) {{
    long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (i < count) {{
        {element} grown = {target.call("exp", dtype, "x[i]")};
        x[i] = {target.call("log1p", dtype, "grown")};
    }}
}}
"""


def main() -> None:
    import cupy
    import torch

    x = torch.linspace(-4, 4, 1000, dtype=torch.float16, device="cuda")
    expected = torch.nn.functional.softplus(x)

    tensor = fdx.from_dlpack(x)
    source = softplus_source(Target.of(tensor.device), tensor.dtype)
    print(source)

    shared = fdx.to_cupy(tensor, copy=False)
    threads = 256
    blocks = -(-tensor.size // threads)
    cupy.RawKernel(source, "softplus")((blocks,), (threads,), (shared, cupy.int64(tensor.size)))

    torch.testing.assert_close(fdx.to_torch(shared), expected, rtol=5e-3, atol=1e-3)
    print("The kernel agrees with torch.")


if __name__ == "__main__":
    main()
