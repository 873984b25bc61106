#!/usr/bin/env python3
"""Compare the decoding rate of the `gpt2` example with the one that this machine's memory bandwidth allows.

Each token reads all weights once, apart from the table of positions. The bandwidth is that of the quickest of three
ways to read as many bytes on all cores, measured just before and just after each run of the example.
"""

import argparse
import os
import re
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

WIDTH, LAYERS, VOCABULARY = 768, 12, 50257
ROWS = VOCABULARY + LAYERS * (12 * WIDTH + 13)
ROUNDS, READS = 5, 7


def allowed_rate(weights: np.ndarray, threads: ThreadPoolExecutor, cores: int) -> float:
    """Readings of all weights per second."""
    parts, row = np.array_split(weights.view(np.uint32).ravel(), cores), np.ones(WIDTH, np.float32)
    ways = (
        lambda: list(threads.map(np.max, parts)),
        lambda: list(threads.map(np.bitwise_or.reduce, parts)),
        lambda: weights @ row,
    )
    medians = []
    for read in ways:
        seconds = []
        for _ in range(READS):
            start = time.perf_counter()
            read()
            seconds.append(time.perf_counter() - start)
        medians.append(statistics.median(seconds))
    return 1 / min(medians)


def decoding_rate(example: str) -> float:
    report = subprocess.run([example, "--json"], capture_output=True, text=True, check=True).stderr
    return float(re.findall(r"([\d.]+) tokens per second", report)[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("example", nargs="?", default="target/release/examples/gpt2", help="the built example")
    example, cores = parser.parse_args().example, len(os.sched_getaffinity(0))
    weights, shares = np.ones((ROWS, WIDTH), np.float32), []
    with ThreadPoolExecutor(cores) as threads:
        after = allowed_rate(weights, threads, cores)
        for _ in range(ROUNDS):
            # BLAS's threads spin for a while after their work.
            time.sleep(0.3)
            before, rate, after = after, decoding_rate(example), allowed_rate(weights, threads, cores)
            allowed = (before + after) / 2
            shares.append(rate / allowed)
            print(f"{rate:.1f} tokens per second; {allowed * weights.nbytes / 1e9:.1f} GB/s allow {allowed:.1f}")
    print(f"median ratio {statistics.median(shares):.2f}")


if __name__ == "__main__":
    main()
