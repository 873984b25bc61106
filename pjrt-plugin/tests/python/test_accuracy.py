"""Complex functions against the C library's in extended precision, which the reference evaluator does not have.

They go through `pjrt run`, because JAX replaces several with formulas of its own.
"""

import subprocess

import numpy as np
import pytest

COUNT = 20_000
LN_2 = np.log(np.longdouble(2))


def expm1(z):
    near = np.expm1(z.real) * np.cos(z.imag) - 2 * np.sin(z.imag / 2) ** 2
    return np.where(z.real > 700, np.exp(z).real, near) + np.exp(z).imag * 1j


def logistic(z):
    real = np.expm1(-z.real) * np.cos(z.imag) + 2 * np.cos(z.imag / 2) ** 2
    return np.where(z.real > -700, 1 / (real + np.exp(-z).imag * 1j), np.nan)


def log1p(z):
    near = np.log1p(z.real * (2 + z.real) + z.imag**2) / 2
    return np.where(abs(z) < 0.5, near, np.log(1 + z).real) + np.angle(1 + z) * 1j


def exp2(z):
    # A larger angle would lose more than the reference's eleven extra bits.
    return np.where(abs(z.imag) < 1, np.exp2(z.real) * np.exp(z.imag * LN_2 * 1j), np.nan)


FUNCTIONS = {
    "stablehlo.cbrt": lambda z: np.cbrt(abs(z)) * np.exp(np.angle(z) / 3 * 1j),
    "stablehlo.cosine": np.cos,
    "stablehlo.exp2": exp2,
    "stablehlo.exponential": np.exp,
    "stablehlo.exponential_minus_one": expm1,
    "stablehlo.log": np.log,
    "stablehlo.log2": lambda z: np.log(z) / LN_2,
    "stablehlo.log_plus_one": log1p,
    "stablehlo.logistic": logistic,
    "stablehlo.rsqrt": lambda z: 1 / np.sqrt(z),
    "stablehlo.sign": lambda z: z / abs(z),
    "stablehlo.sine": np.sin,
    "stablehlo.sqrt": np.sqrt,
    "stablehlo.tan": np.tan,
    "stablehlo.tanh": np.tanh,
    "chlo.acos": np.arccos,
    "chlo.acosh": np.arccosh,
    "chlo.asin": np.arcsin,
    "chlo.asinh": np.arcsinh,
    "chlo.atan": np.arctan,
    "chlo.atanh": np.arctanh,
    "chlo.cosh": np.cosh,
    "chlo.sinh": np.sinh,
}


def plane(dtype):
    """Points at all distances from zero and from the axes, some where the exponential just overflows."""
    generator = np.random.default_rng(0)
    scales = generator.choice([1, 3, 20, 1e-3, 715, 0], (2, COUNT))
    scales = np.where(scales == 0, np.exp(generator.uniform(-40, 32, (2, COUNT))), scales)
    real, imaginary = generator.uniform(-1, 1, (2, COUNT)) * scales
    return (real + imaginary * 1j).astype(dtype)


def run_all(folder, z):
    kind = f"tensor<{z.size}xcomplex<f{z.itemsize * 4}>>"
    ops = [f'%{i} = "{op}"(%z) : ({kind}) -> {kind}' for i, op in enumerate(FUNCTIONS)]
    values, kinds = ", ".join(f"%{i}" for i in range(len(ops))), ", ".join([kind] * len(ops))
    lines = f"func.func @main(%z: {kind}) -> ({kinds}) {{", *ops, f"return {values} : {kinds}", "}"
    (folder / "all.mlir").write_text("\n".join(lines))
    np.save(folder / "z.npy", z)
    subprocess.run(["pjrt", "run", "all.mlir", "z.npy", "--out", "."], cwd=folder, check=True, capture_output=True)
    return [np.load(folder / f"out_{i:03}.npy") for i in range(len(ops))]


def ulps(actual, exact):
    rounded = exact.astype(actual.dtype)
    errors = np.nan_to_num(abs(actual - exact) / np.spacing(abs(rounded)), nan=np.inf)
    return np.where(actual == rounded, 0, errors)


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="this machine's long double is a double")
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_each_part_is_within_3_ulps(tmp_path, dtype):
    z, faults = plane(dtype), []
    for (op, function), actual in zip(FUNCTIONS.items(), run_all(tmp_path, z), strict=True):
        with np.errstate(all="ignore"):
            exact = function(z.astype(np.clongdouble))
            errors = np.maximum(ulps(actual.real, exact.real), ulps(actual.imag, exact.imag))
        is_unknown = np.isnan(exact)
        errors[is_unknown] = 0
        assert is_unknown.mean() < 0.7
        report = f"{op}({z[errors.argmax()]}) is {actual[errors.argmax()]}: off by {float(errors.max()):.2f} ULPs"
        print(report)
        faults += [report] * int(errors.max() > 3)
    assert not faults
