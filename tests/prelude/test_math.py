"""The prelude's functions, scalar and vector: errors in ulps, and NumPy's and SciPy's special values."""

import functools
import itertools
import subprocess
from collections.abc import Callable
from dataclasses import dataclass

import mpmath
import numpy as np
import pytest
from scipy import special
from support.prelude_targets import TARGETS

SAMPLES = 2048
SLOW_SAMPLES = 192  # where mpmath gives the exact value
WIDEST = 16


@dataclass(frozen=True)
class Function:
    """`reference` is exact enough in long double, unless `exact` is given."""

    reference: Callable
    ulps: float
    span: tuple[float, float] = (-10, 10)
    exact: Callable | None = None
    arity: int = 1


FUNCTIONS = {
    "exp": Function(np.exp, 1.5, (-750, 720)),
    "expm1": Function(np.expm1, 2.5, (-50, 720)),
    "log": Function(np.log, 2, (0, 3)),
    "log1p": Function(np.log1p, 3, (-1, 2)),
    "log2": Function(np.log2, 3, (0, 3)),
    "sqrt": Function(np.sqrt, 0.5),
    "rsqrt": Function(lambda x: 1 / np.sqrt(x), 1.5),
    "cbrt": Function(np.cbrt, 4),
    "sin": Function(np.sin, 2.5, (-1e4, 1e4)),
    "cos": Function(np.cos, 2.5, (-1e4, 1e4)),
    "tan": Function(np.tan, 4, (-1e4, 1e4)),
    "asin": Function(np.arcsin, 3, (-1, 1)),
    "acos": Function(np.arccos, 3, (-1, 1)),
    "atan": Function(np.arctan, 2),
    "atan2": Function(np.arctan2, 2.5, arity=2),
    "sinh": Function(np.sinh, 2.5, (-720, 720)),
    "cosh": Function(np.cosh, 2, (-720, 720)),
    "tanh": Function(np.tanh, 3, (-25, 25)),
    "asinh": Function(np.arcsinh, 4),
    "acosh": Function(np.arccosh, 4, (1, 3)),
    "atanh": Function(np.arctanh, 4, (-1, 1)),
    "erf": Function(special.erf, 3, (-7, 7), mpmath.erf),
    "erfc": Function(special.erfc, 5, (-3, 28), mpmath.erfc),
    "lgamma": Function(special.gammaln, 8, (0, 10), lambda x: mpmath.loggamma(x).real),
    "digamma": Function(special.digamma, 4, (0, 10), mpmath.digamma),
    "polygamma": Function(special.polygamma, 12, (0, 20), lambda n, x: mpmath.psi(int(n), x), arity=2),
    "sigmoid": Function(lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))), 3, (-750, 50)),
    "softplus": Function(lambda x: np.logaddexp(0, x), 3, (-750, 50)),
    "relu": Function(lambda x: np.maximum(x, 0), 0),
    "abs": Function(np.abs, 0),
    "sign": Function(np.sign, 0),
    "floor": Function(np.floor, 0),
    "ceil": Function(np.ceil, 0),
    "remainder": Function(np.remainder, 0.5, arity=2),
    "floor_divide": Function(np.floor_divide, 1.5, arity=2),
    "hypot": Function(np.hypot, 1.5, arity=2),
    "min": Function(np.minimum, 0, arity=2),
    "max": Function(np.maximum, 0, arity=2),
    "logaddexp": Function(np.logaddexp, 2, arity=2),
    "pow": Function(np.power, 2, (0, 3), arity=2),
}
ZERO_OF_EITHER_SIGN = {"min", "max", "relu"}

MAIN = """
int main(int argc, char **argv) {
    static ta_real x[1 << 20], y[1 << 20], scalar[1 << 20], vector[1 << 20];
    size_t count = fread(x, sizeof *x, 1 << 20, stdin) / 2;
    memcpy(y, x + count, count * sizeof *x);
    for (size_t i = 0; i < count; i += TA_LANES) {
        ta_vec a = ta_load(x + i), b = ta_load(y + i);
        for (int l = 0; l < TA_LANES; l++) scalar[i + l] = scalars[atoi(argv[argc - 1])](a[l], b[l]);
        ta_store(vector + i, vectors[atoi(argv[argc - 1])](a, b));
    }
    return fwrite(scalar, sizeof *x, count, stdout) + fwrite(vector, sizeof *x, count, stdout) != 2 * count;
}
"""


def program():
    """Applies the function that its argument numbers to the x and y on its input: as scalars, then as vectors."""
    calls = [f"{name}({'x, y' if function.arity == 2 else 'x'})" for name, function in FUNCTIONS.items()]
    lines = ["#include <stdio.h>", "#include <stdlib.h>", "#include <string.h>"]
    for table, kind, prefix in (("scalars", "ta_real", "ta_"), ("vectors", "ta_vec", "ta_v")):
        bodies = [prefix + call for call in calls] + [f"{prefix}sin({prefix}atan(x))"]
        for k, body in enumerate(bodies):
            lines.append(f"static {kind} {table}{k}({kind} x, {kind} y) {{ (void)y; return {body}; }}")
        names = ", ".join(f"{table}{k}" for k in range(len(bodies)))
        lines.append(f"static {kind} (*const {table}[])({kind}, {kind}) = {{{names}}};")
    return "\n".join(lines) + MAIN


@dataclass(frozen=True)
class Build:
    command: list
    dtype: type

    def __call__(self, name, *arguments):
        """The scalar results and the vector results, as two rows."""
        count = len(arguments[0])
        padded = [np.resize(argument, count + -count % WIDEST) for argument in (arguments[0], arguments[-1])]
        number = [*FUNCTIONS, "sin of atan"].index(name)
        data = np.array(padded, self.dtype).tobytes()
        output = subprocess.run([*self.command, str(number)], input=data, capture_output=True, check=True).stdout
        return np.frombuffer(output, self.dtype).reshape(2, -1)[:, :count]


@pytest.fixture(
    scope="module",
    params=itertools.product(TARGETS, (np.float64, np.float32)),
    ids=lambda param: f"{param[0]}-{param[1].__name__}",
)
def build(request, tmp_path_factory):
    target, dtype = request.param
    with np.errstate(all="ignore"):
        yield Build(TARGETS[target].build(program(), dtype, tmp_path_factory.mktemp("math")), dtype)


def draw(rng, span, dtype, count):
    """A quarter each: over the span, near 0 within it, of moderate size, and of any size that the type has."""
    info, part = np.finfo(dtype), count // 4
    signs = rng.choice([-1, 1] if span[0] < 0 else [1], (2, part))
    quarters = [
        rng.uniform(*span, part),
        rng.uniform(max(span[0], -2), min(span[1], 2), part),
        signs[0] * 2 ** rng.uniform(-10, 7, part),
        signs[1] * 2 ** rng.uniform(info.minexp - info.nmant, info.maxexp - 0.01, part),
    ]
    return np.concatenate(quarters).astype(dtype)


@functools.cache
def samples(name, dtype):
    """Arguments, and the exact results in long double."""
    function, rng = FUNCTIONS[name], np.random.default_rng(0)
    count = SLOW_SAMPLES if function.exact else SAMPLES
    arguments = [draw(rng, function.span, dtype, count) for _ in range(function.arity)]
    if name == "pow":  # results of every size
        arguments[1] = (rng.uniform(-1, 1, count) * np.log(np.finfo(dtype).max) / np.log(arguments[0])).astype(dtype)
    if name == "polygamma":
        arguments[0] = rng.integers(1, 5, count // WIDEST).repeat(WIDEST).astype(dtype)
    if name == "erfc":
        arguments[0] = arguments[0].clip(-100, 100)
    if not function.exact:
        return arguments, function.reference(*(argument.astype(np.longdouble) for argument in arguments))
    with mpmath.workdps(25):
        exact = [function.exact(*map(mpmath.mpf, map(float, point))) for point in zip(*arguments, strict=True)]
        high = np.array([float(value) for value in exact])
        low = np.array([float(value - part) for value, part in zip(exact, high, strict=True)])
    return arguments, high.astype(np.longdouble) + np.where(np.isfinite(high), low, 0)


def ulps(found, exact, least=0):
    """The error, in units of the last place of `exact`, or of `least` if that is larger."""
    nearest = exact.astype(found.dtype)
    error = abs(found - exact) / np.spacing(np.maximum(abs(nearest), found.dtype.type(least)))
    same = (found == nearest) | (np.isnan(found) & np.isnan(nearest))
    return np.where(np.isfinite(error), error, np.where(same, 0, np.inf))


def worst_errors(build, name):
    """The largest error of the scalar function and of the vector function."""
    arguments, exact = samples(name, build.dtype)
    return ulps(build(name, *arguments), exact, least=1 if name == "logaddexp" else 0).max(axis=1)


def test_errors_stay_within_their_bounds(build):
    slack = 0 if np.finfo(np.longdouble).nmant > 52 else 2
    errors = {name: worst_errors(build, name) for name in FUNCTIONS}
    assert not {name: error for name, error in errors.items() if error.max() > FUNCTIONS[name].ulps + slack}


def special_arguments(name, dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 1e-10, 0.5, 1, 2, 2.5, 3, 7, 88.5, 89.3, 709.7, 710.3, 1e4]
    sizes += [2.0**info.nmant + 1, 1e30, info.max, np.inf, np.nan]
    if name == "lgamma":  # SciPy overflows on the way to a finite result
        sizes.remove(info.smallest_subnormal)
    values = np.array([sign * size for size in sizes for sign in (1, -1)], dtype)
    if name == "polygamma":  # SciPy sums a negative argument term by term, and cancels at half-integers
        values = np.array([0, -0.0, -1, -2, -0.3, -7.8, -100.25, 1, 1e-3, 1e6, np.inf, -np.inf, np.nan], dtype)
        return [grid.ravel() for grid in np.meshgrid(np.array([0, 1, 2, 3, 10], dtype), values)]
    return [grid.ravel() for grid in np.meshgrid(*[values] * FUNCTIONS[name].arity)]


def test_special_values_follow_numpy_and_scipy(build):
    wrong, info = [], np.finfo(build.dtype)
    for name, function in FUNCTIONS.items():
        arguments = special_arguments(name, build.dtype)
        expected = function.reference(*(argument.astype(np.float64) for argument in arguments)).astype(build.dtype)
        for kind, found in zip(("scalar", "vector"), build(name, *arguments), strict=True):
            right = np.isclose(found, expected, rtol=64 * info.eps, atol=2 * info.smallest_subnormal, equal_nan=True)
            if name not in ZERO_OF_EITHER_SIGN:
                right &= (expected != 0) | (np.signbit(found) == np.signbit(expected))
            for k in np.flatnonzero(~right):
                wrong.append(f"{kind} {name}{[float(a[k]) for a in arguments]} = {found[k]}, not {expected[k]}")
    assert not wrong, "\n".join(wrong)


def test_exact_results_are_exact(build):
    for name, x, y in (("exp", 0, 1), ("cos", 0, 1), ("cosh", 0, 1), ("sigmoid", 0, 0.5), ("log2", 1024, 10)):
        assert (build(name, [x]) == y).all(), name
    for name in ("tanh", "erf", "sigmoid"):
        assert (build(name, [50, np.inf]) == 1).all(), name
    assert (build("pow", [2, -2, 4, 7], [10, -3, 0.5, 0]) == [1024, -0.125, 2, 1]).all()


def test_sine_and_cosine_keep_their_accuracy_near_zeros(build):
    x = (np.arange(1, 6000) * (np.pi / 2)).astype(build.dtype)
    for name in ("sin", "cos"):
        assert ulps(build(name, x), FUNCTIONS[name].reference(x.astype(np.longdouble))).max() <= 3


def test_nan_survives_the_compilers_identities(build):
    assert np.isnan(build("sin of atan", [np.nan])).all()
