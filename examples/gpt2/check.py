#!/usr/bin/env python3
"""Check the gpt2 example's greedy tokens against a plain NumPy GPT-2 and Hugging Face's own tokenizer.

usage: check.py [--model DIR] [--command 'target/release/examples/gpt2 --backend cuda']

Needs numpy, safetensors, tokenizers 1.0 or later, and, without --model, huggingface_hub.
"""

import argparse
import json
import pathlib
import shlex
import subprocess
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating[Any]]

TOKENS = 32
PROMPTS = [
    "The best way to learn a new language is",
    "In 1969, NASA's Apollo 11 mission\n\n  didn't",
    "Un café à Zürich coûte 5€ — 日本では",
]


class Reference:
    """Reads the whole text at once, so it shares no cache logic with the example."""

    def __init__(self, folder: pathlib.Path) -> None:
        from safetensors.numpy import load_file

        self.config = json.loads((folder / "config.json").read_text())
        self.weights: dict[str, Array] = load_file(folder / "model.safetensors")

    def norm(self, x: Array, name: str) -> Array:
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + self.config["layer_norm_epsilon"])
        return x * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def dense(self, x: Array, name: str) -> Array:
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def attend(self, qkv: Array) -> Array:
        heads = []
        for q, k, v in zip(*(np.split(part, self.config["n_head"], -1) for part in np.split(qkv, 3, -1)), strict=True):
            scores = np.where(np.tri(len(q), dtype=bool), q @ k.T / q.shape[1] ** 0.5, -np.inf)
            shares = np.exp(scores - scores.max(-1, keepdims=True))
            heads.append(shares / shares.sum(-1, keepdims=True) @ v)
        return np.hstack(heads)

    def next_tokens(self, tokens: list[int]) -> list[int]:
        """The most likely token after each prefix."""
        x = self.weights["wte.weight"][tokens] + self.weights["wpe.weight"][: len(tokens)]
        for block in (f"h.{layer}" for layer in range(self.config["n_layer"])):
            qkv = self.dense(self.norm(x, f"{block}.ln_1"), f"{block}.attn.c_attn")
            x = x + self.dense(self.attend(qkv), f"{block}.attn.c_proj")
            h = self.dense(self.norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc")
            h = 0.5 * h * (1 + np.tanh((2 / np.pi) ** 0.5 * (h + 0.044715 * h * h * h)))
            x = x + self.dense(h, f"{block}.mlp.c_proj")
        return [int(np.argmax(logits)) for logits in self.norm(x, "ln_f") @ self.weights["wte.weight"].T]


def download() -> pathlib.Path:
    from huggingface_hub import hf_hub_download

    names = "config.json", "vocab.json", "merges.txt", "tokenizer.json", "model.safetensors"
    paths = [hf_hub_download("openai-community/gpt2", name) for name in names]
    return pathlib.Path(paths[0]).parent


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", type=pathlib.Path, help="the model's files, with tokenizer.json")
    parser.add_argument("--command", default="cargo run --quiet --release --example gpt2 --", help="runs the example")
    options = parser.parse_args()
    from tokenizers import Tokenizer

    folder = options.model or download()
    reference, tokenizer = Reference(folder), Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    failures = 0
    for prompt in PROMPTS:
        command = [*shlex.split(options.command), "--json", "--tokens", str(TOKENS), "--model", str(folder), prompt]
        ours = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        # If each of our tokens is the reference's choice after those before it, greedy decoding gives the same text.
        ids = list(tokenizer.encode(prompt).ids)
        expected = {"prompt": ids, "generated": reference.next_tokens(ids + ours["generated"][:-1])[-TOKENS:]}
        failures += ours != expected
        print(f"same {TOKENS} tokens: {prompt!r}" if ours == expected else f"DIFFERENT:\n  {ours}\n  {expected}")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
