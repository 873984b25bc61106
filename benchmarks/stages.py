"""The stages that `generated.py` chains into programs. Each takes a matrix and gives one that is no larger."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# Its random choices are made while it is traced. The last argument is a vector of random non-negative integers.
Function = Callable[[Random, Array, Array], Array]


@dataclass
class Stage:
    function: Function
    # Whether it also suits integers and 16-bit floats, because it sums little or nothing.
    is_exact: bool
    # `smooth`, `kinked` if rounding could change which elements its gradient reaches, or `none`.
    gradient: str


STAGES: dict[str, Stage] = {}


def stage(is_exact: bool = False, gradient: str = "smooth") -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        STAGES[function.__name__] = Stage(function, is_exact, gradient)
        return function

    return register


def positions(ids: Array, count: int, extent: int) -> Array:
    return jnp.resize(ids, (count,)) % extent


def lowest(x: Array) -> Any:
    return np.array(jnp.iinfo(x.dtype).min if jnp.issubdtype(x.dtype, jnp.integer) else -np.inf, x.dtype)


@stage()
def elementwise(random: Random, x: Array, ids: Array) -> Array:
    functions: list[Callable[[Array], Array]] = [
        jnp.tanh,
        jnp.sin,
        jax.nn.gelu,
        jax.nn.softplus,
        jax.nn.silu,
        jnp.arctan,
    ]
    return random.choice(functions)(x) + random.choice(functions)(x[::-1] if random.random() < 0.3 else x) / 2


@stage()
def normalise(random: Random, x: Array, ids: Array) -> Array:
    axis = random.choice([0, 1, None])
    if random.random() < 0.5:
        return jax.nn.log_softmax(x, axis)
    return (x - x.mean(axis, keepdims=True)) * lax.rsqrt(x.var(axis, keepdims=True) + 1)


@stage(is_exact=True)
def transpose(random: Random, x: Array, ids: Array) -> Array:
    rows, columns = (extent // 4 for extent in x.shape)
    if random.random() < 0.5:
        return x.T
    order = random.sample(range(4), 4)
    return x[: 4 * rows, : 4 * columns].reshape(rows, 4, columns, 4).transpose(order).reshape(4 * rows, -1)


@stage(is_exact=True)
def roll(random: Random, x: Array, ids: Array) -> Array:
    shifts: list[Any] = [random.choice([1, -1, 2, 7, ids[0] % 5]) for _ in range(random.randint(1, 4))]
    return sum((jnp.roll(x, shift, random.randrange(2)) for shift in shifts), x)


@stage(is_exact=True)
def pad(random: Random, x: Array, ids: Array) -> Array:
    width = random.randint(1, 3)
    padded = jnp.pad(x, width, random.choice(["constant", "edge", "reflect", "wrap"]))
    corners = [(random.randint(0, 2 * width), random.randint(0, 2 * width)) for _ in range(random.randint(1, 5))]
    return sum((padded[i : i + x.shape[0], j : j + x.shape[1]] for i, j in corners), x)


@stage(is_exact=True)
def concatenate(random: Random, x: Array, ids: Array) -> Array:
    axis = random.randrange(2)
    whole = jnp.concatenate([x + piece for piece in range(random.randint(2, 8))], axis)
    length = max(x.shape[axis] // random.choice([1, 2, 8]), 8)
    start: Any = random.choice([x.shape[axis] - length // 2, ids[1] % x.shape[axis]])
    return lax.dynamic_slice_in_dim(whole, start, length, axis)


@stage(is_exact=True)
def split(random: Random, x: Array, ids: Array) -> Array:
    axis, count = random.randrange(2), random.choice([2, 4, 8])
    length = x.shape[axis] // count
    parts = [lax.slice_in_dim(x, i * length, (i + 1) * length, axis=axis) for i in range(count)]
    if random.random() < 0.5:
        return jnp.stack(parts[::-1], axis + 1).reshape(-1, x.shape[1] if axis == 0 else count * length)
    return jnp.concatenate([part - parts[i - 1] for i, part in enumerate(parts)], axis)


@stage(is_exact=True)
def gather(random: Random, x: Array, ids: Array) -> Array:
    axis = random.randrange(2)
    if random.random() < 0.7:
        return jnp.take(x, positions(ids, x.shape[axis], x.shape[axis]), axis)
    return jnp.take_along_axis(x, positions(ids, x.size, x.shape[axis]).reshape(x.shape), axis)


@stage(is_exact=True)
def update(random: Random, x: Array, ids: Array) -> Array:
    for i in range(random.randint(1, 12)):
        where = random.choice([np.s_[ids[i] % x.shape[0]], np.s_[:, ids[i] % x.shape[1]], np.s_[i % 7 :: 7]])
        x = x.at[where].add(1) if random.random() < 0.5 else x.at[where].set(x[where][::-1])
    return x


@stage()
def scatter(random: Random, x: Array, ids: Array) -> Array:
    rows, columns = x.shape
    if random.random() < 0.3:
        return jnp.zeros(x.size, x.dtype).at[positions(ids, x.size, x.size)].add(x.ravel()).reshape(x.shape)
    if random.random() < 0.3:
        return x.at[:, positions(ids, columns, columns)].add(x)
    return jax.ops.segment_sum(x, positions(ids, rows, rows), rows)


@stage()
def lookups(random: Random, x: Array, ids: Array) -> Array:
    count = random.choice([1, 2, 3])
    width = random.choice([(), (4,)])
    rows = positions(ids, 200 * count * int(np.prod(width)), x.shape[0]).reshape(200, count, *width)

    def step(state: Array, chosen: Array) -> tuple[Array, Array]:
        state = jnp.tanh(state / 2 + sum(x[chosen[i]].reshape(-1, x.shape[1]).mean(0) for i in range(count)))
        return state, state

    return lax.scan(step, x[0], rows)[1]


@stage(is_exact=True, gradient="none")
def running_extreme(random: Random, x: Array, ids: Array) -> Array:
    running = lax.cumsum if jnp.issubdtype(x.dtype, jnp.integer) else random.choice([lax.cummax, lax.cummin])
    if random.random() < 0.25:
        return running(x.ravel()).reshape(x.shape)
    return running(x, random.randrange(2), reverse=random.random() < 0.3)


@stage()
def running_sum(random: Random, x: Array, ids: Array) -> Array:
    axis, reverse = random.randrange(2), random.random() < 0.3
    return lax.cumsum(x, axis, reverse) / x.shape[axis] ** 0.5


@stage(gradient="none")
def running_function(random: Random, x: Array, ids: Array) -> Array:
    axis = random.randrange(2)
    match random.randrange(3):
        case 0:
            return lax.cumprod(1 + jnp.tanh(x) / x.shape[axis], axis)
        case 1:
            return lax.cumprod(lax.complex(jnp.ones_like(x), jnp.tanh(x) / x.shape[axis]), axis).imag
    return lax.cumlogsumexp(x, axis)


@stage()
def recurrence(random: Random, x: Array, ids: Array) -> Array:
    if random.random() < 0.3 and x.shape[0] < 1024:
        pairs = (jnp.tanh(x), x)
        return lax.associative_scan(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), pairs)[1]
    return lax.scan(lambda state, row: (jnp.tanh(state / 2 + row), state), x[0], x, reverse=random.random() < 0.3)[1]


@stage(is_exact=True, gradient="kinked")
def sort(random: Random, x: Array, ids: Array) -> Array:
    if random.random() < 0.3:
        return lax.top_k(x, min(x.shape[1], random.choice([8, 32])))[0]
    return jnp.sort(x, random.choice([0, 1, 1, None]), descending=random.random() < 0.3).reshape(x.shape)


def window(random: Random, x: Array) -> tuple[tuple[int, int], tuple[int, int], str]:
    sizes = (random.choice([1, 2, 3, 5, 8]), random.choice([2, 3, 5, 8]))
    strides = random.choice([(1, 1), (1, 1), (2, 2), sizes]) if min(x.shape) >= 64 else (1, 1)
    return sizes, strides, "SAME"


@stage(is_exact=True, gradient="kinked")
def max_pool(random: Random, x: Array, ids: Array) -> Array:
    return jnp.asarray(lax.reduce_window(x, lowest(x), lax.max, *window(random, x)))


@stage()
def mean_pool(random: Random, x: Array, ids: Array) -> Array:
    return jnp.asarray(lax.reduce_window(x, np.zeros((), x.dtype), lax.add, *window(random, x))) / 4


@stage(gradient="none")
def own_reduction(random: Random, x: Array, ids: Array) -> Array:
    combine: Any = random.choice([jnp.logaddexp, lambda a, b: jnp.where(a > b, a, b)])
    if random.random() < 0.5:
        return jnp.asarray(lax.reduce_window(x, lowest(x), combine, *window(random, x)))
    axis = random.randrange(2)
    return x - jnp.expand_dims(lax.reduce(x, lowest(x), combine, [axis]), axis)


@stage()
def all_pairs(random: Random, x: Array, ids: Array) -> Array:
    width = random.choice([2, 3, 8, 32])
    points = jnp.tanh(jnp.resize(x, (random.randint(1000, 4000 if width < 32 else 2000), width)))
    if random.random() < 0.5:
        squares = ((points[:, None] - points[::-1]) ** 2).sum(-1)
    else:
        norms = (points**2).sum(-1)
        squares = norms[:, None] + norms - 2 * points @ points.T
    axis = random.randrange(2)
    match random.randrange(3):
        case 0:
            summary = jnp.exp(-squares).mean(axis)
        case 1:
            summary = jax.nn.logsumexp(-squares, axis)
        case _:
            summary = (jax.nn.softmax(-squares, axis) @ points).sum(1)
    return x + jnp.resize(summary, x.shape[1:])


@stage()
def matmul(random: Random, x: Array, ids: Array) -> Array:
    hidden = random.choice([8, 64, 256])
    if x.shape[0] < x.shape[1]:
        x = x.T
    weights = jnp.resize(x, (x.shape[1], hidden)) / x.shape[1] ** 0.5
    return jnp.tanh(x @ weights) @ weights.T


@stage()
def convolution(random: Random, x: Array, ids: Array) -> Array:
    taps = random.choice([3, 5, 8])
    if random.random() < 0.5:
        return jax.scipy.signal.convolve2d(x, x[:taps, :taps] / taps, "same")
    return jax.vmap(lambda row: jnp.convolve(row, x[0, :taps] / taps, "same"))(x)


@stage()
def fourier(random: Random, x: Array, ids: Array) -> Array:
    axis = random.randrange(2)
    spectrum = jnp.fft.rfft(x, axis=axis, norm="ortho")
    return jnp.fft.irfft(spectrum * jnp.tanh(spectrum.real), x.shape[axis], axis, norm="ortho")


@stage(is_exact=True)
def mask(random: Random, x: Array, ids: Array) -> Array:
    if random.random() < 0.5:
        return jnp.tril(x, 3) + jnp.triu(x[::-1])
    return jnp.where(jax.random.bernoulli(jax.random.key(ids[0]), 0.9, x.shape), x, 0)


@stage(is_exact=True)
def repeat(random: Random, x: Array, ids: Array) -> Array:
    axis, count = random.randrange(2), random.choice([2, 3, 8])
    part = lax.slice_in_dim(x, 0, -(-x.shape[axis] // count), axis=axis)
    if random.random() < 0.5:
        return jnp.repeat(part, count, axis)
    return jnp.tile(part, (count, 1) if axis == 0 else (1, count))


@stage(is_exact=True)
def branch(random: Random, x: Array, ids: Array) -> Array:
    return jnp.asarray(lax.switch(ids[2] % 3, [lambda: x, lambda: x.at[ids[3] % x.shape[0]].set(0), lambda: x[::-1]]))
