#!/usr/bin/env python3
"""Quantised layers and integer matmuls, beside the same work in float32 on the same platform, taking turns.

  quantised.py PLATFORM [NAME...]

A ratio above 1 means that the quantised form is ahead. Each result is first checked against XLA:CPU's.
"""

import statistics
import sys
from collections.abc import Callable
from typing import Any

import compare
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

WIDTH, LAYERS, GROUP, SIDE = 4096, 6, 64, 768
GROUPS = WIDTH // GROUP
Program = tuple[Callable[..., Any], tuple[Any, ...]]
Dequantise = Callable[..., jax.Array]

rng = np.random.default_rng(0)


def floats(*shape: int, scale: float = 1.0, dtype: Any = np.float32) -> np.ndarray:
    return (scale * rng.standard_normal(shape, np.float32)).astype(dtype)


def integers(low: int, high: int, *shape: int, dtype: Any) -> np.ndarray:
    return rng.integers(low, high, shape, np.int16).astype(dtype)


def scaled(q: jax.Array, scales: jax.Array) -> jax.Array:
    return (q.astype(scales.dtype) * scales).reshape(WIDTH, WIDTH)


def with_zero_points(q: jax.Array, scales: jax.Array, zeros: jax.Array) -> jax.Array:
    return ((q.astype(scales.dtype) - zeros.astype(scales.dtype)) * scales).reshape(WIDTH, WIDTH)


def from_bytes(q: jax.Array, scales: jax.Array) -> jax.Array:
    halves = jnp.stack([q & 15, q >> 4], axis=-1).reshape(GROUPS, GROUP, WIDTH)
    return scaled(halves.astype(jnp.int8) - 8, scales)


def from_words(q: jax.Array, scales: jax.Array) -> jax.Array:
    fields = (q[:, None, :] >> jnp.arange(0, 32, 4)[:, None]) & 15
    return scaled(fields.reshape(GROUPS, GROUP, WIDTH) - 8, scales)


def layers(
    dequantise: Dequantise, make: Callable[[], tuple[Any, ...]], rows: int = 1, dtype: Any = np.float32
) -> Program:
    def run(x: jax.Array, weights: list[tuple[jax.Array, ...]]) -> jax.Array:
        for layer in weights:
            x = jnp.tanh(x @ dequantise(*layer))
        return x

    return run, (floats(rows, WIDTH, dtype=dtype), [make() for _ in range(LAYERS)])


def plain_layers(rows: int = 1) -> Program:
    return layers(lambda w: w, lambda: (floats(WIDTH, WIDTH, scale=0.01),), rows)


def scales(dtype: Any = np.float32) -> np.ndarray:
    return floats(GROUPS, 1, WIDTH, scale=1 / 400, dtype=dtype)


def int4() -> np.ndarray:
    return integers(-8, 8, GROUPS, GROUP, WIDTH, dtype=jnp.int4)


def transposed() -> tuple[np.ndarray, np.ndarray]:
    return integers(-8, 8, WIDTH, GROUPS, GROUP, dtype=jnp.int4), floats(WIDTH, GROUPS, 1, scale=1 / 400)


def unsigned() -> tuple[np.ndarray, ...]:
    zeros = integers(6, 10, GROUPS, 1, WIDTH, dtype=jnp.uint4)
    return integers(0, 16, GROUPS, GROUP, WIDTH, dtype=jnp.uint4), scales(), zeros


def int8() -> tuple[np.ndarray, np.ndarray]:
    return integers(-128, 128, GROUPS, GROUP, WIDTH, dtype=np.int8), scales() / 16


def packed(*shape: int, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
    return np.frombuffer(rng.bytes(WIDTH * WIDTH // 2), dtype).reshape(shape), scales()


def integer_matmul() -> Program:
    operands = tuple(integers(-128, 128, SIDE, SIDE, dtype=np.int8) for _ in range(2))
    return lambda a, b: lax.dot(a, b, preferred_element_type=jnp.int32), operands


# Each quantised program, and its counterpart in float32.
PAIRS: dict[str, tuple[Callable[[], Program], Callable[[], Program]]] = {
    "matmul_int8": (integer_matmul, lambda: (jnp.matmul, (floats(SIDE, SIDE), floats(SIDE, SIDE)))),
    "decode_int4": (lambda: layers(scaled, lambda: (int4(), scales())), plain_layers),
    "int4_transposed": (lambda: layers(lambda *layer: scaled(*layer).T, transposed), plain_layers),
    "int4_zero_points": (lambda: layers(with_zero_points, unsigned), plain_layers),
    "int4_bfloat16": (lambda: layers(scaled, lambda: (int4(), scales(jnp.bfloat16)), 1, jnp.bfloat16), plain_layers),
    "int4_in_bytes": (lambda: layers(from_bytes, lambda: packed(WIDTH, WIDTH // 2, dtype=np.uint8)), plain_layers),
    "int4_in_words": (lambda: layers(from_words, lambda: packed(WIDTH // 8, WIDTH, dtype=np.int32)), plain_layers),
    "int8_groups": (lambda: layers(scaled, int8), plain_layers),
    "int4_4_rows": (lambda: layers(scaled, lambda: (int4(), scales()), 4), lambda: plain_layers(4)),
    "int4_32_rows": (lambda: layers(scaled, lambda: (int4(), scales()), 32), lambda: plain_layers(32)),
}


def main() -> None:
    platform, *names = sys.argv[1:]
    print(f"{'':20}{'run ms':>10}{'float32':>10}{'ratio':>8}")
    for name in names or PAIRS:
        quantised, plain = (make() for make in PAIRS[name])
        calls = [compare.prepare(*program, platform)[0] for program in (quantised, plain)]
        if not compare.agree(calls[0](), compare.prepare(*quantised, "cpu")[0]()):
            sys.exit(f"{name}: the results differ from XLA's")
        rounds = [[compare.seconds_per_call(call) for call in calls] for _ in range(compare.ROUNDS)]
        ours, theirs = (statistics.median(column) for column in zip(*rounds, strict=True))
        print(f"{name:20}{ours * 1e3:10.2f}{theirs * 1e3:10.2f}{theirs / ours:8.2f}", flush=True)


if __name__ == "__main__":
    main()
