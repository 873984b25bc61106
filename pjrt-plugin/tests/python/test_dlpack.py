"""DLPack with NumPy, both as `cpu` and as `rust_cpu`."""

import pytest
from conftest import PLATFORM

pytestmark = pytest.mark.skipif(PLATFORM != "rust_cpu", reason="only host memory is exchanged")

PRELUDE = """
import gc, jax, jax.numpy as jnp, numpy as np, pytest

def placed(shape, offset=0):
    "An array that starts `offset` bytes past a multiple of 64."
    size = 4 * int(np.prod(shape))
    memory = np.zeros(size + 128, np.uint8)
    array = memory[-memory.ctypes.data % 64 + offset :][:size].view(np.float32).reshape(shape)
    array[...] = np.arange(array.size).reshape(shape)
    return array

def is_ours(x):
    return x.device.client.platform_version.startswith("pjrt-rust")
"""


@pytest.fixture(params=["cpu", "rust_cpu"])
def check(request, new_process):
    variables = {"JAX_PLATFORMS": "cpu", "PJRT_REPLACE_CPU": "1"} if request.param == "cpu" else {}
    return lambda script: new_process(PRELUDE + script, **variables)


def test_an_export_shares_memory_and_keeps_it(check):
    check("""
x = jnp.arange(6.0).reshape(2, 3) + 1
view = np.from_dlpack(x)
assert is_ours(x) and view.ctypes.data == x.unsafe_buffer_pointer()
assert np.from_dlpack(x, copy=True).ctypes.data != view.ctypes.data
jax.jit(lambda x: x * 0, donate_argnums=0)(x).block_until_ready()
del x
gc.collect()
others = [jnp.zeros((2, 3)).block_until_ready() for _ in range(9)]
assert view.tolist() == [[1, 2, 3], [4, 5, 6]]

halves = jnp.arange(4, dtype=jnp.bfloat16)
back = jnp.from_dlpack(halves)
assert (back.dtype, back.unsafe_buffer_pointer()) == (halves.dtype, halves.unsafe_buffer_pointer())
copied = jnp.from_dlpack(halves, copy=True)
assert (copied.dtype, copied.tolist()) == (halves.dtype, [0, 1, 2, 3])
assert copied.unsafe_buffer_pointer() != halves.unsafe_buffer_pointer()
with jax.enable_x64(True):
    wide = jnp.array([2**40])
assert np.from_dlpack(wide).tolist() == [2**40]
""")


def test_an_import_lands_on_us_and_shares_memory_where_it_can(check):
    check("""
source = placed((3, 4))
for options in {}, {"copy": False}, {"copy": False, "device": jax.devices()[0]}:
    x = jnp.from_dlpack(source, **options)
    assert is_ours(x + 1) and x.unsafe_buffer_pointer() == source.ctypes.data
assert jnp.from_dlpack(source, copy=True).unsafe_buffer_pointer() != source.ctypes.data
jax.jit(lambda x: x * 0, donate_argnums=0)(x).block_until_ready()
assert source.sum() == 66

for source in placed((3, 4), offset=4), placed((3, 4)).T, placed((2, 3, 4)).transpose(1, 2, 0), placed((0, 4), 4):
    x = jnp.from_dlpack(source)
    assert is_ours(x)
    np.testing.assert_array_equal(x + 1, source + 1)
with pytest.raises(ValueError, match="requires a copy"):
    jnp.from_dlpack(placed((3, 4), offset=4), copy=False)
""")


def test_an_exchange_is_neither_traced_nor_a_transfer(check):
    check("""
x = jnp.arange(16.0)
source = placed((16,))
assert jax.jit(lambda y: y + np.from_dlpack(x)[1] + np.asarray(jnp.from_dlpack(source))[2])(0.0) == 3
with jax.transfer_guard("disallow_explicit"):
    assert np.from_dlpack(x)[1] == 1 and is_ours(jnp.from_dlpack(source))
""")


def test_an_empty_tensor_can_be_copied(check):
    check("""
# Each copy is at another address, since all are kept.
copies = [jnp.from_dlpack(placed((0, 3)), copy=True) for _ in range(20)]
assert all(is_ours(x) and x.shape == (0, 3) for x in copies)
""")


def test_an_import_stays_on_xla_while_that_is_the_default(new_process):
    script = """
        import jax, numpy as np
        ours, = jax.devices("rust_cpu")
        source = np.ones(3, np.float32)
        print(jax.numpy.from_dlpack(source).device, jax.dlpack.from_dlpack(source, ours).device)
        with jax.default_device(ours):
            print(jax.numpy.from_dlpack(source).device, jax.numpy.from_dlpack(source, device=jax.devices()[0]).device)
    """
    assert new_process(script, JAX_PLATFORMS="").stdout == "cpu:0 rust_cpu:0\nrust_cpu:0 cpu:0\n"
