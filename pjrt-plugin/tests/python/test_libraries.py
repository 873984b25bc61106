"""Libraries built on JAX, unmodified."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import optax
from flax import linen
from numpyro import distributions
from numpyro.infer import MCMC, NUTS


class Classifier(linen.Module):
    @linen.compact
    def __call__(self, images):
        x = linen.max_pool(linen.relu(linen.Conv(8, (3, 3))(images)), (2, 2), (2, 2))
        x = linen.LayerNorm()(x.reshape(len(x), -1))
        x = linen.Dropout(0.1, deterministic=False)(linen.gelu(linen.Dense(32)(x)))
        return linen.Dense(4)(x)


def test_flax_trains_with_optax(agree):
    labels = np.arange(32) % 4
    images = np.random.default_rng(0).normal(size=(32, 8, 8, 1)).astype(np.float32)
    images[np.arange(32), 2 * labels] += 2
    model, optimiser = Classifier(), optax.chain(optax.clip_by_global_norm(1), optax.adamw(3e-3, eps=1e-4))

    @jax.jit(donate_argnums=(0, 1))
    def step(parameters, state, key):
        def loss_of(parameters):
            logits = model.apply(parameters, images, rngs={"dropout": key})
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

        loss, gradients = jax.value_and_grad(loss_of)(parameters)
        updates, state = optimiser.update(gradients, state, parameters)
        return optax.apply_updates(parameters, updates), state, loss

    def train():
        parameters = jax.jit(model.init)(jax.random.key(0), images)
        state, losses = optimiser.init(parameters), []
        for index in range(20):
            parameters, state, loss = step(parameters, state, jax.random.key(index))
            losses.append(loss)
        return jnp.stack(losses), parameters

    losses, _ = agree(train, tolerance=2e-3)
    assert losses[-1] < losses[0] / 10


def test_numpyro_samples_with_nuts(on_both):
    x = np.linspace(-1, 1, 50)
    y = 2 * x - 1 + 0.3 * np.random.default_rng(0).normal(size=50)

    def model():
        slope, offset = numpyro.sample("line", distributions.Normal(0, 5).expand([2]).to_event(1))
        noise = numpyro.sample("noise", distributions.HalfNormal(1))
        numpyro.sample("y", distributions.Normal(slope * x + offset, noise), obs=y)

    def sample():
        # Adapting the step size would magnify rounding until the two chains had nothing in common.
        kernel = NUTS(model, step_size=0.03, adapt_step_size=False, adapt_mass_matrix=False)
        chain = MCMC(kernel, num_warmup=100, num_samples=400, progress_bar=False)
        chain.run(
            jax.random.key(0),
            init_params={"line": jnp.array([1.5, -0.5]), "noise": jnp.array(-0.5)},
            extra_fields=["num_steps"],
        )
        return chain.get_samples(), chain.get_extra_fields()["num_steps"]

    with jax.enable_x64():
        (ours, our_steps), (theirs, their_steps) = on_both(sample)
    np.testing.assert_array_equal(our_steps, their_steps)
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-6)
    np.testing.assert_allclose(ours["line"].mean(0), np.polyfit(x, y, 1), atol=0.03)
    assert 0.03 < ours["line"][:, 0].std() < 0.12
