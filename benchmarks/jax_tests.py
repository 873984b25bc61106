#!/usr/bin/env python3
"""Run JAX's own tests on a platform, and count the passes among the cases that pass on XLA:CPU.

usage: jax_tests.py PLATFORM JAX_CHECKOUT RESULTS_FOLDER [--files NAME...] [--again] [--whole-peer] [--report]

PLATFORM is `cpu` for our backend in XLA's place, or `rust_cpu` or `rust_cuda`. Needs pytest, absl-py and the jax that
goes with the checkout's tests. Each outcome is appended to RESULTS_FOLDER as it comes, so a run goes on where the last
one stopped, and an abort or a hang costs one case. XLA:CPU runs only the cases that did not pass, unless --whole-peer
is given. This file is also the pytest plugin that does the recording.
"""

import argparse
import collections
import faulthandler
import json
import os
import pathlib
import subprocess
import sys
from typing import NamedTuple

import pytest

# These start several processes, look for a cluster or a TPU, or build JAX's documentation and wheels.
LEFT_OUT = (
    "distributed_initialize_test",
    "distributed_test",
    "documentation_coverage_test",
    "hardware_utils_test",
    "local_wheel_smoke_test",
    "multiprocess_gpu_test",
)
SECONDS_PER_CASE = 300
PEER = "xla"


class Outcome(NamedTuple):
    kind: str
    reason: str


def read(log: pathlib.Path) -> dict[str, Outcome]:
    """The last outcome of each case."""
    rows = map(json.loads, log.read_text().splitlines() if log.exists() else [])
    return {case: Outcome(kind, reason) for case, kind, reason in rows}


def record(case: str, kind: str, reason: str = "") -> None:
    with open(os.environ["JAX_TESTS_LOG"], "a") as log:
        print(json.dumps([case, kind, reason]), file=log)


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    excluded = set(json.loads(pathlib.Path(os.environ["JAX_TESTS_EXCLUDED"]).read_text()))
    items[:] = [item for item in items if item.nodeid not in excluded]


def pytest_runtest_logstart(nodeid: str) -> None:
    # This stands if the process does not live to record anything else.
    record(nodeid, "aborted")
    faulthandler.dump_traceback_later(SECONDS_PER_CASE, exit=True, file=sys.__stderr__ or 2)


REPORTED: dict[str, Outcome] = {}


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    """A case reports once for each phase and each subtest. Any failure decides; a skipped subtest does not."""
    if report.failed:
        errors = [line[1:].strip() for line in report.longreprtext.splitlines() if line.startswith("E ")]
        REPORTED[report.nodeid] = Outcome("failed", " ".join(errors)[:600])
    elif report.skipped and not hasattr(report, "context"):
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "expected to fail"
        REPORTED.setdefault(report.nodeid, Outcome("skipped", reason))


def pytest_runtest_logfinish(nodeid: str) -> None:
    faulthandler.cancel_dump_traceback_later()
    record(nodeid, *REPORTED.pop(nodeid, Outcome("passed", "")))


def run(platform: str, checkout: pathlib.Path, name: str, log: pathlib.Path, excluded: set[str]) -> bool:
    """Runs the cases of one file, but for `excluded`, in as many processes as aborts make necessary.

    Tells whether it got to the end of the file.
    """
    exclusions = log.with_suffix(".excluded")
    paths = [str(pathlib.Path(__file__).resolve().parent), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    environment = {
        "JAX_NUM_GENERATED_CASES": "1",
        **os.environ,
        "JAX_PLATFORMS": "cpu" if platform in ("cpu", PEER) else f"{platform},cpu",
        "PJRT_REPLACE_CPU": "1" if platform == "cpu" else "0",
        "JAX_TESTS_LOG": str(log),
        "JAX_TESTS_EXCLUDED": str(exclusions),
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
    }
    # With -P the checkout's own jax/ folder does not hide the installed package.
    command = [sys.executable, "-P", "-m", "pytest", "-p", "jax_tests", "--import-mode=importlib", "-qq", "--tb=short"]
    command += ["--assert=plain", "-p", "no:cacheprovider", f"tests/{name}.py"]
    while True:
        start = len(log.read_text().splitlines()) if log.exists() else 0
        exclusions.write_text(json.dumps(sorted(excluded)))
        with log.with_suffix(".txt").open("a") as output:
            status = subprocess.call(
                command, cwd=checkout, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        rows = [json.loads(line) for line in (log.read_text().splitlines() if log.exists() else [])[start:]]
        if not rows or rows[-1][1] != "aborted":
            break
        excluded = excluded | {case for case, _, _ in rows}
    if status in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED):
        return True
    print(f"pytest ended with status {status} outside any case; see {log.with_suffix('.txt')}", flush=True)
    return False


class File:
    """One of JAX's test files, and what the results folder holds about it."""

    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.name = name
        self.options = options
        self.log = options.results / f"{name}.{options.platform}.jsonl"
        self.peer_log = options.results / f"{name}.{PEER}.jsonl"
        # It exists once every case of the file has an outcome.
        self.finished = self.log.with_suffix(".finished")

    def failures(self) -> dict[str, Outcome]:
        """The cases that abort, and those that fail although they pass on XLA:CPU."""
        peer = read(self.peer_log)
        found = {}
        for case, outcome in read(self.log).items():
            passes_on_peer = case in peer and peer[case].kind == "passed"
            if outcome.kind == "aborted" or (outcome.kind == "failed" and passes_on_peer):
                found[case] = outcome
        return found

    def run(self) -> None:
        options = self.options
        repeated = set(self.failures()) if options.again else set()
        if repeated or not self.finished.exists():
            if run(options.platform, options.checkout, self.name, self.log, set(read(self.log)) - repeated):
                self.finished.touch()
        ours = read(self.log)
        excluded = set(read(self.peer_log))
        if not options.whole_peer:
            excluded |= {case for case, outcome in ours.items() if outcome.kind == "passed"}
        if set(ours) - excluded:
            run(PEER, options.checkout, self.name, self.peer_log, excluded)

    def count(self) -> collections.Counter[str]:
        peer = read(self.peer_log)
        counts = collections.Counter[str]()
        for case, outcome in read(self.log).items():
            # A case that XLA:CPU did not run is one that we passed.
            is_counted = peer.get(case, outcome).kind == "passed"
            counts[outcome.kind if is_counted else "not on XLA"] += 1
        return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("platform", choices=["cpu", "rust_cpu", "rust_cuda"])
    parser.add_argument("checkout", type=pathlib.Path)
    parser.add_argument("results", type=lambda path: pathlib.Path(path).resolve())
    parser.add_argument("--files", nargs="+", help="the default is every top-level test file that applies")
    parser.add_argument("--again", action="store_true", help="run the cases that failed or aborted again")
    parser.add_argument("--whole-peer", action="store_true", help="run every case on XLA:CPU")
    parser.add_argument("--report", action="store_true", help="run nothing, and print the results so far")
    options = parser.parse_args()
    options.results.mkdir(parents=True, exist_ok=True)
    found = sorted(path.stem for path in options.checkout.glob("tests/*_test.py") if path.stem not in LEFT_OUT)
    files = [File(name, options) for name in options.files or found]
    for file in files:
        if not options.report:
            file.run()
        for case, outcome in file.failures().items():
            print(f"{outcome.kind}: {case}: {outcome.reason[:200]}", flush=True)

    counts = {file.name: file.count() for file in files}
    total = sum(counts.values(), collections.Counter[str]())
    columns = ("passed", "failed", "aborted", "skipped", "not on XLA")
    print(f"{'':44}", *(f"{column:>10}" for column in columns))
    for name, row in (*counts.items(), ("all", total)):
        print(f"{name:44}", *(f"{row[column]:10}" for column in columns))
    if on_peer := total.total() - total["not on XLA"]:
        print(f"{total['passed'] / on_peer:.2%} of the cases that pass on XLA:CPU")
    if unfinished := [file.name for file in files if not file.finished.exists()]:
        sys.exit(f"not finished: {' '.join(unfinished)}")


if __name__ == "__main__":
    main()
