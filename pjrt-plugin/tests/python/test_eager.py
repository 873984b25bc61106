"""Ordinary code outside `jit`, in which every call is a program of its own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

X = np.random.default_rng(0).normal(size=(6, 8)).astype(np.float32)
N = np.random.default_rng(1).integers(0, 6, size=20)

SCRIPTS = {
    "creation": lambda x, n: (
        jnp.eye(3),
        jnp.linspace(0, 1, 7),
        jnp.meshgrid(n[:2], n[:3]),
        jnp.tri(3),
        jnp.full(2, 3),
    ),
    "arithmetic": lambda x, n: (x * 2 - x**2, x // 0.3, n % 4, n << 2, abs(x) ** 0.3, jnp.clip(x, -1, 1), jnp.round(x)),
    "functions": lambda x, n: (jnp.exp(x), jnp.log(x), jnp.arctan2(x, x[::-1]), jnp.arcsinh(x), jax.nn.gelu(x)),
    "special": lambda x, n: (jax.scipy.special.erf(x), jax.scipy.special.gammaln(n + 0.5), jax.nn.logsumexp(x, 1)),
    "reductions": lambda x, n: (x.sum(0), x.std(1), x.argmax(1), (x > 0).any(0), x.cumsum(1), jnp.nanmin(jnp.sqrt(x))),
    "indexing": lambda x, n: (x[n], x[1:, ::-2], x[x > 0], x[n, n], jnp.take_along_axis(x, n[:6, None], 1), x[-1, 2]),
    "updates": lambda x, n: (x.at[n].add(1), x.at[1:3, ::2].set(0), x.at[n, 0].max(n / 3), jnp.bincount(n, length=6)),
    "shapes": lambda x, n: (
        x.T.reshape(4, -1),
        jnp.stack([x, x]),
        jnp.pad(x, 2, "reflect"),
        jnp.roll(x, 3),
        jnp.tile(n, 2),
    ),
    "sorting": lambda x, n: (jnp.sort(x), jnp.argsort(n), jnp.unique(n), jnp.median(x, 0), jax.lax.top_k(x, 3)),
    "searching": lambda x, n: (
        jnp.searchsorted(jnp.sort(x[0]), x[1]),
        jnp.nonzero(n),
        jnp.histogram(x, 5),
        jnp.isin(n, n[:2]),
    ),
    "products": lambda x, n: (x @ x.T, jnp.einsum("ij,kj,kl->il", x, x, x), jnp.kron(x[:2], x[:2]), jnp.cov(x), n @ n),
    "signals": lambda x, n: (
        jnp.fft.rfft(x),
        jnp.fft.ifft2(x),
        jnp.convolve(x[0], x[1]),
        jnp.interp(x[0], n.sort(), n.sort()),
    ),
    "types": lambda x, n: (
        x.astype(jnp.bfloat16) * 2,
        x.astype(jnp.int8),
        x.view(jnp.uint32),
        n.astype(jnp.float16) / 3,
    ),
    "derivatives": lambda x, n: (jax.grad(lambda x: jnp.tanh(x[n]).sum())(x), jax.hessian(jnp.linalg.norm)(x[0])),
    "control": lambda x, n: jax.lax.scan(
        lambda c, r: (jax.lax.cond(r[0] > 0, jnp.add, jnp.subtract, c, r), c), x[0], x
    ),
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_calls_agree_with_xla(agree, name):
    agree(lambda: SCRIPTS[name](jnp.asarray(X), jnp.asarray(N)))


@pytest.mark.parametrize("generator", ["threefry2x32", "rbg"])
def test_random_numbers_are_xlas(agree, generator):
    def draw():
        first, second = jax.random.split(jax.random.key(7, impl=generator))
        integers = jax.random.randint(first, (9,), 0, 100), jax.random.permutation(second, 10)
        return integers, jax.random.uniform(first, (5,)), jax.random.normal(second, (4, 3))

    agree(draw)
