"""Handlers of XLA's FFI, from `ffi_handlers.cc`."""

import ctypes
import gc
import subprocess
import textwrap
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import PLATFORM
from jax.extend.core import Primitive
from jax.ffi import ffi_call, pycapsule, register_ffi_target
from jax.interpreters import mlir

on_cpu = pytest.mark.skipif(PLATFORM != "rust_cpu", reason="its handlers are for the CPU")
COUNT = jax.ShapeDtypeStruct((), np.int32)


@pytest.fixture(scope="module")
def library_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("ffi") / "handlers.so"
    source = Path(__file__).with_name("ffi_handlers.cc")
    subprocess.run(
        ["c++", "-std=c++17", "-shared", "-fPIC", "-I", jax.ffi.include_dir(), source, "-o", path], check=True
    )
    return path


@pytest.fixture(scope="module")
def library(library_path):
    """Registers the handlers after the backends have started."""
    library = ctypes.CDLL(library_path)
    library.CounterId.restype = library.CounterInfo.restype = ctypes.c_void_p
    counter = {"type_id": pycapsule(library.CounterId()), "type_info": pycapsule(library.CounterInfo())}
    jax.ffi.register_ffi_type("counter", counter)
    for name in "Scale", "Copy", "Increment", "Describe", "Square", "Where", "Throw":
        register_ffi_target(name, pycapsule(library[name]))
    register_ffi_target("Swap", pycapsule(library.SwapOnHost))
    register_ffi_target("Swap", pycapsule(library.SwapOnStream), platform="CUDA")
    register_ffi_target("SwapOnStream", pycapsule(library.SwapOnStream))
    register_ffi_target(
        "Count", {"instantiate": pycapsule(library.CountInstantiate), "execute": pycapsule(library.Count)}
    )
    in_launch = {"prepare": pycapsule(library.CountPrepare), "execute": pycapsule(library.CountInLaunch)}
    register_ffi_target("CountInLaunch", in_launch)
    return library


class Hashable(dict):
    """JAX hashes attributes, and makes only the outermost dictionaries fit for that."""

    __hash__ = object.__hash__


def scale(x, factor=2.0):
    return ffi_call("Scale", x, vmap_method="broadcast_all")(x, factor=np.float32(factor))


@on_cpu
def test_a_handler_runs_between_kernels_in_loops_and_under_vmap(library, device):
    twice = jax.jit(jax.vmap(lambda x: jax.lax.fori_loop(0, 5, lambda _, x: scale(x[::-1]) + 1, x)))
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.testing.assert_array_equal(twice(x), 32 * x[:, ::-1] + 31)
    assert scale(jnp.zeros((0, 2))).shape == (0, 2)


@on_cpu
def test_attributes_keep_their_types(library, on_both):
    attributes = {
        "a": True,
        "b": np.int8(-3),
        "c": np.int16(-300),
        "d": np.int32(-70000),
        "e": -(2**40),
        "f": np.uint8(200),
        "g": np.uint16(60000),
        "h": np.uint32(2**32 - 1),
        "i": np.uint64(2**63 - 1),
        "j": np.float32(0.25),
        "k": 0.1,
        "l": "text",
        "m": np.array([1, -2], np.int32),
        "n": np.full(3, 1.5),
        "o": np.zeros(0, np.uint8),
        "p": {"z": np.float32(1), "index": np.int64(7), "inner": Hashable(y=np.array([5], np.uint16))},
    }
    ours, theirs = on_both(lambda: ffi_call("Describe", jax.ShapeDtypeStruct((400,), np.uint8))(**attributes))
    assert bytes(ours) == bytes(theirs)
    assert bytes(ours).rstrip(b"\0").decode() == (
        "a=bool 1;b=i8 -3;c=i16 -300;d=i32 -70000;e=i64 -1099511627776;f=u8 200;g=u16 60000;h=u32 4294967295;"
        "i=u64 9223372036854775807;j=f32 0.25;k=f64 0.10000000000000001;l='text';m=i32[] 1 -2;n=f64[] 1.5 1.5 1.5;"
        "o=u8[];p={index=i64 7;inner={y=u16[] 5;};z=f32 1;};"
    )


@on_cpu
@pytest.mark.parametrize("dtype", [np.float32, np.complex64, np.int8, jnp.bfloat16, bool])
def test_layouts_order_the_memory_that_a_handler_sees(library, device, dtype):
    x = (np.arange(24).reshape(2, 3, 4) % 7 * (1 + 2j if dtype == np.complex64 else 1)).astype(dtype)
    flat = jax.ShapeDtypeStruct((24,), dtype)
    np.testing.assert_array_equal(ffi_call("Copy", flat, input_layouts=[(1, 2, 0)])(x), x.transpose(1, 2, 0).ravel())
    filled = ffi_call("Copy", x, output_layouts=(1, 2, 0))(x.ravel())
    np.testing.assert_array_equal(filled, x.reshape(3, 4, 2).transpose(2, 0, 1))
    in_place = ffi_call("Copy", x, input_layouts=[(2, 0, 1)], output_layouts=(2, 0, 1), input_output_aliases={0: 0})
    np.testing.assert_array_equal(in_place(x), x)


@on_cpu
def test_an_alias_is_updated_in_place_and_a_token_passes_through(library, device):
    @jax.jit
    def run(x):
        token = jax.lax.create_token()
        increment = ffi_call("Increment", (x, jax.typeof(token)), input_output_aliases={0: 0}, has_side_effect=True)
        once, token = increment(x, token)
        return x, once, increment(once, token)[0]

    np.testing.assert_array_equal(run(jnp.arange(2)), [[0, 1], [1, 2], [2, 3]])


@on_cpu
def test_each_call_has_a_state_that_goes_with_its_executable(library, device):
    def count(start):
        return ffi_call("Count", COUNT, has_side_effect=True)(start=np.int32(start))

    live = ctypes.c_int.in_dll(library, "live_counters")
    before = live.value
    both = jax.jit(lambda: (count(10), count(20)))
    assert [np.array(both()).tolist() for _ in range(3)] == [[10, 20], [11, 21], [12, 22]]
    assert live.value == before + 2
    jax.effects_barrier()
    del both
    jax.clear_caches()
    gc.collect()
    assert live.value == before
    with pytest.raises(jax.errors.JaxRuntimeError, match="INVALID_ARGUMENT.*Count: the start is negative"):
        count(-1)


@on_cpu
def test_a_prepared_state_lasts_for_one_launch(library, device):
    def step(carry, _):
        return carry, ffi_call("CountInLaunch", COUNT, has_side_effect=True)(start=np.int32(5))

    live = ctypes.c_int.in_dll(library, "live_counters")
    before = live.value
    counts = jax.jit(lambda: jax.lax.scan(step, 0, length=3)[1])
    assert [counts().tolist() for _ in range(2)] == [[5, 6, 7]] * 2
    assert live.value == before


@on_cpu
def test_tasks_run_on_the_thread_pool_and_a_future_ends_the_call(library, device):
    square = jax.jit(lambda x: ffi_call("Square", x)(x) + 1)
    np.testing.assert_array_equal(square(jnp.arange(200)), np.arange(200) ** 2 + 1)
    with pytest.raises(Exception, match="INVALID_ARGUMENT.*`Square`: a task failed"):
        square(jnp.arange(200) - 1).block_until_ready()


@on_cpu
def test_the_devices_of_a_launch_share_its_run_id(library):
    mesh = jax.sharding.Mesh(jax.devices(PLATFORM), "x")
    where = ffi_call("Where", jax.ShapeDtypeStruct((1, 2), np.int32))
    each = jax.jit(jax.shard_map(lambda: where(), mesh=mesh, in_specs=(), out_specs=jax.P("x"), check_vma=False))
    first, second = np.array(each()), np.array(each())
    assert first[:, 0].tolist() == [0, 1, 2, 3]
    assert len(set(first[:, 1])) == 1 and first[0, 1] != second[0, 1]


def test_a_handler_gets_the_stream_and_scratch_memory(library, device):
    on_stream = {}
    if PLATFORM == "rust_cuda":
        on_stream["copy"] = np.uint64(ctypes.cast(ctypes.CDLL("libcuda.so.1").cuMemcpyAsync, ctypes.c_void_p).value)

    def step(_, x):
        return ffi_call("Swap", x)(x + 1, **on_stream)

    run = jax.jit(lambda x: jax.lax.fori_loop(0, 51, step, x))
    x = jax.device_put(np.arange(1 << 16, dtype=np.int32)).block_until_ready()
    gc.collect()
    before = device.memory_stats()
    np.testing.assert_array_equal(np.array(run(x)), np.roll(np.arange(1 << 16), 1 << 15) + 51)
    after = device.memory_stats()
    assert after["bytes_in_use"] <= before["bytes_in_use"]
    assert after["peak_bytes_in_use"] <= max(before["peak_bytes_in_use"], before["bytes_in_use"] + 10 * x.nbytes)


@on_cpu
@pytest.mark.parametrize(
    "call, says",
    [
        (lambda x: scale(x, -1), "OUT_OF_RANGE: custom call `Scale`: the factor is negative"),
        (lambda x: ffi_call("Scale", x)(x, x, factor=np.float32(1)), "`Scale`.*Wrong number of arguments"),
        (lambda x: ffi_call("Scale", x)(x, factor=1.0), "(?s)`Scale`.*Wrong scalar data type"),
        (lambda x: scale(x.astype(int)), "(?s)`Scale`.*Wrong buffer dtype"),
        (lambda x: ffi_call("SwapOnStream", x)(x, copy=np.uint64(0)), "(?s)`SwapOnStream`.*has no streams"),
        (lambda x: ffi_call("Absent", x, input_layouts=[(1, 0)])(x, wide=0.1), "`Absent` is not supported, and no"),
    ],
)
def test_a_failure_names_its_handler_and_ends_only_its_launch(library, device, call, says):
    x = jnp.ones((2, 2))
    with pytest.raises(jax.errors.JaxRuntimeError, match=says):
        jax.block_until_ready(call(x))
    np.testing.assert_array_equal(scale(x), 2 * x)


@on_cpu
@pytest.mark.parametrize("kind, says", [("standard", ": row 7 of 3"), ("mixed", ""), ("again", ""), ("integer", "")])
def test_an_exception_of_a_handler_is_an_error_and_is_destroyed(library, device, kind, says):
    gc.collect()
    live_counters = ctypes.c_int.in_dll(library, "live_counters")
    before = live_counters.value
    with pytest.raises(jax.errors.JaxRuntimeError, match=rf"(?m)`Throw`: its handler threw a C\+\+ exception{says}$"):
        ffi_call("Throw", COUNT)(kind=kind).block_until_ready()
    assert live_counters.value == before
    assert scale(jnp.ones(())) == 2


def test_a_rule_for_xlas_platform_is_used_only_if_there_is_no_other(device):
    theirs = PLATFORM.removeprefix("rust_")

    def rule(ctx, x):
        assert ctx.module_context.platforms == (theirs,)
        return mlir.lower_fun(lambda x: jax.pure_callback(np.cos, x, x), multiple_results=False)(ctx, x)

    def primitive(name, portable):
        primitive = Primitive(name)
        primitive.def_abstract_eval(lambda x: x)
        mlir.register_lowering(primitive, rule, platform=theirs, cacheable=False)
        if portable:
            mlir.register_lowering(primitive, mlir.lower_fun(lambda x: x + 2, multiple_results=False))
        return jax.jit(primitive.bind)

    assert primitive("only_for_xla", portable=False)(0.0) == 1
    assert primitive("portable", portable=True)(0.0) == 2


@on_cpu
@pytest.mark.parametrize(
    "variables, platform",
    [
        ({}, "rust_cpu"),
        ({"JAX_PLATFORMS": ""}, "rust_cpu"),
        ({"JAX_PLATFORMS": "cpu", "PJRT_REPLACE_CPU": "1"}, "cpu"),
    ],
    ids=["listed", "on demand", "replacement"],
)
def test_handlers_may_be_registered_before_or_after_the_start(library_path, new_process, variables, platform):
    script = f"""
        import ctypes, jax, numpy as np
        from jax.ffi import ffi_call, pycapsule, register_ffi_target
        library = ctypes.CDLL("{library_path}")
        library.CounterId.restype = library.CounterInfo.restype = ctypes.c_void_p
        counter = dict(type_id=pycapsule(library.CounterId()), type_info=pycapsule(library.CounterInfo()))
        count = dict(instantiate=pycapsule(library.CountInstantiate), execute=pycapsule(library.Count))
        jax.devices() if {variables == {"JAX_PLATFORMS": ""}} else None

        jax.ffi.register_ffi_type("counter", counter)
        register_ffi_target("before", count)
        (device,) = jax.devices("{platform}")
        register_ffi_target("after", count)
        with jax.default_device(device):
            for name in "before", "after":
                result = ffi_call(name, jax.ShapeDtypeStruct((), np.int32))(start=np.int32(7))
                print(result, result.device.client.platform_version.startswith("pjrt-rust"))
        try:
            register_ffi_target("after", pycapsule(library.Scale))
        except Exception as error:
            print("after" in str(error))
    """
    assert new_process(textwrap.dedent(script), **variables).stdout == "7 True\n7 True\nTrue\n"
