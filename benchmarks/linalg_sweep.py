#!/usr/bin/env python3
"""Time the factorisations beside XLA:CPU for n from 2 to 2,000, and draw the ratios as docs/linalg.svg.

usage: linalg_sweep.py PLATFORM [--dtype TYPE] [--batch N] [--largest N] [--draw]
"""

import argparse
import math
from collections.abc import Callable
from typing import Any

import compare
import jax
import jax.numpy as jnp
import numpy as np
from chart import DOCS, text

SIZES = (2, 4, 8, 16, 32, 64, 128, 256, 512, 1000, 2000)
# Each gives what is unique about its factors, so that the two platforms can be compared.
ROUTINES: dict[str, Callable[[jax.Array], Any]] = {
    "cholesky": jnp.linalg.cholesky,
    "solve": lambda a: jnp.linalg.solve(a, a[..., :1] + 1),
    "qr": lambda a: [abs(part) for part in jnp.linalg.qr(a)],
    "eigh": lambda a: with_lengths(*jnp.linalg.eigh(a)),
    "svd": lambda a: with_lengths(*jnp.linalg.svd(a)[1:]),
    "eigvals": lambda a: jnp.sort(abs(jnp.linalg.eigvals(jnp.roll(a, 1, -1)))),
}
COLOURS = ("#2a78b5", "#d9662b", "#3a9a5b", "#b5402a", "#7a52a8", "#777777")
WIDTH, HEIGHT, LEFT, LEVEL, PER_DECADE, PER_DOUBLING = 720, 360, 50, 220, 190, 80


def with_lengths(values: jax.Array, vectors: jax.Array) -> tuple[jax.Array, jax.Array]:
    return values, (abs(vectors) ** 2).sum(-1)


def positive_definite(batch: int, n: int, dtype: str) -> np.ndarray:
    parts = np.random.default_rng(n).standard_normal((2, batch, n, n))
    a = parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]
    return np.asarray(a @ a.conj().mT / n + np.eye(n), dtype)


def draw(sizes: list[int], ratios: dict[str, list[float]]) -> None:
    def across(n: int) -> float:
        return LEFT + PER_DECADE * math.log10(n / SIZES[0])

    def down(ratio: float) -> int:
        return round(LEVEL - PER_DOUBLING * math.log2(ratio))

    shapes = ['<rect width="100%" height="100%" fill="white"/>', text(10, 18, "Run speed relative to XLA:CPU, by n")]
    for ratio in 0.5, 1, 2, 4:
        colour = "#444" if ratio == 1 else "#ddd"
        shapes.append(f'<path d="M{LEFT} {down(ratio)}H{across(sizes[-1]):.0f}" stroke="{colour}"/>')
        shapes.append(text(LEFT - 8, down(ratio) + 4, f"{ratio}x", "end"))
    shapes += [text(across(n), HEIGHT - 15, str(n), "middle") for n in sizes]
    for index, (name, own) in enumerate(ratios.items()):
        points = " ".join(f"{across(n):.0f},{down(ratio)}" for n, ratio in zip(sizes, own, strict=True))
        shapes.append(f'<polyline points="{points}" fill="none" stroke="{COLOURS[index]}" stroke-width="2"/>')
        shapes.append(f'<g fill="{COLOURS[index]}">{text(WIDTH - 80, 70 + 18 * index, name)}</g>')
    size = f'width="{WIDTH}" height="{HEIGHT}" font-family="sans-serif" font-size="12"'
    lines = [f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *shapes, "</svg>"]
    (DOCS / "linalg.svg").write_text("\n".join(lines) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("platform")
    parser.add_argument("--dtype", default="float64")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--largest", type=int, default=SIZES[-1])
    parser.add_argument("--draw", action="store_true")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)

    sizes = [n for n in SIZES if n <= options.largest]
    ratios: dict[str, list[float]] = {name: [] for name in ROUTINES}
    print(f"{'n':>6}", *(f"{name:>9}" for name in ROUTINES))
    for n in sizes:
        a = positive_definite(options.batch, n, options.dtype)
        # One call of the largest takes seconds.
        compare.ROUNDS = 3 if n < SIZES[-1] else 1
        for name, routine in ROUTINES.items():
            ours, theirs = compare.measure(routine, (a,), (options.platform, "cpu"))[2]
            ratios[name].append(theirs / ours)
        print(f"{n:6}", *(f"{own[-1]:9.2f}" for own in ratios.values()), flush=True)
    if options.draw:
        draw(sizes, ratios)


if __name__ == "__main__":
    main()
