"""What JAX withholds from an unknown platform, and what it asks an executable or a device."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax.experimental import serialize_executable
from jax.experimental.layout import Format, Layout
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def test_a_donated_arrays_memory_is_reused(device):
    step = jax.jit(lambda x: x * 2 + 1, donate_argnums=0)
    x = jnp.arange(1 << 16, dtype=jnp.float32).block_until_ready()
    address, allocations = x.unsafe_buffer_pointer(), device.memory_stats()["num_allocs"]
    y = step(x).block_until_ready()
    assert x.is_deleted()
    assert (y.unsafe_buffer_pointer(), device.memory_stats()["num_allocs"]) == (address, allocations)
    np.testing.assert_array_equal(y, np.arange(1 << 16) * 2 + 1)


def test_a_donation_changes_no_memory_that_numpy_sees(device):
    step = jax.jit(lambda x: x + 1, donate_argnums=0)
    computed = jnp.zeros(4096) + 1
    view = np.asarray(computed)
    padded = np.ones(4096 + 16, np.float32)
    aligned = padded[-padded.ctypes.data % 64 // 4 :][:4096]
    for x in computed, jax.device_put(aligned, device):
        np.testing.assert_array_equal(step(x), 2)
    np.testing.assert_array_equal([view, aligned], 1)


def test_a_second_process_hits_the_compilation_cache(new_process, tmp_path):
    script = """
        import collections, jax, numpy as np
        events = collections.Counter()
        jax.monitoring.register_event_listener(lambda name, **_: events.update([name.rsplit("/")[-1]]))
        x = jax.device_put(np.arange(4, dtype=np.float32)) + 0
        events.clear()
        y = jax.jit(lambda x: x * x + 3, donate_argnums=0)(x)
        print(events["cache_hits"], events["cache_misses"], x.is_deleted(), y.tolist())
    """
    cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    assert new_process(script, **cache).stdout == "0 1 True [3.0, 4.0, 7.0, 12.0]\n"
    assert new_process(script, **cache).stdout == "1 0 True [3.0, 4.0, 7.0, 12.0]\n"


def test_a_serialised_executable_runs(device):
    x = jax.device_put(np.arange(3.0), device)
    saved = serialize_executable.serialize(jax.jit(jnp.square).lower(x).compile())
    loaded = serialize_executable.deserialize_and_load(*saved, backend=device.client, execution_devices=[device])
    np.testing.assert_array_equal(loaded(x), [0, 1, 4])


def test_a_compiled_function_describes_itself(device):
    def layer(x, w):
        return jnp.tanh(x @ w)

    compiled = jax.jit(layer, donate_argnums=0).lower(jnp.ones((32, 64)), jnp.ones((64, 64))).compile()
    text = compiled.as_text()
    assert "jit_layer" in text and f'custom_call_target="{device.platform}"' in text
    assert "tanh" in text.lower() and "\\n" not in text
    assert 2 * 32 * 64 * 64 <= compiled.cost_analysis()["flops"] < 3 * 32 * 64 * 64
    memory = compiled.memory_analysis()
    sizes = memory.argument_size_in_bytes, memory.output_size_in_bytes, memory.alias_size_in_bytes
    assert sizes == (4 * (32 + 64) * 64, 4 * 32 * 64, 4 * 32 * 64)


@pytest.mark.parametrize("function", [lambda: None, lambda: jnp.int4(1), lambda: (jnp.ones(0), jnp.ones(2, bool))])
def test_any_signature_has_a_text(device, function):
    assert "custom-call" in jax.jit(function).lower().compile().as_text()


def test_memory_stats_follow_an_array(device):
    before = device.memory_stats()["bytes_in_use"]
    x = jnp.ones(1 << 18).block_until_ready()
    stats = device.memory_stats()
    assert before + x.nbytes <= stats["bytes_in_use"] <= stats["peak_bytes_in_use"] <= stats["bytes_limit"]
    x.delete()
    assert device.memory_stats()["bytes_in_use"] <= stats["bytes_in_use"] - x.nbytes
    assert jax.profiler.device_memory_profile(device.platform)


def test_arrays_move_between_memory_kinds_and_backends(device):
    own = jnp.arange(5).sharding
    host = own.with_memory_kind("pinned_host")
    x = jax.device_put(jnp.arange(5), host)
    y = jax.jit(lambda x: x + 1, out_shardings=host)(jax.device_put(x, own))
    assert (x.sharding.memory_kind, y.sharding.memory_kind) == ("pinned_host", "pinned_host")
    elsewhere = jax.device_put(y, jax.devices("cpu")[0]) * 2
    np.testing.assert_array_equal(jax.device_put(elsewhere, device) - 2, [0, 2, 4, 6, 8])


def test_a_mesh_of_one_device_works(device):
    mesh = Mesh([device], "x")
    x = jax.device_put(np.arange(4.0), NamedSharding(mesh, PartitionSpec("x")))
    total = jax.shard_map(
        lambda x: jax.lax.psum(x.sum(), "x"), in_specs=PartitionSpec("x"), out_specs=PartitionSpec(), mesh=mesh
    )
    assert (jax.jit(total)(x), jax.jit(jnp.max)(x)) == (6, 3)


def test_a_layout_that_cannot_be_honoured_is_not_ignored(device):
    x = jnp.ones((2, 3))
    assert x.format.layout.major_to_minor == (0, 1)
    with pytest.raises(jax.errors.JaxRuntimeError, match="mhlo.layout_mode"):
        jax.jit(jnp.sin, out_shardings=Format(Layout((1, 0)), x.sharding))(x)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.int4])
def test_an_arrays_own_layout_may_be_asked_for(device, dtype):
    x = jnp.ones((2, 3), dtype)
    np.testing.assert_array_equal(jax.jit(jnp.negative, in_shardings=x.format, out_shardings=x.format)(x), -1)


def test_a_tolerance_is_met_or_refused(device):
    x = np.linspace(-20, 20, 4001, dtype=np.float32)
    exact = np.tan(x.astype(np.float64))
    result = np.asarray(jax.lax.tan(x, accuracy=jax.lax.Tolerance(ulps=1)))
    assert np.all(np.abs(result - exact) <= np.spacing(np.abs(exact).astype(np.float32)))
    with pytest.raises(jax.errors.JaxRuntimeError, match="result_accuracy"):
        jax.lax.tan(x, accuracy=jax.lax.Tolerance(rtol=1e-12))


@pytest.mark.parametrize(
    "dtype",
    [bool, np.int8, np.uint16, np.float16, np.complex64, ml_dtypes.bfloat16, ml_dtypes.int4, ml_dtypes.float8_e5m2],
)
def test_any_numpy_view_arrives_as_it_is(device, dtype):
    base = (np.arange(60) % 7).astype(dtype).reshape(3, 4, 5)
    for view in base, base.T, base[::-1, 1::2], np.broadcast_to(base[0, 0], (2, 5)), base[:0], base[1, 1, 1]:
        x = jax.device_put(view, device)
        assert x.dtype == base.dtype
        np.testing.assert_array_equal(np.asarray(x), view)
        np.testing.assert_array_equal(np.asarray(jax.jit(jnp.transpose)(x)), view.T)
