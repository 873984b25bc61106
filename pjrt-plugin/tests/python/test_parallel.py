"""What JAX has only for GPUs, or leaves to XLA's partitioner, both as `cpu` and as `rust_cpu`."""

import pytest
from conftest import PLATFORM

pytestmark = pytest.mark.skipif(PLATFORM != "rust_cpu", reason="only the CPU backend has collectives")

SCRIPT = """
import jax, jax.numpy as jnp, numpy as np
from jax import lax
from jax._src.lax.parallel import ppermute_start
from jax.experimental.custom_partitioning import custom_partitioning

mesh = jax.sharding.Mesh(jax.devices(), "i")
rows = jax.NamedSharding(mesh, jax.P("i"))
x = jax.device_put(np.arange(4.0), rows)

def on_each(function):
    return jax.jit(jax.shard_map(function, mesh=mesh, in_specs=rows.spec, out_specs=rows.spec, check_vma=False))

def shift(x):
    pairs = [(0, 1), (1, 2), (2, 3)]
    sent = lax.psend(x + 1, "i", pairs)
    return lax.precv(sent, jax.ShapeDtypeStruct(x.shape, x.dtype), "i", pairs)

print(on_each(lambda x: lax.pbroadcast(x, "i", source=2))(x))
print(on_each(shift)(x))
print(on_each(lambda x: ppermute_start(x, "i", [(0, 1), (3, 0)]).done())(x))

@custom_partitioning
def row_sums(x):
    return jnp.cumsum(x, axis=1)

def partition(mesh, arguments, result):
    return mesh, lambda x: jnp.cumsum(x, axis=1), rows, (rows,)

row_sums.def_partition(partition=partition, sharding_rule="i j -> i j")
sums = jax.jit(row_sums)(jax.device_put(np.ones((4, 2)), rows))
print([shard.data.tolist() for shard in sums.addressable_shards])
"""


@pytest.mark.parametrize("platforms, replaces", [("cpu", "1"), ("rust_cpu,cpu", "0")])
def test_further_collectives_and_custom_partitioning(new_process, platforms, replaces):
    ended = new_process(SCRIPT, JAX_PLATFORMS=platforms, PJRT_REPLACE_CPU=replaces, JAX_NUM_CPU_DEVICES="4")
    assert ended.stdout.splitlines() == ["[2. 2. 2. 2.]", "[0. 1. 2. 3.]", "[3. 0. 0. 0.]", str([[[1.0, 2.0]]] * 4)]
