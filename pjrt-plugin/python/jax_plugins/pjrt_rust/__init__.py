"""Registers the platforms `rust_cpu` and `rust_cuda` with JAX, which finds this package by itself.

| Module | Its job |
|---|---|
| `_start` | Starts a platform when a program asks for it |
| `_features` | Switches on what JAX keeps for its own platforms |
| `_patch` | Confines the failure of a patch to its feature |
| `_waiting` | Lets Ctrl-C interrupt a call that waits for its callbacks |
| `_callbacks`, `_transfers`, `_arguments` | Python callbacks: their patches, their ops, and a fast path |
"""

import os
import sys
from pathlib import Path

__all__ = ["initialize", "library_path"]


def library_path() -> Path:
    """The plugin's shared library: the one that `PJRT_PLUGIN_LIBRARY` names, or else the installed one."""
    installed = Path(__file__).with_name("libpjrt_plugin.dylib" if sys.platform == "darwin" else "libpjrt_plugin.so")
    return Path(os.environ.get("PJRT_PLUGIN_LIBRARY") or installed).absolute()


def initialize() -> None:
    """JAX calls this once, before it creates its backends."""
    from . import _start

    _start.register()
