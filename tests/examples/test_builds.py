"""The C programs build, give their known answers, and follow a change to their formulas."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"

CASES = {
    "make": (
        [["make"], ["build/fit"]],
        ("- y[n]", "- y[n]/2"),
        ["amplitude 2.5000, rate 0.7000", "amplitude 1.2500, rate 0.7000"],
    ),
    "cmake": (
        [["cmake", "-B", "build"], ["cmake", "--build", "build"], ["build/settle"]],
        ("weight * ", "2*weight * "),
        ["lowest point -2.0000", "lowest point -4.0000"],
    ),
}


@pytest.mark.parametrize("tool", CASES)
def test_builds_and_regenerates(tool, tmp_path):
    if not shutil.which(tool):
        pytest.skip(f"needs {tool}")
    commands, change, answers = CASES[tool]
    folder = shutil.copytree(EXAMPLES / tool, tmp_path / "my project", ignore=shutil.ignore_patterns("build"))
    environment = {name: value for name, value in os.environ.items() if name not in ("MAKEFLAGS", "MAKELEVEL")}
    environment["PATH"] = sysconfig.get_path("scripts") + os.pathsep + environment["PATH"]

    def answer():
        for command in commands:
            finished = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
            assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished.stdout.strip()

    assert answer() == answers[0]
    (formula,) = folder.glob("*.tdsl")
    formula.write_text(formula.read_text().replace(*change))
    assert answer() == answers[1]
