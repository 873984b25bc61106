"""Factors are unique only up to signs, so each is checked by what defines it, and what is unique against XLA:CPU."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from conftest import PLATFORM
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

pytestmark = pytest.mark.parametrize("dtype", [np.float32, np.complex64, np.float64])
on_cpu = pytest.mark.skipif(PLATFORM != "rust_cpu", reason="only the CPU has this routine")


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


def test_least_squares_keeps_small_singular_values(device, dtype, tolerance):
    t = np.linspace(0, 1, 60)
    a = np.exp(-20 * (t[:, None] - np.linspace(0, 1, 24)) ** 2).astype(dtype)
    y = np.sin(6 * t).astype(dtype)
    residual = np.abs(a @ np.linalg.lstsq(a, y, rcond=tolerance)[0] - y).max()
    assert np.abs(a @ np.asarray(jnp.linalg.lstsq(a, y, rcond=tolerance)[0]) - y).max() < 10 * residual


def test_lu_has_lapacks_pivots(device, dtype, tolerance):
    a = matrices(dtype, 40, 40)[0]
    factors, pivots = jax.scipy.linalg.lu_factor(a)
    expected_factors, expected_pivots = scipy.linalg.lu_factor(a)
    np.testing.assert_array_equal(pivots, expected_pivots)
    assert_close(factors, expected_factors, tolerance)
    b = matrices(dtype, 40, 2)[0]
    assert_close(a @ np.asarray(jax.scipy.linalg.lu_solve((factors, pivots), b)), b, 10 * tolerance)


def test_products_with_q(agree, dtype, tolerance):
    a, c = matrices(dtype, 8, 5), matrices(dtype, 8, 8)

    def products():
        packed, scales = jnp.linalg.qr(a, mode="raw")
        forms = [(left, transpose) for left in (False, True) for transpose in (False, True)]
        return [lax.linalg.ormqr(packed.mT, scales, c, left=left, transpose=transpose) for left, transpose in forms]

    agree(products, tolerance)


def test_a_tridiagonal_solve_pivots(device, dtype, tolerance):
    bands = np.array([[0, 1, 1], [0, 1, 2], [1, 1, 0]], dtype)
    assert_close(lax.linalg.tridiagonal_solve(*bands, np.array([[2], [6], [8]], dtype))[:, 0], [1, 2, 3], tolerance)


def test_a_perturbed_solve_of_a_singular_system_finds_its_null_vector(device, dtype, tolerance):
    ones = np.ones(2, dtype)
    x = np.asarray(lax.linalg.tridiagonal_solve(ones, ones, ones, np.eye(2, 1, dtype=dtype), perturb_singular=True))
    assert_close(x[:, 0] / x[0, 0], [1, -1], tolerance)


@on_cpu
def test_eig(device, dtype, tolerance):
    a = matrices(dtype, 9, 9)
    values, left, right = map(np.asarray, lax.linalg.eig(a))
    assert_close(np.sort(abs(values)), np.sort(abs(np.linalg.eigvals(a))), tolerance)
    assert_close(a @ right, right * values[:, None, :], tolerance)
    assert_close(adjoint(left) @ a, values[:, :, None] * adjoint(left), tolerance)


def test_right_eigenvectors_and_the_tridiagonal_form(agree, dtype, tolerance):
    a = matrices(dtype, 9, 9)
    values, vectors = map(np.asarray, jnp.linalg.eig(a))
    assert_close(np.sort(abs(values)), np.sort(abs(np.linalg.eigvals(a))), tolerance)
    assert_close(a @ vectors, vectors * values[:, None, :], tolerance)
    agree(lambda: [lax.linalg.tridiagonal(a + adjoint(a), lower=lower) for lower in (False, True)], tolerance)


@pytest.mark.parametrize("target", ["cusolver_geev_ffi", pytest.param("cuhybrid_", marks=on_cpu)])
def test_an_export_of_eig_for_cuda_runs(device, dtype, tolerance, target, monkeypatch):
    """JAX chooses between the two by what is installed, and wants that even for an export."""
    from jax._src.lax import linalg

    monkeypatch.setattr(linalg, "cuda_versions", SimpleNamespace(cusolver_get_version=lambda: 12000))
    monkeypatch.setattr(linalg.gpu_solver, "initialize_hybrid_kernels", lambda: None)
    is_hybrid = target == "cuhybrid_"

    def everything(a):
        pivoted = jax.scipy.linalg.qr(a, pivoting=True) if is_hybrid else None
        return lax.linalg.eig(a, compute_left_eigenvectors=is_hybrid), pivoted

    a = matrices(dtype, 9, 9)
    targets = "cusolver_geev_ffi", "cuhybrid_eig_real", "cuhybrid_eig_comp", "cuhybrid_geqp3"
    checks = [jax.export.DisabledSafetyCheck.platform(), *map(jax.export.DisabledSafetyCheck.custom_call, targets)]
    exported = jax.export.export(jax.jit(everything), platforms=["cuda"], disabled_checks=checks)(a)
    assert target in exported.mlir_module()
    (values, *left, right), pivoted = jax.tree.map(np.asarray, exported.call(a))
    assert_close(a @ right, right * values[:, None, :], tolerance)
    assert_close(np.linalg.norm(right, axis=1), np.ones((2, 9)), tolerance)
    if is_hybrid:
        assert_close(adjoint(left[0]) @ a, values[:, :, None] * adjoint(left[0]), tolerance)
        q, r, columns = pivoted
        assert_close(q @ r, np.take_along_axis(a, columns[:, None, :], 2), tolerance)


@on_cpu
def test_what_builds_on_the_schur_form(device, dtype, tolerance):
    a = matrices(dtype, 9, 9)[0]
    root = np.asarray(jax.scipy.linalg.sqrtm(a))
    assert_close(root @ root, a, tolerance)


@on_cpu
def test_hessenberg_and_pivoted_qr(device, agree, dtype, tolerance):
    a = matrices(dtype, 7, 7)
    h, q = map(np.asarray, jax.scipy.linalg.hessenberg(a, calc_q=True))
    assert_close(q @ np.triu(h, -1) @ adjoint(q), a, tolerance)
    assert_orthonormal(q, tolerance)
    agree(lambda: jax.scipy.linalg.qr(a, pivoting=True), tolerance)


def invariants(a):
    """A number from each factorisation that does not depend on its signs."""
    definite = a @ a.conj().T + jnp.eye(len(a))
    parts = [
        jnp.linalg.cholesky(definite),
        jnp.linalg.solve(definite, a),
        jnp.linalg.qr(a)[1],
        jnp.linalg.eigvalsh(definite),
        jnp.linalg.svdvals(a),
        lax.linalg.tridiagonal_solve(a[0].at[0].set(0), a[1] + 5, a[2].at[-1].set(0), a),
    ]
    return sum((part * part.conj()).real.mean() for part in parts)


def test_under_vmap_grad_and_scan(agree, dtype, tolerance):
    def descend(a):
        slopes = jax.vmap(jax.grad(invariants))
        return lax.scan(lambda a, _: (a - 1e-4 * slopes(a).conj(), slopes(a)), a, length=2)

    agree(lambda: jax.jit(descend)(matrices(dtype, 10, 10)), tolerance)


@on_cpu
@pytest.mark.parametrize("how", ["shard_map", "batch", "rows"])
def test_on_several_devices(dtype, tolerance, how):
    a = matrices(dtype, 6, 6)
    function = jax.vmap(lambda a: invariants(a) + abs(jnp.linalg.eigvals(a)).sum())
    expected = jax.jit(function)(jax.device_put(a, jax.devices("cpu")[0]))
    mesh = Mesh(jax.devices(PLATFORM)[:2], "i")
    spec = PartitionSpec(None, "i") if how == "rows" else PartitionSpec("i")
    if how == "shard_map":
        function = jax.shard_map(function, mesh=mesh, in_specs=spec, out_specs=spec)
    sharded = jax.device_put(a, NamedSharding(mesh, spec))
    compiled = jax.jit(function).lower(sharded).compile()
    assert_close(compiled(sharded), np.asarray(expected), tolerance)
    assert ("batch=1 m=6 n=6" in compiled.as_text()) == (how != "rows")


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_an_export_for_another_platform_runs(device, dtype, tolerance, platform):
    def everything(a):
        u, s, vh = jnp.linalg.svd(a[:5], full_matrices=False)
        wide = lax.linalg.svd(a[:5], full_matrices=False, algorithm=lax.linalg.SvdAlgorithm.QR)
        return invariants(a), u * s @ vh, wide[0] * wide[1] @ wide[2]

    a = matrices(dtype, 10, 10)[0]
    checks = [jax.export.DisabledSafetyCheck.platform()]
    checks += [jax.export.DisabledSafetyCheck.custom_call(f"lapack_{letter}gesvd_ffi") for letter in "sdcz"]
    exported = jax.export.export(jax.jit(everything), platforms=[platform], disabled_checks=checks)(a)
    assert ("lapack_" if platform == "cpu" else "cusolver_") in exported.mlir_module()
    for seen, expected in zip(exported.call(a), [np.asarray(jax.jit(invariants)(a)), a[:5], a[:5]], strict=True):
        assert_close(seen, expected, tolerance)


def test_part_of_a_spectrum_by_any_algorithm(device):
    linalg = jax.lax.linalg
    a = np.diag(np.array([3, 1, 4, 2], np.float32))
    vectors, values = linalg.eigh(a, subset_by_index=(2, 4), implementation=linalg.EighImplementation.JACOBI)
    np.testing.assert_array_equal(values, [3, 4])
    np.testing.assert_array_equal(abs(vectors), np.eye(4)[:, [0, 2]])
    u, s, vt = linalg.svd(a, full_matrices=False, subset_by_index=(0, 2), algorithm=linalg.SvdAlgorithm.POLAR)
    np.testing.assert_array_equal(np.asarray(u * s) @ np.asarray(vt), np.diag([3, 0, 4, 0]))
    least = linalg.svd(a, full_matrices=False, compute_uv=False, subset_by_index=(3, 4))
    np.testing.assert_array_equal(least, [1])
