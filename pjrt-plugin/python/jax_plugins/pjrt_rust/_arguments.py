"""A fast path for the arguments of `io_callback` and `pure_callback`.

JAX's wrapper of a user's function spends over half of its time putting the arguments on the CPU device. So the wrapper
is called with none. They go around it, through a thread-local variable, and are placed by a cheaper call.

    runtime -> `around_jax` -> JAX's wrapper -> `_receiving` -> the user's function
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import jax

from ._patch import Feature


class _Thread(threading.local):
    # Set while a rule lowers a callback whose function `_receiving` has wrapped.
    lowering: Feature | None = None
    # The arguments that are on their way around JAX's wrapper.
    arrays: tuple[Any, ...] | None = None


_thread = _Thread()


def enable(feature: Feature) -> None:
    from jax._src import callback

    rules: dict[Any, Any] = {
        callback.io_callback_p: callback.io_callback_lowering,
        callback.pure_callback_p: callback.pure_callback_lowering,
    }
    for primitive, rule in rules.items():
        feature.register(primitive, _with_fast_path(rule, feature), cacheable=False)


def _with_fast_path(rule: Callable[..., Any], feature: Feature) -> Callable[..., Any]:
    def lower(*args: Any, **kwargs: Any) -> Any:
        with feature:
            kwargs["callback"] = _receiving(kwargs["callback"], feature)
            _thread.lowering = feature
        try:
            return rule(*args, **kwargs)
        finally:
            _thread.lowering = None

    return lower


def around_jax(wrapper: Callable[..., Any]) -> Callable[..., Any]:
    """Takes the function that a rule gives to `emit_python_callback`, and gives the one for the runtime to call."""
    feature = _thread.lowering
    if feature is None:
        return wrapper

    def call(*arrays: Any) -> Any:
        _thread.arrays = arrays
        try:
            return wrapper()
        except Exception as error:
            # The user's function has begun if the arguments have been taken, and must not run again.
            if _thread.arrays is None:
                raise
            failure = error
        finally:
            _thread.arrays = None
        results = wrapper(*arrays)
        # Only now is it certain that the error was not JAX's own.
        feature.warn(failure)
        return results

    return call


def _receiving(function: Callable[..., Any], feature: Feature) -> Callable[..., Any]:
    from jax._src.config import explicit_device_put_scope
    from jax._src.interpreters.pxla import batched_device_put

    # By position, what places an array as JAX placed the first one there. A callback's shapes and types are fixed.
    placers: dict[int, Callable[[Any], Any]] = {}

    def place_slowly(array: Any) -> Any:
        return jax.device_put(array, jax.local_devices(backend="cpu")[0])

    def place(position: int, array: Any) -> Any:
        if position in placers:
            return placers[position]([array])
        placed = place_slowly(array)
        devices = list(placed.devices())
        placers[position] = functools.partial(batched_device_put, jax.typeof(placed), placed.sharding, devices=devices)
        return placed

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        arrays = _thread.arrays
        if arrays is None:
            return function(*args, **kwargs)
        if args or kwargs:
            raise TypeError("JAX passes arguments of its own to a callback")
        try:
            # A transfer guard would otherwise take these for the user's own implicit transfers.
            with explicit_device_put_scope():
                placed = [place(position, array) for position, array in enumerate(arrays)]
        except Exception as error:
            placed = [place_slowly(array) for array in arrays]
            feature.warn(error)
        _thread.arrays = None
        return function(*placed)

    return call
