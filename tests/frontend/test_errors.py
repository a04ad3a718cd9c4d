"""Each mistake gets its place, its cause and a way out. In these sources, `‸` marks where the caret must be."""

import pytest
from support.formulas import refusal

from tensorad.errors import CompileError
from tensorad.frontend.text import parse

MISTAKES = [
    ("y[i,j] = A[i]‸[j]", "A[i,j]"),
    ("y = sum_ij A[‸i,j]", "sum_{i,j}"),
    ("y_i = ‸sum_j A_ij*x_j", "A[i,j] for A_ij"),
    ("y = sum_i‸,j A[i,j]", "sum_{i,j}"),
    ("y = sum_i_j A[‸i,j]", "sum_{i,j}"),
    ("y = sum ‸x[i]", "sum_k x[k]"),
    ("y = Sum_i ‸x[i]", "write sum_k x[k]"),
    ("y = ∑i ‸x[i]", "Σ_k x[k]"),
    ("y = sum[i] ‸x[i]", "sum_k x[k]"),
    ("y[i] = sum(A[i,j], axis‸=1)", "sum_k x[k]"),
    ("y = sum_i‸=0 x[i]", "0 <= k < N"),
    ("y = sum_i<3 ‸x[i]", "0 <= k < N"),
    ("y = sum_i^N ‸x[i]", "0 <= k < N"),
    ("y = sum_{i}‸^{N} x[i]", "0 <= k < N"),
    ("y = sum_{i=1.‸.N} x[i]", "0 <= k < N"),
    ("y = sum_{i‸∈S} x[i]", "0 <= k < N"),
    ("y = sum_k [x[‸k] + 1]", "sum_k (...)"),
    ("y = sum_{i,j} 2‸x[i,j]", "2*x"),
    ("y = max(a, 2‸b)", "2*b"),
    ("y = 2‸(x + 1)", "2*(...)"),
    ("y = x²‸z", "needs `*`"),
    ("y = sin^2‸(x)", "sin(x)^2"),
    ("C_‸{ij} = A_{ij}", "C[i,j]"),
    ("y[i] = a[i]‸.*b[i]", "take no dot"),
    ("y = x‸.", "no punctuation"),
    ("y = x‸,", "no punctuation"),
    ("y ‸<- x", "define with `=`"),
    ("y = x if x ‸~= 0 else 1", "`!=`"),
    ("y = x if x <‸> 0 else 1", "`!=`"),
    ("y = x if x > 0 ‸elif x < 0", "else b if"),
    ("y = x if x > 0‸, 0 otherwise", "a if condition else b"),
    ("y = x ‸mod 2", "a % b"),
    ("y = ‸‖x‖", "sqrt(sum_i"),
    ("require N > 1, ‸'long'", "double quotes"),
    ("y[i,j] = A[‸ij]", "[i,j]"),
    ("y = ‸sum(x)", "sum_i x[i]"),
    ("y = sum(x[i] ‸for i in r)", "sum_i x[i]"),
    ("y = sum_{k‸=0}^{N} x[k]", "0 <= k < N"),
    ("y = sum_{i < ‸j} A[i,j]", "sum_{j, k < j}"),
    ("y[i] = sum_{‸j != i} A[i,j]", "| j != i"),
    ("y[i] ‸+= x[i]", "defined once"),
    ("y = 2‸x", "2*x"),
    ("y[j] = x[‸2j]", "2*j"),
    ("y[i] = x[‸i/2]", "`//`"),
    ("input x[N], p[N]\ny[i] = x[‸p[i]]", "input p[...]: int"),
    ("y = x[1‸:3]", "no slices"),
    ("y‸(i) = x(i)", "y[i]"),
    ("y[i] = ‸x(i)", "x[i]"),
    ("y = exp ‸x", "exp(x)"),
    ("y = np‸.exp(x)", "exp(x)"),
    ("y = ‸ln(x)", "log(x)"),
    ("y = ‸tahn(x)", "did you mean tanh?"),
    ("y = ‸|x|", "abs(x)"),
    ("y = A ‸@ B", "sum_k"),
    ("y = sin²‸(x)", "sin(x)^2"),
    ("y = ‸xᵢ", "x[i]"),
    ("y = 0‸,5*x", "0.5"),
    ("y = x if ‸c", "no `else`"),
    ("y = x ‸+", "ends too soon"),
    ("y = x\n‸+ z", "indent this line"),
    ("y = x\n  ‸z = y", "indented further"),
    ("y = ‸(x + 1\nz = y", "never closed"),
    ("y = x[0‸)", "expected `]`"),
    ("y = x‸)", "closes nothing"),
    ("‸// a comment\ny = x", "`#`"),
    ("size ‸= 3", "keyword"),
    ("inputs ‸x[N]\ny = x[0]", "did you mean input?"),
    ("input x[N]: ‸float32\ny = x[0]", "chosen by the call"),
    ("input weight[N]\ns = sum_i ‸wieght[i]", "did you mean weight?"),
    ("input x\nloss = x\noutput ‸Loss", "did you mean loss?"),
    ("input x[N]\ny = ‸x", "takes 1 subscript"),
    ("input x\n‸x = 1", "already an input"),
    ("y = 1\n‸y = 2", "already defined, on line 1"),
    ("input x[‸N], N\ny = N", "both a size and a scalar"),
    ("size A = ‸B\nsize B = A\ny = A", "derived from itself"),
    ("y[i] = A[i,‸k]*x[k]", "write sum_k"),
    ("y[i < ‸N] = x[i]", "size N"),
    ("y[‸0] = 1", "a if i == 0 else b"),
    ("y[i,‸i] = x[i]", "(i == j)"),
    ("y[i, ‸j < i] = A[i,j]", "cannot depend on an index"),
    ("input n: int\ny[i < ‸n] = i", "cannot depend on data"),
    ("y[‸i] = pad(x[i-1])", "y[i < N]"),
    ("y[‸t] = 1 + pad(y[t-1])", "recurrence settles no range"),
    ("y[i] = e[i] / sum_j e[j] * ‸v[i]", "(sum_j e[j]) * v[i], or sum_j (e[j] * v[i])"),
    ("y = c / sum_i sum_j e[i,j] * ‸c", "not clear"),
    ("y = prod_k x[k] * ‸c", "not clear"),
    ("y = ‸argmax_{i,j} A[i,j]", "takes one index"),
    ("y = ‸max(x)", "max_i x[i]"),
    ("y = ‸pad(2*x[0])", "elements of tensors"),
    ("input z: complex\ny = ‸relu(z)", "complex"),
    ("input z[N]: complex\ny = ‸max_i z[i]", "complex"),
    ("input n: int\ny = 2.0*n\nz = diff(y, ‸n)", "cannot differentiate by n"),
    ("input x\ny = diff(‸z, x)\nz = y*x", "z reads y"),
    ("def f(x) = ‸g(x)\ndef g(x) = f(x)\ny = 1", "f calls itself, through g"),
    ("input a\ndef f(x) = ‸b\ny = a", "b is not defined"),
    ("def f(x) = x\ny = ‸f(a, b)", "takes 1 argument"),
    ("def f(x) = x\ndef diff(f(x), ‸t) = 1\ny = f(a)", "not a parameter"),
    ("def f(x) = ‸w[0]*x\ndef diff(f(x), x) = 1\ny = f(a)", "pass the value as an argument"),
    ("input x[N]\ny = ‸x[-1]", "do not wrap around"),
    ("input x[3], w[4]\ny[i] = x[i]*‸w[i]", "must have the same extent"),
    ("d[i] = x[i+1] - x[i]\ns = sum_i d[i]*‸x[i]", "must have the same extent"),
    ("a = ‸b + 1\nb = 2*a", "a reads b, b reads a"),
    ("y[i] = x[i] + pad(‸y[i+1]) + pad(y[i-1])", "y[i] reads y[i+1], y[i] reads y[i-1]"),
    ("input x[N], p[N]: int\nh[i] = x[i] + ‸h[p[i]]", "comes earlier"),
]


@pytest.mark.parametrize(("marked", "advice"), MISTAKES)
def test_mistakes(marked, advice):
    before = marked[: marked.index("‸")].split("\n")
    error = refusal(marked.replace("‸", ""))
    assert (error.line, error.column) == (len(before), len(before[-1]) + 1)
    assert advice in f"{error.message} {error.hint}"


def test_an_error_shows_the_line_as_it_was_typed():
    with pytest.raises(CompileError) as caught:
        parse("\ufeffinput X[N]\r\nY[i] =\t重*X[i−1]\r\ninput 重", "blur.tdsl")
    assert str(caught.value).splitlines()[:3] == [
        "blur.tdsl:2:10: X[i-1] is out of bounds at i = 0",
        "    Y[i] =  重*X[i−1]",
        "               ^^^^^^",
    ]


def test_a_long_line_is_cut_around_the_caret():
    _, line, carets, _ = str(refusal("y = " + "a + " * 500 + "2x" + " + a" * 500)).splitlines()
    assert len(line) < 200
    assert line[carets.index("^")] == "x"


@pytest.mark.parametrize("source", ["", "# nothing\n", "input x"])
def test_a_file_must_define_something(source):
    assert "defines nothing" in refusal(source).message
