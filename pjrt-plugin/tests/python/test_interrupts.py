"""Ctrl-C ends a wait at once, and the program can go on."""

import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

PRELUDE = """
    import signal, time
    import jax, jax.numpy as jnp, numpy as np
    from jax import lax

    def is_interrupted(action):
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            jax.block_until_ready(action())
        except KeyboardInterrupt:
            return True
        return False

    # Too large for one block of a GPU, so that the host drives the loop.
    x = jnp.zeros(20_000)

    def count(x, n):
        return lax.fori_loop(0, n, lambda _, x: x + 1, x)
"""


def run(new_process, script, **variables):
    return new_process(textwrap.dedent(PRELUDE) + textwrap.dedent(script), JAX_ENABLE_X64="1", **variables).stdout


def test_later_launches_run_although_endless_ones_are_left_behind(new_process):
    script = """
        spin = jax.jit(count)
        for _ in range(2):
            for _ in range(3):
                assert spin(x, 2)[0] == 2
            assert is_interrupted(lambda: spin(x, 10**15))
        print(spin(x, 3)[0])
    """
    assert run(new_process, script, PJRT_WORKER_THREADS="1", PJRT_INLINE_MICROS="50000") == "3.0\n"


@pytest.mark.parametrize(
    "body",
    [
        pytest.param("count(call(x), n)", id="a loop after a callback"),
        pytest.param("lax.fori_loop(0, n, lambda _, x: call(x) + 1, x)", id="a callback in a loop"),
        pytest.param("lax.cond(n > 9, lambda: count(call(x), 10**15), lambda: x + n)", id="a long branch"),
    ],
)
def test_an_interrupted_call_with_callbacks_stops_its_launch(new_process, body):
    script = f"""
        def call(x):
            return jax.experimental.io_callback(np.asarray, x, x, ordered=True)

        spin = jax.jit(lambda x, n: {body})
        in_use = lambda: jax.devices()[0].memory_stats()["bytes_in_use"]
        assert np.asarray(spin(x, 2))[0] == 2
        before = in_use()
        assert is_interrupted(lambda: spin(x, 10**15))
        while in_use() > before:
            time.sleep(0.01)
        jax.effects_barrier()
        print(spin(x, 3)[0])
    """
    assert run(new_process, script) == "3.0\n"


def test_a_signal_handlers_own_exception_ends_a_call_on_the_fast_path(new_process):
    script = """
        def checked_count(x, n):
            return lax.cond(n < 0, lambda: jax.pure_callback(np.asarray, x, x), lambda: count(x, n))

        alarms = []

        def on_alarm(*_):
            alarms.append(None)
            if len(alarms) == 3:
                signal.setitimer(signal.ITIMER_REAL, 0)
                raise TimeoutError("the third alarm")

        spin = jax.jit(checked_count)
        for _ in range(5):
            assert np.asarray(spin(x, 2))[0] == 2
        signal.signal(signal.SIGALRM, on_alarm)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
            spin(x, 10**15)
        except TimeoutError as error:
            print(error)
        print(spin(x, 3)[0])
    """
    assert run(new_process, script) == "the third alarm\n3.0\n"


def test_an_interrupt_inside_a_callback_is_a_keyboard_interrupt(new_process):
    script = """
        nap = jax.jit(lambda seconds: jax.debug.callback(lambda seconds: time.sleep(float(seconds)), seconds))
        nap(0.0)
        print(is_interrupted(lambda: nap(1000.0)))
    """
    assert run(new_process, script) == "True\n"


@pytest.mark.parametrize("is_main", [True, False])
def test_callbacks_run_on_their_callers_thread_and_may_take_its_locks(device, is_main):
    lock = threading.RLock()

    def add_one_if_held(x):
        if not lock.acquire(blocking=False):
            return x
        lock.release()
        return x + 1

    @jax.jit
    def count(x, n):
        return jax.lax.fori_loop(0, n, lambda _, x: jax.pure_callback(add_one_if_held, x, x), x)

    def call():
        with lock:
            return [int(count(jax.device_put(0, device), n)) for n in (3, 0, 0, 0, 0, 5)]

    with ThreadPoolExecutor(1) as pool:
        assert (call() if is_main else pool.submit(call).result()) == [3, 0, 0, 0, 0, 5]


def test_a_callback_on_a_worker_keeps_its_callers_64_bit_types(device):
    def step(_, x):
        return jax.pure_callback(lambda x: x + 2.0**-40, jax.ShapeDtypeStruct((), np.float64), x)

    # Only a program for several devices leaves its callbacks to workers.
    mesh = jax.sharding.Mesh(jax.devices(device.platform)[:2], "devices")
    everywhere = jax.sharding.PartitionSpec()

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=everywhere, out_specs=everywhere, check_vma=False)
    def total(n):
        return jax.lax.fori_loop(0, n, step, jnp.float64(1))

    with jax.enable_x64():
        assert float(total(np.int64(4))) == 1 + 2.0**-38
