"""What installing the package does, and does not do, to a process that imports JAX."""

import re
from pathlib import Path

import pytest
from conftest import PLATFORM
from jax_plugins.pjrt_rust import library_path

ROOT = Path(__file__).parents[3]
NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "LD_LIBRARY_PATH": ""}


def test_the_folders_of_nvidias_wheels_are_passed_on(new_process, tmp_path):
    (tmp_path / "packages/nvidia").mkdir(parents=True)
    script = f"""
        import sys
        sys.path.insert(0, "{tmp_path}/packages")
        from jax_plugins.pjrt_rust import _client
        print(_client.options("rust_cuda")["cuda_wheel_path"].split(":")[0])
    """
    assert new_process(script).stdout == f"{tmp_path}/packages/nvidia\n"


def test_the_default_backend_stays_and_nothing_is_printed(new_process):
    script = """
        import jax
        print(jax.default_backend(), jax.numpy.ones(2).sum(), jax.devices("rust_cpu"))
        try:
            jax.devices("rust_cuda")
        except RuntimeError as error:
            print("UNAVAILABLE" in str(error))
    """
    ended = new_process(script, JAX_PLATFORMS="", **NO_GPU)
    assert (ended.stdout, ended.stderr) == ("cpu 2.0 [RustCpuDevice(id=0)]\nTrue\n", "")


def test_jax_platforms_selects_it_and_settings_reach_it(new_process):
    script = """
        import jax
        last = jax.devices()[-1]
        print(jax.default_backend(), jax.device_count(), (jax.device_put(1, last) + 1).device.id)
    """
    assert new_process(script, JAX_PLATFORMS="rust_cpu,cpu", PJRT_CPU_DEVICES="3").stdout == "rust_cpu 3 2\n"


def test_a_bad_setting_is_named(new_process):
    script = """
        import jax
        try:
            jax.devices()
        except RuntimeError as error:
            print(error)
    """
    assert "PJRT_MEMORY_LIMIT" in new_process(script, PJRT_MEMORY_LIMIT="plenty").stdout


def test_a_bystander_gets_no_library_client_or_patch(new_process):
    script = """
        import sys, jax, jax.extend.backend, jax.extend.xla
        from jax._src.interpreters import mlir, pxla

        def functions():
            owners = [module for name, module in sys.modules.items() if name.startswith("jax.")]
            items = (item for owner in [*owners, pxla.ExecuteReplicated] for item in vars(owner).items())
            return {name for name, value in items if "pjrt_rust" in str(getattr(value, "__code__", ""))}

        passes = []
        jax.extend.xla.register_hlo_module_transformation(passes.append, name="mine")
        jax.jit(lambda x: jax.debug.print("{}", x + 1))(1)
        jax.effects_barrier()
        print(len(passes) > 0, list(jax.extend.backend.backends()), functions())
        print([name for name in [*mlir._platforms_with_donation, *mlir._platform_specific_lowerings] if "rust" in name])
        print([line for line in open("/proc/self/maps") if "libpjrt_plugin" in line or "libcuda" in line])
    """
    ended = new_process(script, JAX_PLATFORMS="")
    assert (ended.stdout, ended.stderr) == ("2\nTrue ['cpu'] {'canonicalize_platform'}\n[]\n[]\n", "")


def test_a_missing_library_troubles_only_who_asks_for_it(new_process):
    script = """
        import jax
        print(jax.numpy.ones(2).sum())
        try:
            jax.devices("rust_cpu")
        except RuntimeError as error:
            print("/no/such.so does not exist" in str(error))
    """
    ended = new_process(script, JAX_PLATFORMS="", PJRT_PLUGIN_LIBRARY="/no/such.so")
    assert (ended.stdout, ended.stderr) == ("2.0\nTrue\n", "")


@pytest.mark.parametrize("platforms, platform", [("", "cpu"), ("", "rust_cpu"), ("rust_cpu,cpu", "rust_cpu")])
def test_colocated_python_runs(new_process, platforms, platform):
    pytest.importorskip("cloudpickle")
    script = f"""
        import jax, numpy as np
        from jax.experimental import colocated_python
        host, = colocated_python.colocated_cpu_devices(jax.devices("{platform}"))
        print(colocated_python.colocated_python(lambda x: x + 1)(jax.device_put(np.arange(3), host)))
    """
    assert new_process(script, JAX_PLATFORMS=platforms).stdout == "[1 2 3]\n"


def test_colocated_python_finds_one_cpu_beside_the_default_platform(new_process):
    """To unpickle a mesh while a GPU is the default, JAX searches every backend for devices of kind `cpu`."""
    pytest.importorskip("cloudpickle")
    script = """
        import jax, numpy as np
        from jax.experimental import colocated_python
        mesh = jax.sharding.Mesh(colocated_python.colocated_cpu_devices(jax.devices()[:1]), "x")
        host = jax.NamedSharding(mesh, jax.P())
        move = colocated_python.colocated_python(lambda x: jax.device_put(x + 1, host))
        print(move(jax.device_put(np.arange(3), host)))
    """
    assert new_process(script, JAX_PLATFORMS="", JAX_PLATFORM_NAME=PLATFORM).stdout == "[1 2 3]\n"


def test_a_pass_over_hlo_is_refused_for_us_and_runs_for_xla(new_process):
    script = """
        import jax, jax.extend.xla
        passes = []
        try:
            jax.extend.xla.register_hlo_module_transformation(passes.append, name="ours", platforms="rust_cpu")
        except RuntimeError as error:
            print(error)
        jax.extend.xla.register_hlo_module_transformation(passes.append, name="xla's", platforms="cpu")
        print(jax.device_put(1, jax.devices("cpu")[0]) + 1, len(passes) > 0)
    """
    refusal, result = new_process(script, JAX_PLATFORMS="rust_cpu,cpu").stdout.splitlines()
    assert "XlaTransform" in refusal and result == "2 True"


STARTED = "jax.numpy.ones(2)\n"
LISTED = "jax.config.update('jax_platforms', 'rust_cpu,cpu')\n"
WAYS_TO_ASK = {
    "first call": "x = jax.device_put(1.0, jax.devices('rust_cpu')[0])",
    "default_device": STARTED + "with jax.default_device(jax.local_devices(backend='rust_cpu')[0]): x = jnp.ones(())",
    "jit": STARTED + "with warnings.catch_warnings(action='ignore'): x = jax.jit(jnp.abs, backend='rust_cpu')(1.0)",
    "config": LISTED + "x = jnp.ones(())",
    "config too late": STARTED + LISTED + "x = jax.device_put(1.0, jax.devices('rust_cpu')[0])",
    "config and a restart": STARTED + LISTED + "clear_backends(); x = jnp.ones(())",
    "a restart": "jax.devices('rust_cpu'); clear_backends(); x = jax.device_put(1.0, jax.devices('rust_cpu')[0])",
    "platform name": "jax.config.update('jax_platform_name', 'rust_cpu'); x = jnp.ones(())",
    "threads": """
barrier = threading.Barrier(8)
def ask(i):
    barrier.wait()
    return jax.devices("rust_cpu" if i % 4 else "cpu")[0]
devices = list(ThreadPoolExecutor(8).map(ask, range(8)))
assert len(set(devices)) == 2
x = jax.device_put(1.0, devices[1])""",
}


@pytest.mark.parametrize("way", WAYS_TO_ASK)
def test_each_way_to_ask_starts_one_platform_with_its_features(new_process, way):
    script = f"""
import threading, warnings
from concurrent.futures import ThreadPoolExecutor
import jax, jax.numpy as jnp
from jax.extend.backend import backends, clear_backends
{WAYS_TO_ASK[way]}
platform, x = x.device.platform, jax.device_put(x, x.device)
y = jax.jit(lambda x: (jax.debug.print("{{}}", x), x + 1)[1], donate_argnums=0)(x)
print(platform, y, x.is_deleted(), sorted(backends()))
"""
    ended = new_process(script, JAX_PLATFORMS="")
    assert (ended.stdout, ended.stderr) == ("1.0\nrust_cpu 2.0 True ['cpu', 'rust_cpu']\n", "")


@pytest.mark.parametrize("platforms", ["", "cpu"])
def test_an_export_has_the_features_without_a_backend(new_process, platforms):
    script = """
        import jax.extend.backend, numpy as np
        vectors = jax.jit(lambda x: jax.numpy.linalg.eigh(x)[1], donate_argnums=0)
        text = jax.export.export(vectors, platforms=["rust_cuda"])(np.eye(3, dtype=np.float32)).mlir_module()
        print("@lapack_ssyevd_ffi" in text, "tf.aliasing_output" in text, list(jax.extend.backend.backends()))
    """
    ended = new_process(script, JAX_PLATFORMS=platforms, **NO_GPU)
    assert (ended.stdout, ended.stderr) == ("True True ['cpu']\n", "")


def test_a_platform_that_jax_platforms_leaves_out_stays_out(new_process):
    script = """
        import jax
        try:
            jax.devices("rust_cpu")
        except RuntimeError as error:
            print("Unknown backend" in str(error))
    """
    assert new_process(script, JAX_PLATFORMS="cpu").stdout == "True\n"


def test_a_program_may_fall_back_when_there_is_no_gpu(new_process):
    script = """
        import jax
        try:
            jax.devices()
        except RuntimeError:
            jax.config.update("jax_platforms", "")
            print(jax.default_backend())
    """
    assert new_process(script, JAX_PLATFORMS="rust_cuda,cpu", **NO_GPU).stdout == "cpu\n"


@pytest.mark.parametrize("page", ["README.md", "docs/jax.md"])
def test_the_first_example_prints_what_the_page_says(new_process, page):
    example = re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]
    promised = re.findall(r"^print\(.*\) +# (.*)$", example, re.MULTILINE)
    printed = new_process(example, JAX_PLATFORMS="", PJRT_REPLACE_CPU="1").stdout.splitlines()
    assert printed and [line for line in printed if line in promised] == promised


def test_the_guide_s_package_gives_another_plugin_the_features(new_process, tmp_path):
    """Our library under another name plays the other plugin."""
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/writing-a-backend.md").read_text(), re.DOTALL)[1]
    package = tmp_path / "jax_plugins" / "mine"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text(example)
    (package / "libmine.so").symlink_to(library_path())
    script = """
        import jax
        events = []
        jax.monitoring.register_event_listener(lambda name, **_: events.append(name))

        def step(x):
            jax.debug.print("{}", x)
            return jax.pure_callback(lambda x: x + 1, x, x)

        x = jax.numpy.arange(3)
        y = jax.jit(step, donate_argnums=0)(x)
        print(y, y.device, x.is_deleted(), "/jax/compilation_cache/cache_misses" in events)
    """
    ended = new_process(
        script,
        JAX_PLATFORMS="mine,cpu",
        JAX_PJRT_CLIENT_CREATE_OPTIONS="platform_name:mine",
        JAX_COMPILATION_CACHE_DIR=str(tmp_path / "cache"),
        JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
    )
    assert ended.stdout == "[0 1 2]\n[1 2 3] mine:0 True True\n"
