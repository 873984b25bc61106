#!/usr/bin/env python3
"""Check the CUDA backend on this machine's GPU, time it against XLA:GPU, and write one report.

It needs no network and no Rust. Checks that need JAX or compute-sanitizer are skipped where those are missing.
"""

import argparse
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
PJRT, TESTS = str(HERE / "bin/pjrt"), str(HERE / "bin/cuda-tests")
ON_CUDA = ["--backend", "cuda"]
# The share of the time after which correctness gives way to timing, and of what is left, each timing's most.
CORRECTNESS_SHARE, TIMING_SHARE = 0.45, 0.5
LINES_SHOWN = 400


class Check(NamedTuple):
    name: str
    command: list[str]
    environment: dict[str, str] | None = None
    skipped_because: str = ""


class Result(NamedTuple):
    name: str
    verdict: str
    seconds: float
    output: str

    def line(self) -> str:
        return f"{self.name:34}{self.seconds:5.0f} s  {self.verdict}"


def run(check: Check, deadline: float) -> Result:
    """A check that runs out of time has failed, and keeps what it has printed."""
    if check.skipped_because:
        return Result(check.name, f"skipped: {check.skipped_because}", 0, "")
    start, environment = time.monotonic(), os.environ | (check.environment or {})
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        process = subprocess.Popen(
            check.command, cwd=HERE, env=environment, stdout=output, stderr=output, start_new_session=True
        )
        try:
            status = process.wait(max(deadline - start, 0))
            verdict = f"FAILED: status {status}" if status else "passed"
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            verdict = "FAILED: out of time"
        output.seek(0)
        return Result(check.name, verdict, time.monotonic() - start, output.read())


def script(name: str, *arguments: str) -> list[str]:
    return [sys.executable, "-u", f"benchmarks/{name}.py", *arguments]


def without_jax() -> str:
    return "" if importlib.util.find_spec("jax") else "JAX is not installed"


def sanitizer_checks(is_stand_in: bool, deadline: float) -> list[Check]:
    program = shutil.which("compute-sanitizer", path=os.environ.get("PATH", "") + ":/usr/local/cuda/bin") or ""
    refusal = "there is no GPU" if is_stand_in else "" if program else "compute-sanitizer is not installed"
    start = [program, "--error-exitcode", "1", "--report-api-errors", "no", "--target-processes", "all"]
    if not refusal:
        probe = run(Check("probe", [*start, TESTS, "kernels::copy_of_one_byte"]), deadline)
        refusal = next((line.strip("= ") for line in probe.output.splitlines() if "not supported" in line), "")
    tests = [TESTS, "--test-threads", "4", "kernels::"]
    tools = "memcheck", "racecheck"
    return [Check(f"sanitizer {tool}", [*start, "--tool", tool, *tests], None, refusal) for tool in tools]


def op_checks(every: int, shards: int, scratch: Path) -> list[Check]:
    if not (HERE / "stablehlo.tar.gz").exists():
        return [Check("ops", [], None, "the bundle was made without StableHLO's test data")]
    with tarfile.open(HERE / "stablehlo.tar.gz") as archive:
        archive.extractall(scratch, filter="data")
    files = sorted(map(str, scratch.glob("**/*.mlir")))[::every]
    shards = min(shards, len(files))
    start = [sys.executable, "-u", "ops.py", PJRT]
    return [Check(f"ops {i + 1} of {shards}", [*start, *files[i::shards]]) for i in range(shards)]


def correctness_checks(options: argparse.Namespace, scratch: Path) -> list[Check]:
    yardstick = script("command", "--check-only", "--pjrt", PJRT, *ON_CUDA)
    large_programs = [PJRT, "fuzz", *ON_CUDA, "--large", "--count"]
    return [
        Check("conformance and state machine", [PJRT, "conformance", *ON_CUDA]),
        Check("yardstick", yardstick, {"JAX_PLATFORMS": "cpu"}, without_jax()),
        Check("backend tests", [TESTS]),
        *op_checks(options.every, max(options.jobs // 2, 1), scratch),
        Check("random programs", [PJRT, "fuzz", *ON_CUDA, "--count", str(max(400 // options.every, 1))]),
        Check("checking mode", [*large_programs, str(max(40 // options.every, 2))], {"PJRT_CHECKING": "1"}),
        Check("kernels without graphs", [TESTS, "kernels::"], {"PJRT_CUDA_GRAPHS": "0"}),
    ]


def timing_checks(is_stand_in: bool) -> list[Check]:
    """The stand-in's times mean nothing, so there each runs only enough to show that it works."""
    peer, names = (["--peer", "cpu"], ["tiny_add"]) if is_stand_in else (["--peer", "cuda"], [])
    commands = {
        "speed at scale 1": script("compare", "rust_cuda", *peer, *names),
        "bf16 and bandwidth": script("gpu", *peer, *(["--small"] if is_stand_in else [])),
        "time per kernel": script("kernels", "--pjrt", PJRT, *ON_CUDA, *names),
        "speed at scale 10": script("compare", "rust_cuda", *peer, "--scale", "10", *names),
    }
    environment = {"PYTHONPATH": str(HERE), "PJRT_CUDA_CACHE": "0", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    return [Check(name, command, environment, without_jax()) for name, command in commands.items()]


def parse_options() -> argparse.Namespace:
    def positive(text: str) -> int:
        if int(text) < 1:
            raise argparse.ArgumentTypeError("must be at least 1")
        return int(text)

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD", help="run only the checks whose names have one of these")
    parser.add_argument("--report", type=Path, default=Path("report.txt"))
    parser.add_argument("--seconds", type=positive, default=460, help="the time allowed for everything")
    parser.add_argument("--jobs", type=positive, default=len(os.sched_getaffinity(0)), help="checks at once")
    parser.add_argument("--every", type=positive, default=1, help="take one in this many op tests and random programs")
    return parser.parse_args()


def main() -> int:
    options, start = parse_options(), time.monotonic()
    end, half_time = start + options.seconds, start + options.seconds * CORRECTNESS_SHARE
    results: list[Result] = []

    def record(check: Check, deadline: float) -> None:
        results.append(result := run(check, deadline))
        print(result.line(), flush=True)

    def chosen(checks: list[Check]) -> list[Check]:
        return [check for check in checks if not options.words or any(word in check.name for word in options.words)]

    with options.report.open("w") as report, tempfile.TemporaryDirectory() as scratch:
        os.environ["PJRT_CUDA_CACHE_DIR"] = f"{scratch}/cubins"
        record(Check("devices", [PJRT, "devices", *ON_CUDA]), half_time)
        is_stand_in = "CUDA stand-in" in results[0].output
        if results[0].verdict == "passed":
            parallel = chosen(correctness_checks(options, Path(scratch)) + sanitizer_checks(is_stand_in, half_time))
            serial = chosen(timing_checks(is_stand_in))
            if not parallel and not serial:
                sys.exit(f"no check has any of {options.words} in its name")
            with ThreadPoolExecutor(options.jobs) as pool:
                list(pool.map(lambda check: record(check, half_time if serial else end), parallel))
            for check in serial:
                share = 1 if check is serial[-1] else TIMING_SHARE
                record(check, time.monotonic() + (end - time.monotonic()) * share)
        if is_stand_in:
            print("This ran on the stand-in. It says nothing of a GPU, and its times mean nothing.\n", file=report)
        print(*(result.line() for result in results), sep="\n", file=report)
        for result in results:
            print(f"\n== {result.name}", *result.output.splitlines()[-LINES_SHOWN:], sep="\n", file=report)
    failed = [result for result in results if result.verdict.startswith("FAILED")]
    for result in failed:
        print(f"\n== {result.name}", *result.output.splitlines()[-40:], sep="\n")
    print(f"{len(failed)} of {len(results)} checks failed; the report is {options.report}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
