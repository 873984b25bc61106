"""Python callbacks, which reach the plugin as `send` and `recv`."""

import gc
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax.experimental import checkify, io_callback
from jax.experimental.buffer_callback import ExecutionStage, buffer_callback


def like(x):
    return jax.ShapeDtypeStruct(x.shape, x.dtype)


def host_sin(x, vmap_method="sequential"):
    return jax.pure_callback(np.sin, like(x), x, vmap_method=vmap_method)


def test_a_callback_is_lowered_to_transfers(device):
    text = jax.jit(host_sin).lower(jnp.ones(3)).as_text()
    assert "stablehlo.send" in text and "stablehlo.recv" in text and "custom_call" not in text


@pytest.mark.parametrize("ordered", [False, True])
def test_print_under_jit_and_scan(device, capsys, ordered):
    def step(total, x):
        jax.debug.print("{x} after {total}", x=x, total=total, ordered=ordered)
        return total + x, None

    assert jax.jit(lambda xs: jax.lax.scan(step, 0, xs)[0])(jnp.arange(1, 4)) == 6
    jax.debug.print("no arguments", ordered=ordered)
    jax.effects_barrier()
    assert capsys.readouterr().out == "1 after 0\n2 after 1\n3 after 3\nno arguments\n"


@pytest.mark.parametrize("ordered", [False, True])
def test_debug_callback_under_grad_cond_and_while(device, ordered):
    seen = []

    def note(tag, x):
        jax.debug.callback(lambda x: seen.append((tag, x.tolist())), x, ordered=ordered)

    def square(x):
        note("square", x)
        return x * x

    def goes_on(i):
        note("test", i)
        return i < 2

    @jax.jit
    def run(x):
        slope = jax.grad(square)(x)
        jax.lax.cond(x > 0, lambda: note("yes", x), lambda: note("no", x))
        return slope, jax.lax.while_loop(goes_on, lambda i: i + 1, 0)

    assert run(3.0) == (6, 2)
    jax.effects_barrier()
    assert seen == [("square", 3), ("yes", 3), ("test", 0), ("test", 1), ("test", 2)]


def test_callbacks_under_vmap(device):
    seen = []

    def both(x):
        jax.debug.callback(lambda x: seen.append(int(x)), x)
        return io_callback(lambda x: x * 2, like(x), x)

    np.testing.assert_array_equal(jax.jit(jax.vmap(both))(jnp.arange(3)), [0, 2, 4])
    jax.effects_barrier()
    assert seen == [0, 1, 2]


@pytest.mark.parametrize("method", ["sequential", "expand_dims", "broadcast_all"])
def test_pure_callback_under_scan_vmap_and_grad(agree, method):
    @jax.custom_jvp
    def sin(x):
        return host_sin(x, method)

    sin.defjvp(lambda primals, tangents: (sin(*primals), sin(primals[0] + np.pi / 2) * tangents[0]))

    def loss(x):
        return jax.lax.scan(lambda x, _: (sin(x) + x, None), x, length=3)[0].sum()

    agree(lambda: jax.jit(jax.vmap(jax.value_and_grad(loss)))(jnp.linspace(0, 1, 6).reshape(3, 2)))


def test_ordered_callbacks_keep_their_order_across_launches(device):
    seen = []

    def count(x):
        seen.append(int(x))
        return np.int32(len(seen))

    @jax.jit
    def step(x, weight):
        # The launches take different times, so without the token the later ones would overtake.
        x += (weight @ weight).sum().astype(int)
        return io_callback(count, like(x), x, ordered=True)

    counts = [step(i, jnp.zeros((200 if i % 2 == 0 else 1,) * 2)) for i in range(20)]
    assert [int(count) for count in counts] == list(range(1, 21))
    assert seen == list(range(20))


def test_an_unused_io_callback_runs_and_a_shared_function_runs_twice(device):
    seen = []
    note = jax.jit(lambda x: io_callback(lambda x: seen.append(int(x)), None, x))
    jax.jit(lambda x: (note(x), note(x + 1), None)[-1])(1)
    jax.effects_barrier()
    assert seen == [1, 2]


@pytest.mark.parametrize(
    "dtype", [bool, np.int8, np.uint32, np.float16, np.complex64, ml_dtypes.bfloat16, ml_dtypes.int4, jnp.float8_e4m3fn]
)
def test_types_and_shapes_cross_both_ways(device, dtype):
    given = {shape: (np.arange(np.prod(shape)) % 5 - 1).astype(dtype).reshape(shape) for shape in [(), (3, 5), (0, 2)]}
    kept = []

    def transpose(arrays):
        kept.append(arrays)
        return {shape: np.asarray(array).T for shape, array in arrays.items()}

    results = jax.jit(lambda arrays: io_callback(transpose, jax.tree.map(lambda x: like(x.T), arrays), arrays))(given)
    for shape, array in given.items():
        assert results[shape].dtype == dtype
        np.testing.assert_array_equal(np.asarray(results[shape]).astype(complex), array.T.astype(complex))
        np.testing.assert_array_equal(np.asarray(kept[0][shape]).astype(complex), array.astype(complex))


def test_a_callback_may_keep_its_arguments(device):
    kept = []

    def step(x, _):
        jax.debug.callback(kept.append, x)
        return x + 1, None

    jax.jit(lambda x: jax.lax.scan(step, x, length=20))(jnp.zeros(1 << 14))
    jax.effects_barrier()
    np.testing.assert_array_equal([np.unique(x) for x in kept], np.arange(20)[:, None])


def test_a_callback_gets_the_arguments_that_it_gets_from_xla(on_both):
    seen = []

    def describe(*arguments):
        seen.append([(type(x), x.aval, x.sharding, x.committed) for x in arguments])

    def run(x):
        io_callback(describe, None, x, 2.0, x > 0, jax.random.key_data(jax.random.key(0)))
        return x

    on_both(lambda: jax.block_until_ready(jax.jit(run)(jnp.ones((2, 3)))))
    jax.effects_barrier()
    assert len(seen) == 2 and seen[0] == seen[1]


def test_callbacks_on_several_devices(new_process):
    script = """
        import jax, jax.numpy as jnp, numpy as np
        from jax.experimental import io_callback
        from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
        mesh, seen = Mesh(jax.devices(), "x"), []
        x = jax.device_put(np.arange(8), NamedSharding(mesh, P("x")))

        def double(x):
            seen.append(x.tolist())
            return 2 * x

        def refuse_one(x):
            assert x[0] != 4, "not this shard"
            return x

        def each(callback):
            body = lambda x: jax.lax.psum(io_callback(callback, jax.ShapeDtypeStruct(x.shape, x.dtype), x), "x")
            return jax.jit(jax.shard_map(body, mesh=mesh, in_specs=P("x"), out_specs=P(), check_vma=False))(x)

        try:
            each(refuse_one)
        except jax.errors.JaxRuntimeError as error:
            print("not this shard" in str(error))
        print(each(double), sorted(seen))
        seen.clear()

        @jax.jit
        def whole(x):
            jax.debug.print("{}", x.sum())
            return io_callback(double, x, x, ordered=True) + 1

        print(whole(x), seen)
    """
    assert new_process(script, JAX_PLATFORMS="rust_cpu,cpu", PJRT_CPU_DEVICES="4").stdout.splitlines() == [
        "True",
        "[24 32] [[0, 1], [2, 3], [4, 5], [6, 7]]",
        "28",
        "[ 1  3  5  7  9 11 13 15] [[0, 1, 2, 3, 4, 5, 6, 7]]",
    ]


def test_a_callback_may_run_jax_with_one_worker(new_process):
    script = """
        import jax, jax.numpy as jnp
        ours = jax.devices()[0]

        def factorial(n):
            def on_host(n):
                if n == 0:
                    return jnp.ones((), int)
                with jax.default_device(ours):
                    inner = jax.jit(lambda n: factorial(n))(jax.device_put(n - 1, ours))
                assert inner.device == ours
                return n * int(inner)

            return jax.pure_callback(on_host, jax.ShapeDtypeStruct((), jnp.int32), n)

        print(jax.jit(factorial)(5))
    """
    assert new_process(script, PJRT_WORKER_THREADS="1").stdout == "120\n"


def test_a_waiting_callback_holds_up_nothing_else(device):
    entered, go = threading.Event(), threading.Event()

    def wait(x):
        entered.set()
        return np.bool_(go.wait(60))

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(jax.jit(lambda x: io_callback(wait, like(x), x)), jax.device_put(False, device))
        assert entered.wait(60) and (jnp.arange(4) * 2).sum() == 12
        go.set()
        assert waiting.result()


def test_the_barrier_covers_a_launch_that_a_later_one_could_overtake(device):
    seen = []
    note = jax.jit(lambda x: jax.debug.callback(lambda x: seen.append(float(x)), x.max()))
    slow = jax.jit(lambda x: jax.lax.fori_loop(0, 20, lambda _, x: x @ x, x))
    big, small = jnp.eye(300), jnp.full(1, 2.0)
    for _ in range(2):
        note(slow(big))
        note(small)
        jax.effects_barrier()
    assert seen == [1, 2, 1, 2]


def raises(x):
    raise ValueError("the host says no")


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize(
    "callback, says", [(raises, "the host says no"), (lambda x: np.ones(7, np.float32), "Incorrect output shape")]
)
def test_a_failed_callback_fails_its_launch_alone(device, caplog, callback, says, ordered):
    # A captured log record would keep the traceback, and the arrays in its frames.
    caplog.set_level(logging.CRITICAL, "jax._src.callback")
    x = jnp.ones(1000).block_until_ready()

    def run(callback):
        def step(x, _):
            return io_callback(callback, like(x), x, ordered=ordered), None

        return jax.jit(lambda x: jax.lax.scan(step, x, length=3)[0])(x).block_until_ready()

    def in_use():
        jax.effects_barrier()
        gc.collect()
        return device.memory_stats()["bytes_in_use"]

    before = in_use()
    with pytest.raises(jax.errors.JaxRuntimeError, match=says):
        run(callback)
    np.testing.assert_array_equal(run(lambda x: x * 2), 8)
    assert in_use() <= before


def test_a_debug_check_reaches_the_host(device):
    def log(x):
        checkify.debug_check(x > 0, "{x} is not positive", x=x)
        return jnp.log(x)

    assert jax.jit(log)(1.0) == 0
    error, _ = jax.jit(checkify.checkify(log))(-1.0)
    assert "-1.0 is not positive" in error.get()


def test_exit_does_not_wait_for_ever_or_crash(new_process):
    script = """
        import jax
        jax.jit(lambda: jax.lax.fori_loop(0, 100, lambda i, _: jax.debug.print("{}", i), None))()
    """
    assert new_process(script).stdout.split() == [str(i) for i in range(100)]


def test_a_later_call_also_waits_for_its_pure_callback(device):
    def refuse_negative(x):
        if np.asarray(x) < 0:
            raise ValueError("it is negative")
        return x

    slow = jax.jit(lambda x: jax.lax.fori_loop(0, 10, lambda _, x: x @ x, x)[0, 0] - 2)
    checked = jax.jit(lambda x: jax.pure_callback(refuse_negative, like(x), x))
    for _ in range(2):
        assert checked(slow(jnp.eye(300)) + 2) == 1
    # That is the class that JAX's fast dispatch gives to an error of any backend.
    with pytest.raises(ValueError, match="it is negative"):
        checked(slow(jnp.eye(300)))


@pytest.mark.parametrize("variables", [{}, {"JAX_PLATFORMS": "cpu", "PJRT_REPLACE_CPU": "1"}], ids=["own name", "cpu"])
def test_a_call_whose_callback_is_not_taken_runs_no_python(new_process, variables):
    script = """
        import sys
        import jax, jax.numpy as jnp, numpy as np
        from jax.experimental.buffer_callback import buffer_callback

        def refuse(x):
            raise ValueError("it is negative")

        @jax.jit
        def halve(x):
            x = jax.lax.while_loop(lambda x: x > 1, lambda x: x / 2, x)
            return jax.lax.cond(x < 0, lambda: jax.pure_callback(refuse, x, x), lambda: x)

        x = jnp.float32(6)
        halve(x)
        called = []
        sys.setprofile(lambda frame, event, _: called.append(frame.f_code.co_name) if event == "call" else None)
        for _ in range(10):
            y = halve(x)
        sys.setprofile(None)
        print(y, called)
        try:
            halve(-x)
        except ValueError as error:
            print("it is negative" in str(error))
        print(buffer_callback(lambda _, out, x: np.copyto(np.asarray(out), np.asarray(x) + 1), x)(x))
    """
    assert new_process(script, **variables).stdout == "0.75 []\nTrue\n7.0\n"


def test_a_buffer_callback_fills_its_results_beside_other_callbacks(device):
    def add(context, results, x, *, y):
        assert context.stage == ExecutionStage.EXECUTE
        assert (x.writeable, results["sum"].writeable, x.shape, x.dtype) == (False, True, (3,), np.float32)
        np.asarray(results["sum"])[...] = np.from_dlpack(x) + np.asarray(y)

    def double_in_place(_, result, x):
        assert np.asarray(result).ctypes.data == np.asarray(x).ctypes.data
        np.asarray(result)[...] *= 2

    @jax.jit
    def run(x):
        total = buffer_callback(add, {"sum": x})(x, y=host_sin(0 * x) + 1)["sum"]
        return total, buffer_callback(double_in_place, x, input_output_aliases={0: 0})(total)

    np.testing.assert_array_equal(run(jnp.arange(3.0)), [[1, 2, 3], [2, 4, 6]])
    with pytest.raises(jax.errors.JaxRuntimeError, match="must not return any values"):
        buffer_callback(lambda *_: 1, jnp.zeros(3))()


def test_a_transfer_guard_lets_a_callback_through(device):
    x = jnp.zeros(3)
    with jax.transfer_guard("disallow"):
        y = jax.jit(lambda x: jax.pure_callback(lambda x: x, like(x), x))(x)
    np.testing.assert_array_equal(y, x)


def test_keys_and_integer_gradients_reach_a_callback_as_they_do_from_xla(on_both):
    seen = []

    def run(key):
        zeros = np.zeros(2, jax.dtypes.float0)
        jax.debug.callback(lambda *arrays: seen.append([(x.dtype, x.shape) for x in arrays]), key, zeros)
        return io_callback(lambda: (zeros, 1.5), (like(zeros), jnp.float32(0)))[1]

    assert on_both(lambda: jax.jit(run)(jax.random.key(0))) == [1.5, 1.5]
    jax.effects_barrier()
    assert len(seen) == 2 and seen[0] == seen[1]


@pytest.mark.filterwarnings("error")
def test_a_mistake_with_a_callback_is_not_taken_for_a_change_in_jax(device):
    with pytest.raises(jax.errors.JaxRuntimeError, match="Incorrect output dtype"):
        jax.pure_callback(lambda: 1, jnp.float32(0))
    with pytest.raises(jax.errors.JaxRuntimeError, match="number of outputs"):
        jax.pure_callback(lambda: (1.0, 2.0), jnp.float32(0))
    any_length = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32)
    with pytest.raises(NotImplementedError, match="symbolic shapes"):
        jax.export.export(jax.jit(host_sin), platforms=[device.platform])(any_length)


@pytest.mark.parametrize("can_wait", [True, False])
def test_another_plugins_calls_wait_in_python_or_are_refused(new_process, can_wait):
    script = f"""
        import jax, jax.numpy as jnp, numpy as np
        from jax._src import xla_bridge
        from jax._src.interpreters.pxla import ExecuteReplicated
        from jax_plugins.pjrt_rust import enable_features, library_path

        options = dict(backend="cpu", platform_name="other")
        xla_bridge.register_plugin("other", library_path=str(library_path()), options=options)
        if not {can_wait}:
            del ExecuteReplicated._handle_token_bufs
        enable_features("other")

        def refuse_negative(x):
            assert np.asarray(x) >= 0, "it is negative"
            return x

        checked = jax.jit(lambda x: jax.pure_callback(refuse_negative, x, x))
        try:
            print(checked(1.0), checked(2.0))
            checked(-1.0)
        except (NotImplementedError, jax.errors.JaxRuntimeError) as error:
            print(error)
    """
    printed = new_process(script, JAX_PLATFORMS="other,cpu").stdout
    if can_wait:
        assert printed.startswith("1.0 2.0\n") and "it is negative" in printed
    else:
        assert "it lacks a way to wait for callbacks" in printed
