import itertools

import numpy as np
import pytest
from support.interpreter import evaluate

from tensorad import autodiff
from tensorad.frontend.text import parse
from tensorad.ir.expr import Apply, Kind, postorder
from tensorad.ir.functions import FUNCTIONS, OPERATORS
from tensorad.optimize.complex import split_complex

UNARY = [name for name, row in FUNCTIONS.items() if row.takes_complex and name not in OPERATORS]
AXIS = (-3.0, -0.7, -0.0, 0.0, 0.4, 2.0)
GRID = np.array([complex(x, y) for x, y in itertools.product(AXIS, AXIS) if x or y])


def draw(*shape):
    real, imaginary = np.random.default_rng(sum(shape)).standard_normal((2, *shape))
    return real + 1j * imaginary


def run_split(program, *args):
    split = split_complex(program)
    assert all(each.kind is not Kind.COMPLEX for each in (*split.tensors.values(), *postorder(*split.exprs())))
    pairs = [np.stack([np.real(arg), np.imag(arg)], -1) if np.iscomplexobj(arg) else arg for arg in args]
    kinds = (program.tensors[name].kind for name in program.outputs)
    results = zip(evaluate(split, pairs), kinds, strict=True)
    return [result.view(complex)[..., 0] if kind is Kind.COMPLEX else result for result, kind in results]


def assert_same_when_split(program, *args, atol=1e-14):
    program = autodiff.lower(program)
    for got, expected in zip(run_split(program, *args), evaluate(program, args), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-12, atol=atol)


def elementwise(formula):
    return parse(f"input z[N]: complex\ny[i] = {formula.replace('z', 'z[i]')}")


@pytest.mark.parametrize("name", UNARY)
def test_each_function_agrees_with_numpy_on_both_sides_of_its_cuts(name):
    assert_same_when_split(elementwise(f"{name}(z)"), GRID)


@pytest.mark.parametrize(
    "formula",
    ["z^2", "z^7", "z^-3", "z^0", "z^0.5", "z^z", "2^z", "(-2)^z", "1/z", "z/(1j*real(z) + 1)", "z/2j", "sqrt(1 - z)",
     "log(-z)", "z if z == conj(z) else 1", "z*(real(z) > 0)", "exp(1j*real(z))"],
)  # fmt: skip
def test_operators(formula):
    assert_same_when_split(elementwise(formula), GRID)


def test_powers_of_zero():
    program = parse("input z: complex, w[N]: complex\ny[i] = z^w[i]")
    np.testing.assert_array_equal(run_split(program, 0j, np.array([0, 2, 0.5 + 1j]))[0], [1, 0, 0])


@pytest.mark.parametrize("formula", ["abs(z)", "1/z", "z/conj(z)", "sqrt(z)", "log(z)", "asinh(z)", "acos(z)"])
def test_huge_and_tiny_arguments_do_not_overflow(formula):
    assert_same_when_split(elementwise(formula), np.array([3e200 + 4e200j, -3e-200 + 4e-200j]), atol=0)


def test_saturation_gives_no_nan():
    assert_same_when_split(elementwise("tanh(z)"), np.array([800 + 1j, -800 + 2j]))
    assert run_split(elementwise("exp(z)"), np.array([800 + 0j]))[0] == np.inf


@pytest.mark.parametrize("name", ["expm1", "log1p", "atanh", "asin"])
def test_small_arguments_keep_their_digits(name):
    z = np.array([1e-20 + 2e-20j])
    np.testing.assert_allclose(run_split(elementwise(f"{name}(z)"), z)[0], z, rtol=1e-14)


KERNELS = {
    "transform": ("input x[N]: complex\nF[k < N] = sum_n x[n]*exp(-2*pi*1j*k*n/N)", [draw(4)]),
    "quadratic form": (
        "input p[N]: complex, H[N,N]: complex\nq[i] = sum_j H[i,j]*p[j]\nE = real(sum_i conj(p[i])*q[i])",
        [draw(3), draw(3, 3)],
    ),
    "product": ("input z[N,M]: complex\ny[i] = prod_{j | j != i} z[i,j]", [draw(2, 3)]),
    "recurrence": ("input z[N]: complex\nh[t] = z[t]*pad(h[t-1], 1) + 1j", [draw(4)]),
    "real input": ("input x[N]\nt[i] = x[i] + 1j\ny = mean_i t[i]^2", [draw(3).real]),
    "function": ("input z[N]: complex\ndef f(a) = a^2\ndef diff(f(a), a) = 2*a\ny[i] = f(z[i])", [draw(3)]),
    "selection by modulus": ("input z[N]: complex\nk = argmax_i abs(z[i])\ny = z[k]", [draw(4)]),
}


@pytest.mark.parametrize("name", KERNELS)
def test_kernels_and_their_adjoints(name):
    text, args = KERNELS[name]
    program = parse(text)
    assert_same_when_split(program, *args)
    assert_same_when_split(autodiff.vjp(program, None), *args, *evaluate(program, args))


def test_a_pure_phase_needs_no_exponential():
    split = split_complex(parse("y[i] = exp(1j*x[i])"))
    assert {node.op for node in postorder(*split.exprs()) if isinstance(node, Apply)} == {"cos", "sin", "ge0"}


def test_a_real_program_is_left_alone():
    program = parse("y = sum_i x[i]")
    assert split_complex(program) is program
