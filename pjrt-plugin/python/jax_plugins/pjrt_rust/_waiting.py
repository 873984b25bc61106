"""Makes a call of a program with callbacks wait for them and raise their error, as it does on XLA's CPU.

JAX relies on that. `effects_barrier` waits only for a device's last launch, which here may overtake an earlier one,
and the token of a failed launch would fail every later ordered callback.

Our own library waits inside the launch, which keeps JAX's fast dispatch. Another plugin's calls wait in Python.
"""

import ctypes
import functools
import threading
from typing import Any

import jax

from . import _client
from ._patch import Feature, argument

# In the order of the plugin's struct `Python`.
_PYTHON_FUNCTIONS = (
    "PyThread_get_thread_ident",
    "PyGILState_Ensure",
    "PyGILState_Release",
    "PyErr_CheckSignals",
    "PyErr_GetRaisedException",
    "PyErr_SetRaisedException",
    "PyErr_SetNone",
    "Py_AddPendingCall",
)


def wait_in_our_library() -> None:
    """Also gives the library what it needs to end the wait on Ctrl-C."""
    words = [ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value for name in _PYTHON_FUNCTIONS]
    words += [id(KeyboardInterrupt), threading.main_thread().ident]
    _client.loaded_library().PjrtRustWaitForCallbacks((ctypes.c_void_p * len(words))(*words))


def _calls_back(call: Any, platforms: tuple[str, ...]) -> bool:
    """Whether one of JAX's `ExecuteReplicated` runs a program with callbacks on one of `platforms`."""
    return bool(call.has_host_callbacks) and call.backend.platform in platforms


def drop_tokens(feature: Feature) -> None:
    """A launch that our library has waited for orders nothing, and JAX makes a token sooner than it passes one on."""
    from jax._src import dispatch
    from jax._src.interpreters.pxla import ExecuteReplicated

    keep_tokens = ExecuteReplicated._handle_token_bufs
    call_of = argument(keep_tokens, "self", 0)

    @functools.wraps(keep_tokens)
    def unless_ended(*args: Any, **kwargs: Any) -> Any:
        with feature:
            call = call_of(args, kwargs)
            if _calls_back(call, feature.platforms):
                for effect in call.ordered_effects:
                    dispatch.runtime_tokens.current_tokens.pop(effect, None)
                return None
        return keep_tokens(*args, **kwargs)

    ExecuteReplicated._handle_token_bufs = unless_ended  # type: ignore[method-assign]


def wait_in_python(platforms: tuple[str, ...]) -> None:
    from jax._src.interpreters.pxla import ExecuteReplicated

    fast_wait = Feature("the fast path for waiting for callbacks")
    keep_tokens = ExecuteReplicated._handle_token_bufs
    call_of = argument(keep_tokens, "self", 0)
    launch_of = argument(keep_tokens, "sharded_token", 2)

    @functools.wraps(keep_tokens)
    def once_done(*args: Any, **kwargs: Any) -> Any:
        try:
            wait = launch_of(args, kwargs).block_until_ready if _calls_back(call_of(args, kwargs), platforms) else None
        except Exception as error:
            # The launch has begun, so it is too late to refuse it. The barrier covers it, as it is this thread's last.
            kept = keep_tokens(*args, **kwargs)
            try:
                jax.effects_barrier()
            finally:
                fast_wait.warn(error)
            return kept
        if wait is not None:
            wait()
        return keep_tokens(*args, **kwargs)

    ExecuteReplicated._handle_token_bufs = once_done  # type: ignore[method-assign]


def wait_for_pure_callbacks(feature: Feature) -> None:
    """Keeps later calls of a program whose callbacks are all pure off the path in C++, which skips `wait_in_python`.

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
