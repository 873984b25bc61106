#!/usr/bin/env python3
"""Time what matters most on a GPU beside a peer platform: bf16 products, a bf16 transformer, and copies;
or else a group of the layers of real models.

A ratio above 1 means that rust_cuda is ahead.
"""

import argparse
import sys

import jax
import jax.numpy as jnp
import numpy as np
from compare import Workloads, compare, prepare, seconds_per_call
from jax.sharding import SingleDeviceSharding
from layers import LAYERS
from workloads import Workload, normal, transformer, transformer_weights

PLATFORM = "rust_cuda"
GROUPS = "convolution", "attention", "decode", "other"
# A prime, so that repeating so many random numbers makes no two rows alike.
PERIOD = 1_000_003


def workloads(side: int) -> Workloads:
    rng = np.random.default_rng(0)
    weights = jax.tree.map(
        lambda w: w.astype(jnp.bfloat16), transformer_weights(rng, 1 + side // 1024, side // 8, side)
    )
    tokens = rng.integers(0, side, (8, side // 16), np.int32)
    square = normal(rng, side, side)
    return {
        "bf16_transformer": lambda _: (lambda w, t: transformer(w, t)[0], (weights, tokens)),
        "bf16_matmul": lambda _: (jnp.matmul, (square.astype(jnp.bfloat16),) * 2),
        "elementwise": lambda _: (lambda x: x * 2 + 1, (square,)),
    }


def filled(shape: jax.ShapeDtypeStruct, rng: np.random.Generator) -> np.ndarray:
    """Integers fit 4 bits, unless they are indices. Floats are small enough for long sums to stay moderate."""
    numbers: np.ndarray
    if shape.dtype == np.int32:
        numbers = rng.integers(0, 2000, PERIOD)
    elif jnp.issubdtype(shape.dtype, jnp.integer):
        numbers = rng.integers(-8, 8, PERIOD)
    else:
        numbers = rng.normal(0, 0.01, PERIOD)
    return np.resize(numbers.astype(shape.dtype), shape.shape)


def layers(group: str, is_small: bool) -> Workloads:
    """XLA keeps the memory that it has used, so each group is for a process of its own."""

    def workload(name: str) -> Workload:
        function, shapes = LAYERS[name](8 if is_small else 1)
        rng = np.random.default_rng(0)
        return function, tuple(filled(shape, rng) for shape in shapes)

    names = [name for name in LAYERS if next((known for known in GROUPS if known in name), "other") == group]
    return {name: lambda _, name=name: workload(name) for name in (names[:1] if is_small else names)}


def bandwidths(platform: str, array: np.ndarray) -> dict[str, float]:
    """In GB/s. Work on the device counts the bytes that it reads and those that it writes."""
    device = jax.devices(platform)[0]
    resident = jax.device_put(array, device)
    own, pinned = (SingleDeviceSharding(device, memory_kind=kind) for kind in ("device", "pinned_host"))
    staged = jax.device_put(array, pinned)
    scale, _ = prepare(lambda x: x * 2, (array,), platform)
    calls = {
        "upload": (1, lambda: jax.device_put(array, device).block_until_ready()),
        "pinned upload": (1, lambda: jax.device_put(staged, own).block_until_ready()),
        # JAX keeps an array's host copy, so each download needs a new array.
        "download": (1, lambda: np.asarray(scale())),
        "device copy": (2, lambda: jax.device_put(resident, device, may_alias=False).block_until_ready()),
        "elementwise": (2, scale),
    }
    for _, call in calls.values():
        call()
    return {name: moves * array.nbytes / seconds_per_call(call) / 1e9 for name, (moves, call) in calls.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", default="cuda")
    parser.add_argument("--small", action="store_true", help="tiny sizes, to try the script without a GPU")
    parser.add_argument("--layers", choices=GROUPS, help="time these layers, at the default precision")
    options = parser.parse_args()
    if options.layers:
        jax.config.update("jax_default_matmul_precision", None)
        return int(not compare(layers(options.layers, options.small), PLATFORM, options.peer, 1))
    side = 512 if options.small else 8192
    is_right = compare(workloads(side), PLATFORM, options.peer, 1)
    ours, theirs = (bandwidths(platform, np.ones((side, side), np.float32)) for platform in (PLATFORM, options.peer))
    print(f"{'':22}{'GB/s':>10}{'peer':>10}{'ratio':>7}")
    for name in ours:
        print(f"{name:22}{ours[name]:10.1f}{theirs[name]:10.1f}{ours[name] / theirs[name]:7.2f}")
    return int(not is_right)


if __name__ == "__main__":
    sys.exit(main())
