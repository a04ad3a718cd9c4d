"""The rules of the scalar functions, real and complex, and the contract's values at special points."""

from math import inf, nan

import numpy as np
import pytest
from support.differences import assert_all_close, check_both_modes, run

from tensorad import autodiff
from tensorad.errors import ArgumentError
from tensorad.frontend.text import parse
from tensorad.ir.functions import FUNCTIONS

SPELLINGS = {
    "add": "x + y", "sub": "x - y", "mul": "x*y", "div": "x/y", "neg": "-x", "pow": "x^y",
    "floor_divide": "x // y", "remainder": "x % y", "acosh": "acosh(x + 1)", "polygamma": "polygamma(2, x)",
}  # fmt: skip
SMOOTH = [name for name in FUNCTIONS if name != "stop_gradient"]


def applied(name, kinds):
    call = SPELLINGS.get(name) or f"{name}({', '.join('xy'[: FUNCTIONS[name].arity])})"
    return parse(f"input x{kinds[0]}, y{kinds[1]}\nf = ({call})*x")


@pytest.mark.parametrize("name", SMOOTH)
def test_real_function_to_second_order(name):
    check_both_modes(applied(name, ("", "")), [0.7, 0.4], order=2)


@pytest.mark.parametrize("name", [name for name in SMOOTH if FUNCTIONS[name].takes_complex])
def test_complex_function_to_second_order(name):
    check_both_modes(applied(name, (": complex", ": complex")), [0.7 + 0.3j, -0.4 + 0.6j], order=2)


def test_real_and_complex_values_mix():
    text = "input x[N], z[N]: complex\nw[i] = exp(1j*x[i])*conj(z[i])\nr = sum_i abs(w[i] + x[i])\noutput w, r"
    check_both_modes(parse(text), [np.array([0.3, 0.8]), np.array([1 + 2j, -0.5j])], order=2)


def test_complex_conventions():
    assert_all_close(run(autodiff.grad(parse("input z: complex\nf = abs(z)^2")), [3 + 4j]), [6 - 8j])
    sine = parse("input z: complex\nf = sin(z)")
    assert_all_close(run(autodiff.grad(sine, holomorphic=True), [3 + 4j]), [np.cos(3 + 4j)])
    assert_all_close(run(autodiff.hessian(sine, holomorphic=True), [3 + 4j]), [-np.sin(3 + 4j)])
    assert_all_close(run(autodiff.jacobian(parse("f = exp(1j*x)")), [0.5]), [1j * np.exp(0.5j)])
    with pytest.raises(ArgumentError, match="holomorphic=True"):
        autodiff.grad(sine)
    with pytest.raises(ArgumentError, match="x is real"):
        autodiff.grad(parse("f = exp(1j*x)"), holomorphic=True)


# fmt: off
SPECIAL_POINTS = [
    ("f = max_i x[i]", [1, 3, 3], [0, 0.5, 0.5], None),
    ("f = min_i x[i]^2", [-1, 1, 3], [-1, 1, 0], np.diag([1, 1, 0])),
    ("f = max_i log(x[i])", [0, 2], [0, 0.5], np.diag([0, -0.25])),
    ("f = max(x[0], x[1])", [2, 2], [0.5, 0.5], None),
    ("f = abs(x[0]) + relu(x[1])", [0, 0], [0, 0], None),
    ("f = prod_i x[i]", [0, 0, 5], [0, 0, 0], [[0, 5, 0], [5, 0, 0], [0, 0, 0]]),
    ("f = x[0]^0 + 0^x[1]", [0, 2], [0, 0], np.zeros((2, 2))),
    ("f = sum_{k < 3} x[0]^k", [0], [1], [[2]]),
    ("f = logsumexp_i x[i]", [1e20, 1e20], [0.5, 0.5], [[0.25, -0.25], [-0.25, 0.25]]),
    ("f = logsumexp_i x[i]", [-inf, -inf], [0, 0], np.zeros((2, 2))),
    ("f = logaddexp(logaddexp(x[0], x[1]), x[2])", [-inf, -inf, 2], [0, 0, 1], np.zeros((3, 3))),
    ("f = sum_i (softplus(x[i]) + sigmoid(x[i]) + tanh(x[i]))", [1000, -1000], [1, 0], np.zeros((2, 2))),
    ("f = x[0]*stop_gradient(x[0])", [3], [3], [[0]]),
    ("def g(a) = a\ndef diff(g(a), a) = a^2\nf = g(x[0])", [3], [9], [[6]]),
    # Nothing leaks from a branch not taken, an excluded term or an unread element.
    ("f = sum_i (log(x[i]) if x[i] > 0 else 0)", [-1, 0, 2], [0, 0, 0.5], np.diag([0, 0, -0.25])),
    ("a[i] = log(x[i])\nb[i] = 2*a[i]\nf = sum_{i | x[i] > 0} b[i]", [0, 2], [0, 1], np.diag([0, -0.5])),
    ("a[i] = log(x[i])\nf = sum_i a[2*i]", [1, 0, 2], [1, 0, 0.5], np.diag([-1, 0, -0.25])),
    ("a[i] = log(x[i])\nf = a[floor(x[0])]", [2.5, 0, 2], [0, 0, 0.5], np.diag([0, 0, -0.25])),
    ("a[i] = x[i] if x[i] > 0 else 0\nf = sum_i sqrt(a[i])", [-1, 4], [0, 0.25], np.diag([0, -1 / 32])),
    ("f = sqrt((x[0] if x[0] > 0 else 0) + (x[1] if x[1] > 0 else 0))", [-1, -1], [0, 0], np.zeros((2, 2))),
    ("h[t] = x[t]*pad(h[t-1], 1)\nf = h[1]", [2, 3, nan, 1], [3, 2, 0, 0], np.pad([[0, 1], [1, 0]], (0, 2))),
]
# fmt: on


@pytest.mark.parametrize(("text", "x", "gradient", "hessian"), SPECIAL_POINTS)
def test_special_point(text, x, gradient, hessian):
    program = parse(text)
    for mode in ("forward", "reverse"):
        first = autodiff.jacobian(program, mode=mode)
        assert_all_close(run(first, [x]), [gradient])
        for second in ("forward", "reverse") if hessian is not None else ():
            assert_all_close(run(autodiff.jacobian(first, mode=second), [x]), [hessian])
    assert_all_close(run(autodiff.jvp(program, value=False), [x, np.ones(len(x))]), [sum(gradient)])


def test_a_jacobian_is_zero_beside_an_infinite_slope():
    for mode in ("forward", "reverse"):
        (block,) = run(autodiff.jacobian(parse("a[i] = sqrt(x[i])\ny[i] = log(a[i] + 1)"), mode=mode), [[0, 1]])
        assert_all_close([block], [[[inf, 0], [0, 0.25]]])


def test_first_derivatives_of_tanh():
    program, found = parse("y = tanh(x)"), []
    for _ in range(3):
        program = autodiff.grad(program)
        found += run(program, [2.0])
    assert_all_close(found, [0.0706508, -0.1362187, 0.2526541], 1e-6)
