"""Every use of JAX's private names.

JAX keeps some features for platforms on fixed lists, and has no public way to join those. Each function here switches
on one feature and imports what it needs itself, so that a JAX which has renamed something loses that feature alone.
"""

import functools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

TESTED_VERSIONS = ("0.11.2", "0.12.1")


def register(platform: str, library: Path, priority: int, options: dict[str, str]) -> None:
    from jax._src import xla_bridge

    xla_bridge.register_plugin(platform, priority=priority, library_path=str(library), options=options)


def _start_quietly(platforms: list[str]) -> None:
    """Without this, JAX stops if a platform that nobody asked for cannot start, as `rust_cuda` cannot without a GPU."""
    from jax._src import xla_bridge

    for platform in platforms:
        registration = xla_bridge._backend_factories[platform]
        for name, value in ("fail_quietly", True), ("experimental", False):
            # Setting a field that has been renamed would succeed, and do nothing.
            getattr(registration, name)
            setattr(registration, name, value)


def _enable_donation(platforms: list[str]) -> None:
    from jax._src.interpreters import mlir

    mlir._platforms_with_donation.extend(platforms)


def _enable_compilation_cache(platforms: list[str]) -> None:
    from jax._src import compilation_cache

    is_cache_used = compilation_cache.is_cache_used

    @functools.wraps(is_cache_used)
    def also_for_ours(backend: Any, *args: Any, **kwargs: Any) -> bool:
        if backend.platform in platforms:
            return bool(jax.config.jax_enable_compilation_cache)  # type: ignore[attr-defined]
        return is_cache_used(backend, *args, **kwargs)

    compilation_cache.is_cache_used = also_for_ours


def _enable_eigh(platforms: list[str]) -> None:
    """The TPU's rule needs only custom calls that our compiler has. JAX builds its portable `svd` on `eigh`."""
    from jax._src.tpu.linalg.eigh import _eigh_tpu_lowering
    from jax.interpreters import mlir
    from jax.lax.linalg import eigh_p

    for platform in platforms:
        mlir.register_lowering(eigh_p, _eigh_tpu_lowering, platform=platform)


def _enable_factorisations_in_shard_map(platforms: list[str]) -> None:
    """JAX's portable rules have loops that fail `shard_map`'s check of which values vary, which is over by now."""
    from jax._src import config
    from jax._src.interpreters import mlir
    from jax.lax import linalg

    def plain(array: Any) -> Any:
        return jax.core.ShapedArray(array.shape, array.dtype, array.weak_type, sharding=array.sharding)

    def unchecked(rule: Callable[..., Any]) -> Callable[..., Any]:
        def lower(context: Any, *args: Any, **kwargs: Any) -> Any:
            taken, given = ([plain(array) for array in arrays] for arrays in (context.avals_in, context.avals_out))
            with config._check_vma(False):
                return rule(context.replace(avals_in=taken, avals_out=given), *args, **kwargs)

        return lower

    for platform in platforms:
        for primitive in linalg.lu_p, linalg.lu_pivots_to_permutation_p, linalg.svd_p, linalg.eigh_p:
            # `eigh` has no rule if its own feature is lost.
            if known := mlir._platform_specific_lowerings[platform].get(primitive) or mlir._lowerings.get(primitive):
                mlir.register_lowering(primitive, unchecked(known.rule), platform=platform)


def _enable_callbacks(platforms: list[str]) -> None:
    from jax._src import callback
    from jax.interpreters import mlir

    from . import _callbacks

    for platform in platforms:
        for primitive, rule in _callbacks.RULES.items():
            # Each use needs channels of its own, so none may come from a cache.
            mlir.register_lowering(primitive, rule, platform=platform, cacheable=False)
    emit = _callbacks.emitting_transfers(callback.emit_python_callback, platforms)
    callback.emit_python_callback = mlir.emit_python_callback = emit


def _wait_for_callbacks(platforms: list[str]) -> None:
    """Makes a call of a program with callbacks wait for them and raise their error, as it does on XLA's CPU.

    JAX relies on that. `effects_barrier` waits only for a device's last launch, which here may overtake an earlier one,
    and the token of a failed launch would fail every later ordered callback.
    """
    from jax._src.dispatch import runtime_tokens
    from jax._src.interpreters.pxla import ExecuteReplicated

    keep_tokens = ExecuteReplicated._handle_token_bufs

    @functools.wraps(keep_tokens)
    def once_done(self: Any, token_bufs: Any, sharded_token: Any) -> None:
        if not self.has_host_callbacks or self.backend.platform not in platforms:
            return keep_tokens(self, token_bufs, sharded_token)
        # Once the launch has ended its tokens order nothing, and JAX makes a new one sooner than it passes one on.
        for effect in self.ordered_effects:
            runtime_tokens.current_tokens.pop(effect, None)
        sharded_token.block_until_ready()

    ExecuteReplicated._handle_token_bufs = once_done  # type: ignore[method-assign]


def _wait_for_pure_callbacks(platforms: list[str]) -> None:
    """Keeps later calls of a program whose callbacks are all pure off the path in C++, which would not wait."""
    from jax._src import pjit

    fast_path = pjit._get_fastpath_data

    @functools.wraps(fast_path)
    def unless_it_calls_back(executable: Any, *args: Any, **kwargs: Any) -> Any:
        call: Any = getattr(executable, "unsafe_call", None)
        calls_back = getattr(call, "has_host_callbacks", False) and call.backend.platform in platforms
        return None if calls_back else fast_path(executable, *args, **kwargs)

    pjit._get_fastpath_data = unless_it_calls_back


def _drop_whole_windows(platforms: list[str]) -> None:
    from jax._src.interpreters import mlir

    from . import _scatter

    for primitive in _scatter.PRIMITIVES:
        rule = _scatter.dropping_whole_windows(mlir._lowerings[primitive].rule)
        for platform in platforms:
            mlir.register_lowering(primitive, rule, platform=platform)


_FEATURES: dict[str, Callable[[list[str]], None]] = {
    "a quiet start without a GPU (set JAX_PLATFORMS instead)": _start_quietly,
    "buffer donation": _enable_donation,
    "the persistent compilation cache": _enable_compilation_cache,
    "eigh and svd": _enable_eigh,
    "LU and svd under shard_map": _enable_factorisations_in_shard_map,
    "Python callbacks": _enable_callbacks,
    "waiting for callbacks": _wait_for_callbacks,
    "waiting for pure callbacks": _wait_for_pure_callbacks,
    "scatters that drop all of a window that is partly out of range": _drop_whole_windows,
}


def enable_features(platforms: list[str]) -> None:
    losses = []
    for feature, enable in _FEATURES.items():
        try:
            enable(platforms)
        except Exception as error:
            losses.append(f"{feature} ({type(error).__name__}: {error})")
    # Only now, because a warning may be set to raise.
    for loss in losses:
        tested = " and ".join(TESTED_VERSIONS)
        warnings.warn(
            f"jax-pjrt-rust is tested with JAX {tested}; with {jax.__version__} it lacks {loss}", stacklevel=2
        )
