"""Arguments become arrays, a precision and sizes, or a clear error."""

from fractions import Fraction

import numpy as np
import pytest

from tensorad import pipeline
from tensorad.errors import ArgumentError, ShapeError
from tensorad.execution.executable import Executable, size_classes


def executable(text):
    return Executable(pipeline.parse(text))


def solved(text, *shapes, **sizes):
    return dict(executable(text).bind([np.zeros(shape) for shape in shapes], sizes).sizes)


@pytest.mark.parametrize(
    ("inputs", "shapes", "expected"),
    [
        ("c[N+M-1], x[M]", [7, 3], {"N": 5, "M": 3}),
        ("c[2*N+1], x[3]", [9, 3], {"N": 4}),
        ("c[N+M], x[N-M]", [8, 2], {"N": 5, "M": 3}),
        ("c[N*M], x[M]", [12, 3], {"N": 4, "M": 3}),
        ("c[N*(N+1)//2], x[1]", [5050, 1], {"N": 100}),
        ("c[N//2], x[(N+1)//2]", [3, 4], {"N": 7}),
        ("c[N//2], x[N]", [3, 7], {"N": 7}),
        ("c[max(0, N-M+1)], x[M]", [4, 3], {"N": 6, "M": 3}),
        ("c[N-1], x[0]", [0, 0], {"N": 1}),
    ],
)
def test_sizes_are_solved_across_inputs(inputs, shapes, expected):
    assert solved(f"input {inputs}\ns = sum_i c[i] + sum_i x[i]", *shapes) == expected


def test_keyword_default_and_derived_sizes():
    kernel = executable("input x[E]\nsize H\nsize K = 3\nsize D = E // H\ny[h < H, d < D, k < K] = x[h*D+d]")
    assert kernel.shapes(np.zeros(12), H=4) == ((4, 3, 3),)
    assert kernel.shapes(np.zeros(12), H=np.int32(2), K=0) == ((2, 6, 0),)


@pytest.mark.parametrize(
    ("text", "shapes", "sizes", "message"),
    [
        ("F[i,j] = sum_k X[i,k]*Y[k,j]", [(2, 3), (4, 5)], {}, r"axis 0 of Y has extent 4.*axis 1 of X has extent 3"),
        ("input x[N,3]\ns = sum_n x[n,0]", [(5, 2)], {}, r"axis 1 of x has extent 2, but must be 3"),
        ("input x[2*N]\ns = sum_i x[i]", [5], {}, r"axis 0 of x has extent 5 \(2\*N\), which no size N gives"),
        ("input c[N+M], x[M]\ns = sum_i c[i]", [2, 5], {}, r"no size N gives, where M = 5 \(axis 0 of x"),
        ("input x[N*N]\ns = sum_i x[i]", [5], {}, r"no size N gives"),
        ("input x[N]\nsize T\ny[t < T] = sum_i x[i]", [5], {}, r"pass it as T="),
        ("input x[N]\nsize T\ny[t < T] = sum_i x[i]", [5], {"T": -1}, r"size T = -1"),
        ("input x[N]\nsize T\ny[t < T] = sum_i x[i]", [5], {"T": 2**64}, r"between 0 and 2\^60"),
        ("input x[N]\ns = sum_i x[i]", [5], {"N": 4}, r"extent 5, but must be N = 4 \(given by keyword\)"),
        ("y[i < 6] = x[i+1]", [4], {}, r"axis 0 of x has extent 4"),
        ("input x[N]\ns = sum_i x[i]", [(2, 3)], {}, r"x must have 1 axis \(x\[N\]\), but has shape \(2, 3\)"),
        ("y = 2*a", [3], {}, r"a must be a scalar, but has shape \(3,\)"),
    ],
)
def test_shapes_that_do_not_fit(text, shapes, sizes, message):
    with pytest.raises(ShapeError, match=message):
        solved(text, *shapes, **sizes)


def test_an_ambiguous_size_is_asked_for():
    text = "input x[N//2]\ny[i < N] = sum_k x[k]"
    with pytest.raises(ShapeError, match="pass it as N="):
        solved(text, 3)
    assert solved(text, 3, N=7) == {"N": 7}


SINGLE, DOUBLE = np.ones(2, np.float32), np.ones(2)


@pytest.mark.parametrize(
    ("x", "y", "a", "dtype"),
    [
        (SINGLE, SINGLE, 0.5, "float32"),
        (SINGLE, SINGLE.astype(">f4"), np.float32(2), "float32"),
        (SINGLE, [1, 2], 2, "float32"),
        (SINGLE, SINGLE, 10**30, "float32"),
        (SINGLE, DOUBLE, 0.5, "float64"),
        (SINGLE, SINGLE, np.float64(2), "float64"),
        (SINGLE, [1.0, 2.0], 0.5, "float64"),
        (SINGLE, SINGLE.astype(np.float16), 0.5, "float64"),
        ([1, 2], [True, False], 0.5, "float64"),
        ([Fraction(1, 3), 10**30], DOUBLE, 10**30, "float64"),
    ],
)
def test_precision(x, y, a, dtype):
    assert executable("s = sum_i x[i]*y[i]*a").bind([x, y, a], {}).dtype == dtype


@pytest.mark.parametrize(
    ("arguments", "sizes", "error", "message"),
    [
        ([DOUBLE], {}, ArgumentError, r"kernel\(x, p\) takes 2 arguments, not 1"),
        ([DOUBLE + 1j, [0]], {}, ArgumentError, "x must hold real numbers, but has dtype complex128"),
        ([DOUBLE, [0.5]], {}, ArgumentError, "p must hold integers, but has dtype float64"),
        ([DOUBLE, np.array([2**63], np.uint64)], {}, ArgumentError, "does not fit"),
        ([None, [0]], {}, ArgumentError, "x must be a number or an array of numbers, but is None"),
        ([[1.0, None], [0]], {}, ArgumentError, "x must be a number"),
        ([["1", "2"], [0]], {}, ArgumentError, "x must be a number"),
        ([[[1.0], [1.0, 2.0]], [0]], {}, ShapeError, "x is not a rectangular array"),
        ([DOUBLE, [0]], {"Q": 1}, ArgumentError, "has no size Q"),
        ([DOUBLE, [0]], {"x_0": 2.0}, ArgumentError, "must be an integer"),
    ],
)
def test_bad_arguments(arguments, sizes, error, message):
    with pytest.raises(error, match=message):
        executable("s = sum_k x[p[k]]").bind(arguments, sizes)


def test_an_empty_list_suits_an_int_input():
    assert executable("y[k] = x[p[k]]").shapes(DOUBLE, []) == ((0,),)


def test_size_classes():
    sizes = {"a": 0, "b": 32, "c": 33, "d": 128, "e": 129, "stride": 500}
    assert size_classes(sizes, {"stride"}) == ({"a": 0, "b": 32, "stride": 500}, {"c": 96, "d": 96, "e": 2048})
