"""A real checkpoint goes from safetensors to JAX and back to torch, and gives the same logits.

It needs transformers, and downloads distilgpt2 (350 MB) on its first run.
"""

from typing import Any

import jax
import jax.numpy as jnp
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import fdx

MODEL = "distilbert/distilgpt2"


def logits_in_jax(weights: dict[str, jax.Array], ids: jax.Array, config: Any) -> jax.Array:
    """GPT-2, for one sequence."""

    def norm(x: jax.Array, name: str) -> jax.Array:
        x = jax.nn.standardize(x, epsilon=config.layer_norm_epsilon)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def dense(x: jax.Array, name: str) -> jax.Array:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    embedding = weights["transformer.wte.weight"]
    x = embedding[ids] + weights["transformer.wpe.weight"][: len(ids)]
    for number in range(config.n_layer):
        layer = f"transformer.h.{number}"
        heads = dense(norm(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn")
        query, key, value = heads.reshape(len(ids), 3, config.n_head, -1).swapaxes(0, 1)
        mixed = jax.nn.dot_product_attention(query, key, value, is_causal=True)
        x += dense(mixed.reshape(x.shape), f"{layer}.attn.c_proj")
        hidden = jax.nn.gelu(dense(norm(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc"))
        x += dense(hidden, f"{layer}.mlp.c_proj")
    return norm(x, "transformer.ln_f") @ embedding.T


def main() -> None:
    config = AutoConfig.from_pretrained(MODEL)
    batch = AutoTokenizer.from_pretrained(MODEL)("Tensors cross without", return_tensors="pt")
    with torch.no_grad():
        expected = AutoModelForCausalLM.from_pretrained(MODEL)(**batch).logits[0]

    weights = fdx.tree.to_jax(load_file(hf_hub_download(MODEL, "model.safetensors")))
    ids = fdx.tree.to_jax(batch, dtype="int32").input_ids[0]
    found = jax.jit(lambda weights, ids: logits_in_jax(weights, ids, config))(weights, ids)
    print("close in JAX:", jnp.allclose(found, fdx.to_jax(expected), atol=2e-3))

    model = AutoModelForCausalLM.from_config(config).eval()
    model.load_state_dict(fdx.tree.to_torch(weights), strict=False)  # The file omits tied weights.
    with torch.no_grad():
        print("equal in torch:", torch.equal(model(**batch).logits[0], expected))


if __name__ == "__main__":
    main()
