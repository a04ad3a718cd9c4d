"""Past a limit the refusal is a clear error, and comes within caps on memory and time."""

import shlex
import sys

import pytest
from support import processes

from tensorad.errors import BuildError, CompileError
from tensorad.integer import presburger
from tensorad.runtime import toolchain
from tensorad.stages import stage

STATES = "size N\nh[t < N, i < N] = x + pad(h[t//2-1,N-1-i])\nL = h[N-1,0]"
HALVINGS = '"".join(f"t{k + 1}[i] = t{k}[2*i] + t{k}[2*i+1]\\n" for k in range(1500))'
INDICES = ",".join(f"i{k}" for k in range(40))

CASES = {
    'ta.compile("y = " + "x + " * 300_000 + "x")': "CompileError: .* more than 1,000,000 characters",
    'ta.compile("y = " + "sin(" * 5000 + "x" + ")" * 5000)': "CompileError: .* nested more than 400 deep",
    f'ta.compile("y = sum_{{{INDICES}}} x[{INDICES}]")': "CompileError: .* more than 32 indices",
    'ta.compile("y = " + " and ".join(f"x > {k}" for k in range(1500)))': "CompileError: .* more than 100 conditions",
    'ta.compile("y = " + "".join(f"{k} if x < {k} else " for k in range(300)) + "0")': "more than 100 conditions",
    'ta.compile("y[i] = x[" + "p[" * 150 + "i" + "]" * 151)([1.0], [0])': "CompileError: .* nested too deeply",
    f"ta.compile({HALVINGS})": r"CompileError: .* divided by more than 2\^40",
    'ta.compile("size N\\ny[i < N] = x")(1.0, N=2**70)': r"ShapeError: .* between 0 and 2\^60",
    'ta.compile("size N\\ny[i < N, j < N, k < N] = x")(1.0, N=2**40)': "AllocationError: .* y of shape",
    'ta.compile("size N\\ny[i < N] = x")(1.0, N=2**29)': "AllocationError: .* y of shape|AllocationError: y of shape",
    'ta.compile("size N\\nL = sum_{k < N*N*N} x")(1.0, N=2**22)': "AllocationError: .* overflows at N = 4194304",
    f"ta.compile({STATES!r})(1.0, N=2**40)": "AllocationError: .*workspace",
    f"ta.compile({STATES!r})(1.0, N=25_000)": "AllocationError: .*workspace",
    f"ta.compile({STATES!r}, backend='numpy')(1.0, N=2**40)": "AllocationError: .* out of memory",
}


def test_refusals_under_caps():
    script = f"""
import re, resource
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
import tensorad as ta
for case, expected in {CASES!r}.items():
    try:
        outcome = eval(case)
    except ta.TensorADError as error:
        outcome = f"{{type(error).__name__}}: {{error}}"
    if not re.search(expected, str(outcome)):
        print(case, "gave", outcome)
"""
    assert processes.run(script, OMP_NUM_THREADS=2, OPENBLAS_NUM_THREADS=1) == ""


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    """Installs a compiler that answers questions as cc does, and runs a line of Python in place of a build."""

    def install(line):
        script = tmp_path / "compiler.py"
        script.write_text(f"import os, sys, time\nif '-E' in sys.argv: os.execvp('cc', ['cc', *sys.argv[1:]])\n{line}")
        monkeypatch.setenv("CC", shlex.join([sys.executable, str(script)]))

    return install


def test_a_build_that_takes_too_long_is_stopped(compiler, monkeypatch):
    compiler("time.sleep(600)")
    monkeypatch.setattr(toolchain, "MAX_BUILD_SECONDS", 0.2)
    with pytest.raises(BuildError, match=r"took more than 0\.2 s; write repeated statements"):
        toolchain.build("int x;")


def test_a_compiler_that_runs_out_of_memory_is_explained(compiler):
    compiler("sys.exit('virtual memory exhausted: Cannot allocate memory')")
    with pytest.raises(BuildError, match="ran out of memory; write repeated statements"):
        toolchain.build("int x;")


def test_a_question_that_is_too_hard_is_refused_or_left_open(monkeypatch):
    monkeypatch.setattr(presburger, "MAX_OPERATIONS", 20_000)
    monkeypatch.setattr(presburger, "PROOF_OPERATIONS", 20_000)
    formula = " and ".join(f"(x{n} > {n} or x{n} < -x{n + 1})" for n in range(40))
    assert presburger.is_satisfiable(f"{formula} and x0 = x41", 42)
    with pytest.raises(CompileError, match="too intricate"):
        presburger.project(formula, "0 = 0", 41, frozenset({3}))
    with pytest.raises(CompileError, match="too intricate"):
        stage("proofs", lambda: [presburger.is_satisfiable(f"{formula} and x0 = {n}", 41) for n in range(11)])


def test_too_much_c_is_not_compiled():
    with pytest.raises(BuildError, match="larger than 32 MB"):
        toolchain.build(" " * (33 << 20))
