"""Hand a paged KV cache from torch to CuPy. Needs a GPU, torch and CuPy."""

import torch

import fdx

BLOCKS, TOKENS, HEADS, WIDTH = 32, 16, 8, 128


def main() -> None:
    pool = torch.randn((BLOCKS, TOKENS, HEADS, WIDTH), dtype=torch.float16, device="cuda")
    table = torch.tensor([[5, 9, 2], [7, -1, -1]], dtype=torch.int32, device="cuda")
    lengths = torch.tensor([40, 16], dtype=torch.int32, device="cuda")
    cache = fdx.formats.paged(pool, table, lengths, seq_axis=1)
    print(cache)

    # The cache grows in place, and the description follows it.
    table[1, 1] = 11
    lengths += 1

    # A kernel that understands pages takes the three buffers as they are.
    aware = fdx.from_dlpack(cache.export(accept=cache.sidecar.tokens))
    assert fdx.to_cupy(aware.sidecar.arrays[0]).data.ptr == pool.data_ptr()

    # Any other code gets [sequence, head, token, width], with zeros past each length.
    keys = fdx.to_cupy(cache)
    expected = pool[table[1, :2].long()].flatten(0, 1)[:17].transpose(0, 1)
    assert torch.equal(fdx.to_torch(keys[1, :, :17]), expected)
    assert not fdx.to_torch(keys[1, :, 17:]).any()
    print(f"CuPy's {keys.shape} agrees with torch.")


if __name__ == "__main__":
    main()
