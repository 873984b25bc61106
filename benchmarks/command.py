#!/usr/bin/env python3
"""Run the workloads through the `pjrt` command, check them against XLA's outputs, and time both, taking turns.

A ratio above 1 means that pjrt is ahead. Each run time is a median of single calls that wait for their results.
"""

import argparse
import json
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from compare import agree, export, prepare
from workloads import WORKLOADS, Tree

ROUNDS, ROUND_SECONDS = 3, 0.2


class Times(NamedTuple):
    """In seconds."""

    run: float
    compile_and_first_run: float


def pjrt(options: argparse.Namespace, subcommand: str, folder: pathlib.Path, *flags: str) -> str:
    files = [folder / "program.mlir", *sorted(folder.glob("in_*.npy"))]
    command = [options.pjrt, subcommand, "--backend", options.backend, *files, *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=options.timeout, check=False)
    if done.returncode:
        raise RuntimeError(f"status {done.returncode}: {done.stderr.strip()}")
    return done.stdout


def check(options: argparse.Namespace, folder: pathlib.Path) -> None:
    pjrt(options, "run", folder, "--out", str(folder / "ours"))
    ours, theirs = ([np.load(path) for path in sorted(side.glob("out_*.npy"))] for side in (folder / "ours", folder))
    if not agree(ours, theirs):
        raise ValueError("results differ from XLA's")


def seconds(call: Callable[[], Tree]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def median_seconds(call: Callable[[], Tree]) -> float:
    end, times = time.perf_counter() + ROUND_SECONDS, [seconds(call)]
    while time.perf_counter() < end:
        times.append(seconds(call))
    return statistics.median(times)


def measure(options: argparse.Namespace, name: str, folder: pathlib.Path) -> tuple[Times, Times]:
    """Our times and the peer's. The cold time of each is from its first round."""
    call, compile_seconds = prepare(*WORKLOADS[name](options.scale), options.peer)
    peer_cold = compile_seconds + seconds(call)
    reports, peer_runs = [], []
    for _ in range(ROUNDS):
        reports.append(json.loads(pjrt(options, "bench", folder, "--json", "--seconds", str(ROUND_SECONDS))))
        peer_runs.append(median_seconds(call))
    run = statistics.median(report["run_seconds"] for report in reports)
    cold = reports[0]["compile_seconds"] + reports[0]["first_run_seconds"]
    return Times(run, cold), Times(statistics.median(peer_runs), peer_cold)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--pjrt", default=pathlib.Path(__file__).parent.parent / "target/release/pjrt")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--peer", default="cpu", help="the JAX platform to time: cpu or cuda")
    parser.add_argument("--scale", type=int, default=1)
    parser.add_argument("--check-only", action="store_true", help="do not time anything")
    parser.add_argument("--timeout", type=float, default=600, help="seconds allowed for each run of pjrt")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in WORKLOADS]:
        parser.error(f"there is no workload {unknown[0]}")
    return options


def main() -> int:
    options = parse_options()
    names, right, ratios = options.names or list(WORKLOADS), 0, []
    if not options.check_only:
        prepare(lambda x: x * 3, (np.float32(1),), options.peer)[0]()  # one-off start-up is not a workload's
        print(f"{'':22}" + "".join(f"{title:>18}{'peer':>11}{'ratio':>8}" for title in ("run ms", "compile+first ms")))
    for name in names:
        with tempfile.TemporaryDirectory() as temporary:
            folder, row = pathlib.Path(temporary), "right"
            export({name: WORKLOADS[name]}, folder, options.scale)
            try:
                check(options, folder / name)
                if not options.check_only:
                    pairs = list(zip(*measure(options, name, folder / name), strict=True))
                    ratios.append([peer / ours for ours, peer in pairs])
                    row = "".join(f"{ours * 1e3:18.4f}{peer * 1e3:11.4f}{peer / ours:8.2f}" for ours, peer in pairs)
                right += 1
            except (OSError, RuntimeError, ValueError, subprocess.TimeoutExpired) as error:
                row = f"FAILS: {error}"
        print(f"{name:22}{row}", flush=True)
    print(f"{right} of {len(names)} right")
    for title, column in zip(("run", "compile+first"), zip(*ratios, strict=True), strict=False):
        print(f"{title} ratio: geometric mean {statistics.geometric_mean(column):.2f}, worst {min(column):.2f}")
    return int(right < len(names))


if __name__ == "__main__":
    sys.exit(main())
