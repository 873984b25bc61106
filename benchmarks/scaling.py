#!/usr/bin/env python3
"""Show how the time and memory to read and compile grow with the number of ops.

Each row is the processor time and peak memory of a whole `pjrt explain` process, for the fastest of several runs.
"""

import argparse
import os
import pathlib
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import NamedTuple

MATRIX = "tensor<8x8xf32>"
ROUNDS = 5


def elementwise(x: str, first: int) -> list[str]:
    return [
        f"stablehlo.broadcast_in_dim %row, dims = [1] : (tensor<8xf32>) -> {MATRIX}",
        f"stablehlo.multiply {x}, %{first} : {MATRIX}",
        f"stablehlo.tanh %{first + 1} : {MATRIX}",
        f"stablehlo.add %{first + 2}, {x} : {MATRIX}",
    ]


def layers(x: str, first: int) -> list[str]:
    return [
        f"stablehlo.dot_general {x}, %0, contracting_dims = [1] x [0] : ({MATRIX}, {MATRIX}) -> {MATRIX}",
        f"stablehlo.transpose %{first}, dims = [1, 0] : ({MATRIX}) -> {MATRIX}",
        f"stablehlo.maximum %{first + 1}, %0 : {MATRIX}",
        f"stablehlo.add %{first + 2}, {x} : {MATRIX}",
    ]


def calls(x: str, first: int) -> list[str]:
    return [f"call @step({x}) : ({MATRIX}) -> {MATRIX}", f"stablehlo.subtract %{first}, {x} : {MATRIX}"]


def program(block: Callable[[str, int], list[str]], op_count: int) -> Iterator[str]:
    """Repeats `block`, which is given the last value and the number of its own first one.

    It yields lines, because a child's peak memory starts from that of this process.
    """
    yield f"func.func @main(%0: {MATRIX}, %row: tensor<8xf32>) -> {MATRIX} {{\n"
    last = 0
    while last < op_count:
        for op in block(f"%{last}", last + 1):
            last += 1
            yield f"  %{last} = {op}\n"
    yield f"  return %{last} : {MATRIX}\n}}\n"
    yield f"func.func private @step(%0: {MATRIX}) -> {MATRIX} {{\n"
    yield f"  %1 = stablehlo.reverse %0, dims = [0] : {MATRIX}\n  return %1 : {MATRIX}\n}}\n"


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def measure(command: list[str]) -> Cost:
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pjrt", default=pathlib.Path(__file__).parent.parent / "target/release/pjrt")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--read-only", action="store_true", help="time `pjrt print`, which does not compile")
    parser.add_argument("--ops", type=int, default=200_000, help="the size of the largest programs")
    options = parser.parse_args()
    subcommand = ["print"] if options.read_only else ["explain", "--backend", options.backend]
    print(f"{'':14}{'ops':>8}{'ms':>10}{'MB':>8}{'x time':>8}{'x memory':>10}")
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "program.mlir")
        for block in (elementwise, layers, calls):
            last = None
            for op_count in (options.ops // 10, options.ops):
                with path.open("w") as file:
                    file.writelines(program(block, op_count))
                now = min(measure([str(options.pjrt), *subcommand, str(path)]) for _ in range(ROUNDS))
                growth = f"{now.seconds / last.seconds:8.1f}{now.megabytes / last.megabytes:10.1f}" if last else ""
                print(f"{block.__name__:14}{op_count:8}{now.seconds * 1e3:10.1f}{now.megabytes:8.1f}{growth}")
                last = now


if __name__ == "__main__":
    main()
