"""Where JAX promises more than the plain reading of its StableHLO, or sends what few programs have."""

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


def test_a_stateful_generator_gives_new_numbers(device):
    draw = jax.jit(lambda: lax.map(lambda _: lax.rng_uniform(0.0, 1.0, (4,)), jnp.arange(2)))
    rows = np.concatenate([draw(), draw()])
    assert len(np.unique(rows, axis=0)) == 4 and ((0 <= rows) & (rows < 1)).all()


def test_regions_may_have_control_flow(device):
    x = np.arange(1, 13, dtype=np.int32).reshape(3, 4) * 6
    np.testing.assert_array_equal(lax.reduce(x, np.int32(0), jnp.gcd, (0,)), np.gcd.reduce(x))
    changed = jnp.asarray(x).at[np.array([0, 2]), 1].apply(lambda y: jnp.gcd(y, 8))
    assert changed[:, 1].tolist() == [4, 36, 4]
