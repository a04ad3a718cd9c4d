"""Speed costs no correctness: long sums, thread counts, checkpoints, and other processors."""

import shutil
import subprocess

import numpy as np
import pytest
from support import processes

import tensorad as ta
from tensorad import autodiff, pipeline

LAYER = """input X[N,D], W[D,H], label[N]: int
Z[n,h] = tanh(sum_d X[n,d]*W[d,h])
L = mean_n (logsumexp_h Z[n,h] - Z[n,label[n]])"""


@pytest.mark.parametrize(("text", "shape"), [("s = sum_i x[i]", (1 << 26,)), ("s[r] = sum_i x[r,i]", (64, 1 << 20))])
def test_long_float32_sums_stay_accurate(text, shape):
    """Equal terms are the worst case, since their rounding errors all point one way."""
    terms = np.full(shape, 0.1, np.float32)
    np.testing.assert_allclose(ta.compile(text)(terms), shape[-1] * float(terms.flat[0]), rtol=2e-6)


def test_bits_do_not_depend_on_the_thread_count():
    script = f"""
import hashlib, numpy as np, tensorad as ta
rng = np.random.default_rng(0)
args = rng.standard_normal((20011, 37)), rng.standard_normal((37, 41)), rng.integers(0, 41, 20011)
value, gradients = ta.value_and_grad(ta.compile({LAYER!r}), (0, 1))(*args)
print(hashlib.sha256(b"".join(each.tobytes() for each in (value, *gradients))).hexdigest())
"""
    assert len({processes.run(script, OMP_NUM_THREADS=str(count)) for count in (1, 2, 7)}) == 1


@pytest.mark.parametrize(
    "text",
    [
        "input a[N], w[N]\nsize T\nu[t < T, i < N] = a[i] if t < 2 else sin(u[t-1,(i+1)%N]*w[i]) - 0.3*u[t-2,i]\n"
        "L = sum_{t,i} u[t,i]^2",
        "input a[N], w[N]\nsize T\nu[t < T, i < N] = a[i] if t == T-1 else tanh(u[t+1,i] + w[i])\nL = sum_i u[0,i]",
    ],
    ids=["forward", "backward"],
)
def test_a_checkpointed_gradient_is_the_same(text, monkeypatch):
    args = np.random.default_rng(0).uniform(-0.5, 0.5, (2, 301))
    expected = ta.value_and_grad(ta.compile(text), (0, 1))(*args, T=1013)
    monkeypatch.setenv("TENSORAD_STATE_MB", "1")
    got = ta.value_and_grad(ta.compile(f"{text} + 0"), (0, 1))(*args, T=1013)
    assert "u_saved" in pipeline.hosted_c(autodiff.grad(pipeline.parse(text), None), "float64", {}, {}, checkpoint=True)
    np.testing.assert_allclose(got[0], expected[0], rtol=1e-12)
    np.testing.assert_allclose(got[1], expected[1], rtol=1e-10, atol=1e-14)


@pytest.mark.parametrize(
    ("command", "instruction"),
    [
        (["gcc", "-mavx2", "-mfma"], "ymm"),
        (["gcc", "-mavx512f", "-mavx512dq", "-mavx512vl"], "zmm"),
        (["clang", "-mavx2", "-mfma"], "ymm"),
        (["clang", "-mavx512f", "-mavx512dq", "-mavx512vl"], "zmm"),
        (["aarch64-linux-gnu-gcc"], ".2d"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_one_source_is_vectorised_for_each_processor(command, instruction):
    probe = [*command, "-x", "c", "-S", "-o", "-", "-"]
    if not shutil.which(command[0]) or subprocess.run(probe, input=b"", capture_output=True).returncode:
        pytest.skip(f"{' '.join(command)} is not available")
    source = pipeline.source(autodiff.grad(pipeline.parse("L = sum_i tanh(sum_k X[i+k]*W[k])"), None), "c")
    assembly = subprocess.run(
        [*probe, "-O2", "-ffp-contract=fast"], input=source.encode(), capture_output=True, check=True
    )
    fused = [line for line in assembly.stdout.decode().splitlines() if "fmadd" in line or "fmla" in line]
    assert sum(instruction in line for line in fused) > len(fused) / 2


def test_a_quotient_of_subnormal_numbers_does_not_overflow():
    x = np.full((40, 50), 1e-320)
    np.testing.assert_allclose(ta.compile("p[r,i] = 2*x[r,i] / (sum_j x[r,j])")(x), 2 / 50, rtol=1e-3)


def test_a_mean_of_ones_is_one():
    assert (ta.compile("m[r] = mean_i x[r,i]")(np.ones((40, 49))) == 1).all()


@pytest.mark.parametrize("backend", ["c", "numpy"])
def test_real_division_rounds_as_in_python(backend):
    a, b = np.resize([1.0, 2.0, 1e17, -7.5, 0.3], 40), np.resize([0.1, np.inf, 3.0, 2.0, -0.1], 40)
    kernel = ta.compile("q[i] = a[i] // b[i]\nr[i] = a[i] % b[i]\noutput q, r", backend=backend)
    np.testing.assert_array_equal(kernel(a, b), np.divmod(a, b))
    by_a, by_b = ta.grad(ta.compile("L = sum_i (a[i] % b[i])", backend=backend), (0, 1))(a, b)
    np.testing.assert_array_equal([by_a, by_b], [np.ones(40), -(a // b)])
