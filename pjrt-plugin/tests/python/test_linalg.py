"""Factors are unique only up to signs, so each is checked by what defines it, and what is unique against XLA:CPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

pytestmark = pytest.mark.parametrize("dtype", [np.float32, np.complex64, np.float64])


@pytest.fixture(autouse=True)
def precision(dtype):
    with jax.enable_x64(dtype == np.float64):
        yield


@pytest.fixture
def tolerance(dtype):
    return 200 * np.finfo(dtype).eps


def matrices(dtype, rows, columns):
    parts = np.random.default_rng(0).normal(size=(2, 2, rows, columns))
    return (parts[0] + 1j * parts[1] if np.issubdtype(dtype, np.complexfloating) else parts[0]).astype(dtype)


def adjoint(x):
    return np.conj(np.swapaxes(x, -1, -2))


def assert_close(seen, expected, tolerance):
    np.testing.assert_allclose(seen, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def assert_orthonormal(columns, tolerance):
    product = adjoint(columns) @ columns
    assert_close(product, np.broadcast_to(np.eye(columns.shape[-1]), product.shape), tolerance)


def test_cholesky(agree, dtype, tolerance):
    a = matrices(dtype, 9, 20)
    agree(lambda: jnp.linalg.cholesky(a @ adjoint(a)), tolerance)


def test_lu_and_what_builds_on_it(agree, dtype, tolerance):
    a = matrices(dtype, 7, 7) + 3 * np.eye(7, dtype=dtype)
    everything = jax.jit(
        lambda a: (jax.scipy.linalg.lu(a), jnp.linalg.inv(a), jnp.linalg.det(a), jnp.linalg.solve(a, a.mT))
    )
    agree(lambda: everything(a), tolerance)


def test_qr(device, dtype, tolerance):
    a = matrices(dtype, 10, 6)
    q, r = map(np.asarray, jnp.linalg.qr(a))
    assert_close(q @ r, a, tolerance)
    assert_orthonormal(q, tolerance)
    np.testing.assert_array_equal(np.tril(r, -1), 0)


def test_eigh(device, dtype, tolerance):
    a = matrices(dtype, 9, 9)
    a = a + adjoint(a)
    values, vectors = map(np.asarray, jnp.linalg.eigh(a))
    assert_close(values, np.linalg.eigvalsh(a), tolerance)
    assert_close(vectors * values[:, None, :] @ adjoint(vectors), a, tolerance)
    assert_orthonormal(vectors, tolerance)


def test_svd(device, dtype, tolerance):
    a = matrices(dtype, 10, 6)
    u, s, vh = map(np.asarray, jnp.linalg.svd(a, full_matrices=False))
    assert_close(s, np.linalg.svd(a, compute_uv=False), tolerance)
    assert_close(u * s[:, None, :] @ vh, a, tolerance)
    assert_orthonormal(u, tolerance)
    assert_orthonormal(adjoint(vh), tolerance)
