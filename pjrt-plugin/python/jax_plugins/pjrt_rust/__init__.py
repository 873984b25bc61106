"""Registers the platforms `rust_cpu` and `rust_cuda` with JAX, which finds this package by itself."""

import os
import sys
from pathlib import Path

__all__ = ["initialize", "library_path"]

# Priorities below the 0 of JAX's `cpu`, so that installing the package never changes the default backend.
_BACKENDS = {"rust_cpu": ("cpu", -200), "rust_cuda": ("cuda", -100)}


def library_path() -> Path:
    """The plugin's shared library: the one that `PJRT_PLUGIN_LIBRARY` names, or else the installed one."""
    installed = Path(__file__).with_name("libpjrt_plugin.dylib" if sys.platform == "darwin" else "libpjrt_plugin.so")
    return Path(os.environ.get("PJRT_PLUGIN_LIBRARY") or installed).absolute()


def initialize() -> None:
    """JAX calls this once, before it creates its backends."""
    from . import _jax_private

    library = library_path()
    if not library.is_file():
        raise FileNotFoundError(f"{library} does not exist; install jax-pjrt-rust again, or set PJRT_PLUGIN_LIBRARY")
    for platform, (backend, priority) in _BACKENDS.items():
        # JAX's callbacks never need the thread that launched them, so that thread can run them.
        _jax_private.register(platform, library, priority, {"backend": backend, "inline_transfers": "1"})
    _jax_private.enable_features(list(_BACKENDS))
