import math
from dataclasses import replace

import numpy as np
import pytest
from support.interpreter import evaluate
from support.random_statements import random_arguments, random_program
from support.reprint import assert_reprints

from tensorad.autodiff import grad, hessian, jacobian, jvp, vjp, vmap
from tensorad.emit.notation.text import WIDTH
from tensorad.emit.tdsl import emit_tdsl
from tensorad.errors import ShapeError
from tensorad.frontend.text import parse
from tensorad.ir.build import call, conjuncts, in_range, less, select
from tensorad.ir.expr import Const, Index, Kind, Read, Size
from tensorad.ir.program import Program, Reduction, SizeParameter, Statement, Tensor, elementwise
from tensorad.ir.sizes import solve

i, k, N = Index("i"), Index("k"), Size("N")

AS_WRITTEN = [
    "input X[M,K], Y[K,N]\nF[i,j] = sum_k X[i,k]*Y[k,j]",
    "input Z[N,C], label[N]: int\nL = mean_n (logsumexp_c Z[n,c] - Z[n,label[n]])",
    "input X[N,D], C[K,D]\nL = sum_n min_k sum_d (X[n,d] - C[k,d])^2",
    "input x[N]\nL = sum_{i < N-1} (100*(x[i+1] - x[i]^2)^2 + (1 - x[i])^2)",
    "input R[N,N], cutoff\nE = sum_{i, j < i | R[i,j] < cutoff^2} 1/R[i,j]",
    "input A[N,N], x[N]\ny[i] = sum_{j > i} A[i,j]*x[j] + x[i] * sum_{j | i != j} x[j]",
    "input X[N]\nY[i < N] = pad(X[i-1]) - pad(X[i+1], 1.5)",
    "input w[N], label[N]: int\nsize C = 3\nH[c < C] = sum_{n | label[n] == c} w[n]",
    "input v[Z], start[N+1]: int\ny[i < N] = sum_{start[i] <= p < start[i+1]} v[p]",
    "input e[N], v[N]\np[i] = v[i]*e[i] / sum_j e[j]",
    "input x[N], c\ny = prod_k (x[k]*c) + (max_k x[k])*c",
    "input x[N]\nbest = argmax_i x[i]\nlow = min_i x[i]\noutput best, low",
    "input X[T,D], W[D,D]\nh[t,i] = tanh(X[t,i] + (0 if t == 0 else sum_j W[i,j]*h[t-1,j]))",
    "input z[N]: complex, m[N]: bool\nE = real(sum_{i | m[i]} 2j*conj(z[i])*z[i])",
    "input R[N]\nE = sum_i R[i]^4\nF[i] = -diff(E, R[i])",
    "input x[N], d\ndef huber(r, e) = r^2/2 if abs(r) <= e else e*abs(r)\ndef diff(huber(r, e), r) = clamp(r, -e, e)\n"
    "L = sum_n huber(x[n], d)",
    "input a, b, c\ny = (-a)^2 - a^2 + a^b^c + (a^b)^c - (a - b) + a/(b*c) + a*(b/c) + a^(-2)",
    "input x[N]\ny[i] = x[i]*(2*(i//2)+(i+1)%3)",
]

KERNELS = [
    ("Y[o,y] = sum_{c,p} X[c,2*y+p]*W[o,c,p]", {"X_0": 1, "X_1": 6, "W_0": 2, "W_2": 3}),
    ("Y[i,j] = X[2*i+3*j]*W[i,j]^2", {"X_0": 13, "W_0": 4, "W_1": 3}),
    ("Y[i] = X[i,i]*sum_j X[j,j]", {}),
    ("Y[i] = X[i//2]^2", {}),
    ("input U[N]\nY[i < N] = U[(i+1)%N]*U[(i-1)%N]", {"N": 5}),
    ("input U[N]\nY[i < N] = sum_{-2 <= d <= 2} sin(U[clamp(i+d, 0, N-1)])", {"N": 4}),
    ("input A[N], B[M]\nY[i < N+M] = A[i]^2 if i < N else sin(B[i-N])", {}),
    ("input A[M,N], B[P,Q]\nK[i,j] = A[i//P,j//Q]*B[i%P,j%Q]", {"M": 2, "N": 1, "P": 2, "Q": 3}),
    ("Y[y] = max_{p < 3} X[2*y+p]^2", {"X_0": 7}),
    ("Y[b,d] = sum_l w[b,l]*T[id[b,l],d]^2", {}),
    ("input x[N]\nS[t < N] = prod_{s <= t} x[s]", {}),
    ("input x[N]\nc[t] = sin(x[t]*pad(c[t-1], 1))\ns = sum_t c[t]", {}),
    ("input x[N], a[K]\ny[t] = x[t] + sum_{k | k < t} a[k]*sin(y[t-1-k])", {"N": 5, "K": 2}),
    ("input x[N], up[N]: int\nh[i < N] = x[i] + sum_{j > i | up[j] == i} sin(h[j])", {}),
    ("input table[N], x[P]\ny[p] = x[p]*table[floor(x[p])]^2", {}),
    (
        "input X[N,N]\nA[i,j] = X[i,j] + 9*(i == j)\nL[i < N, j < N] = 0 if j > i\n"
        "  else sqrt(A[j,j] - sum_{k < j} L[j,k]^2) if i == j else (A[i,j] - sum_{k < j} L[i,k]*L[j,k]) / L[j,j]",
        {},
    ),
    *((text, {}) for text in AS_WRITTEN if "complex" not in text and "argmax" not in text),
]


def equations(program):
    return emit_tdsl(program).splitlines()[1:]


def scalars(names, body, kind=Kind.REAL):
    """A program `y = body` of scalar inputs, which need not be good names."""
    y = Tensor("y", (), kind, (elementwise((), (), body),))
    return Program("f", (), tuple(names), ("y",), {**{name: Tensor(name, ()) for name in names}, "y": y})


def of_vector(*statements, **fields):
    """A program from `x[N]` to `y[N]`."""
    tensors = {"x": Tensor("x", (N,)), "y": Tensor("y", (N,), statements=statements, **fields)}
    return Program("f", (SizeParameter("N"),), ("x",), ("y",), tensors)


@pytest.mark.parametrize("text", AS_WRITTEN)
def test_a_kernel_prints_as_it_was_written(text):
    assert emit_tdsl(parse(text)) == text + "\n"


def test_the_adjoint_of_a_product():
    assert emit_tdsl(vjp(parse("input X[M,K], Y[K,N]\nF[i,j] = sum_k X[i,k]*Y[k,j]"))) == (
        "input X[M,K], Y[K,N], dF[M,N]\ndX[i,k] = sum_j dF[i,j]*Y[k,j]\ndY[k,j] = sum_i dF[i,j]*X[i,k]\noutput dX, dY\n"
    )


def test_the_adjoint_of_a_convolution():
    assert equations(vjp(parse("input X[N], W[K]\nY[i] = sum_k X[i+k]*W[k]"))) == [
        "dX[j < N] = sum_{max(0, j+K-N) <= k < min(K, j+1)} dY[j-k]*W[k]",
        "dW[k < K] = sum_i dY[i]*X[i+k]",
        "output dX, dW",
    ]


@pytest.mark.parametrize(
    ("text", "adjoint"),
    [
        ("input X[N]\nD[i] = X[i+1] - X[i]", "dX[i < N] = pad(dD[i-1]) - pad(dD[i])"),
        ("input A[N,N]\ny[i] = A[i,i]", "dA[i, j < N] = dy[i] if i == j else 0"),
        ("input X[N]\nY[i] = X[2*i]", "dX[i < N] = dY[i//2] if i%2 == 0 else 0"),
        ("input X[N]\nY[i < N] = X[(i+1)%N]", "dX[i < N] = dY[(i-1)%N]"),
        ("input X[N]\nY[i < N] = sum_{j <= i} X[j]", "dX[j < N] = sum_{i >= j} dY[i]"),
        ("input T[V,D], id[N]: int\nY[n,d] = T[id[n],d]", "dT[i < V, d] = sum_{n | id[n] == i} dY[n,d]"),
    ],
)
def test_deltas_are_solved(text, adjoint):
    assert [line for line in equations(vjp(parse(text))) if not line.startswith("require")] == [adjoint]


def test_the_published_example_gets_its_published_bounds():
    """From Urban and van der Smagt, "Automatic Differentiation for Tensor Algebras"."""
    kernel = "input a[3,5], b[4,5], c[3,3], d[8]\nf[i,j] = exp(-sum_k ((a[i,k] + b[j,k])^2*c[i,i] + d[i+k]^3))"
    text = " ".join(assert_reprints(vjp(parse(kernel))).split())
    assert "max(0, l-2) <= k < min(5, l+1)" in text.partition("dd[l")[2]
    assert text.partition("dc[")[2].partition(" dd[")[0].endswith("if i == l else 0")


@pytest.mark.parametrize(("text", "sizes"), KERNELS)
def test_derivatives_compile_back(text, sizes):
    program = parse(text)
    batched = vmap(program, [0] + [None] * (len(program.inputs) - 1), [0] * len(program.outputs))
    for each in (program, vjp(program), jvp(program), jacobian(program), batched):
        assert_reprints(each, sizes)


@pytest.mark.parametrize(("text", "sizes"), KERNELS[:14])
def test_hessians_compile_back(text, sizes):
    assert_reprints(hessian(parse(text)), sizes)


@pytest.mark.parametrize("seed", [*range(30), 318])
def test_random_programs_compile_back(seed):
    args = random_arguments(seed)
    assert_reprints(random_program(seed), dict(zip("NMK", args[4].shape, strict=True)), args)


def test_a_label_that_matches_no_class_stays_harmless_in_the_adjoint():
    program = vjp(parse("input w[N], label[N]: int\nH[c < 2] = sum_{n | label[n] == c} w[n]^2"))
    assert_reprints(program, args=[np.ones(3), np.array([-1, 1, 2]), np.array([5.0, 7])])


def test_a_bad_subscript_still_fails():
    again = parse(emit_tdsl(vjp(parse("y[n] = T[id[n]]*w[n]"))))
    with pytest.raises(IndexError):
        evaluate(again, [np.ones(2), np.array([2]), np.ones(1), np.ones(1)])


def test_a_requirement_that_no_read_implies_is_stated():
    text = emit_tdsl(vjp(parse("input x[N]\ny = x[2]")))
    with pytest.raises(ShapeError):
        solve(parse(text), [(2,), ()], {})
    assert "require" not in emit_tdsl(parse("input x[N]\ny = x[2]"))


def test_a_read_outside_its_tensor_is_padded():
    assert "pad(x[i+1])" in assert_reprints(of_vector(elementwise([i], [N], Read("x", [i + 1]) * Read("x", [i]))))


@pytest.mark.parametrize("reduction", [Reduction.MAX, Reduction.MIN, Reduction.PROD])
def test_an_element_without_contributions_holds_the_identity(reduction):
    part = Statement((2 * k,), (k,), conjuncts(in_range(k, N)), Read("x", [k]))
    for statements in ((), (part,), (part, replace(part, subscripts=(k + 1,)))):
        assert_reprints(of_vector(*statements, reduction=reduction), {"N": 5})


@pytest.mark.parametrize(
    "value", [0.1, 1 / 3, 1e22, 5e-324, 1.7976931348623157e308, -0.0, 2.0, 2.0**60, math.pi, math.inf, -math.inf]
)
def test_floats_keep_their_bits(value):
    program = of_vector(elementwise([i], [N], select(less(i, 1), value, Read("x", [i]))))
    (statement,) = parse(emit_tdsl(program)).tensors["y"].statements
    assert Const(value) in statement.body.args


@pytest.mark.parametrize("kind", [Kind.REAL, Kind.COMPLEX])
@pytest.mark.parametrize("body", [Const(2.0), 2.0 * i, select(less(i, 1), 1.0, 2.0), Const(0.0)])
def test_whole_numbers_keep_their_kind(kind, body):
    assert_reprints(of_vector(elementwise([i], [N], body), kind=kind))


def test_names_that_the_language_would_misread():
    names = ["input", "input_", "params['w']", "params.w", "0", "pi", "inf", "sum_i", "exp", "a\nb = 1"]
    weights = [math.pi, 2 * math.pi, *range(2, 10)]
    body = sum(weight * call("exp", Read(name)) for weight, name in zip(weights, names, strict=True))
    text = assert_reprints(scalars(names, call("min", body, math.inf)))
    assert text.startswith("input input_2, input_, params_w, params_w2, _0, pi, inf, sum_i, exp, a_b_1\n")


def test_an_index_hides_no_scalar_or_size():
    n = Index("N")
    total = Statement((i,), (i, n), conjuncts(in_range(i, N), in_range(n, N)), Read("x", [n]) * Read("i") * N * i)
    program = of_vector(total).with_tensors([Tensor("i", ()), Tensor("sum_j", ()), Tensor("sum_k", ())])
    assert_reprints(replace(program, inputs=("x", "i", "sum_j", "sum_k")))


def test_the_eighth_derivative_stays_short():
    program = parse("y = exp(sin(x))")
    for _ in range(8):
        program = grad(program)
    text = emit_tdsl(program)
    assert len(text) < 20_000
    assert max(map(len, text.splitlines())) <= WIDTH
    assert evaluate(parse(text), [0.0])[0] == pytest.approx(217)


def test_text_is_linear_in_a_graph_with_exponentially_many_paths():
    value = Read("x")
    for _ in range(400):
        value = call("sin", value) + 0.5 * call("cos", value)
    assert len(emit_tdsl(scalars(["x"], value))) < 400 * 100


@pytest.mark.parametrize(
    "use",
    [
        "y[i < N] = 0 if i == 0 else f5(x[i-1])",
        "y[i] = f5(sqrt(x[i] - 0.7)) if x[i] > 0.7 else 0",
        "y[i] = x[i] + sum_{-2 <= d < 0 | i + d >= 0} f5(y[i+d])",
        "y[i < N-1] = sum_{start[i] <= p <= start[i+1]} f5(x[p])",
        "def g(a) = f5(a)\ndef diff(g(a), a) = f4(a)*g(a)\ny[i] = g(x[i])",
    ],
)
def test_shared_values_keep_their_guards(use):
    doubling = "".join(f"def f{n + 1}(a) = sin(f{n}(a)) + cos(f{n}(a))*f{n}(a)\n" for n in range(5))
    program = parse(f"input x[N], start[N]: int\ndef f0(a) = a\n{doubling}{use}")
    text = assert_reprints(program, {"N": 5})
    assert len(text) < 1000
    args = [np.linspace(0.2, 1.2, 5), np.arange(5), np.ones(4 if "N-1" in use else 5)]
    np.testing.assert_allclose(evaluate(vjp(parse(text)), args), evaluate(vjp(program), args), equal_nan=False)
    assert_reprints(vjp(program), {"N": 5})


def test_a_long_sum_is_wrapped():
    text = emit_tdsl(parse("y = " + " + ".join(f"sin({n}*x)" for n in range(1500))))
    assert max(map(len, text.splitlines())) <= WIDTH
    assert evaluate(parse(text), [0.3])[0] == pytest.approx(np.sin(0.3 * np.arange(1500)).sum())
