#!/usr/bin/env python3
"""Run the workloads on a JAX platform beside a peer platform, in one process, taking turns.

  compare.py PLATFORM [--peer cpu] [--scale N] [NAME...]   check the results, print the ratios
  compare.py --export FOLDER [NAME...]                     write NAME/{program.mlir,in_*.npy,out_*.npy}

A ratio above 1 means that PLATFORM is ahead. `cpu` is XLA:CPU and `cuda` is XLA:GPU. With PJRT_REPLACE_CPU=1, `cpu` is
ours, so `compare.py cpu --peer rust_cpu` shows what JAX's lowering rules for that name cost.
"""

import argparse
import pathlib
import statistics
import sys
import time
from collections.abc import Callable, Sequence

import jax
import numpy as np
from workloads import WORKLOADS, Tree, Workload

Workloads = dict[str, Callable[..., Workload]]

jax.config.update("jax_enable_compilation_cache", False)
jax.config.update("jax_default_matmul_precision", "highest")

ROUNDS, ROUND_SECONDS = 5, 0.08
# Allowed error, as a share of the array's largest magnitude. Other types must match exactly.
TOLERANCES = dict(bfloat16=4e-2, float16=1e-2, float32=2e-3, complex64=2e-3, float64=1e-9, complex128=1e-9)
# Of a larger array, about this many elements are compared.
MOST_COMPARED = 2**26


def prepare(function: Callable[..., Tree], arguments: Tree, platform: str) -> tuple[Callable[[], Tree], float]:
    """Return a call that waits for its results, and the seconds to compile it (tracing left out)."""
    placed = jax.block_until_ready(jax.device_put(arguments, jax.devices(platform)[0]))
    lowered = jax.jit(lambda *given: function(*given)).lower(*placed)
    start = time.perf_counter()
    compiled = lowered.compile()
    return lambda: jax.block_until_ready(compiled(*placed)), time.perf_counter() - start


def seconds_per_call(call: Callable[[], Tree]) -> float:
    start, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - start < ROUND_SECONDS:
        call()
        calls += 1
    return (time.perf_counter() - start) / calls


def tolerance_of(name: str) -> float | None:
    """At the default precision a GPU may round `float32` to TF32, which has the mantissa of `float16`."""
    may_round = jax.config.jax_default_matmul_precision is None  # type: ignore[attr-defined]
    return TOLERANCES.get("float16" if may_round and name in ("float32", "complex64") else name)


def agree(ours: Tree, theirs: Tree) -> bool:
    for a, b in zip(*(map(np.asarray, jax.tree.leaves(side)) for side in (ours, theirs)), strict=True):
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return False
        if b.size > MOST_COMPARED:
            # The step is odd, so that it meets every column.
            a, b = (side.ravel()[:: b.size // MOST_COMPARED | 1] for side in (a, b))
        if tolerance := tolerance_of(b.dtype.name):
            a, b = (side.astype(np.complex128 if side.dtype.kind == "c" else np.float64) for side in (a, b))
            if not np.allclose(a, b, rtol=0, atol=tolerance * np.abs(b).max(initial=0)):
                return False
        elif not np.array_equal(a, b):
            return False
    return True


def measure(function: Callable[..., Tree], arguments: Tree, platforms: Sequence[str]) -> tuple[Sequence[float], ...]:
    """Per platform: seconds to compile, seconds of the first call, median seconds of later calls."""
    calls, compiles = zip(*(prepare(function, arguments, platform) for platform in platforms), strict=True)
    results, firsts = [], []
    for call in calls:
        start = time.perf_counter()
        results.append(call())
        firsts.append(time.perf_counter() - start)
    if not agree(*results):
        raise ValueError("results differ from the peer's")
    rounds = [[seconds_per_call(call) for call in calls] for _ in range(ROUNDS)]
    return compiles, firsts, [statistics.median(column) for column in zip(*rounds, strict=True)]


def compare(workloads: Workloads, platform: str, peer: str, scale: int) -> bool:
    platforms, run_ratios, first_ratios = (platform, peer), [], []
    for name in platforms:
        print(f"{name}: {jax.devices(name)[0].client.platform_version}")
        prepare(lambda x: x * 3, (np.float32(1),), name)[0]()  # one-off start-up is not a workload's
    print(f"{'':22}{'run ms':>10}{'peer':>10}{'ratio':>7}{'compile+first ms':>18}{'peer':>9}{'ratio':>7}")
    for name, make in workloads.items():
        try:
            compiles, firsts, runs = measure(*make(scale), platforms)
        except Exception as error:
            print(f"{name:22}FAILS: {str(error).splitlines()[0][:120]}")
            continue
        cold = [c + f for c, f in zip(compiles, firsts, strict=True)]
        run_ratios.append(runs[1] / runs[0])
        first_ratios.append(cold[1] / cold[0])
        print(
            f"{name:22}{runs[0] * 1e3:10.4f}{runs[1] * 1e3:10.4f}{run_ratios[-1]:7.2f}"
            f"{cold[0] * 1e3:18.1f}{cold[1] * 1e3:9.1f}{first_ratios[-1]:7.2f}",
            flush=True,
        )
    if run_ratios:
        print(
            f"{len(run_ratios)} of {len(workloads)} right; run ratio {statistics.geometric_mean(run_ratios):.2f}"
            f" (worst {min(run_ratios):.2f}); first-result ratio {statistics.geometric_mean(first_ratios):.2f}"
        )
    return len(run_ratios) == len(workloads)


def export(workloads: Workloads, folder: pathlib.Path, scale: int) -> None:
    for name, make in workloads.items():
        function, arguments = make(scale)
        jitted, out = jax.jit(function, keep_unused=True), folder / name
        out.mkdir(parents=True, exist_ok=True)
        (out / "program.mlir").write_text(jitted.trace(*arguments).lower(lowering_platforms=("rust_cpu",)).as_text())
        for prefix, tree in ("in", arguments), ("out", jitted(*arguments)):
            for index, array in enumerate(jax.tree.leaves(tree)):
                np.save(out / f"{prefix}_{index:03}.npy", np.asarray(array))


def main(workloads: Workloads) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="PLATFORM NAME")
    parser.add_argument("--peer", default="cpu")
    parser.add_argument("--scale", type=int, default=1)
    parser.add_argument("--export", type=pathlib.Path)
    parser.add_argument("--default-precision", action="store_true", help="let matmuls round, as they do for a user")
    options = parser.parse_intermixed_args()
    if options.default_precision:
        jax.config.update("jax_default_matmul_precision", None)
    if not options.export and not options.words:
        parser.error("name a platform")
    names = options.words if options.export else options.words[1:]
    chosen = {name: workloads[name] for name in names or workloads}
    if options.export:
        export(chosen, options.export, options.scale)
    else:
        sys.exit(not compare(chosen, options.words[0], options.peer, options.scale))


if __name__ == "__main__":
    main(WORKLOADS)
