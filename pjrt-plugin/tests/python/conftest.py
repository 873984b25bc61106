"""`cargo xtask test jax` runs these against an installed wheel. PJRT_TEST_PLATFORM chooses `rust_cuda` instead."""

import os
import subprocess
import sys
import textwrap

import jax
import numpy as np
import pytest

PLATFORM = os.environ.get("PJRT_TEST_PLATFORM", "rust_cpu")

jax.config.update("jax_default_matmul_precision", "highest")


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"These ran on {PLATFORM} with JAX {jax.__version__}.")


@pytest.fixture(scope="session", autouse=True)
def four_devices():
    """Starts both CPU platforms with four devices, but not those of the processes that tests start."""
    jax.config.update("jax_num_cpu_devices", 4)
    jax.devices(PLATFORM)


@pytest.fixture
def device():
    """Our device, which is the default during the test."""
    ours = jax.devices(PLATFORM)[0]
    with jax.default_device(ours):
        yield ours


@pytest.fixture
def on_both():
    """Runs a function here and on XLA:CPU, and gives both results as NumPy arrays."""

    def run(function):
        results = []
        for platform in PLATFORM, "cpu":
            with jax.default_device(jax.devices(platform)[0]):
                result = function()
            assert {leaf.device.platform for leaf in jax.tree.leaves(result)} == {platform}
            results.append(jax.tree.map(np.asarray, result))
        return results

    return run


@pytest.fixture
def agree(on_both):
    """Checks every element of a function's result against XLA:CPU's, within a share of the largest magnitude."""

    def check(function, tolerance=1e-5):
        ours, theirs = on_both(function)
        assert jax.tree.structure(ours) == jax.tree.structure(theirs)
        for seen, expected in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
            assert (seen.shape, seen.dtype) == (expected.shape, expected.dtype)
            if jax.numpy.issubdtype(expected.dtype, jax.numpy.inexact):
                seen, expected = seen.astype(np.complex128), expected.astype(np.complex128)
                scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
                np.testing.assert_allclose(seen, expected, rtol=0, atol=tolerance * scale)
            else:
                np.testing.assert_array_equal(seen, expected)
        return ours

    return check


@pytest.fixture
def new_process(tmp_path):
    """Runs a script that must succeed, with our platform as the default unless JAX_PLATFORMS is given."""

    def run(script, **variables):
        path = tmp_path / "script.py"
        path.write_text(textwrap.dedent(script))
        environment = os.environ | {"JAX_PLATFORMS": f"{PLATFORM},cpu"} | variables
        ended = subprocess.run([sys.executable, path], env=environment, capture_output=True, text=True, timeout=300)
        assert ended.returncode == 0, ended.stderr
        return ended

    return run
