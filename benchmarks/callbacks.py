#!/usr/bin/env python3
"""Time `io_callback`, and a callback that is never taken, on a platform and on XLA:CPU. Above 1, it is ahead."""

import argparse
import functools
import statistics
from collections.abc import Callable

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


def checked(x: jax.Array) -> jax.Array:
    """Has a callback for an error that never comes, as Equinox's `error_if` does."""
    result: jax.Array = jax.lax.cond(x[0] < 0, lambda: jax.pure_callback(np.negative, x, x), lambda: x + 1)
    return result


def solved(x: jax.Array) -> jax.Array:
    """A loop whose length depends on the data, as a small solver's does."""
    result: jax.Array = jax.lax.while_loop(lambda x: x[1] > 0.01, lambda x: x / 2, x)
    return result


UNTAKEN = {"not taken": checked, "while": solved, "while, not taken": lambda x: checked(solved(x))}


def measure_untaken(name: str, platforms: list[str]) -> list[float]:
    """The median seconds per call, through `jit`: a compiled function with callbacks has no fast dispatch."""

    def call(function: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
        return function(x).block_until_ready()

    arrays = [jax.device_put(np.arange(8, dtype=np.float32), jax.devices(platform)[0]) for platform in platforms]
    calls = [functools.partial(call, jax.jit(UNTAKEN[name]), x) for x in arrays]
    if not agree(*(call() for call in calls)):
        raise SystemExit(f"{name}: wrong result")
    rounds = [[seconds_per_call(call) for call in calls] for _ in range(2 * ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("platform", nargs="?", help="without one, print XLA's seconds per launch and in a loop")
    platform = parser.parse_args().platform
    if platform is None:
        return print(*measure("one per launch", ["cpu"]), *measure("in a loop", ["cpu"]))
    for name in [*CASES, *UNTAKEN]:
        ours, theirs = (measure if name in CASES else measure_untaken)(name, [platform, "cpu"])
        print(f"{name:17}{ours * 1e6:8.1f} us, peer {theirs * 1e6:8.1f} us, ratio {theirs / ours:.2f}")


if __name__ == "__main__":
    main()
