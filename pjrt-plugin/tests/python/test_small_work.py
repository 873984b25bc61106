"""Reusing a host array and pressing Ctrl-C are safe for small work too, which may run on the calling thread."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

ALIGNMENT = 64


def starting_at(offset, size):
    """An array of floats whose address is `offset` bytes past a multiple of the alignment."""
    raw = np.zeros(4 * size + 2 * ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % ALIGNMENT + offset :][: 4 * size].view(np.float32)


SOURCES = {
    "aligned": lambda size: starting_at(0, size),
    "unaligned": lambda size: starting_at(4, size),
    "strided": lambda size: starting_at(0, 2 * size)[::2],
    "transposed": lambda size: starting_at(0, size).reshape(8, -1).T,
}
UPLOADS = {
    "jnp.array": jnp.array,
    "jit": jax.jit(jnp.abs),
    "may_alias=True": lambda x: jax.device_put(x, may_alias=True),
    "may_alias=False": lambda x: jax.device_put(x, may_alias=False),
}
# `device_put` keeps an aligned, dense array as the device's memory, on XLA:CPU too.
REUSES = [(up, source) for up in UPLOADS for source in SOURCES if up in ("jnp.array", "jit") or source != "aligned"]


@pytest.mark.parametrize("size", [64, 1 << 14])
@pytest.mark.parametrize("upload, source", REUSES)
def test_a_host_array_may_be_changed_once_the_call_has_returned(device, upload, source, size):
    batch, kept = SOURCES[source](size), []
    for step in range(6):
        batch[...] = step
        kept.append(UPLOADS[upload](batch))
    batch[...] = -1
    assert [(np.min(array), np.max(array)) for array in map(np.asarray, kept)] == [(i, i) for i in range(6)]


@pytest.mark.parametrize("size", [1, 5000])
def test_ctrl_c_ends_the_wait_for_a_loop_whose_earlier_runs_were_short(new_process, size):
    script = f"""
        import os, signal, jax, jax.numpy as jnp
        settle = jax.jit(lambda x, end: jax.lax.while_loop(lambda x: x.max() > end, lambda x: jnp.sin(x), x))
        x = jnp.ones({size})
        for _ in range(50):
            settle(x, 0.9).block_until_ready()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            settle(x, -1.0).block_until_ready()
        except KeyboardInterrupt:
            print("interrupted", flush=True)
        os._exit(0)
    """
    assert new_process(script).stdout == "interrupted\n"
