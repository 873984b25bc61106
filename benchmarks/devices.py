#!/usr/bin/env python3
"""Time programs over four devices on rust_cpu and on XLA:CPU, in one process and taking turns.

Each result is checked against XLA's first.
"""

import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

DEVICES = 4
ROUNDS = 15


def workloads(mesh: Mesh) -> dict[str, tuple[Callable[..., Any], tuple[Any, ...]]]:
    generator = np.random.default_rng(0)

    def array(*shape: int, spec: P) -> jax.Array:
        values = generator.normal(size=shape).astype(np.float32) / np.float32(shape[-1] ** 0.5)
        return jax.device_put(values, NamedSharding(mesh, spec))

    def mapped(body: Callable[..., Any], *specs: P) -> Callable[..., Any]:
        return jax.shard_map(body, mesh=mesh, in_specs=specs[:-1], out_specs=specs[-1])

    def loss(weights: list[jax.Array], x: jax.Array) -> jax.Array:
        for weight in weights:
            x = jnp.tanh(x @ weight)
        return jnp.mean(x**2)

    def step(weights: list[jax.Array], x: jax.Array, mean: Callable[[jax.Array], jax.Array] = lambda x: x) -> Any:
        gradients = jax.grad(lambda weights: mean(loss(weights, x)))(weights)
        return [weight - gradient for weight, gradient in zip(weights, gradients, strict=True)]

    def ring(x: jax.Array) -> jax.Array:
        pairs = [(i, (i + 1) % DEVICES) for i in range(DEVICES)]
        return lax.fori_loop(0, 100, lambda _, x: lax.ppermute(x, "i", pairs) + 1, x)

    whole, split = P(), P("i")
    model, batch = [array(512, 512, spec=whole) for _ in range(4)], array(512, 512, spec=split)
    mapped_step = mapped(lambda weights, x: step(weights, x, lambda x: lax.pmean(x, "i")), whole, split, whole)
    total = mapped(lambda x: lax.psum(x, "i"), split, whole)
    return {
        "training step, shard_map": (mapped_step, (model, batch)),
        "training step, jit": (step, (model, batch)),
        "training step, jit, sharded weights": (step, ([array(512, 512, spec=split) for _ in range(4)], batch)),
        "psum of 16 bytes": (total, (array(DEVICES, 4, spec=split),)),
        "psum of 4 MiB": (total, (array(DEVICES * 1024, 1024, spec=split),)),
        "100 ppermutes in a loop": (mapped(ring, split, split), (array(DEVICES, 256, spec=split),)),
        "tiny element-wise op": (jnp.tanh, (array(DEVICES, 4, spec=split),)),
    }


def seconds(function: Callable[..., Any], arguments: tuple[Any, ...]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(function(*arguments))
    return time.perf_counter() - start


def main() -> None:
    os.environ["PJRT_CPU_DEVICES"] = str(DEVICES)
    jax.config.update("jax_num_cpu_devices", DEVICES)
    ours, theirs = (workloads(Mesh(np.array(jax.devices(platform)), "i")) for platform in ("rust_cpu", "cpu"))
    print(f"{'':38}{'run, ms':>9}{'XLA':>9}{'ratio':>7}")
    for name in ours:
        sides = [(jax.jit(function), arguments) for function, arguments in (ours[name], theirs[name])]
        results = [jax.tree.leaves(function(*arguments)) for function, arguments in sides]
        for seen, expected in zip(*results, strict=True):
            np.testing.assert_allclose(seen, expected, rtol=1e-4, atol=1e-5)
        rounds = [[min(seconds(*side) for _ in range(3)) for side in sides] for _ in range(ROUNDS)]
        own, peer = (statistics.median(times) * 1e3 for times in zip(*rounds, strict=True))
        print(f"{name:38}{own:9.3f}{peer:9.3f}{peer / own:7.2f}")


if __name__ == "__main__":
    main()
