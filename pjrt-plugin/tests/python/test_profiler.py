"""`jax.profiler` shows our kernels under the user's names and lines."""

import gzip
import json

import pytest
from conftest import PLATFORM
from jax.profiler import ProfileData

# The tests name lines of this script.
SCRIPT = """\
import os, jax, jax.numpy as jnp
@jax.jit
def model(x):
    with jax.named_scope("encoder"):
        x = jnp.cumsum(x @ x, 0)
    with jax.named_scope("decoder"):
        return jnp.cumsum(x.T @ x, 0)
x = jnp.ones((200, 200))
model(x).block_until_ready()
for name, calls in ("first", 2), ("second", 1):
    with jax.profiler.trace(os.path.join(os.environ["FOLDER"], name), create_perfetto_trace=True):
        with jax.profiler.TraceAnnotation("calls"):
            for _ in range(calls):
                model(x).block_until_ready()
    model(x).block_until_ready()
"""
WAYS_TO_START = {
    "by name": {},
    "as cpu": {"JAX_PLATFORMS": "", "PJRT_REPLACE_CPU": "1"},
    # JAX then asks the library for two profilers.
    "as both": {"JAX_PLATFORMS": "cpu,rust_cpu", "PJRT_REPLACE_CPU": "1"},
    "on demand": {"JAX_PLATFORMS": "", "JAX_DEFAULT_DEVICE_NAME": PLATFORM},
}
CHOOSE_DEVICE = 'jax.config.update("jax_default_device", jax.devices(os.environ.get("JAX_DEFAULT_DEVICE_NAME"))[0])'


def events_in(folder):
    (path,) = folder.rglob("*.xplane.pb")
    host = ProfileData.from_file(str(path)).find_plane_with_name("/host:CPU")
    return [event for line in host.lines for event in line.events]


# jaxlib warns of one of its own types when a test reads an event's stats.
@pytest.mark.filterwarnings("ignore:builtin type:DeprecationWarning")
@pytest.mark.parametrize("way", WAYS_TO_START)
def test_kernels_have_their_scopes_and_lines(new_process, tmp_path, way):
    script = SCRIPT.replace("as jnp", f"as jnp; {CHOOSE_DEVICE}")
    new_process(script, FOLDER=str(tmp_path), **WAYS_TO_START[way])
    for name, calls in ("first", 2), ("second", 1):
        events = events_in(tmp_path / name)
        (annotation,) = [event for event in events if event.name == "calls"]
        for scope, line in ("encoder", 5), ("decoder", 7):
            # Both cumulative sums are calls of one function of JAX's, which has no line of its own.
            for op in "dot_general: matmul", "jit(cumsum)/reduce_window_sum: scan":
                kernels = [event for event in events if event.name.startswith(f"jit(model)/{scope}/{op}")]
                assert len(kernels) == calls, {event.name for event in events if "jit(model)" in event.name}
                for kernel in kernels:
                    assert dict(kernel.stats)["sources"] == f"{tmp_path}/script.py:{line}"
                    assert annotation.start_ns < kernel.start_ns < kernel.end_ns < annotation.end_ns

    (path,) = (tmp_path / "second").rglob("perfetto_trace.json.gz")
    spans = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    (matmul,) = [span for span in spans if span.get("name", "").startswith("jit(model)/encoder/dot_general")]
    assert matmul["args"]["sources"] == f"{tmp_path}/script.py:5"
