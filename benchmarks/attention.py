#!/usr/bin/env python3
"""Attention of several shapes, forward and backward, beside a peer. It takes the arguments of compare.py."""

import functools

import compare
import jax
import jax.numpy as jnp
import numpy as np
from workloads import Workload

# Batch, length, heads and the width of a head.
SHAPES = [(1, 128, 12, 64), (4, 64, 16, 64), (64, 64, 8, 32), (1, 197, 12, 64), (8, 197, 12, 64), (1, 512, 8, 64)]
SHAPES += [(4, 512, 8, 128), (1, 2048, 8, 64), (1, 4096, 2, 64)]


def workload(shape: tuple[int, ...], is_causal: bool, is_backward: bool, scale: int) -> Workload:
    def forward(*inputs: jax.Array) -> jax.Array:
        return jax.nn.dot_product_attention(*inputs, is_causal=is_causal)

    rng = np.random.default_rng(0)
    inputs = tuple(rng.standard_normal((scale * shape[0], *shape[1:]), np.float32) for _ in range(3))
    return jax.grad(lambda *xs: jnp.square(forward(*xs)).sum(), (0, 1, 2)) if is_backward else forward, inputs


WORKLOADS: compare.Workloads = {
    "x".join(map(str, shape)) + "_causal" * is_causal + "_grad" * is_backward: functools.partial(
        workload, shape, is_causal, is_backward
    )
    for shape in SHAPES
    for is_causal in (False, True)
    for is_backward in (False, True)
}

if __name__ == "__main__":
    compare.main(WORKLOADS)
