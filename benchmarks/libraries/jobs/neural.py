"""Neural networks and their checkpoints.

The optimisers use a large `eps`. With a small one Adam turns the rounding error of a vanishing gradient into a full
step, and no two backends agree.
"""

import os
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .registry import F32_ROUNDING, Run, job


@job(tolerance=F32_ROUNDING)
def flax() -> Run:
    """Five AdamW steps of a two-layer NNX transformer"""
    import optax
    from flax import nnx

    vocabulary = 256
    width = 128

    class Block(nnx.Module):
        def __init__(self, rngs: nnx.Rngs) -> None:
            self.before_attention = nnx.LayerNorm(width, rngs=rngs)
            self.attention = nnx.MultiHeadAttention(4, width, decode=False, rngs=rngs)
            self.before_mlp = nnx.LayerNorm(width, rngs=rngs)
            self.up = nnx.Linear(width, 4 * width, rngs=rngs)
            self.dropout = nnx.Dropout(0.1, rngs=rngs)
            self.down = nnx.Linear(4 * width, width, rngs=rngs)

        def __call__(self, x: jax.Array) -> jax.Array:
            x = x + self.attention(self.before_attention(x), mask=nnx.make_causal_mask(x[..., 0]))
            return x + self.down(self.dropout(nnx.gelu(self.up(self.before_mlp(x)))))

    rngs = nnx.Rngs(0)
    embedding = nnx.Embed(vocabulary, width, rngs=rngs)
    model = nnx.Sequential(embedding, Block(rngs), Block(rngs), nnx.Linear(width, vocabulary, rngs=rngs))
    optimiser = nnx.Optimizer(model, optax.adamw(1e-3, eps=1e-4), wrt=nnx.Param)
    batches = jnp.asarray(np.random.default_rng(0).integers(0, vocabulary, (5, 8, 65)))

    @nnx.jit
    def step(model: Any, optimiser: Any, tokens: jax.Array) -> jax.Array:
        def loss_of(model: Any) -> jax.Array:
            return optax.softmax_cross_entropy_with_integer_labels(model(tokens[:, :-1]), tokens[:, 1:]).mean()

        loss, gradients = nnx.value_and_grad(loss_of)(model)
        optimiser.update(model, gradients)
        return loss

    return lambda: ([step(model, optimiser, tokens) for tokens in batches], embedding.embedding[...])


# Rounding can flip a ReLU or the winner of a pool, which moves a gradient by far more than the rounding itself.
@job(tolerance=10 * F32_ROUNDING)
def keras() -> Run:
    """`fit` and `predict` of a convolutional network with batch normalisation"""
    os.environ["KERAS_BACKEND"] = "jax"
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    images = rng.standard_normal((256, 28, 28, 1), np.float32)
    labels = rng.integers(0, 10, 256)
    model = keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            layers.Conv2D(16, 3, activation="relu"),
            layers.BatchNormalization(),
            layers.MaxPooling2D(),
            layers.Conv2D(32, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dropout(0.25),
            layers.Dense(10, activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(epsilon=1e-3), "sparse_categorical_crossentropy")

    def run() -> Any:
        history = model.fit(images, labels, batch_size=64, shuffle=False, verbose=0).history
        return history["loss"], model.predict(images[:64], batch_size=64, verbose=0)

    return run


def restore_checkpoint() -> Any:
    """With no target, so each array goes to the device that the checkpoint names."""
    import orbax.checkpoint as ocp

    return ocp.StandardCheckpointer().restore(Path("checkpoint").absolute())


# A checkpoint keeps every bit.
@job(tolerance=0, read_back=restore_checkpoint)
def orbax() -> Run:
    """Saving and restoring 12 MB, also from XLA's checkpoint and the reverse"""
    import orbax.checkpoint as ocp

    rng = np.random.default_rng(0)
    state = {
        "weights": {f"layer{i}": jnp.asarray(rng.standard_normal((512, 1024), np.float32)) for i in range(4)},
        "moments": {f"layer{i}": jnp.asarray(rng.standard_normal((512, 1024)), jnp.bfloat16) for i in range(4)},
        "key": jax.random.PRNGKey(7),
        "step": jnp.asarray(100),
    }
    checkpointer = ocp.StandardCheckpointer()
    path = Path("checkpoint").absolute()

    def run() -> Any:
        checkpointer.save(path, state, force=True)
        checkpointer.wait_until_finished()
        return checkpointer.restore(path, state)

    return run
