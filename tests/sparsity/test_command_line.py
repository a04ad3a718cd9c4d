"""`tensorad sparsity`, the C that `tensorad compile` writes for sparse matrices, and the example."""

import runpy
import subprocess
import sys
from pathlib import Path

import cffi
import numpy as np
import pytest
import scipy.sparse
from support.sparse_cases import HESSIANS, JACOBIANS, arguments, assert_equal_matrices, dense_matrix

import tensorad as ta
from tensorad.cli import main
from tensorad.execution.executable import Executable
from tensorad.runtime import toolchain

ROOT = Path(__file__).parents[2]


@pytest.fixture
def tensorad(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(text, command, *options):
        Path("k.tdsl").write_text(text)
        status = main([command, "k.tdsl", *options])
        return status, "".join(capsys.readouterr())

    return run


def test_sparsity_prints_the_counts_and_draws(tensorad):
    conv = "input X[N,N], W[K,K]\nY[i,j] = sum_{p,q} X[i+p,j+q]*W[p,q]"
    status, output = tensorad(conv, "sparsity", "--size", "N=28,K=5", "-o", "pattern.png")
    assert status == 0
    assert all(line in output for line in ("shape      576 x 784", "non-zeros  14400", "colours    25 (column)"))
    image = pytest.importorskip("matplotlib.image").imread("pattern.png")
    drawn = image[(image < 1).any(axis=-1)]
    assert (image.shape[:2], len(drawn), len(np.unique(drawn, axis=0))) == ((576, 784), 14_400, 25)


def test_sparsity_of_a_hessian_in_the_terminal(tensorad):
    status, output = tensorad("input x[N]\nf = sum_i exp(x[0]*x[i])", "sparsity", "--hessian", "--size", "N=3")
    assert status == 0
    assert "colours    2 (star)" in output
    assert "0 1 1\n0 1 .\n0 . 1" in output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["sparsity", "--hessian"], "one scalar output"),
        (["sparsity", "-o", "k.tdsl"], ".png"),
        (["sparsity", "--size", "N=1000000"], "too large"),
        (["compile", "--derive", "sparse-hessian"], "one scalar output"),
        (["compile", "--derive", "sparse-jacobian", "--target", "numpy"], "is for C"),
    ],
)
def test_bad_requests_write_nothing(tensorad, options, message):
    status, output = tensorad("input x[N]\ny[i] = x[i]*sum_j x[j]", *options)
    assert (status, message in output) == (1, True)
    assert [path.name for path in Path().iterdir()] == ["k.tdsl"]


def check_exported(text, args, hessian):
    """Builds k.c, and calls it as its header declares."""
    name = "k_sparse_hessian" if hessian else "k_sparse_jacobian"
    build = [toolchain.require().command[0], "-O1", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
    subprocess.run([*build, "k.c", "-lm", "-o", "k.so"], check=True)
    ffi = cffi.FFI()
    ffi.cdef(
        "\n".join(
            line for line in Path("k.h").read_text().split("\n") if not line.startswith(("#", "extern")) and line != "}"
        )
    )
    library = ffi.dlopen(str(Path("k.so").resolve()))

    def passed(array):
        element = {"b": "uint8_t", "i": "int64_t"}.get(array.dtype.kind, "double")
        return ffi.from_buffer(f"{element}[]", array) if array.ndim else array.item()

    kernel, arrays = ta.compile(text, "numpy"), list(map(np.asarray, args))
    sizes = list(Executable(kernel.stage(*args).staged.program).bind(args, {}).sizes.values())
    pattern, discrete = ffi.new("k_pattern *"), [passed(a) for a in arrays if a.dtype.kind in "bi"]
    assert getattr(library, f"{name}_pattern")(-1, *sizes[1:], *discrete, pattern) == library.K_BAD_SIZES
    assert getattr(library, f"{name}_pattern")(*sizes, *discrete, pattern) == library.K_OK
    data = np.full(pattern.entries, np.nan)
    assert getattr(library, name)(*sizes, *map(passed, arrays), pattern, passed(data)) == library.K_OK
    structure = ffi.unpack(pattern.indices, pattern.entries), ffi.unpack(pattern.indptr, pattern.rows + 1)
    matrix, colors = scipy.sparse.csr_array((data, *structure), (pattern.rows, pattern.columns)), sum(pattern.colours)
    library.k_free_pattern(pattern)
    assert_equal_matrices(matrix, dense_matrix(kernel, args, hessian))
    assert matrix.nnz == (ta.sparse_hessian if hessian else ta.sparse_jacobian)(kernel).pattern(*args).nnz
    return colors


@pytest.mark.parametrize(
    ("cases", "name", "colors"),
    [
        (JACOBIANS, "arrow", 3),
        (JACOBIANS, "computed_subscripts", 1),
        (HESSIANS, "recurrence", 3),
        (HESSIANS, "dense", 11),
    ],
)
def test_exported_c_fills_csr_arrays(tensorad, cases, name, colors):
    text, *draws = cases[name]
    status, _ = tensorad(text, "compile", "--derive", "sparse-hessian" if cases is HESSIANS else "sparse-jacobian")
    assert status == 0
    assert check_exported(text, arguments(draws), cases is HESSIANS) == colors


def test_the_brusselator_example_agrees_with_finite_differences(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["brusselator.py", "--size", "6"])
    runpy.run_path(str(ROOT / "examples" / "brusselator.py"), run_name="__main__")
    exact, *estimated = (line.split()[-3:] for line in capsys.readouterr().out.splitlines()[-3:])
    assert all(float(difference) < 1e-3 and int(calls) > int(exact[0]) for calls, _, difference in estimated)
