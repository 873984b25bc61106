#!/usr/bin/env python3
"""Run published PyTorch models on a JAX platform (through torchax), beside ONNX Runtime and PyTorch, taking turns.

  models.py PLATFORM [NAME...]

Needs: torch==2.10.* torchvision==0.25.* torchax==0.0.13 transformers<5 timm onnx onnxruntime
A ratio above 1 means that PLATFORM is ahead of the faster peer.
"""

import copy
import os
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import onnxruntime
import timm
import torch
import torchax
import transformers

ROUNDS, ROUND_SECONDS = 5, 0.3
# Each runtime's threads spin for a while after a call, and would slow the next runtime.
PAUSE_SECONDS = 0.2
Model = tuple[torch.nn.Module, torch.Tensor]


class Encoder(torch.nn.Module):
    """A BERT-like model on sequences that need no padding."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(name)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.model.encoder(self.model.embeddings(tokens))[0]


def text(name: str, batch: int, length: int) -> Callable[[], Model]:
    return lambda: (Encoder(name), torch.randint(1000, 20000, (batch, length), dtype=torch.int32))


def vision(name: str, batch: int, size: int = 224) -> Callable[[], Model]:
    """A name with a tag, such as `.a1_in1k`, gets its published weights, and any other random ones."""
    return lambda: (timm.create_model(name, pretrained="." in name), torch.randn(batch, 3, size, size))


MODELS = {
    "resnet50": vision("resnet50.a1_in1k", 1),
    "mobilenet_v2": vision("mobilenetv2_100", 1),
    "vit_small": vision("vit_small_patch16_224", 1),
    "minilm_32_tokens": text("sentence-transformers/all-MiniLM-L6-v2", 1, 32),
    "bert_384_tokens": text("google-bert/bert-base-uncased", 1, 384),
}


def on_jax(model: torch.nn.Module, x: torch.Tensor, platform: str) -> Callable[[], Any]:
    weights, function = torchax.extract_jax(copy.deepcopy(model))
    arguments = jax.device_put((weights, (x.numpy(),)), jax.devices(platform)[0])
    # transformers looks for a package `kernels` and finds this folder's script, which asks for the highest precision.
    with jax.default_matmul_precision("default"):
        compiled = jax.jit(function).lower(*arguments).compile()
    return lambda: np.asarray(compiled(*arguments))


def on_onnx_runtime(model: torch.nn.Module, x: torch.Tensor) -> Callable[[], Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        torch.onnx.export(model, (x,), file.name, input_names=["x"], dynamo=False)
        session = onnxruntime.InferenceSession(file.name, options)
    return lambda: session.run(None, {"x": x.numpy()})[0]


def seconds_per_call(call: Callable[[], Any]) -> float:
    time.sleep(PAUSE_SECONDS)
    call()
    start, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - start < ROUND_SECONDS:
        call()
        calls += 1
    return (time.perf_counter() - start) / calls


def ratio_to_peers(name: str, model: torch.nn.Module, x: torch.Tensor, platform: str) -> float:
    calls = on_jax(model, x, platform), on_onnx_runtime(model, x), lambda: model(x).numpy()
    expected = calls[2]()
    np.testing.assert_allclose(calls[0](), expected, rtol=0, atol=1e-3 * abs(expected).max())
    rounds = [[seconds_per_call(call) for call in calls] for _ in range(ROUNDS)]
    ours, *peers = (statistics.median(column) for column in zip(*rounds, strict=True))
    print(f"{name:20}" + "".join(f"{t * 1e3:14.1f}" for t in (ours, *peers)) + f"{min(peers) / ours:8.2f}", flush=True)
    return min(peers) / ours


def main(models: dict[str, Callable[[], Model]]) -> None:
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    platform, *names = sys.argv[1:]
    print(f"{'':20}{'run ms':>14}{'ONNX Runtime':>14}{'PyTorch':>14}{'ratio':>8}")
    ratios = []
    for name in names or models:
        model, x = models[name]()
        ratios.append(ratio_to_peers(name, model.eval(), x, platform))
    print(f"{len(ratios)} models; run ratio {statistics.geometric_mean(ratios):.2f} (worst {min(ratios):.2f})")


if __name__ == "__main__":
    main(MODELS)
