"""What keeps a change in JAX's private names from costing more than one feature.

A patch imports its private names when it is installed. Its wrapper takes any arguments, does its own work under
`with feature:`, and calls JAX outside that block. So only the patch's errors are caught, and JAX's function runs once.
"""

import inspect
import threading
import warnings
from collections.abc import Callable
from typing import Any

import jax

PLATFORMS = ("rust_cpu", "rust_cuda")


class Feature:
    """Something that works only with a patch. As a context manager, it turns an exception into a warning."""

    def __init__(self, name: str, platforms: tuple[str, ...] = ()) -> None:
        self.name = name
        self.platforms = platforms
        self._has_warned = False
        self._lock = threading.Lock()

    def register(self, primitive: Any, rule: Callable[..., Any], **options: Any) -> None:
        """Makes `rule` lower `primitive` on the feature's platforms."""
        from jax.interpreters import mlir

        for platform in self.platforms:
            mlir.register_lowering(primitive, rule, platform=platform, **options)

    def warn(self, error: BaseException) -> None:
        """Reports the first failure only."""
        with self._lock:
            if self._has_warned:
                return
            self._has_warned = True
        warnings.warn(self.describe(error), stacklevel=2)

    def describe(self, error: BaseException) -> str:
        cause = f"{type(error).__name__}: {error}"
        return f"jax-pjrt-rust does not fit all of JAX {jax.__version__}: it lacks {self.name} ({cause})"

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        self.warn(error)
        return True


def argument(function: Callable[..., Any], name: str, usual_position: int) -> Callable[[Any, Any], Any]:
    """Gives what picks one argument of `function` out of `args` and `kwargs`, even if it has moved or been renamed."""
    names = list(inspect.signature(function).parameters)
    position = names.index(name) if name in names else usual_position
    return lambda args, kwargs: kwargs[name] if name in kwargs else args[position]
