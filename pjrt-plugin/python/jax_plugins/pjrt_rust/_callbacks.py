"""Python callbacks as `send` and `recv`. It uses JAX's private names, and only `_jax_private` imports it."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import jax
from jax._src import callback, checkify, config, debugging
from jax._src.interpreters import pxla
from jax._src.sharding_impls import SingleDeviceSharding

# JAX's wrapper of a user's callback spends half of its time putting the arguments on the CPU device. So for these two
# the wrapper is called with none, and the arguments go round it, through `_in_passing`.
_BYPASSED: dict[Any, Any] = {
    callback.io_callback_p: callback.io_callback_lowering,
    callback.pure_callback_p: callback.pure_callback_lowering,
}
_in_passing = threading.local()


def _outside(wrapper: Callable[[], Any]) -> Callable[..., Any]:
    def call(*arrays: Any) -> Any:
        _in_passing.arrays = arrays
        return wrapper()

    return call


def _inside(function: Callable[..., Any]) -> Callable[[], Any]:
    @functools.cache
    def placing(shape: tuple[int, ...], dtype: Any) -> Callable[[Any], Any]:
        aval, cpu = jax.core.ShapedArray(shape, dtype), jax.local_devices(backend="cpu")[0]
        return functools.partial(pxla.batched_device_put, aval, SingleDeviceSharding(cpu), devices=[cpu])

    def call() -> Any:
        # A transfer guard would otherwise take these for the user's own implicit transfers.
        with config.explicit_device_put_scope():
            placed = [placing(x.shape, x.dtype)([x]) for x in vars(_in_passing).pop("arrays")]
        return function(*placed)

    return call


def _bypassing(rule: Any) -> Any:
    return lambda ctx, *args, callback, **params: rule(ctx, *args, callback=_inside(callback), **params)


# JAX has the first three only for its own platforms.
RULES: dict[Any, Any] = {
    debugging.debug_callback_p: debugging.debug_callback_lowering,
    debugging.debug_print_p: debugging.debug_print_lowering_rule,
    checkify.check_p: checkify.check_lowering_rule,
} | {primitive: _bypassing(rule) for primitive, rule in _BYPASSED.items()}


class _AsTpu:
    """A module's lowering context that gives its platform as the TPU, and is otherwise the real one."""

    platforms = ("tpu",)

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


def emitting_transfers(emit: Any, platforms: list[str]) -> Any:
    """Wraps `emit_python_callback`, which uses `send` and `recv` only for the TPU, and else needs XLA's own FFI."""

    @functools.wraps(emit)
    def also_for_ours(ctx: Any, callback: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        lowered_for = ctx.module_context.platforms
        if len(lowered_for) == 1 and lowered_for[0] in platforms:
            callback = _outside(callback) if ctx.primitive in _BYPASSED else callback
            ctx = ctx.replace(module_context=_AsTpu(ctx.module_context))
            # Our send ends only after its callback has, so the token needs no dummy result to wait for.
            # And a program that is not under `shard_map` has each array whole, which is then its one shard.
            kwargs.update(returns_token=False, partitioned=False)
        return emit(ctx, callback, *args, **kwargs)

    return also_for_ours
