"""A NumPy array may be refilled as soon as a call returns, wherever that is safe on XLA:CPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

SIZE = 1 << 19


def source(kind):
    raw = np.empty(8 * SIZE + 128, np.uint8)
    start = -raw.ctypes.data % 64 + (16 if kind == "misaligned" else 0)
    floats = raw[start : start + 8 * SIZE].view(np.float32)
    if kind == "strided":
        return floats[::2]
    return floats[:SIZE].reshape(64, -1).T if kind == "transposed" else floats[:SIZE]


def check_reuse(take, batch):
    kept = []
    for step in range(6):
        batch[...] = step
        kept.append(take(batch))
    batch[...] = -1
    assert [np.unique(array).tolist() for array in kept] == [[step] for step in range(6)]


COPYING = {
    "array": jnp.array,
    "asarray": jnp.asarray,
    "stack": lambda x: jnp.stack([x, x]),
    "jit": jax.jit(lambda x: x[::-1]),
    "donated": jax.jit(lambda x: x[::-1], donate_argnums=0),
    "loop": jax.jit(lambda x: jax.lax.while_loop(lambda c: c[0] < x.max(), lambda c: c + 1, jnp.zeros(3))),
    "behind other work": lambda x: jnp.maximum(jnp.zeros((8, *x.shape)).sum(0), x),
}


@pytest.mark.parametrize("kind", ["aligned", "misaligned", "strided", "transposed"])
@pytest.mark.parametrize("take", COPYING.values(), ids=COPYING)
def test_an_argument_may_be_refilled(device, take, kind):
    check_reuse(take, source(kind))


@pytest.mark.parametrize("kind", ["misaligned", "strided", "transposed"])
@pytest.mark.parametrize("may_alias", [None, False])
def test_a_source_that_cannot_be_aliased_may_be_refilled(device, may_alias, kind):
    check_reuse(lambda x: jax.device_put(x, device, may_alias=may_alias), source(kind))


@pytest.mark.parametrize("kind", ["aligned", "misaligned"])
def test_a_sharded_argument_may_be_refilled(device, kind):
    mesh = jax.sharding.Mesh(jax.devices(device.platform), "x")
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("x"))
    check_reuse(jax.jit(jnp.abs, in_shardings=sharding), source(kind))


def test_each_copy_of_an_aliased_array_has_its_values_of_the_moment(device):
    if device.platform != "rust_cpu":
        pytest.skip("only a CPU aliases host memory")
    batch = source("aligned")
    aliased = jax.device_put(batch, device)
    assert aliased.unsafe_buffer_pointer() == batch.ctypes.data
    check_reuse(lambda _: jnp.copy(aliased), batch)


def test_a_forked_child_reads_finished_arrays(new_process):
    script = """
        import os, jax, jax.numpy as jnp, numpy as np
        mesh = jax.sharding.Mesh(jax.devices(), "x")
        sharded = jax.device_put(np.arange(4), jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("x")))
        arrays = jax.block_until_ready([jnp.arange(4) + 1, jnp.array([1, -2], jnp.int4), sharded * 2])
        if (child := os.fork()) == 0:
            print([np.asarray(array.block_until_ready()).astype(int).tolist() for array in arrays], flush=True)
            os._exit(0)
        os.waitpid(child, 0)
    """
    ended = new_process(script, JAX_PLATFORMS="rust_cpu,cpu", PJRT_CPU_DEVICES="2")
    assert ended.stdout == "[[1, 2, 3, 4], [1, -2], [0, 2, 4, 6]]\n"
