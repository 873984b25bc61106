#!/usr/bin/env python3
"""Show how the time and memory to read and compile grow with the number of ops.

Each row is the processor time and peak memory of a whole `pjrt explain` process, as the mean of several runs.
"""

import argparse
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import NamedTuple

MATRIX = "tensor<8x8xf32>"
INDEX = "tensor<i32>"
# The small and the large program take turns, so that both see the same moods of a shared machine.
TURNS = 0, 0, 1, 0, 0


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


def far_uses(x: str, first: int) -> list[str]:
    """Half of all values are live at once."""
    return [f"stablehlo.add {x}, %{first // 2} : {MATRIX}"]


def constants(x: str, first: int) -> list[str]:
    return [
        f"stablehlo.constant dense<[{', '.join(f'{first + i}.5' for i in range(8))}]> : tensor<8xf32>",
        f"stablehlo.broadcast_in_dim %{first}, dims = [0] : (tensor<8xf32>) -> {MATRIX}",
        f"stablehlo.add {x}, %{first + 1} : {MATRIX}",
    ]


def reductions(x: str, first: int) -> list[str]:
    return [
        f"stablehlo.reduce({x} init: %zero) applies stablehlo.add across dimensions = [{first % 2}]"
        f" : ({MATRIX}, tensor<f32>) -> tensor<8xf32>",
        f"stablehlo.broadcast_in_dim %{first}, dims = [0] : (tensor<8xf32>) -> {MATRIX}",
        f"stablehlo.divide {x}, %{first + 1} : {MATRIX}",
    ]


def updates(x: str, first: int) -> list[str]:
    return [
        f"stablehlo.slice {x} [{first % 8}:{first % 8 + 1}, 0:8] : ({MATRIX}) -> tensor<1x8xf32>",
        f"stablehlo.negate %{first} : tensor<1x8xf32>",
        f"stablehlo.dynamic_update_slice {x}, %{first + 1}, %i, %i"
        f" : ({MATRIX}, tensor<1x8xf32>, {INDEX}, {INDEX}) -> {MATRIX}",
    ]


def branches(x: str, first: int) -> list[str]:
    def branch(op: str) -> str:
        return f"{{ %y = stablehlo.{op} {x} : {MATRIX} stablehlo.return %y : {MATRIX} }}"

    return [f'"stablehlo.case"(%i) ({branch("sine")}, {branch("abs")}) : ({INDEX}) -> {MATRIX}']


def loops(x: str, first: int) -> list[str]:
    condition = (
        f"%e = stablehlo.slice %y [0:1, 0:1] : ({MATRIX}) -> tensor<1x1xf32> "
        "%s = stablehlo.reshape %e : (tensor<1x1xf32>) -> tensor<f32> "
        "%p = stablehlo.compare LT, %s, %zero : (tensor<f32>, tensor<f32>) -> tensor<i1> "
        "stablehlo.return %p : tensor<i1>"
    )
    body = f"%z = stablehlo.add %y, %0 : {MATRIX} stablehlo.return %z : {MATRIX}"
    return [f"stablehlo.while(%y = {x}) : {MATRIX} cond {{ {condition} }} do {{ {body} }}"]


SHAPES = elementwise, layers, calls, far_uses, constants, reductions, updates, branches, loops


def program(block: Callable[[str, int], list[str]], op_count: int) -> Iterator[str]:
    """Repeats `block`, which is given the last value and the number of its own first one.

    It yields lines, because a child's peak memory starts from that of this process.
    """
    yield f"func.func @main(%0: {MATRIX}, %row: tensor<8xf32>, %zero: tensor<f32>, %i: {INDEX}) -> {MATRIX} {{\n"
    last = ops = 0
    while ops < op_count:
        for op in block(f"%{last}", last + 1):
            last += 1
            ops += 1 + op.count(" = stablehlo.")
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
    parser.add_argument("--only", default="", help="a part of the name of a shape of program")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    subcommand = ["print"] if options.read_only else ["explain", "--backend", options.backend]
    print(f"{'':14}{'ops':>8}{'ms':>10}{'MB':>8}{'x time':>8}{'x memory':>10}")
    with tempfile.TemporaryDirectory() as folder:
        counts = options.ops // 10, options.ops
        paths = [pathlib.Path(folder, f"{count}.mlir") for count in counts]
        for block in (shape for shape in SHAPES if options.only in shape.__name__):
            for count, path in zip(counts, paths, strict=True):
                with path.open("w") as file:
                    file.writelines(program(block, count))
            costs: list[list[Cost]] = [[], []]
            for size in TURNS * options.rounds:
                costs[size].append(measure([str(options.pjrt), *subcommand, str(paths[size])]))
            small, large = (Cost(*map(statistics.mean, zip(*runs, strict=True))) for runs in costs)
            growth = f"{large.seconds / small.seconds:8.1f}{large.megabytes / small.megabytes:10.1f}"
            for count, cost, end in (counts[0], small, ""), (counts[1], large, growth):
                print(f"{block.__name__:14}{count:8}{cost.seconds * 1e3:10.1f}{cost.megabytes:8.1f}{end}", flush=True)


if __name__ == "__main__":
    main()
