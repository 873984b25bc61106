"""Nothing that a Python user does may abort the process, and the next computation must work."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.errors import JaxRuntimeError


@pytest.fixture(autouse=True)
def still_works(device):
    yield
    assert jnp.arange(4).sum() == 6


def test_a_deleted_array_raises():
    x = jnp.ones(3) + 1
    x.delete()
    x.delete()
    for use in np.asarray, jnp.sin, jax.block_until_ready, lambda x: x.unsafe_buffer_pointer():
        with pytest.raises((RuntimeError, ValueError), match="deleted"):
            use(x)


def test_donating_an_array_that_the_call_also_reads_raises():
    x = jnp.ones(3) + 1
    with pytest.raises((JaxRuntimeError, ValueError), match="donat"):
        jax.jit(jnp.add, donate_argnums=0)(x, x)
    np.testing.assert_array_equal(x, 2)


def test_an_unsupported_op_is_named_with_its_python_line():
    def call(x):
        return jax.ffi.ffi_call("nobody_has_this", jax.ShapeDtypeStruct((3,), x.dtype))(x)

    with pytest.raises(JaxRuntimeError, match="UNIMPLEMENTED") as raised:
        jax.jit(call)(jnp.ones(3))
    assert "nobody_has_this" in str(raised.value)
    assert f"test_misuse.py:{inspect.getsourcelines(call)[1] + 1}" in str(raised.value)


def test_running_out_of_memory_raises():
    with pytest.raises((JaxRuntimeError, ValueError), match="RESOURCE_EXHAUSTED"):
        jnp.ones((1 << 22, 1 << 22)).block_until_ready()


@pytest.mark.parametrize(
    "damage", [lambda saved: saved[: len(saved) // 2], lambda saved: saved[:-9] + b"x" * 9, lambda _: b""]
)
def test_a_damaged_executable_raises(device, damage):
    saved = device.client.serialize_executable(jax.jit(jnp.sin).lower(jnp.ones(3)).compile().runtime_executable())
    with pytest.raises(JaxRuntimeError):
        device.client.deserialize_executable(damage(saved), executable_devices=[device])


def test_a_type_that_the_runtime_lacks_raises(device):
    if not hasattr(jnp, "int1"):
        pytest.skip("this JAX has no 1-bit integers")
    with pytest.raises(JaxRuntimeError, match="UNIMPLEMENTED"):
        jax.device_put(np.zeros(3, jnp.int1), device)


def test_exit_with_work_pending_and_fork_end_cleanly(new_process):
    script = """
        import os, jax, jax.numpy as jnp
        x = jnp.ones((64, 64))
        slow = jax.jit(lambda x: jax.lax.fori_loop(0, 200, lambda _, x: jnp.tanh(x @ x), x))
        pending = [slow(x) for _ in range(8)]
        if (child := os.fork()) == 0:
            try:
                slow(x)
            except (jax.errors.JaxRuntimeError, ValueError) as error:
                del pending
                os._exit(0 if "fork" in str(error) else 1)
            os._exit(2)
        print(os.waitpid(child, 0)[1])
        pending = [slow(x) for _ in range(8)]
    """
    assert new_process(script).stdout == "0\n"
