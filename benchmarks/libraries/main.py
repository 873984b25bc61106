#!/usr/bin/env python3
"""Runs jobs of the ecosystem's libraries on XLA:CPU and on our plugin, compares the results, and prints a table.

Each side of each job has a process of its own. The exit status is 1 if a job fails or the two sides disagree.
"""

import argparse
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import environments
import numpy as np
from jobs import JOBS
from worker import Outcome

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
TIME_LIMIT_SECONDS = 600
# The variables that choose a backend. Each side sets its own.
BACKEND_VARIABLES = ("JAX_PLATFORMS", "PJRT_REPLACE_CPU", "PJRT_DEVICE", "XLA_STABLEHLO_COMPILE", "PYTHONPATH")


class Failure(Exception):
    """Why a job does not work."""


@dataclass
class Side:
    name: str
    is_ours: bool
    variables: dict[str, str]
    folder: Path

    def run(self, python: Path, job: str, directory: Path, *options: str) -> Outcome:
        inherited = {name: value for name, value in os.environ.items() if name not in BACKEND_VARIABLES}
        directory.mkdir(parents=True, exist_ok=True)
        if not JOBS[job].through_jax:
            # torch_xla's extension links to libpython, and does not look in its own environment.
            inherited["LD_LIBRARY_PATH"] = str(python.parent.parent / "lib")
        output = directory / f"{self.name}.pickle"
        command = [str(python), str(HERE / "worker.py"), job, str(output), *options]
        try:
            subprocess.run(
                command,
                env=inherited | self.variables,
                cwd=directory,
                timeout=TIME_LIMIT_SECONDS,
                capture_output=True,
                check=True,
            )
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
            print((error.stderr or b"").decode(errors="replace"), error, file=sys.stderr)
            raise Failure(f"fails on {self.name}") from None
        outcome = Outcome(**pickle.loads(output.read_bytes()))
        if set(outcome.runtimes_are_ours) != {self.is_ours}:
            raise Failure(f"did not run on {self.name} alone")
        return outcome


@dataclass
class Row:
    difference: float
    ours: Outcome
    xla: Outcome

    def first_call_ratio(self) -> float:
        return self.xla.first_call / self.ours.first_call

    def steady_ratio(self) -> float:
        return self.xla.steady / self.ours.steady


def difference(seen: list[np.ndarray], expected: list[np.ndarray], tolerance: float) -> float:
    """The largest difference of any element, as a share of the largest magnitude in its array."""
    if not expected or [(a.shape, a.dtype) for a in seen] != [(a.shape, a.dtype) for a in expected]:
        raise Failure("the results have other shapes or types")
    largest = 0.0
    for index, (a, b) in enumerate(zip(seen, expected, strict=True)):
        if b.dtype.kind in "biu":
            if not np.array_equal(a, b):
                raise Failure(f"the integers of result {index} differ")
            continue
        a = a.astype(np.complex128)
        b = b.astype(np.complex128)
        if not (np.isfinite(a).all() and np.isfinite(b).all()):
            raise Failure(f"result {index} is not finite")
        share = np.abs(a - b).max() / (np.abs(b).max() or 1)
        if share > tolerance:
            raise Failure(f"result {index} differs by {share:.1e}, over {tolerance:.0e}")
        largest = max(largest, share)
    return largest


def compare(name: str, python: Path, ours: Side, xla: Side, seconds: float) -> Row:
    job = JOBS[name]
    expected = xla.run(python, name, xla.folder / name, f"--seconds={seconds}")
    seen = ours.run(python, name, ours.folder / name, f"--seconds={seconds}")
    if job.read_back:
        for reader, writer in (ours, xla), (xla, ours):
            crossed = reader.run(python, name, writer.folder / name, "--read-back")
            difference(crossed.results, expected.results, job.tolerance)
    return Row(difference(seen.results, expected.results, job.tolerance), seen, expected)


def duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_summary(rows: dict[str, Row], count: int) -> None:
    print(f"\n{len(rows)} of {count} jobs work.")
    if not rows:
        return
    for title, ratio in ("First call", Row.first_call_ratio), ("Steady", Row.steady_ratio):
        ratios = {name: ratio(row) for name, row in rows.items()}
        worst = min(ratios, key=ratios.__getitem__)
        mean = statistics.geometric_mean(ratios.values())
        median = statistics.median(ratios.values())
        print(f"{title}: geometric mean {mean:.2f}, median {median:.2f}, worst {ratios[worst]:.2f} (`{worst}`).")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"all by default: {', '.join(JOBS)}")
    parser.add_argument("--library", type=Path, default=ROOT / "target/release/libpjrt_plugin.so", help="our plugin")
    parser.add_argument("--environments", type=Path, default=ROOT / "target/libraries", help="where to install")
    parser.add_argument("--seconds", type=float, default=1, help="how long to repeat each job")
    arguments = parser.parse_args()
    for name in arguments.jobs:
        if name not in JOBS:
            parser.error(f"there is no job `{name}`; the jobs are {', '.join(JOBS)}")
    if not arguments.library.is_file():
        parser.error(f"{arguments.library} does not exist; build it with `cargo build --release -p pjrt-plugin`")
    if not arguments.seconds > 0:
        parser.error("--seconds must be positive")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    names = arguments.jobs or list(JOBS)
    needed = {JOBS[name].environment for name in names}
    pythons = {name: environments.interpreter(arguments.environments.resolve(), name) for name in sorted(needed)}
    library = str(arguments.library.resolve())
    for_jax = {"PJRT_REPLACE_CPU": "1", "PJRT_PLUGIN_LIBRARY": library, "PYTHONPATH": str(ROOT / "pjrt-plugin/python")}
    for_torch_xla = {"PJRT_DEVICE": "LIBRARY", "PJRT_LIBRARY_PATH": library, "XLA_STABLEHLO_COMPILE": "1"}

    print_row("Job", "What it does", "Works", "Difference", "First call", "Ratio", "Steady", "Ratio")
    print("|---|---|---|--:|--:|--:|--:|--:|")
    rows = {}
    with tempfile.TemporaryDirectory() as scratch:
        ours = Side("pjrt-rust", True, for_jax | for_torch_xla, Path(scratch, "ours"))
        xla = Side("XLA", False, {"JAX_PLATFORMS": "cpu", "PJRT_DEVICE": "CPU"}, Path(scratch, "xla"))
        for name in names:
            heading = f"`{name}`", JOBS[name].prepare.__doc__ or ""
            try:
                row = rows[name] = compare(name, pythons[JOBS[name].environment], ours, xla, arguments.seconds)
            except Failure as failure:
                print_row(*heading, f"**no**: {failure}", *[""] * 5)
                continue
            first_call = duration(row.ours.first_call), f"{row.first_call_ratio():.2f}"
            steady = duration(row.ours.steady), f"{row.steady_ratio():.2f}"
            print_row(*heading, "yes", f"{row.difference:.0e}" if row.difference else "0", *first_call, *steady)
    print_summary(rows, len(names))
    return 0 if len(rows) == len(names) else 1


if __name__ == "__main__":
    sys.exit(main())
