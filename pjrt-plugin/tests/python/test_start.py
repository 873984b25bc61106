"""What installing the package does, and does not do, to a process that imports JAX."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "LD_LIBRARY_PATH": ""}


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


def test_a_private_name_that_is_gone_costs_only_its_feature(new_process):
    script = """
        import jax, jax.numpy as jnp
        from jax._src.tpu.linalg import eigh
        del eigh._eigh_tpu_lowering
        x = jnp.ones(4) * 2
        jax.jit(jnp.sin, donate_argnums=0)(x)
        print(x.is_deleted())
    """
    ended = new_process(script)
    assert ended.stdout == "True\n"
    assert re.findall(r"it lacks (.*?) \(", ended.stderr) == ["eigh and svd"]


@pytest.mark.parametrize("page", ["README.md", "docs/jax.md"])
def test_the_first_example_prints_what_the_page_says(new_process, page):
    example = re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]
    promised = re.findall(r"^print\(.*\) +# (.*)$", example, re.MULTILINE)
    printed = new_process(example, JAX_PLATFORMS="rust_cpu,cpu").stdout.splitlines()
    assert printed and [line for line in printed if line in promised] == promised
