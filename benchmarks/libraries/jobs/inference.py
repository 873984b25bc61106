"""Bayesian inference and time series."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .registry import F32_ROUNDING, F64_ROUNDING, Run, job


def classification_data(rows: int, columns: int) -> tuple[jax.Array, jax.Array]:
    rng = np.random.default_rng(0)
    features = rng.standard_normal((rows, columns))
    logits = features @ np.linspace(-1, 1, columns)
    return jnp.asarray(features), jnp.asarray(logits + rng.logistic(size=rows) > 0, float)


# Adaptation magnifies rounding until the two chains are independent, so they agree only to their Monte Carlo error.
# The posterior's deviations are about 0.09, so two means of 1,000 draws differ by about 0.004. This is five times that.
@job(tolerance=0.02)
def numpyro_nuts() -> Run:
    """NUTS with warm-up on a logistic regression, 1,000 × 10"""
    import numpyro
    from numpyro import distributions
    from numpyro.infer import MCMC, NUTS

    features, labels = classification_data(1000, 10)

    def model(features: jax.Array, labels: jax.Array) -> None:
        scale = numpyro.sample("scale", distributions.HalfNormal(1))
        weights = numpyro.sample("weights", distributions.Normal(0, scale).expand([10]))
        numpyro.sample("labels", distributions.Bernoulli(logits=features @ weights), obs=labels)

    chain = MCMC(NUTS(model), num_warmup=300, num_samples=1000, progress_bar=False)

    def run() -> Any:
        chain.run(jax.random.key(0), features, labels)
        return chain.get_samples()["weights"].mean(0)

    return run


@job(tolerance=F32_ROUNDING)
def numpyro_subsampling() -> Run:
    """500 steps of variational inference on batches of 128 from 50,000 rows"""
    import numpyro
    from numpyro import distributions
    from numpyro.infer import SVI, Trace_ELBO, autoguide

    features, labels = classification_data(50_000, 20)

    def model(features: jax.Array, labels: jax.Array) -> None:
        weights = numpyro.sample("weights", distributions.Normal(0, 1).expand([20]).to_event(1))
        with numpyro.plate("rows", len(features), subsample_size=128) as rows:
            numpyro.sample("labels", distributions.Bernoulli(logits=features[rows] @ weights), obs=labels[rows])

    svi = SVI(model, autoguide.AutoNormal(model), numpyro.optim.Adam(0.01), Trace_ELBO())
    start = svi.init(jax.random.key(0), features, labels)

    @jax.jit
    def fit(state: Any, features: jax.Array, labels: jax.Array) -> Any:
        state, losses = jax.lax.scan(lambda state, _: svi.update(state, features, labels), state, length=500)
        return svi.get_params(state), losses

    return lambda: fit(start, features, labels)


# With a fixed step size, and a posterior that is nearly Gaussian, rounding errors do not grow along the chain.
@job(tolerance=F64_ROUNDING, x64=True)
def blackjax() -> Run:
    """Four NUTS chains of 200 draws under `vmap`, 500 × 25"""
    import blackjax

    features, labels = classification_data(500, 25)

    def log_density(weights: jax.Array) -> jax.Array:
        logits = features @ weights
        return jnp.sum(labels * logits - jax.nn.softplus(logits)) - weights @ weights / 2

    nuts = blackjax.nuts(log_density, step_size=0.04, inverse_mass_matrix=jnp.ones(25))

    def step(state: Any, key: jax.Array) -> Any:
        state, info = nuts.step(key, state)
        return state, (state.position, info.num_integration_steps)

    def chain(key: jax.Array) -> Any:
        return jax.lax.scan(step, nuts.init(jnp.zeros(25)), jax.random.split(key, 200))[1]

    sample = jax.jit(jax.vmap(chain))
    keys = jax.random.split(jax.random.key(0), 4)
    return lambda: sample(keys)


@job(tolerance=F64_ROUNDING, x64=True)
def tinygp() -> Run:
    """A Gaussian process's likelihood and gradient: 600 points dense, 10,000 quasiseparable"""
    from tinygp import GaussianProcess, kernels

    rng = np.random.default_rng(0)
    times = jnp.asarray(np.sort(rng.uniform(0, 200, 10_000)))
    values = jnp.asarray(np.sin(np.asarray(times)) + 0.3 * rng.standard_normal(len(times)))

    @jax.jit
    @jax.value_and_grad
    def likelihood(log_parameters: jax.Array, times: jax.Array, values: jax.Array) -> jax.Array:
        amplitude, scale, noise = jnp.exp(log_parameters)
        dense = GaussianProcess(amplitude * kernels.ExpSquared(scale), times[:600], diag=noise)
        scalable = GaussianProcess(amplitude * kernels.quasisep.Matern32(scale), times, diag=noise)
        return dense.log_probability(values[:600]) + scalable.log_probability(values)

    log_parameters = jnp.array([0.0, 0.5, -2.0])
    return lambda: likelihood(log_parameters, times, values)


@job(tolerance=F32_ROUNDING)
def dynamax() -> Run:
    """A Kalman smoother and a hidden Markov model's smoother, 2,000 steps"""
    from dynamax.hidden_markov_model import GaussianHMM
    from dynamax.linear_gaussian_ssm import LinearGaussianSSM

    emissions = jnp.asarray(np.random.default_rng(0).standard_normal((2000, 3), np.float32))
    linear = LinearGaussianSSM(state_dim=3, emission_dim=3)
    linear_parameters, _ = linear.initialize(jax.random.key(0))
    hidden = GaussianHMM(num_states=8, emission_dim=3)
    means = jnp.asarray(np.random.default_rng(1).standard_normal((8, 3), np.float32))
    covariances = jnp.broadcast_to(jnp.eye(3), (8, 3, 3))
    hidden_parameters, _ = hidden.initialize(jax.random.key(1), emission_means=means, emission_covariances=covariances)

    @jax.jit
    def smooth(linear_parameters: Any, hidden_parameters: Any, emissions: jax.Array) -> Any:
        kalman = linear.smoother(linear_parameters, emissions)
        markov = hidden.smoother(hidden_parameters, emissions)
        return kalman.smoothed_means, kalman.marginal_loglik, markov.smoothed_probs, markov.marginal_loglik

    return lambda: smooth(linear_parameters, hidden_parameters, emissions)
