"""The installed `pjrt` command holds the installed plugin, and XLA's, to the contract."""

import json
import os
import subprocess
import tomllib
from pathlib import Path

import numpy as np
import pytest
from conftest import PLATFORM
from jax_plugins.pjrt_rust import library_path

XLA_PLUGIN = os.environ.get("PJRT_XLA_PLUGIN")
needs_xla = pytest.mark.skipif(not XLA_PLUGIN, reason="PJRT_XLA_PLUGIN does not name the library of xla-cpu-pjrt")
BACKEND = PLATFORM.removeprefix("rust_")
SQUARE = """
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %square = stablehlo.multiply %x, %x : tensor<2xf32>
  return %square : tensor<2xf32>
}
"""
CHECK = """
func.func @check() {
  %x = stablehlo.constant dense<[3.0, 4.0]> : tensor<2xf32>
  %square = func.call @square(%x) : (tensor<2xf32>) -> tensor<2xf32>
  check.expect_eq_const %square, dense<[9.0, 16.0]> : tensor<2xf32>
  return
}
"""


def pjrt(*arguments, **variables):
    command = ["pjrt", "--json", *arguments]
    ended = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=600)
    assert ended.returncode in (0, 1), ended.stderr
    return json.loads(ended.stdout)


def cases(reports, outcome):
    return {report["case"]: report["detail"] for report in reports if report["outcome"] == outcome}


def test_the_backend_option_chooses_the_platform():
    assert pjrt("devices", "--plugin", library_path(), PJRT_BACKEND=BACKEND)[0]["platform"] == PLATFORM


@pytest.mark.parametrize(
    "subject", [["--plugin", library_path()], ["--backend", BACKEND, "--through-c-api"]], ids=["loaded", "probed"]
)
def test_we_pass_through_the_c_api(subject):
    settings = {"PJRT_BACKEND": BACKEND, "PJRT_CPU_DEVICES": "2", "PJRT_CONFORMANCE_OPERATIONS": "1000"}
    reports = pjrt("conformance", *subject, **settings)
    assert cases(reports, "failed") == {}
    assert {case for case in cases(reports, "skipped") if case.startswith("a")} == set()
    assert len(cases(reports, "passed")) > 200


@needs_xla
def test_xla_fails_only_the_known_cases():
    known = tomllib.loads(Path(__file__).with_name("xla_failures.toml").read_text())
    listed = {case for cases in known.values() for case in cases}
    # The races of D9 can hang a build of XLA, which would fail this test by chance. It has no `send` or `recv`.
    reports = pjrt("conformance", "--plugin", XLA_PLUGIN, "--skip", "ours", "--skip", "D9", "--skip", "S")
    assert {case: seen for case, seen in cases(reports, "failed").items() if case not in listed} == {}
    assert listed - cases(reports, "failed").keys() == set()


@pytest.mark.parametrize("library", [library_path(), pytest.param(XLA_PLUGIN, marks=needs_xla)], ids=["ours", "xla"])
def test_the_commands_work_on_either_plugin(library, tmp_path):
    (program := tmp_path / "square.mlir").write_text(SQUARE)
    (checked := tmp_path / "checked.mlir").write_text(SQUARE.replace("@main", "@square") + CHECK)
    assert pjrt("devices", "--plugin", library)[0]["devices"]
    pjrt("run", program, "2xf32=3,4", "--out", tmp_path, "--plugin", library)
    assert np.load(tmp_path / "out_000.npy").tolist() == [9, 16]
    assert pjrt("bench", program, "--random", "--runs", "3", "--plugin", library)["runs"] == 3
    assert pjrt("explain", program, "--plugin", library)["memory"]["output_bytes"] == 8
    subprocess.run(["pjrt", "check", checked, "--plugin", library], check=True)


@needs_xla
def test_xlas_column_major_arrays_are_not_taken_for_row_major_ones(tmp_path):
    template = """
    func.func @main(%x: tensor<2x3xf32> {mhlo.layout_mode = "ARGUMENT"})
        -> (tensor<2x3xf32> {mhlo.layout_mode = "{0,1}"}) {
      %negated = stablehlo.negate %x : tensor<2x3xf32>
      return %negated : tensor<2x3xf32>
    }
    """
    (program := tmp_path / "negate.mlir").write_text(template.replace("ARGUMENT", "default"))
    command = ["run", program, "2x3xf32=1,2,3,4,5,6", "--out", tmp_path, "--plugin", XLA_PLUGIN]
    pjrt(*command)
    assert np.load(tmp_path / "out_000.npy").tolist() == [[-1, -2, -3], [-4, -5, -6]]

    program.write_text(template.replace("ARGUMENT", "{0,1}"))
    refused = subprocess.run(["pjrt", *command], capture_output=True, text=True)
    assert refused.returncode == 2 and "must have minor-to-major [0, 1]" in refused.stderr
