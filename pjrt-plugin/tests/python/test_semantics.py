"""Where JAX promises more than the plain reading of its StableHLO, or sends what few programs have."""

import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

WINDOWS = lax.ScatterDimensionNumbers((1, 2), (), (0, 1))


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.uint32])
@pytest.mark.parametrize(
    "scatter", [lax.scatter, lax.scatter_add, lax.scatter_sub, lax.scatter_mul, lax.scatter_min, lax.scatter_max]
)
def test_a_window_that_is_partly_out_of_range_is_dropped_whole(agree, scatter, dtype):
    starts = np.array([[-1, 0], [3, 2], [6, 1], [9, -1]]).astype(dtype)
    x, updates = np.full((200, 3), 5, np.float32), np.arange(16, dtype=np.float32).reshape(4, 2, 2)
    result = agree(lambda: scatter(x, starts, updates, WINDOWS, mode="drop"), tolerance=0)
    assert set(np.nonzero(result != 5)[0]) <= {6, 7}


def test_a_dropped_window_has_no_gradient(agree):
    def total(updates):
        return lax.scatter_add(jnp.zeros((4, 3)), np.array([[3, 0], [1, 1]]), updates, WINDOWS).sum()

    value, gradient = agree(lambda: jax.jit(jax.value_and_grad(total))(jnp.ones((2, 2, 2))))
    assert (value, gradient.sum(axis=(1, 2)).tolist()) == (4, [0, 4])


def test_an_export_for_xla_drops_whole_windows_under_jax_and_the_command(device, tmp_path):
    add = jax.jit(lambda x, starts: lax.scatter_add(x, starts, jnp.ones((2, 2, 2)), WINDOWS, mode="drop"))
    x, starts = np.zeros((4, 3), np.float32), np.array([[3, 0], [1, 1]], np.int32)
    expected = [[0, 0, 0], [0, 1, 1], [0, 1, 1], [0, 0, 0]]
    any_platform = [jax.export.DisabledSafetyCheck.platform()]
    exported = jax.export.export(add, platforms=["cpu"], disabled_checks=any_platform)(x, starts)
    result = exported.call(x, starts)
    assert (result.device, result.tolist()) == (device, expected)

    (program := tmp_path / "add.mlirbc").write_bytes(exported.mlir_module_serialized)
    subprocess.run(["pjrt", "run", program, "4x3xf32=0", "2x2xi32=3,0,1,1", "--out", tmp_path], check=True)
    assert np.load(tmp_path / "out_000.npy").tolist() == expected


def test_arithmetic_keeps_subnormal_numbers(device):
    x = np.array([1e-40, -3e-39], np.float32)
    results = jax.jit(lambda x: (x + x, x * 3, x / 2, x.sum(), x.max(), x != 0, jnp.sqrt(x[0])))(x)
    for seen, expected in zip(results, (x + x, x * 3, x / 2, x.sum(), x.max(), x != 0, np.sqrt(x[0])), strict=True):
        np.testing.assert_array_equal(seen, expected)


def test_a_stateful_generator_gives_new_numbers(device):
    draw = jax.jit(lambda: lax.map(lambda _: lax.rng_uniform(0.0, 1.0, (4,)), jnp.arange(2)))
    rows = np.concatenate([draw(), draw()])
    assert len(np.unique(rows, axis=0)) == 4 and ((0 <= rows) & (rows < 1)).all()


def test_regions_may_have_control_flow(device):
    x = np.arange(1, 13, dtype=np.int32).reshape(3, 4) * 6
    np.testing.assert_array_equal(lax.reduce(x, np.int32(0), jnp.gcd, (0,)), np.gcd.reduce(x))
    changed = jnp.asarray(x).at[np.array([0, 2]), 1].apply(lambda y: jnp.gcd(y, 8))
    assert changed[:, 1].tolist() == [4, 36, 4]
