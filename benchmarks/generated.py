#!/usr/bin/env python3
"""Compare a platform with XLA:CPU on seeded random programs of middling size, to find kinds that are far worse.

  generated.py PLATFORM [--first 0] [--count 500] [--records FOLDER] [--all]   print the programs that are twice as bad
  generated.py PLATFORM --show SEED                                            print one program's plan

A program is a chain of the stages in `stages.py`, in one of several forms. Memory is that of a launch: arguments,
results and temporaries. A ratio above 1 means that PLATFORM is ahead.

Each measurement is added to FOLDER/PLATFORM.jsonl and is not taken again, so a run can be resumed. Delete a platform's
file after changing it.
"""

import argparse
import hashlib
import json
import pathlib
import re
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from random import Random
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from compare import TOLERANCES
from jax import Array, lax
from stages import STAGES

WORST_RATIO = 0.5
# A smaller difference is the noise of a launch.
NOISE_SECONDS, NOISE_BYTES = 2e-4, 1 << 20
SAMPLED_ELEMENTS = 256
MOST_CALLS, MEASURED_SECONDS = 7, 0.1
FORMS = ["plain", "plain", "gradient", "gradient", "batched", "iterated", "invariant"]
TYPES = ["float32"] * 6 + ["float64", "bfloat16", "int8", "int32"]


@dataclass
class Program:
    seed: int
    form: str
    dtype: str
    shape: tuple[int, int]
    stages: list[str]

    @staticmethod
    def of(seed: int) -> "Program":
        random = Random(seed)
        form = random.choice(FORMS)
        dtype = random.choice(TYPES[:7] if form == "gradient" else TYPES)
        columns = random.choice([16, 24, 64, 100, 256, 500, 1024, 4096])
        rows = max(random.choice([1 << 17, 1 << 18, 1 << 19, 1_000_000]) // columns, 32)
        stages: list[str] = []
        for _ in range(random.randint(1, 3)):
            # Only the first stage has the same input on both platforms, and so the same kinks.
            gradients = ["smooth"] + ["kinked"] * (not stages) if form == "gradient" else ["smooth", "kinked", "none"]
            is_exact = dtype not in ("float32", "float64")
            names = [name for name, s in STAGES.items() if s.gradient in gradients and (s.is_exact or not is_exact)]
            stages.append(random.choice(names))
        return Program(seed, form, dtype, (rows, columns), stages)

    def __str__(self) -> str:
        return f"{self.seed:4} {self.form} {self.dtype}{list(self.shape)} {' '.join(self.stages)}"

    def arguments(self) -> tuple[np.ndarray, np.ndarray]:
        random = np.random.default_rng(self.seed)
        numbers = random.standard_normal(self.shape, np.float32) * (20 if "int" in self.dtype else 1)
        return numbers.astype(jnp.dtype(self.dtype)), random.integers(0, 1 << 30, 4099, np.int32)

    def chain(self, x: Array, ids: Array) -> Array:
        for position, name in enumerate(self.stages):
            x = STAGES[name].function(Random(f"{self.seed} {position}"), x, ids)
        return x

    def __call__(self, x: Array, ids: Array) -> Array:
        match self.form:
            case "gradient":
                return jnp.asarray(jax.grad(lambda x: jnp.hypot(self.chain(x, ids), 1).sum())(x))
            case "batched":
                return jax.vmap(self.chain, (0, None))(x[: len(x) // 2 * 2].reshape(2, -1, x.shape[1]), ids)
            case "iterated":

                def step(i: Array, x: Array) -> Array:
                    y = jnp.resize(self.chain(x, ids), x.shape)
                    return x + y if "int" in self.dtype else x / 2 + jnp.clip(y, -1, 1) / 4

                return jnp.asarray(lax.fori_loop(0, 4, step, x))
            case "invariant":

                def row(i: Array) -> Array:
                    y = self.chain(x, ids)
                    return y[i % len(y)]

                return jnp.asarray(lax.map(row, ids[:10]))
        return self.chain(x, ids)


@dataclass
class Record:
    # Of the program's text.
    digest: str
    seconds: float
    bytes: int
    # The result's largest and mean magnitude, and some of its elements.
    sample: list[float]


def measure(program: Program, platform: str, digest: str, clock: Callable[[], float]) -> Record:
    placed = jax.block_until_ready(jax.device_put(program.arguments(), jax.devices(platform)[0]))
    compiled = jax.jit(lambda *given: program(*given)).lower(*placed).compile()
    memory: Any = compiled.memory_analysis()
    times: list[float] = []
    while len(times) < 2 or len(times) < MOST_CALLS and sum(times) < MEASURED_SECONDS:
        start = clock()
        result = jax.block_until_ready(compiled(*placed))
        times.append(clock() - start)
    flat = np.asarray(result).astype(np.float64).ravel()
    chosen = flat[np.random.default_rng(0).integers(0, flat.size, SAMPLED_ELEMENTS)]
    total = memory.temp_size_in_bytes + sum(array.nbytes for array in (*placed, result))
    return Record(digest, min(times), total, [np.abs(flat).max(), np.abs(flat).mean(), *chosen])


class Records:
    def __init__(self, folder: pathlib.Path, platform: str) -> None:
        self.platform, self.path = platform, folder / f"{platform}.jsonl"
        self.path.touch()
        records = [Record(**json.loads(line)) for line in self.path.read_text().splitlines()]
        self.known = {record.digest: record for record in records}

    def get(self, program: Program, digest: str, clock: Callable[[], float]) -> Record:
        if digest not in self.known:
            self.known[digest] = measure(program, self.platform, digest, clock)
            with self.path.open("a") as file:
                print(json.dumps(asdict(self.known[digest])), file=file)
        return self.known[digest]


def faults(program: Program, ours: Record, theirs: Record) -> list[str]:
    tolerance = TOLERANCES.get(program.dtype, 0) * theirs.sample[0]
    found = {
        "WRONG": not np.allclose(ours.sample, theirs.sample, rtol=0, atol=tolerance),
        "SLOW": ours.seconds > theirs.seconds / WORST_RATIO + NOISE_SECONDS,
        "LARGE": ours.bytes > theirs.bytes / WORST_RATIO + NOISE_BYTES,
    }
    return [name for name, holds in found.items() if holds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("platform")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--records", type=pathlib.Path, default=pathlib.Path("target/generated"))
    parser.add_argument("--all", action="store_true", help="print every program")
    parser.add_argument("--show", type=int, metavar="SEED")
    parser.add_argument("--processor-time", action="store_true", help="for a busy machine; run under `taskset -c 0`")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    if options.show is not None:
        program = Program.of(options.show)
        placed = jax.device_put(program.arguments(), jax.devices(options.platform)[0])
        print(program, jax.jit(lambda *given: program(*given)).lower(*placed).compile().as_text(), sep="\n")
        return

    options.records.mkdir(parents=True, exist_ok=True)
    sides = [Records(options.records, platform) for platform in (options.platform, "cpu")]
    clock = time.process_time if options.processor_time else time.perf_counter
    speeds, sizes, failures = [], [], 0
    for seed in range(options.first, options.first + options.count):
        program = Program.of(seed)
        # The addresses of functions differ from one process to the next.
        text = re.sub("0x[0-9a-f]+", "", str(jax.make_jaxpr(program.__call__)(*program.arguments())))
        digest = hashlib.sha256(f"{seed} {text}".encode()).hexdigest()[:16]
        ours, theirs = (side.get(program, digest, clock) for side in sides)
        speeds.append(theirs.seconds / ours.seconds)
        sizes.append(theirs.bytes / ours.bytes)
        found = faults(program, ours, theirs)
        failures += bool(found)
        if found or options.all:
            figures = f"{ours.seconds * 1e3:8.2f} ms {speeds[-1]:6.2f} {ours.bytes / 2**20:6.1f} MiB {sizes[-1]:5.2f}"
            print(f"{program!s:80}{figures}", *found, flush=True)
    for name, ratios in ("time", speeds), ("memory", sizes):
        middle = f"geometric mean {statistics.geometric_mean(ratios):.2f}, median {statistics.median(ratios):.2f}"
        print(f"{name}: {middle}, worst {min(ratios):.2f}")
    print(f"{failures} of {options.count} are wrong, or worse than twice XLA")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
