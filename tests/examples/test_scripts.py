"""Each script checks its own known answer, and exits with an error if it does not reach it."""

import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("deblur", 96),
        ("lennard_jones", 2),
        ("wave_inversion", 48),
        ("gaussian_mixture", 4000),
        pytest.param("torch_layer", 24, marks=pytest.mark.integration),
    ],
)
def test_reaches_its_answer(name, size, tmp_path):
    if name == "torch_layer":
        pytest.importorskip("torch")
    command = [sys.executable, EXAMPLES / f"{name}.py", f"--size={size}", "--picture=result.png"]
    finished = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert finished.stdout.splitlines()[-1].startswith("reached: ")
    assert (tmp_path / "result.png").read_bytes().startswith(b"\x89PNG")
