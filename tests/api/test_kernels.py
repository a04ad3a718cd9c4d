"""Kernels as objects: calls, descriptions, pickles and threads."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorad as ta

CONVOLUTION = "Y[i] = sum_k X[i+k]*W[k]"
X, W = np.arange(5.0), np.array([1.0, 10.0])
Y = [10, 21, 32, 43]


@pytest.mark.parametrize("backend", ["c", "numpy"])
def test_calls_by_position_and_name(backend):
    for kernel in (ta.compile(CONVOLUTION, backend), ta.kernel(lambda X, W: np.correlate(X, W), backend)):
        for _ in range(2):  # the second round takes the fast path
            for found in (kernel(X, W), kernel(X, W=W), kernel(W=W, X=X), kernel(list(range(5)), W[::-1].copy()[::-1])):
                assert_allclose(found, Y)
        assert_allclose(ta.grad(lambda x, k=kernel: k(x, W).sum())(X), [1, 11, 11, 11, 10])


def test_load_names_the_kernel_after_its_file(tmp_path):
    (tmp_path / "blur.tdsl").write_text(CONVOLUTION)
    kernel = ta.load(tmp_path / "blur.tdsl")
    assert (kernel.inputs, kernel.outputs, kernel.shapes(X, W)) == (("X", "W"), ("Y",), (4,))
    assert repr(ta.jacrev(kernel)) == "<tensorad kernel jacrev(blur)(X, W)>"
    assert ta.jacrev(kernel, ("X", "W")).shapes(X, W) == ((4, 5), (4, 2))


def test_a_name_can_be_an_input_or_anything_else():
    kernel = ta.compile("input self, f, lambda\ny = self + f*lambda")
    assert kernel(**{"self": 1, "f": 2, "lambda": 3}) == 7


@pytest.mark.parametrize(
    ("target", "mark"), [("tdsl", "sum_"), ("numpy", "def "), ("c", "float *"), ("dot", "digraph")]
)
def test_source_of_traced_derivatives(target, mark):
    gradient = ta.grad(lambda A, x: np.tanh(A @ x).sum())
    assert mark in gradient.source(target, np.ones((2, 3), np.float32), np.ones(3, np.float32))


def test_a_traced_kernel_is_described_by_its_latest_call():
    kernel = ta.kernel(lambda x: x**2)
    assert kernel._repr_latex_() is None
    with pytest.raises(ta.ArgumentError, match="example"):
        kernel.source()
    kernel(X)
    assert kernel.outputs == ("y",) and kernel._repr_latex_().startswith("$$")


def test_printed_source_requires_a_size_that_python_has_seen():
    printed = ta.compile(ta.kernel(lambda x: x / len(x)).source("tdsl", W))
    assert_allclose(printed(W), W / 2)
    with pytest.raises(ta.ShapeError):
        printed(X)


def test_python_ints_and_options_steer_a_trace():
    @ta.kernel
    def powers(x, count, negate=False, *, shift=0.0, how="sum"):
        total = getattr(np, how)(np.stack([x[k] * x[count] for k in range(count)])) + shift
        return -total if negate else total

    assert [powers(X, 2), powers(X, 3), powers(X, 3, True), powers(X, count=4, how="max", shift=0.5)] == [
        2,
        9,
        -9,
        12.5,
    ]


def test_kernels_pickle_with_their_closures(tmp_path):
    text, scale = ta.compile(CONVOLUTION), 2 * W
    closure = ta.kernel(lambda x: text(x, scale).sum())
    kernels = [ta.jacfwd(text), ta.vmap(ta.grad(closure)), ta.vjp(text, X, W)[1]]
    calls = [(X, W), (X[None],), (np.ones(4),)]
    expected = [kernel(*args) for kernel, args in zip(kernels, calls, strict=True)]
    script = "import pickle, sys; print([k(*args) for k, args in pickle.load(sys.stdin.buffer)])"
    sent = pickle.dumps(list(zip(kernels, calls, strict=True)))
    printed = subprocess.run([sys.executable, "-c", script], input=sent, capture_output=True, check=True).stdout
    assert printed.decode().strip() == str(expected)


def test_an_object_pickles_with_the_kernel_of_its_method():
    class Model:
        def __init__(self):
            self.w, self.gradient = W, ta.grad(self.loss)

        def loss(self, x):
            return self.w @ x

    assert_allclose(pickle.loads(pickle.dumps(Model().gradient))(W), W)


def test_threads_trace_and_call_at_once():
    gradient = ta.grad(lambda x, c: np.sum(c * x**2))

    def work(n):
        x = np.full((3,) * (n % 3), float(n))
        return np.array_equal(gradient(x, n), 2 * n * x)

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(60)))


def test_importing_the_package_loads_nothing_heavy():
    script = "import sys, tensorad; print({'numpy', 'sympy', 'islpy', 'lark', 'scipy'} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"
