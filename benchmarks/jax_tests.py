#!/usr/bin/env python3
"""Run JAX's own tests on a platform, and count the passes among the cases that pass on XLA:CPU.

usage: jax_tests.py PLATFORM JAX_CHECKOUT RESULTS_FOLDER [--files NAME...] [--again] [--whole-peer]

Needs pytest, absl-py and the jax that goes with the checkout's tests. Each outcome is appended to RESULTS_FOLDER as it
comes, so a run goes on where the last one stopped, and an abort or a hang costs one case. XLA:CPU runs only the cases
that did not pass, unless --whole-peer is given. This file is also the pytest plugin that does the recording.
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

FILES = (
    "lax_test",
    "lax_numpy_test",
    "lax_numpy_indexing_test",
    "lax_numpy_reducers_test",
    "lax_control_flow_test",
    "random_test",
    "nn_test",
    "api_test",
)
SECONDS_PER_CASE = 600
PEER = "cpu"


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


def run(platform: str, checkout: pathlib.Path, name: str, log: pathlib.Path, excluded: set[str]) -> None:
    """Runs the cases of one file, but for `excluded`, in as many processes as aborts make necessary."""
    exclusions = log.with_suffix(".excluded")
    paths = [str(pathlib.Path(__file__).resolve().parent), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    environment = {
        "JAX_NUM_GENERATED_CASES": "1",
        **os.environ,
        "JAX_PLATFORMS": platform if platform == PEER else f"{platform},{PEER}",
        "JAX_TESTS_LOG": str(log),
        "JAX_TESTS_EXCLUDED": str(exclusions),
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
    }
    # With -P the checkout's own jax/ folder does not hide the installed package.
    command = [sys.executable, "-P", "-m", "pytest", "-p", "jax_tests", "--import-mode=importlib", "-qq", "--tb=short"]
    while True:
        start = len(log.read_text().splitlines()) if log.exists() else 0
        exclusions.write_text(json.dumps(sorted(excluded)))
        with log.with_suffix(".txt").open("a") as output:
            status = subprocess.call(
                [*command, f"tests/{name}.py"], cwd=checkout, env=environment, stdout=output, stderr=output
            )
        rows = [json.loads(line) for line in (log.read_text().splitlines() if log.exists() else [])[start:]]
        if rows and rows[-1][1] == "aborted":
            excluded = excluded | {case for case, _, _ in rows}
        elif status in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED):
            return
        else:
            sys.exit(f"pytest ended with status {status} outside any case; see {log.with_suffix('.txt')}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("platform")
    parser.add_argument("checkout", type=pathlib.Path)
    parser.add_argument("results", type=lambda path: pathlib.Path(path).resolve())
    parser.add_argument("--files", nargs="+", default=FILES)
    parser.add_argument("--again", action="store_true", help="run the cases that failed or aborted again")
    parser.add_argument("--whole-peer", action="store_true", help="run every case on XLA:CPU")
    options = parser.parse_args()
    options.results.mkdir(parents=True, exist_ok=True)
    counts: dict[str, collections.Counter[str]] = {}
    for name in options.files:
        log, peer_log = (options.results / f"{name}.{platform}.jsonl" for platform in (options.platform, PEER))
        final = ("passed", "skipped") if options.again else ("passed", "skipped", "failed", "aborted")
        run(options.platform, options.checkout, name, log, {c for c, o in read(log).items() if o.kind in final})
        ours = read(log)
        passed = {case for case, outcome in ours.items() if outcome.kind == "passed"}
        run(PEER, options.checkout, name, peer_log, set(read(peer_log)) | (set() if options.whole_peer else passed))
        peer = read(peer_log)
        counts[name] = collections.Counter()
        for case, outcome in ours.items():
            # A case that XLA:CPU did not run is one that we passed.
            counted = peer[case].kind == "passed" if case in peer else outcome.kind == "passed"
            counts[name][outcome.kind if counted else "not on XLA"] += 1
            if outcome.kind == "aborted" or (counted and outcome.kind == "failed"):
                print(f"{outcome.kind}: {case}: {outcome.reason[:200]}", flush=True)
    total = sum(counts.values(), collections.Counter[str]())
    columns = ("passed", "failed", "aborted", "skipped", "not on XLA")
    print(f"{'':26}", *(f"{column:>10}" for column in columns))
    for name, row in (*counts.items(), ("all", total)):
        print(f"{name:26}", *(f"{row[column]:10}" for column in columns))
    print(f"{total['passed'] / (total['passed'] + total['failed'] + total['aborted']):.2%} of the cases not skipped")


if __name__ == "__main__":
    main()
