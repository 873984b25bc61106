"""A later JAX costs one feature at most, with one warning. `later_jax.py` makes such a JAX by editing its source."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

CALLBACKS = {"debug_callback", "ordered_callbacks", "failing_callback"}
CALLBACK = r"jax\._src\.callback"
PXLA = r"jax\._src\.interpreters\.pxla"


def renamed(name, modules=r"jax(\..*)?"):
    return [(modules, rf"\b{name}\b", f"{name}_later")]


def added_first(function, modules=r"jax\..*"):
    """Gives a function a new first parameter, and each call an argument for it."""
    return [
        (modules, rf"(?<!def )\b{function}\(", f"{function}(None, "),
        (modules, rf"def {function}\((self,)?", rf"def {function}(\1 added, "),
    ]


def added_option(value):
    return [
        (CALLBACK, r"\n    has_side_effect: bool,", r"\g<0> added=None,"),
        (r"jax\._src\.(callback|debugging)", r"has_side_effect=True,", rf"\g<0> added={value},"),
    ]


# The edits, the checks that then fail, and what the warning says is lacking.
CASES = {
    "renamed donation list": (renamed("_platforms_with_donation"), {"donation"}, "buffer donation"),
    "renamed cache test": (renamed("is_cache_used"), {"cache"}, "the persistent compilation cache"),
    "cache test of a platform name": (
        [
            (r"jax\._src\.compiler", r"is_cache_used\(backend\)", "is_cache_used(backend.platform)"),
            (r"jax\._src\.compilation_cache", r"\Z", "\ndef is_cache_used(platform): return platform == 'cpu'"),
        ],
        {"cache"},
        "the persistent compilation cache",
    ),
    "no eigh for the CPU": (
        [(r"jax\._src\.lax\.linalg", r"register_cpu_gpu_lowering\(eigh_p, _eigh_cpu_gpu_lowering\)", "")],
        {"eigh"},
        "eigh and svd",
    ),
    "no LU for the TPU": (
        [(r"jax\._src\.lax\.linalg", r"mlir\.register_lowering\(lu_p, _lu_tpu_lowering_rule.*", "")],
        {"lu_in_shard_map"},
        "fast LU",
    ),
    "renamed emitter": (renamed("emit_python_callback"), CALLBACKS, "Python callbacks"),
    "renamed channel counter": (renamed("new_channel"), CALLBACKS, "Python callbacks"),
    "emitter with an unknown option set": (added_option("True"), CALLBACKS, "Python callbacks"),
    "renamed debug rule": (renamed("debug_callback_lowering"), set(), "jax.debug.callback"),
    "renamed internals of a call": (
        renamed("has_host_callbacks") + renamed("_handle_token_bufs") + renamed("_get_fastpath_data"),
        set(),
        "the fast path for ordered callbacks",
    ),
    "renamed table of tokens": (renamed("current_tokens"), set(), "the fast path for ordered callbacks"),
    "renamed queue of handlers": (renamed("_custom_callback", r"jaxlib\.xla_client"), set(), "jax.ffi"),
    "renamed look-up of rules": (renamed("_get_lowering_rules"), set(), "libraries' rules for cpu and cuda"),
    "renamed callback rule": (renamed("io_callback_lowering"), set(), "the fast path for a callback's arguments"),
    "placing with a new parameter": (
        added_first("batched_device_put", r"jax\.(?!_src\.lib).*")
        + [(PXLA, r"xc\.batched_device_put\(None, ", "xc.batched_device_put(")],
        set(),
        "the fast path for a callback's arguments",
    ),
    "wrapper that needs its arguments": (
        [(CALLBACK, r"args = api.device_put\(args, cpu_device\)", r"args[0]; \g<0>")],
        set(),
        "the fast path for a callback's arguments",
    ),
    "renamed registrations": (renamed("_backend_factories"), set(), "a quiet start"),
    "new parameters and types everywhere": (
        added_first("is_cache_used")
        + added_first("_get_lowering_rules")
        + added_option("None")
        + [(r"jax\..*mlir", r"(_platforms_with_donation = )(\[.*\])", r"\1frozenset(\2)")],
        set(),
        [],
    ),
}


@pytest.fixture
def later_jax(tmp_path):
    def run(edits, platforms="rust_cpu,cpu"):
        settings = {
            "JAX_PLATFORMS": platforms,
            "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        command = [sys.executable, Path(__file__).with_name("later_jax.py"), json.dumps(edits)]
        ended = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, timeout=300)
        assert ended.returncode == 0, ended.stderr
        return json.loads(ended.stdout)

    return run


@pytest.mark.parametrize("case", CASES)
def test_a_change_costs_only_its_feature(later_jax, case):
    edits, lost, lacking = CASES[case]
    report = later_jax(edits)
    assert report["ours"].keys() == lost, report["ours"]
    assert sorted(report["warnings"]) == ([lacking] if isinstance(lacking, str) else lacking)
    assert report["xla"] == {}


def test_a_tridiagonal_solve_that_could_not_pivot_is_refused(new_process):
    script = """
        import jax, numpy as np
        from jax._src.interpreters import mlir
        del mlir._platform_specific_lowerings["cpu"][jax.lax.linalg.tridiagonal_solve_p]
        try:
            jax.lax.linalg.tridiagonal_solve(*np.ones((3, 4)), np.ones((4, 1)))
        except NotImplementedError as error:
            print(error)
    """
    assert "it lacks pivoting in tridiagonal solves" in new_process(script).stdout


@pytest.mark.parametrize(
    "name, warnings", [("canonicalize_platform", []), ("_backend_lock", ["a start on demand"])], ids=["hook", "lock"]
)
def test_without_a_start_on_demand_the_error_says_what_to_set(later_jax, name, warnings):
    report = later_jax(renamed(name), platforms="")
    assert "set JAX_PLATFORMS=rust_cpu,cpu" in report["ours"]["arithmetic"]
    assert (report["xla"], report["warnings"]) == ({}, warnings)


def test_jax_platforms_needs_nothing_of_the_start_on_demand(later_jax):
    names = "canonicalize_platform", "_backend_lock", "_backend_errors", "make_pjrt_c_api_client"
    assert later_jax([edit for name in names for edit in renamed(name)]) == {"ours": {}, "xla": {}, "warnings": []}
