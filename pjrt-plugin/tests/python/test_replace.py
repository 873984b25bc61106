"""Our CPU backend as JAX's `cpu` platform. Each test starts a process, since the choice is made once."""

import pytest

IS_OURS = "jax.devices('cpu')[0].client.platform_version.startswith('pjrt-rust')"
# Prints the error of the first computation, and of a second try.
FAILS_TO_START = """
import jax
for _ in range(2):
    try:
        jax.numpy.ones(2)
    except RuntimeError as error:
        print(error)
"""


@pytest.fixture
def replaced(new_process):
    def run(script, **variables):
        return new_process(script, **{"JAX_PLATFORMS": "", "PJRT_REPLACE_CPU": "1"} | variables)

    return run


@pytest.mark.parametrize("platforms", ["", "cpu", "cpu,rust_cpu"])
def test_the_variable_makes_us_the_cpu_platform(replaced, platforms):
    script = f"""
        import jax
        x = jax.numpy.arange(3)
        y = jax.jit(lambda x: (jax.debug.print("{{}}", x), x + 1)[1], donate_argnums=0)(x)
        print(y, x.is_deleted(), jax.default_backend(), y.device, jax.devices(), {IS_OURS})
    """
    ended = replaced(script, JAX_PLATFORMS=platforms)
    assert (ended.stdout, ended.stderr) == ("[0 1 2]\n[1 2 3] True cpu cpu:0 [CpuDevice(id=0)] True\n", "")


def test_the_call_does_the_same_and_may_be_repeated(replaced):
    script = f"""
        from jax_plugins.pjrt_rust import replace_cpu
        replace_cpu()
        import jax
        jax.config.update("jax_num_cpu_devices", 3)
        print({IS_OURS}, jax.device_count())
        replace_cpu()
    """
    ended = replaced(script, PJRT_REPLACE_CPU="")
    assert (ended.stdout, ended.stderr) == ("True 3\n", "")


def test_no_way_leads_to_xla(replaced):
    script = """
        import jax, numpy as np, pytest
        from jax.extend.backend import backends, clear_backends, get_backend
        from jaxlib import xla_client

        def clients():
            seen = []
            jax.pure_callback(lambda x: (seen.append(x.device), x)[1], np.float32(0), 1.0).block_until_ready()
            jax.debug.callback(lambda x: seen.append(x.device), 1.0)
            jax.effects_barrier()
            seen += [*jax.local_devices(backend="cpu"), jax.numpy.from_dlpack(np.ones(3)).device]
            return [get_backend("cpu"), *backends().values(), *(device.client for device in seen)]

        before = clients()
        clear_backends()
        print({client.platform_version.split()[0] for client in before + clients()})
        with pytest.raises(RuntimeError, match="asked to replace it"):
            xla_client.make_cpu_client()
    """
    assert replaced(script).stdout == "{'pjrt-rust'}\n"


def test_our_own_names_work_beside_it(replaced):
    script = """
        import jax
        for platform in "cpu", "rust_cpu":
            x = jax.device_put(1.0, jax.devices(platform)[0])
            y = jax.jit(lambda x: jax.pure_callback(lambda x: x + 1, x, x))(x)
            print(y, y.device)
    """
    ended = replaced(script)
    assert (ended.stdout, ended.stderr) == ("2.0 cpu:0\n2.0 rust_cpu:0\n", "")


@pytest.mark.parametrize("request_", ["replace_cpu()", "os.environ['PJRT_REPLACE_CPU'] = '1'; jax.numpy.arange(3) * 2"])
def test_asking_too_late_is_an_error(replaced, request_):
    script = f"""
        import os, jax, pytest
        from jax_plugins.pjrt_rust import replace_cpu
        jax.numpy.ones(2)
        with pytest.raises(RuntimeError, match="too late"):
            {request_}
    """
    replaced(script, PJRT_REPLACE_CPU="")


@pytest.mark.parametrize("platforms", ["", "cpu"])
@pytest.mark.parametrize(
    "change, variables, cause",
    [
        ("", {"PJRT_PLUGIN_LIBRARY": "/no/such.so"}, "/no/such.so does not exist"),
        ("", {"PJRT_REPLACE_CPU": "please"}, "PJRT_REPLACE_CPU cannot be `please`"),
        ("", {"PJRT_MEMORY_LIMIT": "plenty"}, "PJRT_MEMORY_LIMIT"),
        ("del xla_bridge.register_plugin", {}, "cannot replace the `cpu` platform"),
        ("del xla_bridge.register_plugin, backend.register_backend_factory", {}, "cannot replace the `cpu` platform"),
        ("xla_bridge._init_backend = lambda _: xla_bridge.make_cpu_client()", {}, "asked to replace it"),
    ],
    ids=["no library", "bad switch", "bad setting", "no plugins", "no factories", "factories ignored"],
)
def test_a_replacement_that_cannot_work_stops_jax(replaced, platforms, change, variables, cause):
    script = f"from jax._src import xla_bridge\nfrom jax.extend import backend\n{change}{FAILS_TO_START}"
    errors = replaced(script, JAX_PLATFORMS=platforms, **variables).stdout.splitlines()
    assert [cause in error for error in errors] == [True, True]


@pytest.mark.parametrize("platform", ["cpu", "rust_cpu"])
@pytest.mark.parametrize(
    "variables, count",
    [
        ({"XLA_FLAGS": "--xla_force_host_platform_device_count=2 --xla_force_host_platform_device_count=3"}, 3),
        ({"XLA_FLAGS": "--xla_force_host_platform_device_count=3", "JAX_NUM_CPU_DEVICES": "5"}, 5),
        ({"JAX_NUM_CPU_DEVICES": "5", "PJRT_CPU_DEVICES": "2"}, 2),
    ],
)
def test_jax_and_xla_set_the_number_of_devices(replaced, platform, variables, count):
    script = f"import jax; print(jax.device_count('{platform}'))"
    assert replaced(script, PJRT_REPLACE_CPU=str(platform == "cpu"), **variables).stdout == f"{count}\n"


def test_cache_entries_never_cross(replaced, tmp_path):
    script = """
        import jax, numpy as np
        events = []
        jax.monitoring.register_event_listener(lambda name, **_: events.append(name))
        print(jax.jit(lambda x: x * 3)(np.float32(2)), "/jax/compilation_cache/cache_hits" in events)
    """
    cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    runs = [replaced(script, PJRT_REPLACE_CPU=switch, **cache) for switch in "0101"]
    assert [run.stdout for run in runs] == ["6.0 False\n", "6.0 False\n", "6.0 True\n", "6.0 True\n"]
    assert (runs[1].stderr, runs[3].stderr) == ("", "")


def test_exports_cross_to_xla_and_back(replaced, tmp_path):
    pytest.importorskip("flatbuffers")
    script = f"""
        import pathlib, jax, numpy as np

        def program(a, key):
            solution = jax.numpy.linalg.solve(a, jax.random.normal(jax.random.wrap_key_data(key), (5,)))
            return solution, jax.lax.lgamma(a[0]), jax.lax.zeta(2.0, a[1]), jax.numpy.linalg.cholesky(a)

        arguments = np.eye(5, dtype=np.float32) + 1, np.array([1, 2], np.uint32)
        folder = pathlib.Path({str(tmp_path)!r})
        (folder / f"{{{IS_OURS}}}.export").write_bytes(jax.export.export(jax.jit(program))(*arguments).serialize())
        for path in folder.glob("*.export"):
            results = jax.export.deserialize(bytearray(path.read_bytes())).call(*arguments)
            jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), results, program(*arguments))
        print(len(list(folder.glob("*.export"))))
    """
    runs = [replaced(script, PJRT_REPLACE_CPU=switch) for switch in "101"]
    assert [run.stdout for run in runs] == ["1\n", "2\n", "2\n"]


def test_rules_that_suit_only_xla_are_left_out(replaced):
    script = """
        import jax, numpy as np
        draw = jax.jit(lambda key: jax.random.bits(key, (8,))).lower(jax.random.key(0))
        solve = jax.jit(jax.numpy.linalg.solve).lower(np.eye(40), np.ones(40))
        print(["stablehlo.while" in lowered.as_text() for lowered in (draw, solve)])
        print(jax.lax.linalg.lu_pivots_to_permutation(np.array([-1, 2], np.int32), 4))
    """
    assert replaced(script).stdout == "[False, False]\n[3 2 1 0]\n"


def test_jaxlib_s_gamma_kernels_run_on_shards(replaced):
    script = """
        import jax, numpy as np
        x = jax.device_put(np.arange(1.0, 5.0), jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "i"), jax.P("i")))
        factorial = jax.jit(lambda x: jax.numpy.exp(jax.lax.lgamma(x)).round())
        print(factorial(x), "all-gather" in factorial.lower(x).compile().as_text())
    """
    assert replaced(script, JAX_NUM_CPU_DEVICES="2").stdout == "[1. 1. 2. 6.] False\n"


def test_sparse_products_and_solves_match_scipy(replaced):
    script = """
        import jax, numpy as np, scipy.sparse
        from jax.experimental import sparse
        from jax.experimental.sparse.linalg import spsolve

        generator = np.random.default_rng(0)
        def numbers(dtype, *shape):
            values = generator.integers(-9, 9, shape)
            return (values + 1j * values[::-1] if dtype == "complex64" else values).astype(dtype)

        multiply = jax.jit(lambda a, x: a @ x)
        for dtype in "float32", "float64", "complex64", "int32", "int64":
            dense = numbers(dtype, 300, 70) * (generator.random((300, 70)) < 0.2)
            index = np.int64 if dtype == "float64" else np.int32
            a = sparse.BCSR.fromdense(dense, nse=5000, index_dtype=index)
            for x in numbers(dtype, 70), numbers(dtype, 70, 39):
                assert "cpu_csr_sparse_dense_ffi" in multiply.lower(a, x).as_text()
                np.testing.assert_array_equal(multiply(a, x), dense @ x)

        a = scipy.sparse.csr_matrix(np.diag([2.0, 4.0, 8.0]) + np.eye(3, k=1))
        solve = lambda b: spsolve(a.data, a.indices, a.indptr, b)
        print(jax.jit(lambda b: solve(solve(b)))(a @ a @ np.array([1.0, 2.0, 3.0])))
    """
    assert replaced(script, JAX_ENABLE_X64="1").stdout == "[1. 2. 3.]\n"


def test_a_lowered_program_has_costs_and_a_pass_over_hlo_is_refused(replaced):
    script = """
        import jax, jax.extend.xla, numpy as np, pytest
        print(jax.jit(jax.numpy.matmul).lower(np.ones((20, 30)), np.ones((30, 40))).cost_analysis()["flops"])
        unknown = jax.ffi.ffi_call("unknown", np.float32(0))
        assert jax.jit(unknown).lower(1.0).cost_analysis() is None
        with pytest.raises(RuntimeError, match="no HLO"):
            jax.extend.xla.register_hlo_module_transformation(lambda module: None, name="mine")
    """
    assert replaced(script).stdout == "48000.0\n"
