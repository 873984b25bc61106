"""Starts a platform when a program asks for it, and not before.

While `JAX_PLATFORMS` is unset, JAX calls every backend's factory once, and never again. Ours decline then. One wrapper,
of the function through which JAX passes each platform name, starts a platform when its name first comes by.
"""

import contextlib
import functools
from typing import Any

import jax
from jax.extend.backend import backends, register_backend_factory

from . import _client, _ffi, _replace
from ._patch import PLATFORMS, Feature, argument

# Below the 0 of JAX's `cpu`, so that only `JAX_PLATFORMS` can make one of ours the default.
_PRIORITY = -100
_ON_DEMAND = Feature("a start on demand")
_PROFILER = Feature("kernels in `jax.profiler`")

# The platforms whose factory has declined, and that nobody has named since. It changes under JAX's `_backend_lock`.
_declined: set[str] = set()


def register() -> None:
    for platform in PLATFORMS:
        factory = functools.partial(_create_if_listed, platform)
        register_backend_factory(platform, factory, priority=_PRIORITY, fail_quietly=True)
    try:
        _watch_platform_names()
    except Exception:
        # This program may never use us. If it does, the error of `_create_if_listed` tells it what to set.
        pass
    # If this fails, it fails again with a warning when one of our platforms is used.
    with contextlib.suppress(Exception):
        _ffi.watch()
    listed = [platform for platform in PLATFORMS if _is_listed(platform)]
    for platform in listed:
        _register_plugin(platform)
    if listed:
        _enable_features()


def _is_listed(platform: str) -> bool:
    return platform in (jax.config.jax_platforms or "").split(",")  # type: ignore[attr-defined]


def _enable_features() -> None:
    from . import _features

    _features.enable_for_our_names()


def _register_plugin(platform: str) -> None:
    """Takes the route that JAX documents for plugins, so that `JAX_PLATFORMS` depends on no other private name."""
    from jax._src import xla_bridge

    options = functools.partial(_client.options, platform)
    xla_bridge.register_plugin(platform, priority=_PRIORITY, library_path=_client.library(), options=options)
    # A program may clear `jax_platforms` after a failed start, and try again.
    _client.start_quietly(platform, may_fail=True)


def _create_if_listed(platform: str) -> Any:
    if not _is_listed(platform):
        _declined.add(platform)
        raise RuntimeError(f"it has not been asked for; set JAX_PLATFORMS={platform},cpu")
    _enable_features()
    return _create(platform)


def _create(platform: str) -> Any:
    """The caller holds JAX's `_backend_lock`, on which `register_plugin` would deadlock."""
    from jax._src import xla_bridge
    from jaxlib import xla_client

    if not xla_client.pjrt_plugin_loaded(platform):
        api = xla_client.load_pjrt_plugin_dynamically(platform, _client.library())
        with _PROFILER:
            xla_bridge._profiler.register_plugin_profiler(api)
    return xla_bridge.make_pjrt_c_api_client(platform, _client.options(platform))


def _watch_platform_names() -> None:
    """JAX calls `canonicalize_platform` before it looks up a backend, and before it lowers for a platform."""
    from jax._src import xla_bridge

    canonicalize = xla_bridge.canonicalize_platform
    platform_of = argument(canonicalize, "platform", 0)

    @functools.wraps(canonicalize)
    def starting_ours(*args: Any, **kwargs: Any) -> Any:
        _replace.refuse_late_request()
        try:
            platform = platform_of(args, kwargs)
        except LookupError:
            # No warning, for the reason given in `register`.
            platform = None
        if platform in PLATFORMS:
            _enable_features()
            if platform in _declined:
                with _ON_DEMAND:
                    _start(platform)
        return canonicalize(*args, **kwargs)

    xla_bridge.canonicalize_platform = starting_ours


def _start(platform: str) -> None:
    """Adds a platform to the backends that JAX has started."""
    from jax._src import xla_bridge

    started = backends()
    with xla_bridge._backend_lock:
        errors = xla_bridge._backend_errors
        # Another thread may have come first, or JAX may have been restarted with a `JAX_PLATFORMS` that lacks it.
        if platform not in _declined or platform not in errors:
            return
        try:
            started[platform] = _create(platform)
            del errors[platform]
        except Exception as error:
            # JAX raises this to whoever wants the backend. Lowering needs none.
            errors[platform] = str(error)
        _declined.remove(platform)
