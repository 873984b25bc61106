#!/usr/bin/env python3
"""List the slowest kernels of each workload, as `pjrt bench --profile` times them on random arguments."""

import argparse
import pathlib
import subprocess
import sys
import tempfile

import compare  # noqa: F401 (it sets the precision of products)
import jax
from workloads import WORKLOADS

TARGET = pathlib.Path(__file__).parent.parent / "target"
LINES_SHOWN = 20


def write_program(name: str, folder: str) -> pathlib.Path:
    function, arguments = WORKLOADS[name](1)
    lowered = jax.jit(function, keep_unused=True).trace(*arguments).lower(lowering_platforms=("rust_cpu",))
    path = pathlib.Path(folder, f"{name}.mlir")
    path.write_text(lowered.as_text())
    return path


def workload(name: str) -> str:
    if name not in WORKLOADS:
        raise argparse.ArgumentTypeError(f"there is no workload {name}")
    return name


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", type=workload)
    parser.add_argument("--pjrt", default=TARGET / "release/pjrt")
    parser.add_argument("--backend", default="cpu")
    options, status = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as folder:
        for name in options.names or WORKLOADS:
            flags = ["--backend", options.backend, "--random", "--runs", "3", "--profile"]
            command = [options.pjrt, "bench", write_program(name, folder), *flags]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            print(name, *(done.stdout + done.stderr).splitlines()[:LINES_SHOWN], "", sep="\n", flush=True)
            status |= done.returncode != 0
    return status


if __name__ == "__main__":
    sys.exit(main())
