"""Masks, strided moves, transposes and integers; the checks themselves are in moves.c."""

import subprocess
from pathlib import Path

import pytest
from support.prelude_targets import SANITIZED, TARGETS, Target

BUILDS = TARGETS | {"sanitized": Target("cc", SANITIZED), "eager": Target("cc", "-O3 -march=native")}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("target", BUILDS)
def test_moves_agree_with_plain_loops(target, dtype, tmp_path):
    command = BUILDS[target].build(Path(__file__).with_name("moves.c").read_text(), dtype, tmp_path)
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
