"""Programs that JAX users run, each as a function and its NumPy arguments.

Arguments come from a fixed seed. `scale` multiplies the batch or length.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.random import Generator

# Arrays in any nesting of tuples, lists and dictionaries.
Tree = Any
Workload = tuple[Callable[..., Tree], tuple[Tree, ...]]
Maker = Callable[[Generator, int], Workload]

WORKLOADS: dict[str, Callable[..., Workload]] = {}


def workload(make: Maker) -> Maker:
    WORKLOADS[make.__name__] = lambda scale=1: make(np.random.default_rng(0), scale)
    return make


def normal(rng: Generator, *shape: int, std: float = 1.0) -> np.ndarray:
    return (rng.standard_normal(shape) * std).astype(np.float32)


def layer_norm(x: Array, gain: Array, bias: Array) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * gain + bias


def transformer_weights(rng: Generator, layers: int, width: int, vocabulary: int) -> Tree:
    def dense(rows: int, columns: int) -> Tree:
        return normal(rng, rows, columns, std=0.02), normal(rng, columns, std=0.02)

    def norm() -> Tree:
        return 1 + normal(rng, width, std=0.02), normal(rng, width, std=0.02)

    blocks = [
        dict(
            norm1=norm(),
            qkv=dense(width, 3 * width),
            out=dense(width, width),
            norm2=norm(),
            up=dense(width, 4 * width),
            down=dense(4 * width, width),
        )
        for _ in range(layers)
    ]
    return dict(embed=normal(rng, vocabulary, width, std=0.02), blocks=blocks, norm=norm())


def transformer(weights: Tree, tokens: Array, cache: Tree = None, position: Array | int = 0) -> tuple[Array, Tree]:
    """GPT-2's shape. With a cache, the tokens attend to it and are written into it."""

    def dense(x: Array, layer: Tree) -> Array:
        return x @ layer[0] + layer[1]

    x, new_cache = weights["embed"][tokens], []
    for index, block in enumerate(weights["blocks"]):
        qkv = dense(layer_norm(x, *block["norm1"]), block["qkv"])
        q, k, v = (part.reshape(*tokens.shape, -1, 64) for part in jnp.split(qkv, 3, -1))
        if cache is not None:
            k, v = (
                lax.dynamic_update_slice(old, new, (0, position, 0, 0))
                for old, new in zip(cache[index], (k, v), strict=True)
            )
            new_cache.append((k, v))
        visible = jnp.arange(k.shape[1]) <= position + jnp.arange(tokens.shape[1])[:, None]
        scores = jnp.where(visible, jnp.einsum("bqhd,bkhd->bhqk", q, k) / 8, -1e30)
        x += dense(jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v).reshape(x.shape), block["out"])
        x += dense(jax.nn.gelu(dense(layer_norm(x, *block["norm2"]), block["up"])), block["down"])
    return layer_norm(x, *weights["norm"]) @ weights["embed"].T, new_cache


def cross_entropy(logits: Array, labels: Array) -> Array:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1).mean()


@workload
def transformer_prefill(rng: Generator, scale: int) -> Workload:
    tokens = rng.integers(0, 8192, (scale, 128), np.int32)
    return lambda w, t: transformer(w, t)[0], (transformer_weights(rng, 6, 768, 8192), tokens)


@workload
def transformer_decode(rng: Generator, scale: int) -> Workload:
    cache = [(normal(rng, scale, 256, 12, 64), normal(rng, scale, 256, 12, 64)) for _ in range(6)]
    tokens = rng.integers(0, 8192, (scale, 1), np.int32)
    return transformer, (transformer_weights(rng, 6, 768, 8192), tokens, cache, np.int32(100))


@workload
def transformer_train(rng: Generator, scale: int) -> Workload:
    tokens = rng.integers(0, 1024, (4 * scale, 65), np.int32)
    step = jax.value_and_grad(lambda w, t: cross_entropy(transformer(w, t[:, :-1])[0], t[:, 1:]))
    return step, (transformer_weights(rng, 4, 256, 1024), tokens)


@workload
def convnet_train(rng: Generator, scale: int) -> Workload:
    def loss(weights: Tree, x: Array, labels: Array) -> Array:
        for kernel in weights[:-1]:
            x = jax.nn.relu(
                lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
            )
            x = lax.reduce_window(x, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        return cross_entropy(x.reshape(len(x), -1) @ weights[-1], labels)

    weights = [normal(rng, 3, 3, a, b, std=0.05) for a, b in ((3, 32), (32, 64), (64, 128))] + [
        normal(rng, 2048, 10, std=0.02)
    ]
    return jax.value_and_grad(loss), (
        weights,
        normal(rng, 16 * scale, 32, 32, 3),
        rng.integers(0, 10, 16 * scale, np.int32),
    )


@workload
def lstm_scan(rng: Generator, scale: int) -> Workload:
    def run(kernel: Array, xs: Array) -> Array:
        def cell(state: Tree, x: Array) -> tuple[Tree, Array]:
            i, f, g, o = jnp.split(jnp.concatenate([x, state[0]], -1) @ kernel, 4, -1)
            c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        return lax.scan(cell, (jnp.zeros((8, 64)),) * 2, xs)[1]

    return run, (normal(rng, 96, 256, std=0.1), normal(rng, 500 * scale, 8, 32))


@workload
def pendulum_ode(rng: Generator, scale: int) -> Workload:
    def run(state: Array) -> Array:
        def slope(s: Array) -> Array:
            return jnp.stack([s[1], -jnp.sin(s[0]) - 0.1 * s[1]])

        def step(s: Array, _: None) -> tuple[Array, Array]:
            k1 = slope(s)
            k2 = slope(s + 5e-4 * k1)
            k3 = slope(s + 5e-4 * k2)
            k4 = slope(s + 1e-3 * k3)
            return s + 1e-3 / 6 * (k1 + 2 * k2 + 2 * k3 + k4), s[0]

        return lax.scan(step, state, length=20_000 * scale)[1]

    return run, (np.array([1.0, 0.0], np.float32),)


@workload
def heat_stencil(rng: Generator, scale: int) -> Workload:
    def step(_: Array, u: Array) -> Array:
        return u.at[1:-1, 1:-1].add(0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]))

    return lambda u: lax.fori_loop(0, 50, step, u), (normal(rng, 512 * scale, 512),)


@workload
def nbody_forces(rng: Generator, scale: int) -> Workload:
    def forces(position: Array, mass: Array) -> Array:
        offset = position[None] - position[:, None]
        return (offset * (mass * lax.rsqrt((offset**2).sum(-1) + 0.01) ** 3)[..., None]).sum(1)

    return forces, (normal(rng, 1024 * scale, 3), np.abs(normal(rng, 1024 * scale)))


@workload
def norm_gelu_softmax(rng: Generator, scale: int) -> Workload:
    arguments = normal(rng, 2048 * scale, 1024), normal(rng, 1024), normal(rng, 1024)
    return lambda x, gain, bias: jax.nn.softmax(jax.nn.gelu(layer_norm(x, gain, bias))), arguments


@workload
def matmul(rng: Generator, scale: int) -> Workload:
    return jnp.matmul, (normal(rng, 1024 * scale, 1024), normal(rng, 1024, 1024))


@workload
def graph_messages(rng: Generator, scale: int) -> Workload:
    nodes = 10_000 * scale
    edges = rng.integers(0, nodes, (2, 10 * nodes), np.int32)
    return lambda x, e: jax.ops.segment_sum(jnp.tanh(x[e[0]]), e[1], nodes), (normal(rng, nodes, 32), edges)


@workload
def sort_and_top_k(rng: Generator, scale: int) -> Workload:
    return lambda x: (jnp.argsort(x), lax.top_k(x, 40)[0], jnp.cumsum(x, -1)), (normal(rng, 16 * scale, 16_384),)


@workload
def random_normal(rng: Generator, scale: int) -> Workload:
    return lambda seed: jax.random.normal(jax.random.key(seed), (1_000_000 * scale,)), (np.uint32(7),)


@workload
def tiny_add(rng: Generator, scale: int) -> Workload:
    return jnp.add, (normal(rng, 8), normal(rng, 8))
