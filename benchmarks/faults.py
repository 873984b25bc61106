#!/usr/bin/env python3
"""Small programs that the runtime got wrong, each with the right answer. They run on JAX's default platform.

  JAX_PLATFORMS=rust_cpu,cpu faults.py [GROUP or CASE...]     groups: defaults, linalg, cliffs

Each case runs in a process of its own, under a time limit. A case shows one instance of a kind of fault.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy as jsp
import numpy as np
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

Case = Callable[[], None]
CASES: dict[str, Case] = {}
RNG = np.random.default_rng(0)


def case(function: Case) -> Case:
    CASES[function.__name__] = function
    return function


def temporary_mib(function: Callable[..., Any], *shapes: tuple[int, ...], dtype: str = "float32") -> float:
    compiled = jax.jit(function).lower(*(jax.ShapeDtypeStruct(shape, dtype) for shape in shapes)).compile()
    memory: Any = compiled.memory_analysis()
    return float(memory.temp_size_in_bytes / 2**20)


def seconds(function: Callable[..., Any], *arguments: Any) -> float:
    jitted, placed, times = jax.jit(function), jax.device_put(arguments), []
    for _ in range(4):
        start = time.perf_counter()
        jax.block_until_ready(jitted(*placed))
        times.append(time.perf_counter() - start)
    return min(times)


def in_forked_child(action: Callable[[], Any]) -> bytes:
    reader, writer = os.pipe()
    if os.fork() == 0:
        try:
            os.write(writer, np.asarray(action()).tobytes())
        finally:
            os._exit(0)
    os.close(writer)
    return os.read(reader, 4096)


@case
def defaults_host_array_is_reused() -> None:
    batch, kept = np.empty((256, 64, 64), np.float32), []
    for step in range(20):
        batch[:] = step
        kept.append(jnp.array(batch))
    wrong = sum(bool((np.asarray(array) != step).any()) for step, array in enumerate(kept))
    assert wrong == 0, f"{wrong} of 20 batches hold later values"


@case
def defaults_checkpoint_saves_memory() -> None:
    def block(x: jax.Array, w: jax.Array) -> jax.Array:
        for _ in range(4):
            x = jnp.tanh(x @ w)
        return x

    def peak(layer: Callable[..., jax.Array]) -> float:
        def loss(weights: jax.Array, x: jax.Array) -> jax.Array:
            for w in weights:
                x = layer(x, w)
            return x.sum()

        return temporary_mib(jax.grad(loss), (16, 256, 256), (4096, 256))

    plain, saved = peak(block), peak(jax.checkpoint(block))
    assert saved < 0.45 * plain, f"{saved:.0f} MiB with checkpoints, {plain:.0f} without"


@case
def defaults_long_running_sum() -> None:
    assert_allclose(jnp.cumsum(jnp.full(40_000_000, 0.1, jnp.float32))[-1], 4e6, rtol=1e-4)


@case
def defaults_product_with_a_narrower_result() -> None:
    assert jnp.dot(np.array([1e9 + 1, -1e9]), np.ones(2), preferred_element_type=jnp.float32) == 1


@case
def defaults_product_algorithm_rounds_its_operands() -> None:
    x = np.full((1, 1), 1 + 2**-10, np.float32)
    assert jnp.dot(x, x, precision="BF16_BF16_F32")[0, 0] == 1


@case
def defaults_scatter_drops_a_whole_window() -> None:
    dimensions = lax.GatherDimensionNumbers((1,), (), (0,))
    slope = jax.grad(lambda x: lax.gather(x, np.array([[3]]), dimensions, (2,)).sum())
    assert_array_equal(slope(np.zeros(4)), 0)


@case
def defaults_interrupt_ends_the_wait() -> None:
    spin = jax.jit(lambda x, n: lax.fori_loop(0, n, lambda _, x: jnp.sin(x) + 1, x))
    x = spin(jnp.ones(1000), 1).block_until_ready()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(1)
    try:
        spin(x, 10**12).block_until_ready()
    except KeyboardInterrupt:
        return
    raise AssertionError("the loop ended by itself")


@case
def defaults_forked_child_reads_a_finished_array() -> None:
    x = (jnp.arange(4.0) + 1).block_until_ready()
    assert in_forked_child(lambda: x) == np.arange(1.0, 5.0).tobytes()


@case
def defaults_installing_changes_nothing() -> None:
    code = "import jax.extend.xla as xla; xla.register_hlo_module_transformation(lambda module: None, name='mine')"
    unset = {name: value for name, value in os.environ.items() if name != "JAX_PLATFORMS"}
    subprocess.run([sys.executable, "-c", code], env=unset, check=True, capture_output=True)


@case
def linalg_eigenvalues_of_distances() -> None:
    points = RNG.normal(size=(301, 3))
    a = ((points[:, None] - points) ** 2).sum(-1)
    assert_allclose(jnp.linalg.eigh(a)[0], np.linalg.eigvalsh(a), atol=1e-9)


@case
def linalg_tiny_entries() -> None:
    a = RNG.normal(size=(300, 300)) + 50 * np.eye(300)
    assert_allclose(jnp.linalg.svdvals((a * 1e-24).astype(np.float32)), np.linalg.svdvals(a) * 1e-24, rtol=1e-3)


@case
def linalg_nan_ends() -> None:
    a = RNG.normal(size=(260, 260)).astype(np.float32)
    a[1, 0] = np.nan
    assert np.isnan(jnp.linalg.eigh(a)[0]).any()


@case
def linalg_ill_conditioned_fit() -> None:
    t = np.linspace(0, 1, 100)
    a, y = np.exp(-20 * (t[:, None] - np.linspace(0, 1, 40)) ** 2), np.sin(6 * t)
    assert_allclose(a @ np.asarray(jnp.linalg.lstsq(a, y)[0]), y, atol=1e-6)


@case
def linalg_tridiagonal_solve_pivots() -> None:
    lower, diagonal, upper = np.array([0.0, 1, 1]), np.array([0.0, 1, 2]), np.array([1.0, 1, 0])
    solve: Callable[..., jax.Array] = lax.linalg.tridiagonal_solve
    assert_allclose(solve(lower, diagonal, upper, np.array([[2.0], [6], [8]]))[:, 0], [1, 2, 3])


@case
def linalg_general_eigenvalues() -> None:
    assert_allclose(np.sort(np.asarray(jnp.roots(np.array([1.0, -6, 11, -6]))).real), [1, 2, 3])


@case
def linalg_trigamma_below_zero() -> None:
    assert_allclose(jax.grad(jsp.special.digamma)(-12.5), 9.792719, rtol=1e-6)


@case
def cliffs_gradient_of_a_wide_max_pool() -> None:
    pool = jax.grad(lambda x: lax.reduce_window(x, -np.inf, lax.max, (1, 13, 13, 1), (1, 1, 1, 1), "SAME").sum())
    assert (mib := temporary_mib(pool, (16, 64, 64, 256))) < 900, f"{mib:.0f} MiB for an input of 64"


@case
def cliffs_window_with_its_own_body() -> None:
    lowest = np.float32("-inf")
    mib = temporary_mib(lambda x: lax.reduce_window(x, lowest, jnp.logaddexp, (31, 31), (1, 1), "SAME"), (1024, 1024))
    assert mib < 50, f"{mib:.0f} MiB for an input of 4"


@case
def cliffs_all_pairs() -> None:
    mib = temporary_mib(lambda p: ((p[:, None] - 2 * p) ** 2).sum(-1).min(1), (30_000, 64))
    assert mib < 100, f"{mib:.0f} MiB for an input of 7"


@case
def cliffs_long_attention() -> None:
    shapes = [(1, 16_384, 8, 64)] * 3
    mib = temporary_mib(lambda q, k, v: jax.nn.dot_product_attention(q, k, v, is_causal=True), *shapes)
    assert mib < 300, f"{mib:.0f} MiB for inputs of 96"


@case
def cliffs_running_sum_of_bytes() -> None:
    assert (mib := temporary_mib(lax.cumsum, (2**28,), dtype="int8")) < 300, f"{mib:.0f} MiB for an input of 256"


@case
def cliffs_invariant_work_in_a_loop() -> None:
    def lookups(trips: int) -> float:
        return seconds(lambda w: lax.fori_loop(0, trips, lambda i, s: s + jnp.cumsum(w)[i], 0.0), np.ones(200_000))

    assert (growth := lookups(2000) / lookups(20)) < 10, f"100 times the lookups take {growth:.0f} times as long"


@case
def cliffs_gradient_of_two_lookups() -> None:
    def gradient(trips: int) -> float:
        ids = RNG.integers(0, 20_000, (trips, 2))
        total = jax.grad(lambda w: lax.scan(lambda s, i: (s + w[i[0]] @ w[i[1]], None), 0.0, ids)[0])
        return seconds(total, np.ones((20_000, 50)))

    assert (growth := gradient(1000) / gradient(10)) < 10, f"100 times the lookups take {growth:.0f} times as long"


def main(cases: dict[str, Case]) -> None:
    if sys.argv[1:2] == ["--child"]:
        jax.config.update("jax_enable_x64", True)
        try:
            cases[sys.argv[2]]()
        except Exception as error:
            print(type(error).__name__, *str(error).split(), flush=True)
            os._exit(1)
        os._exit(0)  # a case may leave a launch running
    chosen, held = [name for name in cases if name.startswith(tuple(sys.argv[1:]) or "")], 0
    for name in chosen:
        try:
            command = [sys.executable, sys.argv[0], "--child", name]
            child = subprocess.run(command, capture_output=True, text=True, timeout=60)
            problem = child.returncode and (child.stdout.strip()[:150] or f"status {child.returncode}")
        except subprocess.TimeoutExpired:
            problem = "no end in 60 s"
        print(f"{name:50}{problem or 'holds'}", flush=True)
        held += not problem
    print(f"{held} of {len(chosen)} hold")
    sys.exit(not chosen or held < len(chosen))


if __name__ == "__main__":
    main(CASES)
