"""The examples in docs/sparse.md do what it says."""

import subprocess
from pathlib import Path

from support import pages

from tensorad.cli import main
from tensorad.runtime import toolchain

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
    pages.check_python("sparse.md")


def test_the_c_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("conv.tdsl").write_text("input X[N], W[K]\nY[i] = sum_k X[i+k]*W[k]")
    assert main(["compile", "conv.tdsl", "--wrt", "X", "--derive", "sparse-jacobian"]) == 0
    Path("main.c").write_text(CALLER % pages.blocks("sparse.md", "c")[0])
    subprocess.run([toolchain.require().command[0], "main.c", "conv.c", "-lm", "-o", "main"], check=True)
    subprocess.run(["./main"], check=True)
