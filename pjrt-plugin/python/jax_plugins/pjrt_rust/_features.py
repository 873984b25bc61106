"""JAX keeps some features for platforms on fixed lists, and has no public way to join those.

Each function here installs the patch of one feature, by the rules of `_patch`.
"""

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any

import jax

from . import _arguments, _callbacks, _gamma
from ._patch import PLATFORMS, Feature, argument


def _enable_donation(feature: Feature) -> None:
    from jax._src.interpreters import mlir

    listed = mlir._platforms_with_donation
    mlir._platforms_with_donation = type(listed)([*listed, *PLATFORMS])


def _enable_compilation_cache(feature: Feature) -> None:
    from jax._src import compilation_cache

    is_cache_used = compilation_cache.is_cache_used
    backend_of = argument(is_cache_used, "backend", 0)

    @functools.wraps(is_cache_used)
    def also_for_ours(*args: Any, **kwargs: Any) -> Any:
        with feature:
            if backend_of(args, kwargs).platform in PLATFORMS:
                return jax.config.jax_enable_compilation_cache  # type: ignore[attr-defined]
        return is_cache_used(*args, **kwargs)

    compilation_cache.is_cache_used = also_for_ours


def _enable_eigh(feature: Feature) -> None:
    """The TPU's rule needs only custom calls that our compiler has. JAX builds its portable `svd` on `eigh`."""
    from jax._src.tpu.linalg.eigh import _eigh_tpu_lowering
    from jax.interpreters import mlir
    from jax.lax.linalg import eigh_p

    for platform in PLATFORMS:
        mlir.register_lowering(eigh_p, _eigh_tpu_lowering, platform=platform)


def _enable_factorisations_in_shard_map(feature: Feature) -> None:
    """JAX's portable rules have loops that fail `shard_map`'s check of which values vary, which is over by now."""
    from jax._src import config
    from jax.interpreters import mlir
    from jax.lax import linalg

    def unvarying(arrays: Any) -> list[Any]:
        return [jax.core.ShapedArray(x.shape, x.dtype, x.weak_type, sharding=x.sharding) for x in arrays]

    def unchecked(rule: Callable[..., Any]) -> Callable[..., Any]:
        def lower(*args: Any, **kwargs: Any) -> Any:
            with contextlib.ExitStack() as settings:
                with feature:
                    context, *operands = args
                    if isinstance(context.module_context.axis_context, mlir.SPMDAxisContext):
                        taken = unvarying(context.avals_in)
                        context = context.replace(avals_in=taken, avals_out=unvarying(context.avals_out))
                        settings.enter_context(config._check_vma(False))
                        args = (context, *operands)
                return rule(*args, **kwargs)

        return lower

    for platform in PLATFORMS:
        for primitive in linalg.lu_p, linalg.lu_pivots_to_permutation_p, linalg.svd_p, linalg.eigh_p:
            # `eigh` has no rule if its own feature is lost.
            if known := mlir._platform_specific_lowerings[platform].get(primitive) or mlir._lowerings.get(primitive):
                mlir.register_lowering(primitive, unchecked(known.rule), platform=platform)


_PATCHES: dict[str, Callable[[Feature], None]] = {
    "buffer donation": _enable_donation,
    "the persistent compilation cache": _enable_compilation_cache,
    "eigh and svd": _enable_eigh,
    "LU and svd under shard_map": _enable_factorisations_in_shard_map,
    "polygamma and zeta": _gamma.enable_polygamma,
    "the fast lgamma and digamma": _gamma.enable_fast_gamma,
    "Python callbacks": _callbacks.enable,
    "jax.debug.callback": _callbacks.enable_debug_callback,
    "jax.debug.print": _callbacks.enable_debug_print,
    "checkify's checks outside checkify": _callbacks.enable_checks,
    "errors of pure callbacks at the call": _callbacks.wait_for_pure_callbacks,
    "the fast path for a callback's arguments": _arguments.enable,
}
_lock = threading.Lock()
_is_enabled = False


def enable() -> None:
    """Installs every patch, unless that has been done."""
    global _is_enabled
    if _is_enabled:
        return
    losses = []
    with _lock:
        if _is_enabled:
            return
        for name, install in _PATCHES.items():
            feature = Feature(name)
            try:
                install(feature)
            except Exception as error:
                losses.append((feature, error))
        _is_enabled = True
    # Only now, because a warning may be set to raise.
    for feature, cause in losses:
        feature.warn(cause)
