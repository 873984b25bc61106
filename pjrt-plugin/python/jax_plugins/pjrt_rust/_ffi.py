"""Gives the plugin the handlers and types that libraries register with `jax.ffi`.

jaxlib queues a registration until XLA's client starts, and XLA never gives all of it back. So `watch` starts a list of
its own before that, in every program, and `enable` hands the list over only if one of our platforms is used.
"""

import ctypes
import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any

from . import _client, library_path
from ._patch import Feature

# XLA's older interface, of version 0, passes bare pointers.
_TYPED_API = 1
_STAGES = ("instantiate", "prepare", "initialize", "execute")

_lock = threading.Lock()
_is_watching = False
# Set once the plugin gets the registrations.
_feature: Feature | None = None
# Each makes one registration. They are kept for good, since a capsule may own its handler's code.
_registrations: list[Callable[[], None]] = []


def watch() -> None:
    """Call it before JAX starts its backends."""
    global _is_watching
    from jaxlib import xla_client

    with _lock:
        if _is_watching:
            return
        queued: list[Callable[[], None]] = []
        for platform, targets in xla_client._custom_callback.items():
            for name, handler, api_version, *_ in targets:
                queued.append(functools.partial(_register_handler, name, handler, platform, api_version))
        for types in xla_client._custom_type_id.values():
            queued.extend(functools.partial(_register_type, name, description) for name, description in types)
        register_target = _also_with_us(xla_client.register_custom_call_target, _register_handler)
        register_type = _also_with_us(xla_client.register_custom_type, _register_type)
        xla_client.register_custom_call_target = register_target
        xla_client.register_custom_type = register_type
        _registrations.extend(queued)
        _is_watching = True


def _also_with_us(of_jax: Callable[..., None], ours: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(of_jax)
    def register(*args: Any, **kwargs: Any) -> None:
        # XLA goes first, since it may give a type its id.
        of_jax(*args, **kwargs)
        registration = functools.partial(ours, *args, **kwargs)
        with _lock:
            _registrations.append(registration)
            feature = _feature
        if feature is not None:
            _make(registration, feature)

    return register


def _make(registration: Callable[[], None], feature: Feature) -> None:
    """A `ValueError` is the user's mistake. Any other error means that jaxlib's parameters have changed."""
    try:
        registration()
    except ValueError:
        raise
    except Exception as error:
        feature.warn(error)


def enable(feature: Feature) -> None:
    global _feature
    watch()
    if not library_path().is_file():
        # Starting the platform reports that, and lowering for it needs no library.
        return
    failures = []
    with _lock:
        if _feature is not None:
            return
        _feature = feature
        for registration in _registrations:
            try:
                _make(registration, feature)
            except ValueError as error:
                failures.append(error)
    # The call that made the mistake has long returned, and the other handlers must not suffer from it.
    for failure in failures:
        warnings.warn(f"jax-pjrt-rust: {failure}", stacklevel=2)


# These two have the parameters of jaxlib's functions.
def _register_handler(
    name: str | bytes, fn: Any, platform: str = "cpu", api_version: int = 0, *_: Any, **__: Any
) -> None:
    if api_version == _TYPED_API:
        bundle = fn if isinstance(fn, dict) else {"execute": fn}
        stages = [_address(bundle.get(stage), name) for stage in _STAGES]
        _call("PjrtRustRegisterHandler", _encoded(platform), _encoded(name), *stages)


def _register_type(type_name: str, type_id: Any, *_: Any, **__: Any) -> None:
    parts = type_id if isinstance(type_id, dict) else {"type_id": type_id}
    identity = _address(parts.get("type_id"), type_name)
    if identity.value is None:
        raise ValueError(f"the FFI type `{type_name}` has no `type_id`")
    _call("PjrtRustRegisterType", _encoded(type_name), identity, _address(parts.get("type_info"), type_name))


def _encoded(name: str | bytes) -> bytes:
    return name if isinstance(name, bytes) else name.encode()


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _address(capsule: Any, owner: str | bytes) -> ctypes.c_void_p:
    if capsule is None:
        return ctypes.c_void_p()
    if type(capsule).__name__ != "PyCapsule":
        raise ValueError(f"{owner!r} must be registered with a PyCapsule, not a {type(capsule).__name__}")
    return ctypes.c_void_p(_capsule_pointer(capsule, _capsule_name(capsule)))


def _call(name: str, *args: Any) -> None:
    function = getattr(_client.loaded_library(), name)
    function.restype = ctypes.c_char_p
    if message := function(*args):
        raise ValueError(message.decode())
