#!/usr/bin/env python3
"""Time `io_callback` on a platform and on XLA:CPU, taking turns. Above 1, the platform is ahead."""

import argparse
import statistics

import jax
import numpy as np
from compare import ROUNDS, agree, prepare, seconds_per_call
from jax.experimental import io_callback

TRIPS = 200


def echo(x: jax.Array, ordered: bool = False) -> jax.Array:
    result: jax.Array = io_callback(lambda x: x, jax.ShapeDtypeStruct(x.shape, x.dtype), x + 1, ordered=ordered)
    return result


def in_a_loop(x: jax.Array) -> jax.Array:
    return jax.lax.scan(lambda x, _: (echo(x), None), x, length=TRIPS)[0]


# Each has its function, the floats that go each way, and the callbacks in one call.
CASES = {
    "one per launch": (echo, 8, 1),
    "ordered": (lambda x: echo(x, ordered=True), 8, 1),
    "in a loop": (in_a_loop, 8, TRIPS),
    "1 MiB each way": (echo, 1 << 18, 1),
}


def measure(name: str, platforms: list[str]) -> list[float]:
    """The median seconds per callback on each platform."""
    function, size, callbacks = CASES[name]
    calls = [prepare(function, (np.arange(size, dtype=np.float32),), platform)[0] for platform in platforms]
    if not all(agree(call(), np.arange(size, dtype=np.float32) + callbacks) for call in calls):
        raise SystemExit(f"{name}: wrong result")
    rounds = [[seconds_per_call(call) for call in calls] for _ in range(2 * ROUNDS)]
    return [statistics.median(times) / callbacks for times in zip(*rounds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("platform", nargs="?", help="without one, print XLA's seconds per launch and in a loop")
    platform = parser.parse_args().platform
    if platform is None:
        return print(*measure("one per launch", ["cpu"]), *measure("in a loop", ["cpu"]))
    for name in CASES:
        ours, theirs = measure(name, [platform, "cpu"])
        print(f"{name:16}{ours * 1e6:8.1f} us, peer {theirs * 1e6:8.1f} us, ratio {theirs / ours:.2f}")


if __name__ == "__main__":
    main()
