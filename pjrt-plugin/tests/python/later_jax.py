"""Imports JAX with its source edited, as a later release might be, and prints which features still work, as JSON.

The argument is a JSON list of edits. Each has a pattern for the names of modules, a pattern, and its replacement.
"""

import json
import re
import sys
import warnings
from importlib.machinery import SourceFileLoader

EDITS = json.loads(sys.argv[1])
applied = set()
get_code = SourceFileLoader.get_code


def get_edited_code(loader, name):
    edits = [(i, old, new) for i, (modules, old, new) in enumerate(EDITS) if re.fullmatch(modules, name)]
    source = original = loader.get_source(name) if edits else ""
    for i, old, new in edits:
        source, count = re.subn(old, new, source)
        if count:
            applied.add(i)
    return get_code(loader, name) if source == original else compile(source, loader.path, "exec")


SourceFileLoader.get_code = get_edited_code

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import numpy as np  # noqa: E402
from jax.experimental import io_callback  # noqa: E402
from jax.sharding import Mesh, PartitionSpec  # noqa: E402

MATRIX = np.array([[2, 1], [1, 2]], np.float32)
SCALAR = jax.ShapeDtypeStruct((), np.float32)


def arithmetic():
    return (jnp.arange(3) + 1).tolist() == [1, 2, 3]


def donation():
    x = jnp.array(MATRIX)
    jax.jit(jnp.sin, donate_argnums=0)(x)
    return x.is_deleted()


def cache():
    events = []
    jax.monitoring.register_event_listener(lambda name, **_: events.append(name))
    jax.jit(lambda x: x * 3)(MATRIX)
    return "/jax/compilation_cache/cache_misses" in events


def eigh():
    return np.allclose(jnp.linalg.eigvalsh(MATRIX), [1, 3])


def lu():
    return np.allclose(jax.lax.linalg.lu(MATRIX)[0], [[2, 1], [0.5, 1.5]])


def lu_in_shard_map():
    mesh = Mesh([jnp.zeros(()).device], "x")
    spec = PartitionSpec("x")
    each = jax.shard_map(lambda x: jax.lax.linalg.lu(x)[0], mesh=mesh, in_specs=spec, out_specs=spec)
    return np.allclose(jax.jit(each)(MATRIX[None]), [[2, 1], [0.5, 1.5]])


def debug_callback():
    seen = []
    jax.jit(lambda x: jax.debug.callback(seen.append, x))(1)
    jax.effects_barrier()
    return seen == [1]


def ordered_callbacks():
    """Each runs once, in order, and has ended when its call returns."""
    seen = []

    def note(x):
        seen.append(float(x))
        return x + 1

    step = jax.jit(lambda x: io_callback(note, SCALAR, x, ordered=True))
    return all(step(float(i)) == i + 1 and seen == list(range(i + 1)) for i in range(3))


def failing_callback():
    """The user's error arrives, and its function has run once."""
    seen = []

    def fail(x):
        seen.append(x)
        raise AttributeError("the user's own")

    try:
        jax.jit(lambda x: io_callback(fail, SCALAR, x))(1.0).block_until_ready()
    except Exception as error:
        if "the user's own" not in str(error):
            raise
    return len(seen) == 1


def failures(platform, checks):
    failed = {}
    for check in checks:
        try:
            with jax.default_device(jax.devices(platform)[0]):
                if not check():
                    failed[check.__name__] = "it does not hold"
        except Exception as error:
            failed[check.__name__] = str(error)
    return failed


SHARED = [arithmetic, cache, debug_callback, ordered_callbacks]
with warnings.catch_warnings(record=True, action="always") as caught:
    report = {
        "ours": failures("rust_cpu", [*SHARED, donation, eigh, lu, lu_in_shard_map, failing_callback]),
        "xla": failures("cpu", SHARED),
    }
report["warnings"] = [found[1] for each in caught if (found := re.search(r"it lacks (.*?) \(", str(each.message)))]
assert len(applied) == len(EDITS), f"only the edits {applied} apply to this JAX"
print(json.dumps(report))
