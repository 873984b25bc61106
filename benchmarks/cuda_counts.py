#!/usr/bin/env python3
"""Print the table of what one warm launch of each workload asks of CUDA, and fail if a limit is broken.

Run it on the stand-in: cargo xtask with-stand-in cargo xtask python benchmarks/cuda_counts.py
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import uuid

from compare import prepare
from kernels import workload, write_program
from workloads import WORKLOADS

ONE_KERNEL = "norm_gelu_softmax", "nbody_forces", "random_normal", "pendulum_ode"
COLUMNS = {
    "kernels": "Kernels",
    "products": "cuBLAS calls",
    "megabytes": "MB moved",
    "calls": "Driver calls",
    "waits": "Host waits",
    "allocations": "Allocations",
    "registers": "Most registers",
    "spilled": "Spilled bytes",
}
ROUNDS = 3


def broken_limits(name: str, counts: dict[str, float]) -> list[str]:
    limits = dict(waits=0, allocations=0, spilled=0) | (dict(kernels=1, products=0) if name in ONE_KERNEL else {})
    return [f"{name}: {key} is {counts[key]}, not {limit}" for key, limit in limits.items() if counts[key] != limit]


def print_table(names: list[str], folder: str) -> list[str]:
    print("| Workload |", " | ".join(COLUMNS.values()), "|\n|---|" + "--:|" * len(COLUMNS))
    broken = []
    for name in names:
        counts = json.loads(subprocess.check_output(["cuda-counts", str(write_program(name, folder))]))
        counts["megabytes"] = round(counts["bytes"] / 1e6, 1)
        print(f"| `{name}` |", " | ".join(str(counts[key]) for key in COLUMNS), "|", flush=True)
        broken += broken_limits(name, counts)
    return broken


def print_compile_times(name: str, folder: str, pjrt: str) -> None:
    """Each round is a new process with an empty cache, another with the cache that it left, and XLA:CPU."""
    command = [
        pjrt,
        "bench",
        str(write_program(name, folder)),
        "--backend",
        "cuda",
        "--random",
        "--runs",
        "1",
        "--json",
    ]
    prepare(lambda x: x * 3, (1.0,), "cpu")
    rounds = []
    for _ in range(ROUNDS):
        fresh = uuid.uuid4().hex
        environment = os.environ | dict(PJRT_CUDA_CACHE_DIR=f"{folder}/{fresh}", STAND_IN_NVRTC_SALT=fresh)
        ours = [json.loads(subprocess.check_output(command, env=environment))["compile_seconds"] for _ in range(2)]
        rounds.append([*ours, prepare(*WORKLOADS[name](1), "cpu")[1]])
    cold, warm, peer = (statistics.median(column) for column in zip(*rounds, strict=True))
    print(f"{name}: {cold:.3f} s cold and {warm:.3f} s with a warm cache; XLA:CPU {peer:.3f} s")
    print(f"ratios to XLA:CPU: {cold / peer:.2f} and {warm / peer:.3f}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", type=workload)
    parser.add_argument("--compile-time", action="store_true", help="time compiling against XLA:CPU instead")
    parser.add_argument("--pjrt", default="pjrt", help="the command whose compiling is timed")
    options, broken = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        if options.compile_time:
            for name in options.names or ["transformer_train"]:
                print_compile_times(name, folder, options.pjrt)
        else:
            broken = print_table(options.names or list(WORKLOADS), folder)
    for line in broken:
        print(line, file=sys.stderr)
    return int(bool(broken))


if __name__ == "__main__":
    sys.exit(main())
