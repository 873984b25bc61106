"""JAX keeps some features for platforms on fixed lists, and has no public way to join those.

Each function here installs the patch of one feature, by the rules of `_patch`.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import jax

from . import (
    _arguments,
    _borrowing,
    _buffers,
    _callbacks,
    _dlpack,
    _dlpack_copy,
    _ffi,
    _gamma,
    _parallel,
    _ragged_dot,
    _rules,
    _waiting,
)
from ._patch import PLATFORMS, Feature, argument


def _enable_donation(feature: Feature) -> None:
    from jax._src.interpreters import mlir

    listed = mlir._platforms_with_donation
    mlir._platforms_with_donation = type(listed)([*listed, *feature.platforms])


def _enable_compilation_cache(feature: Feature) -> None:
    from jax._src import compilation_cache

    is_cache_used = compilation_cache.is_cache_used
    backend_of = argument(is_cache_used, "backend", 0)

    @functools.wraps(is_cache_used)
    def also_for_ours(*args: Any, **kwargs: Any) -> Any:
        with feature:
            if backend_of(args, kwargs).platform in feature.platforms:
                return jax.config.jax_enable_compilation_cache  # type: ignore[attr-defined]
        return is_cache_used(*args, **kwargs)

    compilation_cache.is_cache_used = also_for_ours


def _enable_cost_analysis(feature: Feature) -> None:
    """JAX has none for a plugin's program until it is compiled, and we compile in about the time that it lowers."""
    from jax._src.interpreters.pxla import MeshComputation

    analyse = MeshComputation.cost_analysis

    @functools.wraps(analyse)
    def by_compiling(lowered: Any) -> Any:
        is_ours = False
        with feature:
            is_ours = lowered.compile_args["backend"].platform in feature.platforms
        if not is_ours:
            return analyse(lowered)
        try:
            return lowered.compile().cost_analysis()
        except RuntimeError as error:
            # It may be for another platform or an abstract mesh. For this error JAX answers `None`.
            raise NotImplementedError(f"the program has no costs, since it cannot be compiled here: {error}") from error

    MeshComputation.cost_analysis = by_compiling  # type: ignore[method-assign, assignment]


def _refuse_hlo_passes(feature: Feature) -> None:
    """JAX gives a pass for `cpu` straight to XLA, where it would never run."""
    from jax._src.lib import _xla

    def refuse(*args: Any, **kwargs: Any) -> None:
        raise RuntimeError("UNIMPLEMENTED: jax-pjrt-rust has replaced XLA:CPU, and has no HLO for a pass to transform")

    _xla.register_xla_transform = refuse


_Patches = dict[str, Callable[[Feature], None]]

# What every platform that is reached through the C API needs, whatever its name.
_CALLBACKS: _Patches = {
    "Python callbacks": _callbacks.enable,
    "the fast path for a callback's arguments": _arguments.enable,
    "buffer_callback": _buffers.enable,
}
_OTHER_LIBRARY: _Patches = {"errors of pure callbacks at the call": _waiting.wait_for_pure_callbacks}
# What the name `cpu` gives for nothing.
_UNKNOWN_NAME: _Patches = {
    "buffer donation": _enable_donation,
    "the persistent compilation cache": _enable_compilation_cache,
    "jax.debug.callback": _callbacks.enable_debug_callback,
    "jax.debug.print": _callbacks.enable_debug_print,
    "checkify's checks outside checkify": _callbacks.enable_checks,
}
# What our compiler needs or offers under any name.
_OUR_COMPILER: _Patches = {
    "jax.ffi": _ffi.enable,
    "the fast path for ordered callbacks": _waiting.drop_tokens,
    "polygamma and zeta": _gamma.enable_polygamma,
    "DLPack imports that need a copy": _dlpack_copy.enable,
    "pbroadcast": _parallel.enable_pbroadcast,
    "psend and precv": _parallel.enable_send_and_receive,
    "asynchronous collectives": _parallel.enable_asynchronous_collectives,
    "custom_partitioning on several devices": _parallel.enable_custom_partitioning,
    "the cost analysis of a lowered program": _enable_cost_analysis,
}
_OUR_NAMES: _Patches = {
    "libraries' rules for cpu and cuda": _borrowing.enable,
    "DLPack export": _dlpack.enable_export,
    "DLPack import": _dlpack.enable_import,
    "the fast lgamma and digamma": _gamma.enable_fast_gamma,
    "eigh and svd": _rules.enable_spectra,
    "eig, schur and their reductions": _rules.borrow("cpu", "eig", "schur", "hessenberg", "tridiagonal"),
    "pivoted QR and fast products with Q": _rules.borrow("cpu", "geqp3", "ormqr"),
    "pivoting in tridiagonal solves": _rules.enable_tridiagonal_solve,
    # The CPU's rule for LU finds the permutation with a loop. These calls give it at once, and take any float type.
    "fast LU": _rules.borrow("tpu", "lu"),
    "fast permutations from pivots": _rules.borrow("cuda", "lu_pivots_to_permutation"),
    "ragged_dot by groups": _ragged_dot.enable,
}
_NAME_CPU: _Patches = {
    "an error for passes over HLO": _refuse_hlo_passes,
    # The CPU's rules hash in a loop and take one element at a time. The portable ones fuse into a few kernels.
    "fast random numbers": _rules.drop_workarounds("threefry2x32", "random_gamma_grad"),
    "the fast gradient of max pooling": _rules.enable_unpadded_pooling,
    "fast permutations from pivots": _rules.enable_direct_permutations,
    "ragged_dot by groups": _ragged_dot.enable,
}

_lock = threading.Lock()
_enabled: set[tuple[str, ...]] = set()


def enable_for_our_names() -> None:
    _enable(PLATFORMS, _UNKNOWN_NAME | _CALLBACKS | _OUR_COMPILER | _OUR_NAMES)


def enable_for_cpu() -> None:
    _enable(("cpu",), _CALLBACKS | _OUR_COMPILER | _NAME_CPU)


def enable_for_plugin(platform: str) -> None:
    if platform in PLATFORMS:
        enable_for_our_names()
    else:
        _enable((platform,), _UNKNOWN_NAME | _CALLBACKS | _OTHER_LIBRARY)


def _enable(platforms: tuple[str, ...], patches: _Patches) -> None:
    """Installs the patches for these platforms, unless that has been done."""
    if platforms in _enabled:
        return
    losses = []
    with _lock:
        if platforms in _enabled:
            return
        for name, install in patches.items():
            feature = Feature(name, platforms)
            try:
                install(feature)
            except Exception as error:
                losses.append((feature, error))
        _enabled.add(platforms)
    # Only now, because a warning may be set to raise.
    for feature, cause in losses:
        feature.warn(cause)
