"""Puts our CPU backend in the place of JAX's `cpu`, so that XLA's CPU client is never created.

JAX only logs an error from a plugin's `initialize`, and then goes on with XLA. So a replacement that fails leaves a
factory for `cpu` that raises, which stops JAX's start.
"""

import functools
import os
import threading
from typing import Any, NoReturn

import jax

_VARIABLE = "PJRT_REPLACE_CPU"
_ON = ("1", "true", "on", "yes")
_OFF = ("", "0", "false", "off", "no")
_TOO_LATE = (
    "it is too late to replace JAX's `cpu` platform, since JAX has started its backends; "
    f"set {_VARIABLE}=1 or call `replace_cpu()` before the first array is made or device is looked up"
)

_lock = threading.Lock()
_is_replaced = False
_has_jax_started = False
# Why a replacement that was asked for in time could not be made.
_failure: str | None = None


def replace() -> None:
    global _is_replaced
    with _lock:
        if _is_replaced:
            return
        if _has_jax_started:
            raise RuntimeError(_TOO_LATE)
        try:
            _take_the_place()
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            message = f"jax-pjrt-rust cannot replace the `cpu` platform of JAX {jax.__version__} ({cause})"
            _prevent_start(message)
            raise RuntimeError(message) from error
        _is_replaced = True


def replace_if_asked() -> None:
    """Call it when JAX is about to start its backends."""
    global _has_jax_started
    setting = _setting()
    try:
        if setting in _ON:
            replace()
        elif setting not in _OFF:
            _prevent_start(f"{_VARIABLE} cannot be `{setting}`: expected 0 or 1")
    except RuntimeError:
        # JAX's start raises it again, where it is not swallowed.
        pass
    _has_jax_started = True


def refuse_late_request() -> None:
    """Raises if the variable was set after JAX had started, as in a notebook whose earlier cells used JAX."""
    if not _is_replaced and _setting() in _ON:
        raise RuntimeError(_failure or _TOO_LATE)


def _setting() -> str:
    return os.environ.get(_VARIABLE, "").strip().lower()


def _take_the_place() -> None:
    from jax._src import xla_bridge
    from jaxlib import xla_client

    from . import _client, _features

    # Another plugin, or a later JAX, could still create XLA's client without asking our factory.
    xla_client.make_cpu_client = _refuse_xla
    options = functools.partial(_client.options, "cpu")
    xla_bridge.register_plugin("cpu", priority=0, library_path=_client.library(), options=options)
    _client.start_quietly("cpu", may_fail=False)
    _features.enable_for_cpu()


def _refuse_xla(*args: Any, **kwargs: Any) -> NoReturn:
    raise RuntimeError("XLA's CPU client cannot be created, since jax-pjrt-rust was asked to replace it")


def _prevent_start(message: str) -> None:
    global _failure
    _failure = message

    def refuse() -> NoReturn:
        raise RuntimeError(message)

    try:
        from jax.extend.backend import register_backend_factory

        register_backend_factory("cpu", refuse, priority=0, fail_quietly=False)
    except Exception:
        # JAX refuses to start a platform that it does not know, and prints the name.
        jax.config.update("jax_platforms", message.replace(",", ";"))
