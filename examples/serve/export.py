#!/usr/bin/env python3
"""Export all-MiniLM-L6-v2 for the serve example, with a symbolic batch and length.

usage: export.py FOLDER

Needs jax, flatbuffers, safetensors and huggingface_hub. The weights stay in the file that the model came with.
"""

import json
import pathlib
import shutil
import sys

import huggingface_hub
import jax
import jax.numpy as jnp
import safetensors.numpy

MODEL = "sentence-transformers/all-MiniLM-L6-v2"

folder = pathlib.Path(sys.argv[1] if len(sys.argv) == 2 else sys.exit(__doc__))
folder.mkdir(parents=True, exist_ok=True)
for file in ("config.json", "vocab.txt", "model.safetensors"):
    shutil.copyfile(huggingface_hub.hf_hub_download(MODEL, file), folder / file)
config = json.loads((folder / "config.json").read_text())


@jax.jit
def embed(params: dict[str, jax.Array], ids: jax.Array, mask: jax.Array) -> dict[str, jax.Array]:
    """BERT, and then the normalised mean of the tokens that `mask` keeps."""

    def dense(name: str, x: jax.Array) -> jax.Array:
        return x @ params[f"{name}.weight"].T + params[f"{name}.bias"]

    def norm(name: str, x: jax.Array) -> jax.Array:
        x = jax.nn.standardize(x, epsilon=config["layer_norm_eps"])
        return x * params[f"{name}.LayerNorm.weight"] + params[f"{name}.LayerNorm.bias"]

    batch, length = ids.shape
    x = params["embeddings.word_embeddings.weight"][ids] + params["embeddings.token_type_embeddings.weight"][0]
    x = norm("embeddings", x + params["embeddings.position_embeddings.weight"][:length])
    for index in range(config["num_hidden_layers"]):
        layer = f"encoder.layer.{index}"
        q, k, v = (
            dense(f"{layer}.attention.self.{part}", x).reshape(batch, length, config["num_attention_heads"], -1)
            for part in ("query", "key", "value")
        )
        attended = jax.nn.dot_product_attention(q, k, v, mask=mask[:, None, None, :]).reshape(x.shape)
        x = norm(f"{layer}.attention.output", x + dense(f"{layer}.attention.output.dense", attended))
        hidden = jax.nn.gelu(dense(f"{layer}.intermediate.dense", x), approximate=False)
        x = norm(f"{layer}.output", x + dense(f"{layer}.output.dense", hidden))
    total = jnp.where(mask[:, :, None], x, 0).sum(axis=1)
    return {"embedding": total / jnp.linalg.norm(total, axis=-1, keepdims=True)}


shape = jax.export.symbolic_shape("batch, length", constraints=[f"length <= {config['max_position_embeddings']}"])
weights = safetensors.numpy.load_file(folder / "model.safetensors")
exported = jax.export.export(embed)(weights, jax.ShapeDtypeStruct(shape, jnp.int32), jax.ShapeDtypeStruct(shape, bool))
(folder / "model.jax").write_bytes(exported.serialize())
