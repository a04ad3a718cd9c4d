"""Range inference, bounds proofs and run-time checks."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.formulas import refusal, run

from tensorad.errors import ShapeError
from tensorad.frontend.text import explain, parse
from tensorad.ir.program import Reduction


def ramp(length):
    return np.arange(1.0, length + 1)


def checks(program):
    return [tensor for tensor in program.defined if tensor.reduction is Reduction.FAULT]


@pytest.mark.parametrize(
    "subscript",
    ["i+1", "2*i", "3*i+2", "i//2", "(i+1)//3", "2*(i//3)+1", "i+i//2", "N-1-i", "N-1-i//2", "N-1-2*i", "s*i+1", "i//s",
     "(s+1)*i", "s*(i//2)"],
)  # fmt: skip
def test_an_extent_is_the_largest_that_stays_in_bounds(subscript):
    source = f"input x[N]\nsize s\ny[i] = x[{subscript}]"
    program = parse(source)
    assert not checks(program)
    for length, stride in itertools.product(range(8), (1, 3)):
        positions = (eval(subscript, {"i": i, "N": length, "s": stride}) for i in itertools.count())
        expected = [p + 1 for p in itertools.takewhile(range(length).__contains__, positions)]
        assert_array_equal(run(source, ramp(length), s=stride), expected)


@pytest.mark.parametrize(
    ("source", "lengths", "expected"),
    [
        ("y[i] = sum_k x[i+k]*w[k]", (7, 3), 5),
        ("y[i] = sum_k x[i+k]*w[k]", (2, 5), 0),
        ("y[i] = sum_k x[2*i+3*k]*w[k+1]", (11, 3), 4),  # k first, then i
        ("y[i] = x[i+1] - x[i]", (5,), 4),
        ("y[i] = (x[i+1] - x[i])*w[i]", (9, 3), 3),  # the axis of x does not count
        ("y[i] = x[i+1]*w[i+2]", (5, 5), 3),
        ("y[i] = pad(x[i+3]) + x[i]", (5,), 5),
        ("y[i] = x[i] - x[i-1] if i > 0 else 0", (5,), 5),
        ("y[i] = w[i] + (x[i] if i < 2 else 0)", (6, 2), 6),
        ("y[i] = w[i] + sum_{k | k + i < 2} x[i]*x[k]", (6, 2), 6),
        ("y[i] = sum_{k < 5} (x[i+k] if k < 2 else 0)", (6,), 5),
        ("y[i] = sum_{k <= i} x[k]", (4,), 4),
        ("d[i] = x[i+1] - x[i]\ny[i] = d[i+1] - d[i]", (1,), 0),
    ],
)
def test_rules(source, lengths, expected):
    assert run(source, *map(ramp, lengths)).shape == (expected,)


@pytest.mark.parametrize(
    "source",
    ["s = sum_i x[i]*w[i]", "y[i] = pad(x[i]) + w[i]", "y[i] = pad(x[i-1]) + x[i] + w[i]", "y[i] = (x[i] > 0)*w[i]",
     "input x[N], w[M]\ny[i] = x[(i+1)%N] + x[i] + w[i]", "y[i] = x[i]*w[i] if i > 0 else 0"],
)  # fmt: skip
@pytest.mark.parametrize("lengths", [(3, 4), (4, 3), (3, 1)])
def test_axes_are_never_truncated_or_broadcast(source, lengths):
    with pytest.raises(ShapeError):
        run(source, *map(ramp, lengths))


@pytest.mark.parametrize(
    ("source", "good", "bad"),
    [
        ("y[i] = sum_k x[i-k]*w[k]", [(4, 1), (0, 3)], [(4, 2)]),
        ("y[i < 6] = x[i+1]", [(7,)], [(6,)]),
        ("y = x[0] + x[2] + x[1]", [(3,)], [(2,), (0,)]),
        ("y[i] = w[i]*x[2*i]", [(3, 5), (0, 0)], [(3, 4)]),
        ("y[i] = w[i] if x[i] > 0 else 0", [(3, 3)], [(2, 3)]),
        ("input x[N], a[M], b[P]\ny[i, j] = a[i]*b[j]*x[P*i+j]", [(6, 2, 3), (0, 0, 3)], [(5, 2, 3)]),
        ("input x[N], b[P]\ny[i] = x[i]*b[i%P]", [(5, 2), (0, 0)], [(5, 0)]),
    ],
)
def test_what_holds_for_some_sizes_is_required_of_the_call(source, good, bad):
    program = parse(source)
    assert len(program.requirements) == 1
    assert not checks(program)
    for lengths in good:
        run(source, *map(ramp, lengths))
    for lengths in bad:
        with pytest.raises(ShapeError, match="it needs"):
            run(source, *map(ramp, lengths))


@pytest.mark.parametrize(
    "source",
    [
        "input A[M,N], B[P,Q]\nK[i,j] = A[i//P,j//Q]*B[i%P,j%Q]",
        "input U[N]\nY[i] = U[(i+1)%N] + U[(i-1)%N] + U[i] + U[min(i+1, N-1)]",
        "input A[N], B[M]\nY[i < N+M] = A[i] if i < N else B[i-N]",
        "input c[N+M-1], x[M]\ny[i < N] = sum_k c[i+k]*x[k]",
        "input X[H,W]\ny[p < H*W] = X[p//W,p%W]",
        "input x[N]\ny[i < N//2] = max_{k < 2} x[2*i+k]",
    ],
)
def test_proofs_leave_nothing_to_check(source):
    program = parse(source)
    assert not program.requirements
    assert not checks(program)


def test_an_extent_has_a_plain_form():
    program = parse("input x[N]\ny[i] = x[2*i] + x[2*i+1]\nz[i] = y[3*i+2]")
    assert program.tensors["y"].shape == (program.tensors["x"].shape[0] // 2,)
    assert program.tensors["z"].shape == (program.tensors["x"].shape[0] // 6,)


def test_pixel_shuffle_with_a_symbolic_factor():
    images = np.arange(9.0 * 2 * 3).reshape(9, 2, 3)
    expected = images[:8].reshape(2, 2, 2, 2, 3).transpose(0, 3, 1, 4, 2).reshape(2, 4, 6)
    assert_array_equal(run("size r\nY[c,y,x] = X[c*r*r + (y%r)*r + x%r, y//r, x//r]", images, r=2), expected)


def test_a_read_that_always_fails_has_a_witness():
    assert refusal("y[i] = x[i] - x[i-1]").message == "x[i-1] is out of bounds at i = 0"
    assert refusal("y[i] = sum_{-1 <= d <= 1} x[i+d]").message == "x[i+d] is out of bounds at i = 0, d = -1"
    assert "at i = 2 (for example when N = 3)" in refusal("input x[N]\ny[i < N] = x[i+1]").message


@pytest.mark.parametrize(
    ("body", "is_guarded"),
    [
        ("L = sum_n x[label[n]]", False),
        ("L = sum_{n | label[n] >= 0} x[label[n]]", True),
        ("L = sum_n (label[n] >= 0)*x[label[n]]", True),
        ("L = sum_n tanh(sum_{k < 2} x[label[n]] if label[n] != -1 else 0)", True),
        ("L = sum_{n | label[n] >= 0 and x[label[n]] > 0} 1.0", True),
        ("L = sum_{n | x[label[n]] > 0 and label[n] >= 0} 1.0", False),
        ("L = sum_n pad(x[label[n]])", True),
        ("p[n] = x[label[n]]\nq[m] = 2*p[m]\nL = sum_{k | label[k] >= 0} q[k]", True),
        ("p[n] = x[label[n]]\nL = sum_{n | label[n] >= 0} p[n] + max_n p[n]", False),
        ("p[n] = x[label[n]]\nL = sum_{n | label[n] >= 0} p[n]\noutput L, p", False),
        ("unused[n] = x[label[n]]\nL = x[0]", True),
    ],
)
def test_data_is_checked_only_where_it_is_evaluated(body, is_guarded):
    source = f"input x[N], label[M]: int\n{body}"
    run(source, ramp(3), [0, 2, 1])
    if is_guarded:
        run(source, ramp(3), [0, -1, 1])
    else:
        with pytest.raises(IndexError, match=r"x\[label\[n\]\]"):
            run(source, ramp(3), [0, -1, 1])


def test_a_check_loops_only_over_what_it_needs():
    (check,) = checks(parse("Y[n,d] = T[id[n],d]"))
    assert [[index.name for index in statement.indices] for statement in check.statements] == [["n"]]


def test_bounds_from_data_are_checked_against_the_axis():
    source = "input A[Z,D], start[N+1]: int\ny[i < N] = sum_{start[i] <= p < start[i+1]} abs(sum_d A[p,d])"
    assert_array_equal(run(source, -np.ones((4, 2)), [0, 3, 3, 4]), [6, 0, 2])
    assert parse(source).tensors["y_sum"].rank == 1
    for start in ([0, 5], [-1, 2]):
        with pytest.raises(IndexError):
            run(source, np.ones((4, 2)), start)


def test_a_subscript_that_is_not_affine_is_checked_when_it_runs():
    source = "size N\nY[i < N, j < N] = X[i*(i+1)//2+j] if j <= i else 0"
    assert_array_equal(run(source, ramp(3), N=2), [[1, 0], [2, 3]])
    with pytest.raises(IndexError):
        run(source, ramp(5), N=3)


def test_each_range_comes_with_its_reason():
    _, ranges = explain("input X[N], W[K]\nY[i] = sum_k X[i+k]*W[k]\nZ[j < 2] = Y[j]")
    assert [(each.tensor, each.index, each.reason) for each in ranges] == [
        ("Y", "i", "the largest that keeps X[i+k] in bounds"),
        ("Y", "k", "the axis that it subscripts in W[k]"),
        ("Z", "j", "stated"),
    ]
