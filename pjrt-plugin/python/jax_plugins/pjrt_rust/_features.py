"""JAX keeps some features for platforms on fixed lists, and has no public way to join those.

Each function here installs the patch of one feature, by the rules of `_patch`.
"""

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


def _rule_of(platform: str, primitive: Any) -> Any:
    from jax._src.interpreters import mlir

    return mlir._platform_specific_lowerings[platform][primitive].rule


def _register(primitive: Any, rule: Callable[..., Any]) -> None:
    from jax.interpreters import mlir

    for platform in PLATFORMS:
        mlir.register_lowering(primitive, rule, platform=platform)


def _borrow_rules(platform: str, *primitives: str) -> Callable[[Feature], None]:
    """Gives our platforms the rules that JAX has for another. Each emits one custom call, which our compiler reads."""

    def install(feature: Feature) -> None:
        from jax._src.lax import linalg

        for name in primitives:
            primitive = getattr(linalg, f"{name}_p")
            _register(primitive, _rule_of(platform, primitive))

    return install


def _enable_spectra(feature: Feature) -> None:
    """The CPU's rules refuse `subset_by_index` and some algorithms. We have one algorithm, and slice its results."""
    from jax.interpreters import mlir

    def lenient(primitive: Any, take: Callable[..., Any]) -> Callable[..., Any]:
        rule = _rule_of("cpu", primitive)

        def lower(*args: Any, **kwargs: Any) -> Any:
            if "algorithm" in kwargs:
                kwargs["algorithm"] = None
            subset = kwargs.get("subset_by_index")
            if subset is None:
                return rule(*args, **kwargs)
            kwargs["subset_by_index"] = None
            return mlir.lower_fun(lambda a: take(slice(*subset), *primitive.bind(a, **kwargs)))(*args)

        return lower

    def of_eigh(part: slice, vectors: Any, values: Any) -> list[Any]:
        return [vectors[..., part], values[..., part]]

    def of_svd(part: slice, values: Any, left: Any = None, right: Any = None) -> list[Any]:
        return [values[..., part]] if left is None else [values[..., part], left[..., part], right[..., part, :]]

    for primitive, take in (jax.lax.linalg.eigh_p, of_eigh), (jax.lax.linalg.svd_p, of_svd):
        _register(primitive, lenient(primitive, take))


def _enable_tridiagonal_solve(feature: Feature) -> None:
    """JAX's portable rule does not pivot, and can be wrong. So without the CPU's rule a solve is an error."""
    try:
        _borrow_rules("cpu", "tridiagonal_solve")(feature)
    except Exception as error:
        message = feature.describe(error)

        def refuse(*args: Any, **kwargs: Any) -> Any:
            raise NotImplementedError(message)

        _register(jax.lax.linalg.tridiagonal_solve_p, refuse)


_PATCHES: dict[str, Callable[[Feature], None]] = {
    "buffer donation": _enable_donation,
    "the persistent compilation cache": _enable_compilation_cache,
    "polygamma and zeta": _gamma.enable_polygamma,
    "the fast lgamma and digamma": _gamma.enable_fast_gamma,
    "eigh and svd": _enable_spectra,
    "eig, schur and their reductions": _borrow_rules("cpu", "eig", "schur", "hessenberg", "tridiagonal"),
    "pivoted QR and fast products with Q": _borrow_rules("cpu", "geqp3", "ormqr"),
    "pivoting in tridiagonal solves": _enable_tridiagonal_solve,
    # The CPU's rule for LU finds the permutation with a loop. These calls give it at once, and take any float type.
    "fast LU": _borrow_rules("tpu", "lu"),
    "fast permutations from pivots": _borrow_rules("cuda", "lu_pivots_to_permutation"),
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
