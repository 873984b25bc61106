"""Puts the plugin and the `pjrt` command into the wheel.

One run of Cargo builds both, so that what they share is compiled once. `PJRT_PREBUILT` names a folder that already has
them, such as `target/debug`, and then Cargo is not run.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

LIBRARY = "libpjrt_plugin.dylib" if sys.platform == "darwin" else "libpjrt_plugin.so"
COMMAND = "pjrt"


def build(root: str) -> Path:
    """Builds the library and the command, and gives their folder."""
    cargo = shutil.which(os.environ.get("CARGO", "cargo"))
    if cargo is None:
        raise RuntimeError("building jax-pjrt-rust needs Rust's `cargo` on the path: see https://rustup.rs")
    arguments = "build --release --locked -p pjrt-plugin -p pjrt-cli --message-format json-render-diagnostics"
    output = subprocess.run([cargo, *arguments.split()], cwd=root, check=True, stdout=subprocess.PIPE, text=True).stdout
    executables = (json.loads(line).get("executable") for line in output.splitlines())
    return next(Path(path).parent for path in executables if path and Path(path).name == COMMAND)


def platform_tag(binaries: list[Path]) -> str:
    """The `manylinux` tag for the newest version of glibc that the binaries name. They link nothing else but libgcc."""
    platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
    versions = [int(minor) for path in binaries for minor in re.findall(rb"\0GLIBC_2\.(\d+)", path.read_bytes())]
    return platform.replace("linux", f"manylinux_2_{max(versions)}") if versions else platform


class CargoHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        prebuilt = os.environ.get("PJRT_PREBUILT")
        folder = Path(self.root, prebuilt) if prebuilt else build(self.root)
        # An editable install imports the package from the checkout, so its library must be there.
        if version == "editable":
            link = Path(__file__).parent / "jax_plugins" / "pjrt_rust" / LIBRARY
            link.unlink(missing_ok=True)
            link.symlink_to(folder / LIBRARY)
        else:
            build_data["force_include"][str(folder / LIBRARY)] = f"jax_plugins/pjrt_rust/{LIBRARY}"
        build_data["shared_scripts"][str(folder / COMMAND)] = COMMAND
        build_data["pure_python"] = False
        # Nothing links against Python, so one wheel serves every version of it.
        build_data["tag"] = "py3-none-" + platform_tag([folder / LIBRARY, folder / COMMAND])
