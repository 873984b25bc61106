"""The patches that give our platforms Python callbacks."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from . import _arguments, _borrowing, _waiting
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
        if feature.platforms in (PLATFORMS, ("cpu",)):
            _waiting.wait_in_our_library()
        else:
            _waiting.wait_in_python(feature.platforms)
    except Exception as error:
        refusal = waiting.describe(error)

    emit = callback.emit_python_callback
    pick = {name: argument(emit, name, position) for position, name in enumerate(_EMIT_PARAMETERS)}

    @functools.wraps(emit)
    def also_for_ours(*args: Any, **kwargs: Any) -> Any:
        try:
            lowered_for = _borrowing.real_module(pick["ctx"](args, kwargs).module_context).platforms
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
