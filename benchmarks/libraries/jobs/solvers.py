"""Differential equations, optimisation, linear systems, and packages with native kernels.

Rounding may change which steps an adaptive solver takes, so two runs agree only as well as it solves its problem.
Such a job's tolerance is a hundred times the solver's, which bounds the error of one step and not of the whole solve.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .registry import F32_ROUNDING, F64_ROUNDING, Run, job

SOLVER_TOLERANCE = 1e-8
ADAPTIVE = 100 * SOLVER_TOLERANCE


@job(tolerance=ADAPTIVE, x64=True)
def diffrax_small() -> Run:
    """Lotka–Volterra with Tsit5"""
    import diffrax

    def field(t: jax.Array, y: jax.Array, rates: jax.Array) -> jax.Array:
        prey, predators = y
        return jnp.stack([prey * (rates[0] - rates[1] * predators), predators * (rates[2] * prey - rates[3])])

    @jax.jit
    def solve(start: jax.Array, rates: jax.Array) -> Any:
        control = diffrax.PIDController(rtol=SOLVER_TOLERANCE, atol=SOLVER_TOLERANCE)
        save = diffrax.SaveAt(ts=jnp.linspace(0, 20, 100))
        term = diffrax.ODETerm(field)
        return diffrax.diffeqsolve(
            term, diffrax.Tsit5(), 0, 20, 0.1, start, rates, saveat=save, stepsize_controller=control
        ).ys

    start = jnp.array([10.0, 5.0])
    rates = jnp.array([1.1, 0.4, 0.1, 0.4])
    return lambda: solve(start, rates)


@job(tolerance=ADAPTIVE, x64=True)
def diffrax_stiff() -> Run:
    """Robertson's reactions with Kvaerno5"""
    import diffrax

    def field(t: jax.Array, y: jax.Array, rates: jax.Array) -> jax.Array:
        flows = rates * jnp.stack([y[0], y[1] ** 2, y[1] * y[2]])
        return jnp.stack([flows[2] - flows[0], flows[0] - flows[1] - flows[2], flows[1]])

    @jax.jit
    def solve(start: jax.Array, rates: jax.Array) -> Any:
        control = diffrax.PIDController(rtol=SOLVER_TOLERANCE, atol=SOLVER_TOLERANCE)
        save = diffrax.SaveAt(ts=jnp.logspace(-4, 2, 7))
        term = diffrax.ODETerm(field)
        return diffrax.diffeqsolve(
            term, diffrax.Kvaerno5(), 0, 101, 2e-4, start, rates, saveat=save, stepsize_controller=control
        ).ys

    start = jnp.array([1.0, 0.0, 0.0])
    rates = jnp.array([0.04, 3e7, 1e4])
    return lambda: solve(start, rates)


@job(tolerance=F32_ROUNDING)
def diffrax_neural() -> Run:
    """The gradient of a neural ODE over a batch of 32, in fixed steps"""
    import diffrax
    import equinox

    network = equinox.nn.MLP(4, 4, 64, 2, jnp.tanh, key=jax.random.key(0))
    starts = jnp.asarray(np.random.default_rng(0).standard_normal((32, 4), np.float32))

    @equinox.filter_jit
    @equinox.filter_value_and_grad
    def loss(network: Any, starts: jax.Array) -> jax.Array:
        def solve(start: jax.Array) -> Any:
            term = diffrax.ODETerm(lambda t, y, _: network(y))
            return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, 2, 0.125, start).ys

        return jnp.mean(jax.vmap(solve)(starts) ** 2)

    return lambda: loss(network, starts)


@job(tolerance=ADAPTIVE, x64=True)
def optimistix_bfgs() -> Run:
    """BFGS on Rosenbrock's function of 50 variables"""
    import optimistix

    def rosenbrock(x: jax.Array, _: None) -> jax.Array:
        return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    solver = optimistix.BFGS(rtol=SOLVER_TOLERANCE, atol=SOLVER_TOLERANCE)
    solve = jax.jit(lambda start: optimistix.minimise(rosenbrock, solver, start, max_steps=10_000).value)
    start = jnp.zeros(50)
    return lambda: solve(start)


@job(tolerance=ADAPTIVE, x64=True)
def optimistix_fit() -> Run:
    """Levenberg–Marquardt, 4 parameters to 200 points"""
    import optimistix

    times = np.linspace(0, 5, 200)
    noise = 0.02 * np.random.default_rng(0).standard_normal(200)
    observed = jnp.asarray(2 * np.exp(-0.5 * times) * np.cos(3 * times + 0.4) + noise)

    def residuals(parameters: jax.Array, observed: jax.Array) -> jax.Array:
        amplitude, decay, frequency, phase = parameters
        return amplitude * jnp.exp(-decay * times) * jnp.cos(frequency * times + phase) - observed

    solver = optimistix.LevenbergMarquardt(rtol=SOLVER_TOLERANCE, atol=SOLVER_TOLERANCE)
    solve = jax.jit(lambda start, observed: optimistix.least_squares(residuals, solver, start, observed).value)
    start = jnp.array([1.0, 1.0, 2.5, 0.0])
    return lambda: solve(start, observed)


@job(tolerance=ADAPTIVE, x64=True)
def lineax() -> Run:
    """LU, GMRES and CG on 200 unknowns, and least squares by QR"""
    import lineax

    rng = np.random.default_rng(0)
    square = jnp.asarray(rng.standard_normal((200, 200)) / 20 + np.eye(200))
    right = jnp.asarray(rng.standard_normal(200))

    @jax.jit
    def solve(square: jax.Array, right: jax.Array) -> Any:
        general = lineax.MatrixLinearOperator(square)
        definite = lineax.MatrixLinearOperator(square @ square.T, lineax.positive_semidefinite_tag)
        problems = [
            (general, lineax.LU()),
            (general, lineax.GMRES(rtol=SOLVER_TOLERANCE, atol=SOLVER_TOLERANCE)),
            (definite, lineax.CG(rtol=SOLVER_TOLERANCE, atol=SOLVER_TOLERANCE)),
            (lineax.MatrixLinearOperator(square[:, :20]), lineax.QR()),
        ]
        return [lineax.linear_solve(operator, right, solver).value for operator, solver in problems]

    return lambda: solve(square, right)


@job(tolerance=F64_ROUNDING, x64=True)
def klujax() -> Run:
    """A sparse solve and its gradient on a 40 × 40 grid, through XLA's FFI"""
    import klujax
    from scipy import sparse

    line = sparse.diags([-1.0, 2.1, -1.0], [-1, 0, 1], shape=(40, 40))
    matrix = sparse.kronsum(line, line).tocoo()
    rows = jnp.asarray(matrix.row, jnp.int32)
    columns = jnp.asarray(matrix.col, jnp.int32)
    values = jnp.asarray(matrix.data)
    right = jnp.asarray(np.random.default_rng(0).standard_normal(1600))

    @jax.jit
    @jax.value_and_grad
    def energy(values: jax.Array, right: jax.Array) -> jax.Array:
        return jnp.sum(klujax.solve(rows, columns, values, right) ** 2)

    return lambda: energy(values, right)


@job(tolerance=F64_ROUNDING, x64=True)
def jax_finufft() -> Run:
    """Non-uniform FFTs of 20,000 points and their gradient, through XLA's FFI"""
    from jax_finufft import nufft1, nufft2

    rng = np.random.default_rng(0)
    x, y = jnp.asarray(rng.uniform(-np.pi, np.pi, (2, 20_000)))
    strengths = jnp.asarray(rng.standard_normal(20_000) + 1j * rng.standard_normal(20_000))

    @jax.jit
    @jax.value_and_grad
    def misfit(strengths: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
        image = nufft1((64, 64), strengths, x, y) / len(x)
        return jnp.sum(jnp.abs(nufft2(image, x, y) - strengths) ** 2)

    return lambda: misfit(strengths, x, y)
