"""The README's first command works with the required dependencies alone."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

QUICK_START = Path(__file__).parent.parent / "examples" / "quick_start.py"
# This finder hides the optional packages, as if they were not installed.
RUN_WITHOUT_EXTRAS = """
import runpy, sys

class Absent:
    def find_spec(self, name, path, target=None):
        if name in {"dask", "matplotlib", "onnx", "pandas", "polars", "pyarrow"}:
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, Absent())
runpy.run_path(sys.argv[1])
"""


def test_quick_start_prints_effects_and_importances():
    command = [sys.executable, "-c", RUN_WITHOUT_EXTRAS, QUICK_START]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    effects = re.findall(r"^ +(\S+) +(\S+) +\S+ to \S+$", output, re.MULTILINE)
    importances = [float(value) for value in re.findall(r"x\d +(\S+)", output)]
    assert len(effects) == len(importances) == 5
    assert all(abs(float(true) - float(estimate)) < 1 for true, estimate in effects)
    assert sum(importances[:2]) > 0.8


@pytest.mark.slow
def test_the_readmes_picture_shows_that_a_small_incentive_does_most(tmp_path):
    command, settings = [sys.executable, QUICK_START.with_stem("incentives")], {"MPLBACKEND": "agg"}
    output = subprocess.check_output(command, cwd=tmp_path, env=os.environ | settings, text=True)
    none, half, _, two = map(float, re.findall(r"^[\d.]+ +(\S+)", output, re.MULTILINE))
    assert half - none > two - half > 0
    assert (tmp_path / "incentives.png").stat().st_size > 10_000
