"""The benchmark workloads, checked as `benchmarks/compare.py` checks them, but not timed."""

import sys
from pathlib import Path

import pytest
from conftest import PLATFORM

sys.path.append(str(Path(__file__).parents[3] / "benchmarks"))

import compare  # noqa: E402
from workloads import WORKLOADS  # noqa: E402


@pytest.mark.parametrize("name", WORKLOADS)
def test_the_result_is_xlas(name):
    function, arguments = WORKLOADS[name](1)
    assert compare.agree(*(compare.prepare(function, arguments, platform)[0]() for platform in (PLATFORM, "cpu")))
