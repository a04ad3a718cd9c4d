"""Installed in a new environment, from a wheel or from git, all three doors work away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.integration

ROOT = Path(__file__).parents[2]
SOURCES = ["pyproject.toml", "README.md", "tensorad", "templates"]

PYTHON_DOOR = """
import sys, numpy as np, tensorad as ta

@ta.grad
def gradient(x):
    return ta.sum(lambda i: x[i] ** 3)

x = np.array([1.0, 2.0])
assert ta.__file__.startswith(sys.prefix) and gradient.stage(x).staged.executable.backend == "c"
print(gradient(x), ta.grad(ta.load("cube.tdsl", "numpy"))(x), ta.sparse_hessian(ta.load("cube.tdsl"))(x).diagonal())
"""
C_DOOR = """
#include <stdio.h>
#include "cube.h"

int main(void) {
    double x[] = {1, 2}, dx[2];
    int status = cube_vjp(2, x, 1, dx, NULL);
    printf("%g %g", dx[0], dx[1]);
    return status;
}
"""


def run(folder, *command, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "TENSORAD"))}
    finished = subprocess.run(command, cwd=folder, env=environment | variables, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout.strip()


def as_wheel(source):
    """By way of the source distribution, so that a file which either one lacks is missed."""
    run(source, sys.executable, "-m", "build")
    (wheel,) = (source / "dist").glob("*.whl")
    packed = set(zipfile.ZipFile(wheel).namelist())
    for folder, prefix in (("tensorad", ""), ("templates", "tensorad/")):
        files = {prefix + path.relative_to(source).as_posix() for path in (source / folder).rglob("*.*")}
        assert files - packed == set()
    assert "tensorad/py.typed" in packed
    return wheel


def as_git_url(source):
    run(source, "git", "init", "--quiet")
    run(source, "git", "add", ".")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    run(source, "git", *identity, "commit", "--quiet", "--message=Snapshot")
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("publish", [as_wheel, as_git_url])
def test_all_three_doors(publish, tmp_path):
    source, project, scripts = tmp_path / "source", tmp_path / "project", tmp_path / "environment" / "bin"
    source.mkdir(), project.mkdir()
    for name in SOURCES:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
        else:
            shutil.copy(ROOT / name, source)
    run(tmp_path, sys.executable, "-m", "venv", scripts.parent)
    run(tmp_path, scripts / "python", "-m", "pip", "install", "--no-compile", publish(source))
    shutil.rmtree(source)

    (project / "cube.tdsl").write_text("L = sum_i x[i]^3")
    (project / "main.c").write_text(C_DOOR)
    cache = {"TENSORAD_CACHE_DIR": str(tmp_path / "cache")}
    assert "dx[i] = " in run(project, scripts / "tensorad", "diff", "cube.tdsl", **cache)
    assert run(project, scripts / "python", "-c", PYTHON_DOOR, **cache) == "[ 3. 12.] [ 3. 12.] [ 6. 12.]"
    run(project, scripts / "tensorad", "compile", "cube.tdsl", **cache)
    run(project, "cc", "-O2", "main.c", "cube.c", "-o", "main", "-lm")
    assert run(project, project / "main") == "3 12"
