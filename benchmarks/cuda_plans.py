#!/usr/bin/env python3
"""Print the table of what CUDA plans for layers of real models, and fail if a limit is broken. Nothing runs.

The real NVRTC makes the cubins, and NVIDIA's disassembler reads them. Run it on the stand-in:
cargo xtask with-stand-in cargo xtask python benchmarks/cuda_plans.py
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import jax
from layers import LAYERS

# Their temporaries may be no larger than their arguments and results.
BOUNDED = "convolution", "convolution_gradient", "causal_attention", "causal_attention_gradient"
# They may move this many times their arguments and results.
DECODING = "decode_"
MOST_TRAFFIC = 1.3
# They must have 128-bit loads of their own, and no local memory. cuBLAS reads the arrays of the other decoding layers.
STREAMING = "decode_int8_weights", "decode_int4_weights", "gated_activation", "rms_norm", "column_sums"
# The cubin cache puts a checksum in front of each cubin.
CHECKSUM_BYTES = 16


class Plan(NamedTuple):
    """The first three are in bytes."""

    arguments_and_results: int
    temporaries: int
    moved: int
    has_wide_loads: bool
    has_local_memory: bool


def without_the_stand_ins_nvrtc(folder: Path) -> dict[str, str]:
    # Cargo puts folders of its own before the stand-in's.
    folders = map(Path, os.environ["LD_LIBRARY_PATH"].split(":"))
    stand_in = next(path for path in folders if (path / "libcuda.so.1").exists())
    for name in "libcuda.so.1", "libcublas.so.13", "libcublasLt.so.13":
        (folder / name).symlink_to(stand_in / name)
    return dict(LD_LIBRARY_PATH=str(folder), PJRT_CUDA_LIBRARY_PATH=os.environ["STAND_IN_NVRTC"])


def disassembly(cache: Path) -> str:
    disassembler = Path(os.environ["STAND_IN_NVRTC"]).parent / "bin/nvdisasm"
    text = ""
    for entry in cache.glob("*.cubin-entry"):
        cubin = entry.with_suffix(".cubin")
        cubin.write_bytes(entry.read_bytes()[CHECKSUM_BYTES:])
        text += subprocess.check_output([disassembler, "--print-code", cubin], text=True)
    return text


def plan(name: str, folder: Path, environment: dict[str, str]) -> Plan:
    function, shapes = LAYERS[name](1)
    program = folder / f"{name}.mlir"
    program.write_text(jax.jit(function).trace(*shapes).lower(lowering_platforms=("cpu",)).as_text())
    cache = dict(PJRT_CUDA_CACHE="1", PJRT_CUDA_CACHE_DIR=str(folder / name), PJRT_VERIFY="1")
    command = ["pjrt", "explain", "--backend", "cuda", "--json", str(program)]
    report = json.loads(subprocess.check_output(command, env=os.environ | environment | cache))
    memory = report["memory"]
    code = disassembly(folder / name)
    return Plan(
        arguments_and_results=memory["argument_bytes"] + memory["output_bytes"],
        temporaries=memory["temporary_bytes"],
        moved=report["cost"]["bytes_accessed"],
        has_wide_loads=bool(re.search(r"\bLDG\S*\.128", code)),
        has_local_memory=bool(re.search(r"\b(LDL|STL)\b", code)),
    )


def broken_limits(name: str, found: Plan) -> list[str]:
    rules = {
        "its temporaries are too large": name in BOUNDED and found.temporaries > found.arguments_and_results,
        "it moves too much": name.startswith(DECODING) and found.moved > MOST_TRAFFIC * found.arguments_and_results,
        "it has no 128-bit load": name in STREAMING and not found.has_wide_loads,
        "it uses local memory": name.startswith((DECODING, *STREAMING)) and found.has_local_memory,
    }
    return [f"{name}: {rule}" for rule, is_broken in rules.items() if is_broken]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", choices=list(LAYERS))
    names = parser.parse_args().names or list(LAYERS)
    if "STAND_IN_NVRTC" not in os.environ:
        parser.error("run this under `cargo xtask with-stand-in`")

    print("| Layer | Arguments and results, MiB | Temporaries | Moved | 128-bit loads | Local memory |")
    print("|---|--:|--:|--:|---|---|")
    broken = []
    with tempfile.TemporaryDirectory() as folder:
        environment = without_the_stand_ins_nvrtc(Path(folder))
        for name in names:
            found = plan(name, Path(folder), environment)
            least = found.arguments_and_results
            sizes = f"{least / 2**20:,.0f} | {found.temporaries / least:.2f} | {found.moved / least:.2f}"
            answers = " | ".join("yes" if answer else "no" for answer in (found.has_wide_loads, found.has_local_memory))
            print(f"| `{name}` | {sizes} | {answers} |", flush=True)
            broken += broken_limits(name, found)
    for line in broken:
        print(line, file=sys.stderr)
    return int(bool(broken))


if __name__ == "__main__":
    sys.exit(main())
