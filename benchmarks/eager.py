#!/usr/bin/env python3
"""Time 200 different un-jitted jax.numpy calls in a fresh process, on a platform and on XLA:CPU, taking turns.

Each call compiles at least one program. Starting Python and importing JAX are timed apart.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time

ROUNDS = 3
UNARY = """abs negative sign floor ceil rint trunc sqrt cbrt square reciprocal exp exp2 expm1 log log2 log10 log1p sin
    cos tan sinh cosh tanh arcsin arccos arctan arcsinh isnan isfinite sum prod mean std var max min argmax argmin any
    all cumsum cumprod sort argsort median ptp flip ravel transpose tril triu diff trace diagonal rot90 count_nonzero
    nan_to_num nansum nanmax sinc deg2rad round signbit zeros_like"""
BINARY = """add subtract multiply divide floor_divide mod power maximum minimum fmax arctan2 hypot logaddexp copysign
    heaviside nextafter equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor
    isclose allclose array_equal inner vdot outer kron tensordot append isin"""


def calls() -> None:
    import jax.numpy as jnp
    import numpy as np

    start = time.perf_counter()
    for shape in (12, 7), (5, 33):
        x, y = (jnp.asarray(side) for side in np.random.default_rng(0).uniform(0.1, 0.9, (2, *shape)))
        for names, operands in (UNARY, (x,)), (BINARY, (x, y)):
            for name in names.split():
                getattr(jnp, name)(*operands).block_until_ready()
    print(time.perf_counter() - start)


def measure(platform: str) -> tuple[float, float]:
    """The seconds of the calls, and of the whole process."""
    environment = os.environ | {"JAX_PLATFORMS": platform if platform == "cpu" else f"{platform},cpu"}
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, __file__, platform, "--child"], env=environment)
    return float(output), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("platform")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return calls()
    rounds = [[measure(platform) for platform in (options.platform, "cpu")] for _ in range(ROUNDS)]
    for part, label in enumerate((f"{2 * len((UNARY + ' ' + BINARY).split())} calls", "whole process")):
        ours, theirs = (statistics.median(turn[side][part] for turn in rounds) for side in (0, 1))
        print(f"{label:14}{ours:7.2f} s, peer {theirs:.2f} s, ratio {theirs / ours:.2f}")


if __name__ == "__main__":
    main()
