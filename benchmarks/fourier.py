#!/usr/bin/env python3
"""Fourier transforms of even, odd, prime and long lengths, beside XLA:CPU, taking turns.

  fourier.py PLATFORM [KIND...]

A ratio above 1 means that the platform is ahead. Each result is first checked against XLA's.
"""

import sys
from functools import partial

import compare
import jax
import jax.numpy as jnp
import numpy as np

# The lines and their length.
SHAPES = [
    *[(4096, 15), (512, 243), (512, 255), (256, 1001), (256, 1024), (64, 3375), (32, 16384)],
    *[(1024, 97), (512, 254), (256, 257), (128, 1009), (128, 2018), (16, 10007)],
    *[(3, 1000), (4, 4095), (1, 4096), (1, 59049), (1, 65537), (1, 100_000), (2, 1 << 18), (1, 1 << 20)],
]
KINDS = ["fft", "rfft", "irfft"]
REPEATS = 3


def ratio(platform: str, kind: str, shape: tuple[int, int], dtype: type) -> float:
    lines, length = shape
    signal: np.ndarray = np.random.default_rng(0).standard_normal((lines, 2 * length)).astype(dtype)
    pairs = signal.view(np.result_type(dtype, np.complex64))
    argument = {"fft": pairs, "rfft": signal[:, :length], "irfft": pairs[:, : length // 2 + 1]}[kind]
    function = partial(getattr(jnp.fft, kind), n=length)
    calls = [compare.prepare(function, (argument,), name)[0] for name in (platform, "cpu")]
    if not compare.agree(calls[0](), calls[1]()):
        sys.exit(f"{kind} of {shape}: the results differ from XLA's")
    ours, theirs = np.min([[compare.seconds_per_call(call) for call in calls] for _ in range(REPEATS)], axis=0)
    return float(theirs / ours)


def main() -> None:
    platform, *kinds = sys.argv[1:]
    jax.config.update("jax_enable_x64", True)
    columns = [(kind, dtype) for dtype in (np.float32, np.float64) for kind in kinds or KINDS]
    print(f"{'':16}" + "".join(f"{f'{kind} f{np.finfo(dtype).bits}':>11}" for kind, dtype in columns))
    for shape in SHAPES:
        ratios = [ratio(platform, kind, shape, dtype) for kind, dtype in columns]
        print(f"{shape!s:16}" + "".join(f"{one:11.2f}" for one in ratios), flush=True)


if __name__ == "__main__":
    main()
