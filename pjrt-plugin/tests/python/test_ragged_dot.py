"""`ragged_dot` in all its modes. JAX's own expansion, run by XLA:CPU, gives the expected values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import PLATFORM
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

ROWS = 800
# Empty groups, one for each length of tile, one that takes several tiles, and rows in no group.
SIZES = np.array([0, 1, 2, 3, 7, 0, 15, 30, 40, 60, 90, 0, 540], np.int32)
GROUPS = len(SIZES)
LISTS = np.stack([SIZES, SIZES[::-1], np.eye(GROUPS, dtype=np.int32)[3] * ROWS])


def whole(*shape, dtype=np.float32):
    return np.random.default_rng(len(shape)).integers(-3, 4, shape).astype(dtype)


def general(contracting, batching, ragged, group):
    numbers = lax.RaggedDotDimensionNumbers((contracting, batching), [ragged], group)
    return lambda *operands: lax.ragged_dot_general(*operands, numbers)


NO_BATCH, BATCH = ([], []), ([0], [0])
MODES = dict(
    rows=(lax.ragged_dot, (ROWS, 8), (GROUPS, 8, 20), SIZES),
    transposed=(general(([0], [2]), NO_BATCH, 1, [1]), (8, ROWS), (20, GROUPS, 8), SIZES),
    batched=(jax.vmap(lax.ragged_dot), (3, ROWS, 8), (3, GROUPS, 8, 20), LISTS),
    lists=(general(([2], [1]), NO_BATCH, 1, [0]), (3, ROWS, 8), (GROUPS, 8, 20), LISTS),
    one_list=(general(([2], [2]), BATCH, 1, [1]), (3, ROWS, 8), (3, GROUPS, 8, 20), SIZES),
    contracting=(general(([1], [0]), NO_BATCH, 1, []), (8, ROWS), (ROWS, 20), SIZES),
    batched_contracting=(general(([1], [1]), BATCH, 1, []), (3, ROWS, 8), (3, ROWS, 20), LISTS),
    two_contracting=(general(([0, 1], [0, 1]), NO_BATCH, 1, []), (3, ROWS, 8), (3, ROWS, 20), LISTS),
    batch=(general(([2], [1]), BATCH, 0, []), (5, 7, 8), (5, 8, 20), np.array([2, 3], np.int32)),
    small=(lax.ragged_dot, (6, 2), (3, 2, 4), np.array([1, 0, 4], np.int32)),
    small_contracting=(general(([0], [0]), NO_BATCH, 0, []), (6, 2), (6, 4), np.array([1, 0, 4], np.int32)),
    few_rows=(lax.ragged_dot, (5, 64), (4, 64, 96), np.array([1, 0, 3, 1], np.int32)),
    no_groups=(lax.ragged_dot, (5, 4), (0, 4, 3), np.zeros(0, np.int32)),
    too_many_rows=(lax.ragged_dot, (100, 16), (3, 16, 16), np.array([60, 70, 9], np.uint32)),
)


@pytest.mark.parametrize("mode", MODES)
def test_modes(mode, agree):
    function, lhs, rhs, sizes = MODES[mode]
    agree(lambda: jax.jit(function)(whole(*lhs), whole(*rhs), sizes), 0)


@pytest.mark.parametrize("mode", ["rows", "batched", "small", "few_rows"])
def test_gradients(mode, agree):
    function, lhs, rhs, sizes = MODES[mode]
    gradient = jax.grad(lambda x, w, sizes: (function(x, w, sizes) ** 2).sum(), (0, 1))
    agree(lambda: jax.jit(gradient)(whole(*lhs), whole(*rhs), sizes), 0)


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        (jnp.bfloat16, jnp.bfloat16, np.float32),
        (np.float16, np.float16, None),
        (np.float32, jnp.bfloat16, None),
        (np.int8, np.int8, np.int32),
        (np.int32, np.int32, None),
        (np.complex64, np.complex64, None),
    ],
)
def test_types(left, right, result, agree):
    x, w = whole(ROWS, 8, dtype=left), whole(GROUPS, 8, 20, dtype=right)
    if left == np.complex64:
        x, w = x + 1j * x[::-1], w - 2j * w[::-1]
    agree(lambda: jax.jit(lambda *given: lax.ragged_dot(*given, preferred_element_type=result))(x, w, SIZES), 0)


def test_an_infinity_stays_in_its_group(device):
    x, w, g = np.ones((ROWS, 8), np.float32), np.ones((GROUPS, 8, 20), np.float32), np.ones((ROWS, 20), np.float32)
    x[4], w[3], g[4] = np.inf, np.inf, np.inf
    out, backward = jax.vjp(lambda x, w: lax.ragged_dot(x, w, SIZES), x, w)
    by_row = np.concatenate([np.repeat(np.where(np.arange(GROUPS) == 3, np.inf, 1), SIZES), np.zeros(12)])
    by_group = np.where(np.arange(GROUPS) == 3, np.inf, SIZES)
    for seen, expected in zip((out, *backward(g)), (8 * by_row, 20 * by_row, by_group), strict=True):
        np.testing.assert_array_equal(np.asarray(seen).T, np.broadcast_to(expected, seen.T.shape))


def test_negative_sizes_count_as_zero(device):
    x, w = whole(100, 16), whole(3, 16, 16)
    expected = np.concatenate([x[:60] @ w[1], x[60:] @ w[2]])
    np.testing.assert_array_equal(lax.ragged_dot(x, w, np.array([-5, 60, 2**31 - 1], np.int32)), expected)


@pytest.mark.skipif(PLATFORM != "rust_cpu", reason="CUDA takes tiles only for far larger matrices")
def test_neither_the_products_nor_the_weights_are_stored(device):
    shapes = [jax.ShapeDtypeStruct(shape, np.float32) for shape in ((256, 1024), (64, 1024, 1024))]
    compiled = jax.jit(lax.ragged_dot).lower(*shapes, np.zeros(64, np.int32)).compile()
    one_matrix = 4 * 1024 * 1024
    assert compiled.memory_analysis().temp_size_in_bytes < one_matrix


def test_when_we_are_the_cpu(new_process):
    script = """
        import jax, numpy as np
        w = np.array([[[1.0]], [[np.inf]]], np.float32)
        assert jax.lax.ragged_dot(np.ones((2, 1), np.float32), w, np.array([1, 1])).tolist() == [[1.0], [np.inf]]
    """
    new_process(script, JAX_PLATFORMS="cpu", PJRT_REPLACE_CPU="1")


@pytest.mark.skipif(PLATFORM != "rust_cpu", reason="only the CPU backend has several devices")
@pytest.mark.parametrize("specs", [(("x",), ("x",)), ((), (None, None, "x")), ((None, "x"), (None, "x"))])
def test_sharded(specs):
    mesh = Mesh(np.array(jax.devices(PLATFORM)), ("x",))
    x, w = whole(ROWS, 8), whole(4, 8, 20)
    placed = [jax.device_put(a, NamedSharding(mesh, PartitionSpec(*s))) for a, s in zip((x, w), specs, strict=True)]
    expected = np.concatenate([x[:100] @ w[0], x[100:500] @ w[2], x[500:] @ w[3]])
    np.testing.assert_array_equal(jax.jit(lax.ragged_dot)(*placed, np.array([100, 0, 400, 300], np.int32)), expected)
