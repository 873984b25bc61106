"""Waits for a launch that has callbacks, in a way that Ctrl-C can interrupt.

jaxlib's own wait for a launch does not return to Python, so signals would not be handled until the launch had ended.
"""

import ctypes
import functools
import re
from collections.abc import Callable

import jax

from . import library_path

# How long the plugin waits before Python may handle signals again.
_SLICE_MILLISECONDS = 20
# How long an interrupted call gives its launch to stop, so that no callback runs while the interpreter exits.
_STOP_MILLISECONDS = 200
# The last line of a callback's traceback, in jaxlib's error message.
_INTERRUPTED_CALLBACK = re.compile(r"^KeyboardInterrupt\b", re.MULTILINE)


@functools.cache
def _plugin() -> tuple[Callable[[int], bool], Callable[[], None]]:
    library = ctypes.CDLL(str(library_path()))
    has_ended = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_uint32)(("PjrtRustWaitForLastLaunch", library))
    return has_ended, ctypes.CFUNCTYPE(None)(("PjrtRustStopLastLaunch", library))


def interruptible(block_until_ready: Callable[[], object]) -> Callable[[], None]:
    """Takes jaxlib's wait for this thread's last launch, which raises the launch's error."""
    has_ended, stop = _plugin()

    def wait() -> None:
        try:
            while not has_ended(_SLICE_MILLISECONDS):
                pass
        except BaseException:
            # The call will not return, so nobody can use the launch's results.
            stop()
            has_ended(_STOP_MILLISECONDS)
            raise
        try:
            block_until_ready()
        except jax.errors.JaxRuntimeError as error:
            # A callback that runs on the main thread gets the signal itself.
            if _INTERRUPTED_CALLBACK.search(str(error)):
                raise KeyboardInterrupt from error
            raise

    return wait
