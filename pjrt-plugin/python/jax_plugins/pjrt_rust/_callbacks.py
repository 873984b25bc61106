"""The patches that give our platforms Python callbacks, and make a call wait for them."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax

from . import _arguments, _waiting
from ._patch import PLATFORMS, Feature, argument

# The parameters of `emit_python_callback` that `_transfers.emit` needs, in their usual order.
_EMIT_PARAMETERS = ("ctx", "callback", "token", "operands", "operand_avals", "result_avals")
# Its options that we know. Only `partitioned` changes our ops: a transfer always keeps its turn, a send ends only after
# its callback has, and the host cannot tell which device sent a whole array.
_EMIT_OPTIONS = ("partitioned", "has_side_effect", "returns_token", "sharding")


def enable(feature: Feature) -> None:
    """Wraps `emit_python_callback`, which knows only XLA's own platforms."""
    from jax._src import callback
    from jax.interpreters import mlir

    from . import _transfers

    # Without the wait, `effects_barrier` could return before a callback has run. So its loss is an error.
    waiting = Feature("a way to wait for callbacks")
    refusal = None
    try:
        _wait_for_callbacks(feature.platforms)
    except Exception as error:
        refusal = waiting.describe(error)

    emit = callback.emit_python_callback
    pick = {name: argument(emit, name, position) for position, name in enumerate(_EMIT_PARAMETERS)}

    @functools.wraps(emit)
    def also_for_ours(*args: Any, **kwargs: Any) -> Any:
        try:
            lowered_for = pick["ctx"](args, kwargs).module_context.platforms
            if len(lowered_for) == 1 and lowered_for[0] in feature.platforms:
                if refusal:
                    raise NotImplementedError(f"Python callbacks cannot run on {lowered_for[0]}: {refusal}")
                _check_options(emit, args, kwargs)
                given = {name: pick[name](args, kwargs) for name in _EMIT_PARAMETERS}
                given["callback"] = _arguments.around_jax(given["callback"])
                return _transfers.emit(**given, partitioned=kwargs.get("partitioned", False))
        except (RuntimeError, ValueError):
            # A refusal of ours, or an error of JAX's about the backend or the number of channels.
            raise
        except Exception as error:
            feature.warn(error)
        return emit(*args, **kwargs)

    callback.emit_python_callback = mlir.emit_python_callback = also_for_ours


def _check_options(emit: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """An option that a later JAX adds and sets may mean anything, so it cannot be ignored."""
    parameters = inspect.signature(emit).parameters
    if len(args) > len(_EMIT_PARAMETERS):
        raise TypeError("emit_python_callback has an unknown argument")
    for name, value in kwargs.items():
        is_default = name in parameters and value is parameters[name].default
        if name not in _EMIT_PARAMETERS + _EMIT_OPTIONS and not is_default:
            raise TypeError(f"emit_python_callback has the unknown option `{name}`")


# Each use of these rules needs channels of its own, so none may come from a cache.
def enable_debug_callback(feature: Feature) -> None:
    from jax._src.debugging import debug_callback_lowering, debug_callback_p

    feature.register(debug_callback_p, debug_callback_lowering, cacheable=False)


def enable_debug_print(feature: Feature) -> None:
    from jax._src.debugging import debug_print_lowering_rule, debug_print_p

    feature.register(debug_print_p, debug_print_lowering_rule, cacheable=False)


def enable_checks(feature: Feature) -> None:
    from jax._src.checkify import check_lowering_rule, check_p

    feature.register(check_p, check_lowering_rule, cacheable=False)


def _calls_back(call: Any, platforms: tuple[str, ...]) -> bool:
    """Whether one of JAX's `ExecuteReplicated` runs a program with callbacks on one of `platforms`."""
    return bool(call.has_host_callbacks) and call.backend.platform in platforms


def _wait_for_callbacks(platforms: tuple[str, ...]) -> None:
    """Makes a call of a program with callbacks wait for them and raise their error, as it does on XLA's CPU.

    JAX relies on that. `effects_barrier` waits only for a device's last launch, which here may overtake an earlier one,
    and the token of a failed launch would fail every later ordered callback.
    """
    from jax._src import dispatch
    from jax._src.interpreters.pxla import ExecuteReplicated

    fast_wait = Feature("the fast path for waiting for callbacks")
    is_our_library = platforms in (PLATFORMS, ("cpu",))
    keep_tokens = ExecuteReplicated._handle_token_bufs
    call_of = argument(keep_tokens, "self", 0)
    launch_of = argument(keep_tokens, "sharded_token", 2)

    def prepare_wait(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = call_of(args, kwargs)
        if not _calls_back(call, platforms):
            return None
        wait = launch_of(args, kwargs).block_until_ready
        if is_our_library:
            wait = _waiting.interruptible(wait)
        # Once the launch has ended its tokens order nothing, and JAX makes a new one sooner than it passes one on.
        for effect in call.ordered_effects:
            dispatch.runtime_tokens.current_tokens.pop(effect, None)
        return wait

    @functools.wraps(keep_tokens)
    def once_done(*args: Any, **kwargs: Any) -> Any:
        try:
            wait = prepare_wait(args, kwargs)
        except Exception as error:
            # The launch has begun, so it is too late to refuse it. The barrier covers it, as it is this thread's last.
            kept = keep_tokens(*args, **kwargs)
            try:
                jax.effects_barrier()
            finally:
                fast_wait.warn(error)
            return kept
        if wait is None:
            return keep_tokens(*args, **kwargs)
        return wait()

    ExecuteReplicated._handle_token_bufs = once_done  # type: ignore[method-assign]


def wait_for_pure_callbacks(feature: Feature) -> None:
    """Keeps later calls of a program whose callbacks are all pure off the path in C++, which would not wait.

    Without this, a callback's error is raised when a result is used, as on JAX's accelerators.
    """
    from jax._src import pjit

    fast_path = pjit._get_fastpath_data
    executable_of = argument(fast_path, "executable", 0)

    @functools.wraps(fast_path)
    def unless_it_calls_back(*args: Any, **kwargs: Any) -> Any:
        data = fast_path(*args, **kwargs)
        with feature:
            if data is not None and _calls_back(executable_of(args, kwargs).unsafe_call, feature.platforms):
                return None
        return data

    pjit._get_fastpath_data = unless_it_calls_back
