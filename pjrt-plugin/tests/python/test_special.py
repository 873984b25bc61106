"""The special functions over their whole domains, against SciPy."""

import jax
import numpy as np
import pytest
import scipy.special
from conftest import PLATFORM
from jax import lax

RNG = np.random.default_rng(0)
POSITIVE = np.concatenate([RNG.uniform(0, 14, 3000), 10 ** RNG.uniform(-30, 30, 1000)])
# Neither SciPy nor we have a relative error next to a root, so these keep clear of the integers and their middles.
NEGATIVE = RNG.uniform(0.02, 0.2, 2000) - np.concatenate([RNG.integers(1, 30, 1500), RNG.integers(1, 10**4, 500)])


@pytest.fixture(autouse=True)
def in_double_precision(device):
    with jax.enable_x64(True):
        yield


def assert_close(function, reference, x, epsilons, floor=0):
    for dtype, bound in (np.float64, epsilons), (np.float32, 1):
        argument = x.astype(dtype)
        with np.errstate(over="ignore"):
            expected = reference(argument.astype(np.float64)).astype(dtype)
        tolerance = bound * np.finfo(dtype).eps
        absolute = max(floor * tolerance, np.finfo(dtype).smallest_subnormal)
        np.testing.assert_allclose(jax.jit(function)(argument), expected, rtol=tolerance, atol=absolute)


def reflected_digamma(x):
    """SciPy's own reflection rounds an angle near π, and loses two digits by it."""
    return scipy.special.digamma(1 - x) - np.pi / np.tan(np.pi * (x - np.round(x)))


def test_digamma():
    root = 1.4616321449683622 + np.array([-1e-3, -1e-9, 0, 1e-12, 1e-5])
    edges = np.array([0.0, -0.0, 1, 2, 10, np.inf, -np.inf, np.nan, -1, -1e20, -1e-20])
    assert_close(lax.digamma, scipy.special.digamma, np.concatenate([POSITIVE, root, edges]), 8)
    assert_close(lax.digamma, reflected_digamma, NEGATIVE, 16, floor=1)


def test_lgamma():
    edges = np.array([0.0, -0.0, 1, 2, np.inf, np.nan, -1, -1e20])
    assert_close(lax.lgamma, scipy.special.gammaln, np.concatenate([POSITIVE, NEGATIVE, edges]), 16, floor=1)
    # The first terms of the Taylor series at the roots.
    t = 2.0**-40
    slopes = np.array([-np.euler_gamma, 1 - np.euler_gamma])
    np.testing.assert_allclose(lax.lgamma(np.array([1 + t, 2 + t])), slopes * t, rtol=1e-11)


@pytest.mark.parametrize("n", [1, 2, 3, 7, 12])
@pytest.mark.parametrize("is_known", [True, False])
def test_polygamma(n, is_known):
    def polygamma(x):
        order = jax.numpy.full_like(x, n)
        return lax.polygamma(order if is_known else lax.optimization_barrier(order), x)

    x = np.concatenate([POSITIVE[POSITIVE < 1e20], NEGATIVE[:1500], [np.inf, -1e-20, np.nan]])
    assert_close(polygamma, lambda x: scipy.special.polygamma(n, x), x, 64)


def test_the_gradient_of_digamma_below_zero():
    # ψ'(1/2 - k) = π²/2 + Σ 1/(j - 1/2)² over j from 1 to k.
    expected = np.pi**2 / 2 + np.cumsum(1 / (np.arange(1, 200) - 0.5) ** 2)
    np.testing.assert_allclose(jax.vmap(jax.grad(lax.digamma))(0.5 - np.arange(1, 200)), expected, rtol=1e-14)


@pytest.mark.parametrize("s", [1.0625, 2.0, 3.5, 40.0])
def test_zeta(s):
    q = np.concatenate([POSITIVE[(POSITIVE > 1e-7) & (POSITIVE < 1e7)], [np.nan]])
    assert_close(lambda q: lax.zeta(q.dtype.type(s), q), lambda q: scipy.special.zeta(s, q), q, 64)


def test_zeta_far_out():
    np.testing.assert_allclose(lax.zeta(2.0, np.array([np.inf, 1e200])), [0, 1e-200], rtol=1e-15)


def test_under_shard_map():
    mesh = jax.sharding.Mesh(jax.devices(PLATFORM), "i")
    rows = jax.P("i")
    cut = jax.shard_map(lambda x: lax.polygamma(1.0, x) + lax.lgamma(x), mesh=mesh, in_specs=rows, out_specs=rows)
    x = NEGATIVE[:8]
    np.testing.assert_allclose(jax.jit(cut)(x), scipy.special.polygamma(1, x) + scipy.special.gammaln(x), rtol=1e-12)


def test_an_export_with_symbolic_shapes_has_the_gamma_functions():
    def functions(x):
        return lax.polygamma(1.0, x), lax.zeta(3.0, abs(x)), lax.lgamma(x), lax.digamma(x), lax.polygamma(1.0, -9.5)

    x = np.array([[0.5, -9.5], [3.25, -20.25], [7.0, 1.5]])
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 2"), x.dtype)
    results = jax.export.export(jax.jit(functions), platforms=[PLATFORM])(shape).call(x)
    special = scipy.special
    expected = special.polygamma(1, x), special.zeta(3, abs(x)), special.gammaln(x), special.digamma(x)
    for seen, right in zip(results, [*expected, special.polygamma(1, -9.5)], strict=True):
        np.testing.assert_allclose(seen, right, rtol=1e-10)
