"""The results of JAX programs that the compiler rewrites. `pjrt-compiler/tests/rewrites` checks the plans."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import PLATFORM
from jax import lax

on_cpu = pytest.mark.skipif(PLATFORM != "rust_cpu", reason="only the CPU backend has this rewrite")


def whole(*shape, dtype=np.int32):
    return np.random.default_rng(0).integers(-9, 9, shape).astype(dtype)


@pytest.mark.parametrize("dtype", [np.int8, np.int32])
@pytest.mark.parametrize("divisor", [2, 64, 3, -4])
def test_floor_division(agree, dtype, divisor):
    x = np.array([*range(-70, 70), np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    agree(lambda: jax.jit(lambda x: (x // divisor, x % divisor, lax.rem(x, dtype(divisor))))(x))


def test_floor_division_by_a_power_of_two_is_one_op(device):
    for function in lambda x: x // 8, lambda x: x % 8:
        assert jax.jit(function).lower(whole(100)).compile().cost_analysis()["flops"] == 100


def test_narrow_sums_wrap(agree):
    x = (whole(3, 100) * 14).astype(np.int8)
    agree(lambda: jax.jit(lambda x: ((x[0] + x[1]) * x[2] - x[0], (x[0] + x[1]) // 3))(x))


@pytest.mark.parametrize("shape", [(70, 61), (3, 40, 50), (17, 18, 19), (5000,)])
def test_rolls(agree, shape):
    def rolled(x):
        every = [jnp.roll(x, shift, axis) for shift in (1, -1, 2, -2, 3) for axis in range(x.ndim)]
        twice = [jnp.roll(jnp.roll(x, first, 0), second, -1) for first in (1, -2) for second in (-1, 2)]
        return [*every, *twice, jnp.roll(x[1:], 1, -1), jnp.roll(x + 1, -2, 0) * jnp.roll(x + 1, 1, -1)]

    agree(lambda: jax.jit(rolled)(whole(*shape)))


def neighbours(grid):
    return sum(jnp.roll(grid, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1)) % 5


def test_rolls_in_a_loop(agree):
    def run(grid):
        return lax.fori_loop(0, 3, lambda _, grid: neighbours(grid), grid)

    agree(lambda: jax.jit(run)(whole(80, 90)))


def test_padding_around_a_large_array(agree):
    config = [(2, 0, 0), (-1, 3, 0), (1, 1, 0)]
    agree(lambda: jax.jit(lambda x: (y := lax.pad(x, np.int32(7), config), y[0], y[:, -2:] + 1))(whole(20, 30, 40)))


def test_a_row_is_copied_within_a_carried_grid(agree):
    def run(grid):
        return lax.fori_loop(0, 3, lambda _, grid: (grid := grid + 1).at[0].set(grid[-2]), grid)

    agree(lambda: jax.jit(run)(whole(80, 90)))


@pytest.mark.parametrize("trips", [4, 7])
def test_carries_that_cannot_be_overwritten_take_turns(device, agree, trips):
    def run(a, b):
        def step(state, x):
            return (state[1], state[0].T + state[1] * x, state[2] + 1), state[1][0]

        return lax.scan(step, (a, b, 0), jnp.arange(trips))

    def shortest_paths(d):
        return lax.fori_loop(0, 8, lambda k, d: jnp.minimum(d, d[:, k, None] + d[k]), d)

    agree(lambda: jax.jit(run)(whole(70, 70), whole(70, 70) + 1))
    agree(lambda: jax.jit(shortest_paths)(whole(70, 70) + 9))


def test_invariant_work_in_nested_loops(agree):
    def run(w, h):
        def step(_, h):
            inner = lax.fori_loop(0, 2, lambda _, h: jnp.tanh(h @ (w @ w).T), h)
            return lax.cond(h[0, 0] > 0, lambda: inner / jnp.abs(w).sum(), lambda: inner)

        return lax.fori_loop(0, 3, step, h)

    arguments = whole(40, 40, dtype=np.float32) / 30, whole(9, 40, dtype=np.float32) / 9
    agree(lambda: jax.jit(run)(*arguments))


def test_scalars_carried_through_nested_loops_and_branches(agree):
    def run(x, table):
        def inner(j, state):
            a, b, table = state
            a, b = lax.cond(a % 3 == 0, lambda: (b + j, a), lambda: (a + table[j % 4], b))
            return a, b, table.at[b % 4].add(1)

        def outer(i, state):
            a, b, table = lax.fori_loop(0, i, inner, state)
            return b, a + table[1], table

        return lax.fori_loop(0, 30, outer, (x, x + 1, table))

    agree(lambda: jax.jit(run)(np.int32(5), whole(4)))


def test_stacks_of_equal_pieces(agree):
    def slope(s):
        return jnp.stack([s[:, 1] - s[:, 0], s[:, 0] * s[:, 2], s[:, 0] * s[:, 1]], -1)

    def overwritten(s):
        return lax.dynamic_update_slice(slope(s), s[:, :1], (0, 1)), jnp.concatenate([s * k for k in range(20)])

    agree(lambda: jax.jit(lambda s: (lax.fori_loop(0, 3, lambda _, s: slope(s), s), overwritten(s)))(whole(300, 3)))


def test_a_huge_outer_product_is_not_stored(device):
    def pull(x):
        offset = x[:, None] - x
        return (offset * lax.rsqrt((offset**2).sum(-1, keepdims=True) + 1) ** 3).sum(1)

    compiled = jax.jit(pull).lower(jnp.ones((5000, 3))).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 1 << 20


def test_a_function_of_repeated_rows(agree):
    arguments = whole(10, 7, dtype=np.float32), whole(500) % 10
    agree(lambda: jax.jit(lambda x, rows: jnp.tanh(x[rows]))(*arguments))


@pytest.mark.parametrize("rows", [1, 20])
@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_over_layers(agree, rows, reverse):
    def run(weights, inputs):
        def layer(h, xs):
            return jnp.tanh(h @ xs[0].T + xs[1] @ xs[0]), h

        return lax.scan(layer, inputs[0], (weights, inputs), reverse=reverse)

    arguments = whole(3, 150, 150, dtype=np.float32) / 200, whole(3, rows, 150, dtype=np.float32) / 9
    agree(lambda: jax.jit(run)(*arguments))


@pytest.mark.parametrize("update", [lambda x, i: x.at[1:-1, 2:].add(1), lambda x, i: x.at[i, 1:-1].set(1)])
def test_an_update_of_a_slice(agree, update):
    agree(lambda: jax.jit(update)(whole(50, 60), 3))


@pytest.mark.parametrize("result_bytes", ["1", "4"])
@pytest.mark.parametrize(("dtype", "depth"), [(np.int8, 1024), (np.int8, 1100), (np.uint8, 256), (np.uint8, 300)])
def test_short_integers_are_multiplied_exactly_as_floats(device, dtype, depth, result_bytes):
    limits, rng = np.iinfo(dtype), np.random.default_rng(0)
    a, b = (rng.integers(limits.min, limits.max, shape, dtype, endpoint=True) for shape in [(9, depth), (depth, 11)])
    a[0] = b[:, 0] = limits.min or limits.max
    b[0, 0] += 1 if limits.min else 0
    result = np.dtype(np.dtype(dtype).kind + result_bytes)

    def multiply(a, b):
        return lax.dot(a, b, preferred_element_type=result)

    np.testing.assert_array_equal(jax.jit(multiply)(a, b), (a.astype(np.int64) @ b).astype(result))


@on_cpu
def test_a_vector_times_a_narrow_matrix_never_widens_it_in_memory(device, agree):
    x, matrix = (whole(*shape).astype(jnp.bfloat16) for shape in [(1, 300), (300, 200)])
    agree(lambda: jax.jit(jnp.matmul)(x, matrix), tolerance=0)
    assert jax.jit(jnp.matmul).lower(x, matrix).compile().memory_analysis().temp_size_in_bytes < matrix.size


def test_a_branch_in_a_loop_updates_its_array(agree):
    def run(x):
        def inner(i, x):
            return lax.switch(x[i], [lambda x: x, lambda x: x.at[i + 1].add(3), lambda x: x.at[x[:2] + 9].add(1)], x)

        return lax.fori_loop(0, 999, lambda i, x: lax.cond(i % 3 > 0, inner, lambda _, x: x, i, x), x)

    agree(lambda: jax.jit(run)(whole(1000)))


@pytest.mark.parametrize("choice", range(4))
def test_a_branch_leaves_the_arrays_that_are_read_later(agree, choice):
    def run(choice, x, y):
        x, y = x + 1, y * 2
        branches = [
            lambda: (x, y),
            lambda: (y.at[0].set(x[1]), x.at[1].set(y[0])),
            lambda: (x.at[2].set(7), x),
            lambda: (x[::-1] + y, y.reshape(5, 20).T.ravel()),
        ]
        a, b = lax.switch(choice, branches)
        return a - x, b

    agree(lambda: jax.jit(run)(choice, whole(100), whole(100)[::-1]))


@pytest.mark.parametrize(("first", "end", "step"), [(0, 20, 1), (-1, 20, 1), (0, 21, 1), (-23, 4, 2), (19, -2, -1)])
@pytest.mark.parametrize("is_counted", [True, False])
def test_indices_from_a_counter_are_clamped_where_they_have_to_be(agree, first, end, step, is_counted):
    def body(state):
        i, x = state
        indices = [i, i - 1, i + 1, 19 - i, i * 2, i // 2, i % 20, i % 21, x[i] & 15, x[i] & 31, i + (2**31 - 9)]
        for index in indices:
            x = x.at[index].add(x[index - 1] % 5 + 1)
        return i + step, x

    def run(x, start):
        initial = first if is_counted else start, x
        return lax.while_loop(lambda state: state[0] < end if step > 0 else state[0] > end, body, initial)

    agree(lambda: jax.jit(run)(whole(20), first))


def test_an_index_that_its_counter_keeps_in_range_costs_nothing(device):
    def operations(count):
        run = jax.jit(lambda x: lax.fori_loop(0, count, lambda i, x: x.at[i].add(1), x))
        return run.lower(whole(100)).compile().cost_analysis()["flops"] / count

    assert operations(100) < 2.1 < operations(101)


def test_a_matmul_of_a_layer_of_a_carried_cache(agree):
    def run(x, cache):
        def step(i, state):
            x, cache = state
            cache = cache.at[i % 3, i].set(x[0])
            return (x @ cache[i % 3].T) % 3, cache

        return lax.fori_loop(0, 7, step, (x, cache))

    arguments = whole(8, 90, dtype=np.float32), whole(3, 90, 90, dtype=np.float32)
    agree(lambda: jax.jit(run)(*arguments), tolerance=0)


def test_rotating_points(agree):
    arguments = whole(999, 3, dtype=np.float32), whole(3, 3, dtype=np.float32)
    agree(lambda: jax.jit(jnp.matmul)(*arguments), tolerance=0)


def test_reading_around_a_branch(agree):
    def step(i, state):
        x, total = state
        total, before = lax.cond(total > 0, lambda: total - x[i + 1], lambda: total + x[i + 2]), x[i]
        x = lax.cond(total % 2 == 0, lambda: x.at[i].set(total), lambda: x)
        return x.at[i + 1].add(1), total + before

    def run(x):
        return lax.fori_loop(0, 990, step, (x, 0))

    agree(lambda: jax.jit(run)(whole(1000)))


TERMS = {
    "rows": lambda zeros, places, rows: zeros.at[places].add(rows),
    "replaced rows": lambda zeros, places, rows: zeros.at[places].max(rows),
    "elements": lambda zeros, places, rows: zeros.at[places, places % 3].add(rows[:, 0]),
    "columns": lambda zeros, places, rows: zeros.T.at[:, places].add(rows.T).T,
    "one row": lambda zeros, places, rows: zeros.at[places[0]].add(rows[0]),
    "clamped block": lambda zeros, places, rows: lax.dynamic_update_slice(zeros, rows[:, 1:], (places[0], places[1])),
    "fixed row": lambda zeros, places, rows: zeros.at[7].set(rows[0]),
}


def running_total(term, start=0.0):
    def run(all_places, all_rows):
        zeros = jnp.zeros((500, 6), all_rows.dtype)
        initial = jnp.full_like(zeros, start)
        return lax.scan(lambda total, xs: (total + term(zeros, *xs), total[3]), initial, (all_places, all_rows))

    return run


# Some places repeat within a trip, and some do not exist.
PLACES = whole(40, 4) * np.array([1, 1, 1, 70], np.int32)


@pytest.mark.parametrize("term", TERMS)
@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16, np.int8])
@pytest.mark.parametrize("start", [0.0, -0.0])
def test_a_total_of_sparse_terms_has_the_bits_of_the_whole_sums(device, term, dtype, start):
    rows = (np.random.default_rng(0).standard_normal((40, 4, 6)) * 50).astype(dtype)
    rows[::3, 0] = -0.0
    run = running_total(TERMS[term], start)
    with jax.disable_jit():
        expected = run(PLACES, rows)
    for ours, theirs in zip(jax.jit(run)(PLACES, rows), expected, strict=True):
        assert np.asarray(ours).tobytes() == np.asarray(theirs).tobytes()


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int8, np.uint8])
@pytest.mark.parametrize("mode", ["clip", "promise_in_bounds", "fill"])
def test_a_scalar_loop_clamps_the_indices_that_it_reads(agree, dtype, mode):
    def run(table, places):
        def step(total, place):
            total = total * 3 + table.at[place].get(mode=mode, fill_value=5) + lax.dynamic_slice(table, [place], [2])[1]
            return total, total

        return lax.scan(step, np.int32(0), places)

    places = np.array([*range(-25, 25), np.iinfo(dtype).min, np.iinfo(dtype).max]).astype(dtype)
    agree(lambda: jax.jit(run)(whole(20), places))


@on_cpu
@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16, np.int8])
@pytest.mark.parametrize("turned", [False, True])
def test_a_few_rows_read_short_layers_where_they_lie(device, agree, dtype, turned):
    def run(x, layers):
        def layer(x, weights):
            weights = weights.astype(jnp.bfloat16 if dtype == np.int8 else dtype)
            weights = weights.T if turned else weights
            product = jnp.matmul(x.astype(weights.dtype), weights, preferred_element_type=x.dtype)
            return product % 5, product

        return lax.scan(layer, x, layers)

    arguments = whole(3, 400, dtype=np.float32), whole(3, 400, 400).astype(dtype)
    agree(lambda: jax.jit(run)(*arguments), tolerance=0)
    assert jax.jit(run).lower(*arguments).compile().memory_analysis().temp_size_in_bytes < 400 * 400


@pytest.mark.parametrize("through", [[np.uint32], [np.int32, np.uint8], [np.uint16], [np.int32, np.bool_]])
def test_conversions_that_change_a_matrix_are_made(agree, through):
    def run(x, matrix):
        for dtype in through:
            matrix = matrix.astype(dtype)
        return x @ matrix.astype(np.float32)

    agree(lambda: jax.jit(run)(whole(3, 400, dtype=np.float32), whole(400, 400).astype(np.int8)))


def test_the_gradient_of_a_recurrent_network(agree):
    def loss(w, xs):
        return lax.scan(lambda h, x: (jnp.tanh(h @ w + x), None), xs[0], xs)[0].sum()

    arguments = whole(70, 70, dtype=np.float32) / 99, whole(5, 9, 70, dtype=np.float32) / 9
    agree(lambda: jax.jit(jax.grad(loss))(*arguments))


def test_a_total_that_is_read_again_is_not_added_to_in_place(agree):
    def run(a, b):
        def step(total, _):
            return total + a @ b, (total + total @ b, (total[:20] + a[:20] @ b)[0], jnp.vstack([total + b @ a, a]))

        return lax.scan(step, a, length=3), b + a @ a

    agree(lambda: jax.jit(run)(whole(40, 40, dtype=np.float32), whole(40, 40, dtype=np.float32).T), tolerance=0)


@pytest.mark.parametrize("reverse", [False, True])
def test_the_outputs_of_a_scan(agree, reverse):
    def run(xs):
        return lax.scan(lambda total, x: (total + x, total), xs[0], xs, reverse=reverse)

    agree(lambda: jax.jit(run)(whole(30, 50)))


@pytest.mark.parametrize(
    ("trips", "update"),
    [
        (29, lambda i, x: x.at[i].set(i)),
        (30, lambda i, x: x.at[i + 1].set(i)),
        (30, lambda i, x: x.at[i // 2].set(i)),
        (30, lambda i, x: x.at[i, 1:].set(i)),
        (30, lambda i, x: x.at[i].set(x[29 - i] + i)),
        (30, lambda i, x: x.at[i].add(i)),
        (30, lambda i, x: x.at[:, i].set(i)),
        (30, lambda i, x: lax.dynamic_update_slice(x, jnp.full((2, 25), i), (i // 2, 0))),
    ],
)
def test_a_loop_keeps_the_first_values_that_it_reads_or_leaves(agree, trips, update):
    agree(lambda: jax.jit(lambda x: lax.fori_loop(0, trips, update, x + 20))(whole(30, 50)))


@on_cpu
@pytest.mark.parametrize("line", [[0, 1, 0, 1], [-1, 0, -2, 0, 1, 3], [np.inf, 0, 0, 0]])
def test_the_ends_of_a_real_spectrum_are_real(device, line):
    line = np.array(line, np.float32)
    ends = np.asarray(jax.jit(jnp.fft.rfft)(jax.device_put(line, device)))[[0, -1]]
    assert ends.real.tolist() == [line.sum(), line[::2].sum() - line[1::2].sum()]
    # A negative zero would turn the angle from pi to -pi.
    assert ends.imag.tobytes() == bytes(8)
