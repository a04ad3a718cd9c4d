"""The examples in docs/sparse.md do what it says."""

import doctest
import re
import subprocess
from pathlib import Path

from tensorad.cli import main
from tensorad.runtime import toolchain

MANUAL = Path(__file__).parents[2] / "docs" / "sparse.md"

CALLER = """
#include <stdlib.h>
#include "conv.h"
int main(void) {
    const int64_t N = 4, K = 2;
    const double X[] = {1, 2, 3, 4}, W[] = {5, 7};
    %s
    return status || data[0] != 5 || data[5] != 7;
}
"""


def test_the_python_examples():
    failed, attempted = doctest.testfile(str(MANUAL), module_relative=False, encoding="utf-8")
    assert attempted and not failed


def test_the_c_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("conv.tdsl").write_text("input X[N], W[K]\nY[i] = sum_k X[i+k]*W[k]")
    assert main(["compile", "conv.tdsl", "--wrt", "X", "--derive", "sparse-jacobian"]) == 0
    Path("main.c").write_text(CALLER % re.search(r"```c\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)[1])
    subprocess.run([toolchain.require().command[0], "main.c", "conv.c", "-lm", "-o", "main"], check=True)
    subprocess.run(["./main"], check=True)
