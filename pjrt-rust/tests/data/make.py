"""Writes the files in this folder. It needs jax, flatbuffers and safetensors.

With `--old`, run under the oldest supported JAX, it writes only `mlp_old.jax`.
"""

import functools
import pathlib
import sys

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy

# Keeps this machine's folders out of the files.
jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")
FOLDER = pathlib.Path(__file__).parent
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def batch_of(width):
    return jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"batch, {width}"), np.float32)


def save(name, function, *specs, platforms=None):
    (FOLDER / name).write_bytes(jax.export.export(function, platforms=platforms)(*specs).serialize())


def by_name(tree):
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): np.asarray(leaf) for path, leaf in leaves}


@jax.jit
def mlp(params, x):
    for layer in params["layers"]:
        x += jnp.tanh(x @ layer["w"] + layer["b"])
    return {"logits": x @ params["head"], "total": x.sum()}


# With twelve layers of one shape, sorted names are in the wrong order and nothing else shows it.
layers = [{"w": normal(4, 4) / 3, "b": normal(4)} for _ in range(12)]
params = {"layers": layers, "head": normal(4, 2), "step": np.int32(7)}
if "--old" in sys.argv:
    save("mlp_old.jax", mlp, params, batch_of(4))
    sys.exit()
save("mlp.jax", mlp, params, batch_of(4))
save("mlp_fixed.jax", mlp, params, normal(2, 4), platforms=["tpu", "cpu", "cuda"])
safetensors.numpy.save_file(by_name(params), FOLDER / "mlp.safetensors")
np.savez_compressed(FOLDER / "mlp.npz", **by_name(params))
with open(FOLDER / "mlp_logits.txt", "w") as file:
    for batch in (1, 2, 37):
        x = np.arange(4 * batch, dtype=np.float32).reshape(batch, 4) / 100
        print(mlp(params, x)["logits"].ravel().tolist(), file=file)

save("twins.jax", jax.jit(lambda a, b: a["w"] + b["w"]), {"w": normal(2)}, {"w": normal(2)})

TABLE = np.arange(1024, dtype=np.float32).reshape(32, 32) % 7


@functools.partial(jax.jit, donate_argnums=(0, 1))
def adapter(params, x):
    merged = params["w"] + params["down"] @ params["up"]
    return x @ merged + x @ TABLE + x @ (params["w"] / x.shape[0]), params["w"] * 2


save("adapter.jax", adapter, {"w": normal(32, 32), "down": normal(32, 2), "up": normal(2, 32)}, batch_of(32))
