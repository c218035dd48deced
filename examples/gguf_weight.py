"""Hand the weights of a GGUF file to torch. Needs gguf and torch.

python examples/gguf_weight.py [model.gguf]
"""

import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
import torch

import fdx


def write_sample(path: Path) -> Path:
    kind = gguf.GGMLQuantizationType.Q4_0
    values = np.random.default_rng(0).standard_normal((256, 512), np.float32)
    writer = gguf.GGUFWriter(path, "sample")
    writer.add_tensor("output.weight", gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def show(path: Path) -> None:
    reader = gguf.GGUFReader(path)
    weights = fdx.formats.wrap(reader)  # Still the file's own bytes.
    stored = reader.tensors[0]
    weight = weights[stored.name]
    print(stored.name, weight)

    if torch.cuda.is_available():
        weight = fdx.from_dlpack(weight, device="cuda")  # Crosses the bus quantized.
    values = fdx.to_torch(weight.decode("float32"))
    assert np.array_equal(values.cpu(), gguf.dequantize(stored.data, stored.tensor_type))
    print(f"{tuple(values.shape)} on {values.device} agrees with gguf.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        show(Path(sys.argv[1]) if sys.argv[1:] else write_sample(Path(folder) / "sample.gguf"))
