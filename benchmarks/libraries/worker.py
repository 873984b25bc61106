"""Runs one job in this process, on the backend that the environment selects. `main.py` starts it."""

import argparse
import pickle
import statistics
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import jax.extend.backend
import numpy as np
from jobs import JOBS, Job

LEAST_REPEATS = 3


@dataclass
class Outcome:
    """The results of a job's first call, its times in seconds, and whether each runtime that it used was ours."""

    results: list[np.ndarray]
    first_call: float
    steady: float = float("nan")
    runtimes_are_ours: list[bool] = field(default_factory=list)


def runtimes_are_ours(job: Job) -> list[bool]:
    if job.through_jax:
        backends = jax.extend.backend.backends().values()
        return [backend.platform_version.startswith("pjrt-rust") for backend in backends]
    from torch_xla import runtime
    from torch_xla.debug import metrics

    has_launched = metrics.metric_data("ExecuteTime") is not None
    return [runtime.device_type() == "LIBRARY"] if has_launched else []


def timed(run: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    results = jax.block_until_ready(run())
    return results, time.perf_counter() - start


def measure(run: Any, seconds: float) -> Outcome:
    results, first_call = timed(run)
    outcome = Outcome([np.array(leaf) for leaf in jax.tree.leaves(results)], first_call)
    if seconds > 0:
        times: list[float] = []
        end = time.perf_counter() + seconds
        while len(times) < LEAST_REPEATS or time.perf_counter() < end:
            times.append(timed(run)[1])
        outcome.steady = statistics.median(times)
    return outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("output", type=Path)
    parser.add_argument("--seconds", type=float, default=0)
    parser.add_argument("--read-back", action="store_true")
    arguments = parser.parse_args()
    job = JOBS[arguments.job]
    jax.config.update("jax_enable_x64", job.x64)
    outcome = measure(job.read_back if arguments.read_back else job.prepare(), arguments.seconds)
    outcome.runtimes_are_ours = runtimes_are_ours(job)
    arguments.output.write_bytes(pickle.dumps(vars(outcome)))


if __name__ == "__main__":
    main()
