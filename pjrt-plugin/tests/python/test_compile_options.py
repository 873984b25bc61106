"""Compile options are honoured or refused, and those that XLA rejects are rejected."""

import jax
import numpy as np
import pytest
from conftest import PLATFORM
from jax._src.lib import xla_client


def outcome(platform, options):
    with jax.default_device(jax.devices(platform)[0]):
        try:
            return float(jax.jit(lambda x: x + 1, compiler_options=options)(1.0))
        except jax.errors.JaxRuntimeError as error:
            # XLA prints a value in its own way.
            return str(error).split(", '")[0], str(error).split("' ")[-1]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("invalid_key", ["invalid_value"]),
        ("xla_gpu_determinstic_ops", [True]),
        ("xla_gpu_deterministic_ops", [True, "False", "true", 1, 1.0]),
        ("xla_embed_ir_in_executable", [True, "invalid_value"]),
        ("xla_dump_max_hlo_modules", [200, "200", 2.0, True, 2**40, "many"]),
        ("xla_gpu_auto_spmd_partitioning_memory_budget_ratio", [0.5, "0.5", 1, "half"]),
        ("xla_dump_hlo_module_re", ["", 1]),
        ("xla_gpu_shape_checks", ["RUNTIME", "runtime", 1, True]),
        ("xla_gpu_enable_command_buffer", ["", "FUSION,CUBLAS", "FUSION,OTHER"]),
    ],
)
def test_an_option_is_taken_or_rejected_as_by_xla(name, values):
    for value in values:
        assert outcome(PLATFORM, {name: value}) == outcome("cpu", {name: value}), value


def test_a_check_that_we_lack_is_refused_by_name(device):
    with pytest.raises(jax.errors.JaxRuntimeError, match="UNIMPLEMENTED.*xla_detect_unstable_reductions"):
        jax.jit(lambda x: x + 1, compiler_options={"xla_detect_unstable_reductions": "DETECTION_MODE_FAIL"})(1.0)


def test_xla_flags_reach_the_compiler(new_process):
    script = """
        import jax
        print(jax.jit(lambda x: x + 1).lower(1.0).compile().runtime_executable().fingerprint)
    """
    flags = ["", "--xla_gpu_autotune_level=0", "--xla_gpu_deterministic_ops=true"]
    plain, tuned, deterministic = (new_process(script, XLA_FLAGS=flag).stdout for flag in flags)
    assert plain == tuned != deterministic


@pytest.mark.parametrize("field", ["argument_layouts", "result_layout"])
def test_a_layout_is_row_major_and_fits_the_program(device, field):
    program = jax.jit(lambda x: x + 1).lower(np.ones((2, 3), np.float32)).as_text()

    def compile_with(dims, minor_to_major):
        shape = xla_client.Shape.array_shape(np.dtype(np.float32), dims, minor_to_major)
        options = xla_client.CompileOptions()
        if field == "argument_layouts":
            options.argument_layouts = [shape]
        else:
            options.executable_build_options.result_layout = shape
        device.client.compile_and_load(program, [device], options)

    compile_with((2, 3), (1, 0))
    with pytest.raises(jax.errors.JaxRuntimeError, match=f"UNIMPLEMENTED.*{field}.*row-major"):
        compile_with((2, 3), (0, 1))
    with pytest.raises(jax.errors.JaxRuntimeError, match=f"INVALID_ARGUMENT.*{field}.*2x3xf32"):
        compile_with((3, 2), (1, 0))


def test_a_client_takes_the_options_of_other_plugins_but_no_misspelt_one(new_process):
    script = """
        import jax
        try:
            print(jax.device_count())
        except RuntimeError as error:
            print(error)
    """
    given = "ml_framework_name:JAX;ml_framework_version:1;preallocate:false"
    assert new_process(script, JAX_PJRT_CLIENT_CREATE_OPTIONS=given).stdout.strip().isdigit()
    assert "`memory_limit`" in new_process(script, JAX_PJRT_CLIENT_CREATE_OPTIONS="memory_limt:1G").stdout
