#!/usr/bin/env python3
"""Score a JAX platform on StableHLO's self-checking programs, judged outside the platform.

usage: corpus.py PLATFORM FOLDER [NAME_PART] [--failures FILE]

Each program's constant inputs become arguments, so that folding constants cannot stand in
for running kernels, and its checks are made here in NumPy. Needs jax; `cpu` is XLA:CPU.
"""

import argparse
import pathlib
import re
import time
from collections.abc import Sequence

import jax
import numpy as np
from jax._src import compiler
from jax._src.interpreters import mlir
from jax._src.lib import xla_client
from jax._src.lib.mlir import ir

jax.config.update("jax_enable_x64", True)

TENSOR = re.compile(r"tensor<(?:[^<>]|<[^<>]*>)*>")
MAIN = re.compile(r"  func\.func public @main\(\)[^\n]*\n(.*?)\n    return [^\n]*\n  \}\n", re.S)
CHECK = re.compile(r" *stablehlo\.custom_call @check\.(\w+)\((\S+), (\S+)\)[^\n]*")
INPUTS = re.compile(r"call @inputs\(\) : \(\) -> ([^\n]*)")
DATA = re.compile(r" *%\S+ = call @(?:inputs|expected)\(\)[^\n]*")


def function(name: str, parameters: list[tuple[str, str]], body: str, results: list[tuple[str, str]]) -> str:
    """An MLIR function; parameters and results are (value, type) pairs."""
    declared = ", ".join(f"{value}: {kind}" for value, kind in parameters)
    values, kinds = (", ".join(column) for column in zip(*results, strict=True))
    return f"func.func {name}({declared}) -> ({kinds}) {{\n{body}\nreturn {values} : {kinds}\n}}\n"


def split(text: str) -> tuple[str, str, list[str]]:
    """Return the program under test, a program that yields its data, and its check kinds."""
    main = MAIN.search(text)
    if main is None:
        raise ValueError("no main function of the expected form")
    body = main.group(1)
    checks = [(m[1], m[2], m[3], TENSOR.findall(m[0])[0]) for m in CHECK.finditer(body)]
    call = INPUTS.search(body)
    kinds = TENSOR.findall(call[1]) if call else []
    parameters = [(f"%given{i}", kind) for i, kind in enumerate(kinds)]
    inputs = [("%0" if len(kinds) == 1 else f"%0#{i}", kind) for i, kind in enumerate(kinds)]

    lifted, helper = CHECK.sub("", body), ""
    if call:
        values, types = ", ".join(v for v, _ in parameters), ", ".join(kinds)
        lifted = lifted.replace(call[0], f"call @given({values}) : ({types}) -> ({types})")
        helper = function("private @given", parameters, "", parameters)
    tested = function("public @main", parameters, lifted, [(c[1], c[3]) for c in checks]) + helper
    data = function("public @main", [], "\n".join(DATA.findall(body)), inputs + [(c[2], c[3]) for c in checks])
    before, after = text[: main.start()], text[main.end() :]
    return before + tested + after, before + data + after, [c[0] for c in checks]


def run(platform: str, text: str, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
    device = jax.devices(platform)[0]
    with mlir.make_ir_context():
        executable = device.client.compile_and_load(
            ir.Module.parse(text), xla_client.DeviceList((device,)), compiler.get_compile_options(1, 1)
        )
    return [np.asarray(x) for x in executable.execute([jax.device_put(a, device) for a in arguments])]


def ulps(x: np.ndarray) -> np.ndarray:
    """Floats as integers that count representable values from zero."""
    bits = x.view(f"u{x.itemsize}").astype(object)
    sign = 1 << (8 * x.itemsize - 1)
    return np.where(bits >= sign, sign - bits, bits)


def holds(check: str, actual: np.ndarray, expected: np.ndarray) -> bool:
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return False
    actual, expected = actual.ravel(), expected.ravel()
    if actual.dtype.kind == "c":
        return all(holds(check, part(actual).copy(), part(expected).copy()) for part in (np.real, np.imag))
    same = (actual == expected) | ((actual != actual) & (expected != expected))
    if check == "expect_eq" or same.all():
        return bool(same.all())
    a, e = actual.astype(np.float64), expected.astype(np.float64)
    near = abs(ulps(actual) - ulps(expected)) <= 3 if check == "expect_close" else abs(a - e) <= 1e-3
    return bool((same | (np.isfinite(a) & np.isfinite(e) & near.astype(bool))).all())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("platform")
    parser.add_argument("folder", type=pathlib.Path)
    parser.add_argument("name_part", nargs="?", default="")
    parser.add_argument("--failures", type=pathlib.Path, help="write one line per failing program")
    options = parser.parse_args()
    jax.devices(options.platform)
    paths = sorted(p for p in options.folder.glob("*.mlir") if options.name_part in p.name)
    failures, seconds = [], 0.0
    np.seterr(all="ignore")
    for path in paths:
        try:
            tested, data, checks = split(path.read_text())
            values = run("cpu", data, [])
            start = time.perf_counter()
            results = run(options.platform, tested, values[: -len(checks)])
            seconds += time.perf_counter() - start
            if not all(holds(*row) for row in zip(checks, results, values[-len(checks) :], strict=True)):
                failures.append(f"{path.name}\twrong value")
        except Exception as error:
            failures.append(f"{path.name}\t{str(error).splitlines()[0][:160]}")
    if options.failures:
        options.failures.write_text("".join(f"{line}\n" for line in failures))
    else:
        print(*failures, sep="\n")
    print(f"{options.platform}: {len(paths) - len(failures)} of {len(paths)} pass; {seconds:.1f} s to compile and run")


if __name__ == "__main__":
    main()
