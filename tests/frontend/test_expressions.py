"""What expressions and statements mean."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.formulas import run

from tensorad.frontend.text import parse
from tensorad.ir.expr import Call, Kind, postorder

X = np.array([1.0, 2.0, 4.0])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-2^2", -4), ("2^3^2", 512), ("2**-1", 0.5), ("2*-3", -6), ("1 - 2 - 3", -4), ("8/4/2", 1), ("7/2", 3.5),
        ("-7//2", -4), ("-7 % 3", 2), ("7 % -3", -2), ("7.5 // 2", 3), ("1_000 + .5e1 + 2.", 1007),
        ("(1+2j)*1j", -2 + 1j),
        ("1 if 0 < 1 < 2 else 2", 1), ("1 if 0 < 2 < 1 else 2 if false else 3", 3), ("not 1 > 2 and 1 != 1 or true", 1),
        ("3*(1 < 2) + (2 < 1)", 3), ("clamp(5, 0, 2) + max(1, 3, 2)", 5), ("cos(pi)", -1), ("-inf", -math.inf),
        ("4000000000*4000000000*2", 3.2e19), ("prod_{k < 25} (k + 1)", float(math.factorial(25))),
    ],
)  # fmt: skip
def test_constants(text, expected):
    assert_allclose(run(f"y = {text}"), expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sum_k x[k]*2 + 1", 15), ("sum_k (x[k] - 1)^2", 10), ("-sum_k x[k]^2 / 3", -7), ("14 / sum_k x[k]", 2),
        ("2^sum_k x[k]", 128), ("prod_k 2*x[k]", 64), ("max_k -x[k]", -1), ("mean_{k | x[k] > 1} x[k]", 3),
        ("sum_{k < 2} x[k]", 3), ("sum_{k <= 1} x[k]", 3), ("sum_{k > 0} x[k]", 6), ("sum_{1 <= k} x[k]", 6),
        ("sum_{N > k >= 1} x[k]", 6), ("sum_{i, j < i} x[i]*x[j]", 14), ("sum_i sum_{i < j} x[i]*x[j]", 14),
        ("sum_{-1 <= d <= 1} d^2*x[d+1]", 5), ("sum_i x[i]*sum_i x[i]", 49),
        ("argmax_k x[k]", 2), ("argmin_{k > 0} x[k]", 1), ("x[argmax_k -x[k]]", 1), ("sum_k (x[k] > 1)", 2),
        ("logsumexp_k log(x[k])", math.log(7)), ("sum_{k < N} x[2^k - 1 - k]", 4), ("sum_{k < 0} 1", 0),
        ("prod_{k < 0} x[k]", 1), ("max_{k < 0} x[k]", -math.inf), ("mean_{k | false} x[k]", math.nan),
    ],
)  # fmt: skip
def test_reductions(text, expected):
    assert_allclose(run(f"input x[N]\ny = {text}", X), expected)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("x[i-1] if i > 0 else 9", [9, 1, 2]), ("(i > 0)*x[i-1]", [0, 1, 2]), ("-x[i-1]*2*(i > 0)/x[i-1]", [0, -2, -2]),
        ("1 if i > 0 and x[i-1] > 1 else 0", [0, 0, 1]), ("1 if i == 0 or x[i-1] > 1 else 0", [1, 0, 1]),
        ("1 if x[i-1] > 1 and i > 0 else 0", [0, 0, 1]), ("pad(x[i+1])", [2, 4, 0]), ("pad(x[i-2], x[i])", [1, 2, 1]),
        ("(x[i] < 2)*log(2 - x[i])", [0, 0, 0]), ("x[(i-1) % N]", [4, 1, 2]), ("x[clamp(2*i-1, 0, N-1)]", [1, 2, 4]),
        ("sum_{j | j != i} x[j]", [6, 5, 3]), ("1 + sum_{k < i} x[i-1-k]", [1, 2, 4]),
        ("5 if x[i] - 2 else 6", [5, 6, 5]),
    ],
)  # fmt: skip
def test_guards(body, expected):
    assert_array_equal(run(f"input x[N]\ny[i < N] = {body}", X), expected)


def test_statements_come_in_any_order_and_go_on_over_lines():
    source = """
        output b, a   # in this order
        b = a +
            sum_i (x[i]
        * 2)

        a = 1
          # a comment ends nothing
            + K
        size K = 3
        input x[N]
    """
    assert run(source, X) == (18, 4)
    assert run(source, X, K=0) == (15, 1)


def test_inputs_are_taken_in_order_of_appearance():
    program = parse(
        "Y[n] = (a[n] if c > 0 else T[id[n]]) + I[floor(y[n])] + sum_{k < stop[n]} a[k]", "dir/look up.tdsl"
    )
    assert program.name == "look up"
    assert program.inputs == ("a", "c", "T", "id", "I", "y", "stop")
    assert {name for name in program.inputs if program.tensors[name].kind is Kind.INT} == {"id", "stop"}


def test_an_input_is_an_integer_if_it_reaches_a_subscript():
    assert parse("next[n] = id[n] + 1\ny[n] = T[next[n]]").tensors["id"].kind is Kind.INT


def test_sizes_are_named_after_the_first_axis_that_has_them():
    program = parse("F[i,j] = sum_k X[i,k]*Y[k,j]")
    assert [size.name for size in program.sizes] == ["X_0", "X_1", "Y_1"]
    assert not program.requirements
    assert_array_equal(run("y[i < x_0] = x[x_0-1-i]", X), X[::-1])
    assert_array_equal(run("y[i] = x[i] - x_0", X, 1.0), X - 1)


def test_sizes_are_solved_derived_and_required():
    assert_array_equal(run("input c[N+M-1], x[M]\ny[i < N] = sum_k c[i+k]*x[k]", X, [1, 10]), [21, 42])
    heads = "size D = E // H\nsize H\ninput x[E]\ny[h < H, d < D] = x[h*D+d]"
    assert_array_equal(run(heads, np.arange(7.0), H=2), [[0, 1, 2], [3, 4, 5]])
    with pytest.raises(ValueError, match="divides by zero"):
        run(heads, X, H=0)
    with pytest.raises(ValueError, match="N must be even"):
        run('input x[N]\nrequire N % 2 == 0, "N must be even"\ny = sum_i x[i]', X)


def test_the_files_names_win_over_built_in_ones():
    source = """
        input lambda, pi, max_val, K[N,K], b[N]: int, require
        def exp(x) = 2*x
        sum_sq = max_val - lambda
        mean_x[x] = mean_k K[x,k]
        y[b] = sum_sq - exp(pi) + mean_x[b[b]] + K + require
    """
    assert_array_equal(run(source, 1, 2, 10, [[1, 3], [5, 7]], [1, 0], 100), [113, 109])


def test_outputs_may_be_inputs_or_repeated():
    first, second, third = run("input x[N]\ny = sum_i x[i]\noutput x, y, y", X)
    assert_array_equal(first, X)
    assert second == third == 7


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("x[i] > 0", Kind.BOOL), ("n[i] // 2", Kind.INT), ("n[i] / 2", Kind.REAL), ("sum_j (x[j] < x[i])", Kind.INT),
        ("int(floor(x[i]))", Kind.INT), ("float(i)", Kind.REAL), ("x[i]*1j", Kind.COMPLEX), ("abs(x[i]*1j)", Kind.REAL),
        ("x[i] > 0 or (i > 0 and y[i-1])", Kind.BOOL), ("1 if i < 2 else y[i-1] + y[i-2]", Kind.INT),
        ("1 if i == 0 else y[i-1]/2", Kind.REAL), ("x[i] + 1j*pad(y[i-1])", Kind.COMPLEX),
    ],
)  # fmt: skip
def test_kinds(body, kind):
    program = parse(f"input x[N], n[N]: int\ny[i < N] = {body}")
    assert program.tensors["y"].kind is kind
    assert all(read.kind is program.tensors[read.tensor].kind for _, s in program.statements() for read in s.reads)


def test_plain_functions_are_inlined_without_capturing_indices():
    source = """
        input x[N], scale
        def series(t) = scale * sum_{k < 3} t^k
        def back(i) = N - 1 - i
        y[k < N] = series(x[back(k)]) + sum_k series(x[k])*0
    """
    assert_array_equal(run(source, X, 2.0), [42, 14, 6])


def test_a_function_with_a_derivative_stays_a_call():
    source = """
        input x[N], rate, z: complex
        def grow(t) = exp(rate*t) + N + imag(t)
        def diff(grow(u), u) = rate*(grow(u) - N)
        y = grow(x[0]) + grow(z)
    """
    assert_allclose(run(source, X, 0.5, 2j), np.exp(0.5) + np.exp(1j) + 8)
    body = parse(source).tensors["y"].statements[0].body
    for call in (node for node in postorder(body) if isinstance(node, Call)):
        assert len(call.args) == 3
        assert list(call.function.partials) == [0]
        assert call.function in [n.function for n in postorder(call.function.partials[0]) if isinstance(n, Call)]


def test_diff_reads_a_derivative_tensor_and_settles_ranges():
    program = parse("input x[N], w\nu[n] = w*x[n]\nv[n] = diff(u[n], x[n]) + diff(u[n], w)")
    derivatives = {t.derivative: t.shape for t in program.defined if t.derivative}
    (size,) = program.tensors["v"].shape
    assert derivatives == {("u", "x"): (size, size), ("u", "w"): (size,)}
