"""Random formulas, each written both as tdsl and as Python that evaluates it lazily, by the book."""

import math
import random

import numpy as np
import pytest
from support.formulas import run

from tensorad.errors import CompileError, ShapeError


def read(array, position):
    if not 0 <= position < len(array):
        raise IndexError(position)
    return array[position].item()


HELPERS = {
    "read": read,
    "pad": lambda array, position, fill: array[position].item() if 0 <= position < len(array) else fill,
    "tanh": math.tanh,
    "sum_": sum,
    "prod_": math.prod,
    "max_": lambda terms: np.max(terms, initial=-math.inf),
    "min_": lambda terms: np.min(terms, initial=math.inf),
    "mean_": lambda terms: sum(terms) / len(terms) if terms else math.nan,
}


class Formula:
    """Each method gives a pair of texts."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def both(self, form, *parts, python=None):
        return form.format(*(p[0] for p in parts)), (python or form).format(*(p[1] for p in parts))

    def integer(self, scope):
        i, j = (self.random.choice(scope) for _ in range(2))
        texts = [i] * 6 + [f"{i}+1", f"{i}-1", f"{i}-{j}", f"{i}//2", f"{i}%2", f"N-1-{i}", f"min({i},{j})", "0", "N"]
        if self.random.random() < 0.12:
            return self.both("pad(p[{}], 1)", (i, i), python="pad(p, {}, 1)")
        return (self.random.choice(texts),) * 2

    def condition(self, scope, depth):
        match self.random.randrange(6 if depth else 3):
            case 0 | 1 | 2:
                symbol = self.random.choice(["<", "<=", "==", "!=", ">"])
                return self.both(f"{{}} {symbol} {{}}", self.integer(scope), self.integer(scope))
            case 3:
                word = self.random.choice(["and", "or"])
                return self.both(f"({{}} {word} {{}})", self.condition(scope, 0), self.condition(scope, depth - 1))
        return self.both("{} > 0.123", self.value(scope, depth - 1))

    def element(self, scope):
        subscript = self.integer(scope)
        match self.random.randrange(8):
            case 0:
                return self.both("x[{}]", subscript, python="read(x, {})")
            case 1:
                return self.both("(x[{0}] if 0 <= {0} < N else 0)", subscript)
            case 2:
                return self.both("((0 <= {0} < N)*x[{0}])", subscript, python="pad(x, {}, 0)")
            case 3:
                return self.both("pad(y[min({}, i-1)], 0.25)", subscript, python="pad(y, min({}, i-1), 0.25)")
        return self.both("pad(x[{}], 0.5)", subscript, python="pad(x, {}, 0.5)")

    def reduction(self, scope, depth):
        word, index = self.random.choice(["sum_", "sum_", "prod_", "max_", "min_", "mean_"]), self.random.choice("jkm")
        outer = [name for name in scope if name != index]
        low = self.random.choice([("0", "0"), ("0", "0"), ("-1", "-1"), ("1", "1"), self.integer(outer)])
        high = self.random.choice([("N", "N"), ("3", "3"), self.integer(outer)])
        inner = [*outer, index]
        test = self.condition(inner, depth - 1) if self.random.random() < 0.4 else ("true", "True")
        low, high = ((f"max({t[0]}, -2)", f"max({t[1]}, -2)") if "pad" in t[0] else t for t in (low, high))
        low, high = ((f"min({t[0]}, N)", f"min({t[1]}, N)") if "pad" in t[0] else t for t in (low, high))
        tdsl = f"tanh({word}{{{{{{0}} <= {index} < {{1}} | {{2}}}}}} (0.5*{{3}}))"
        python = f"tanh({word}([0.5*{{3}} for {index} in range({{0}}, {{1}}) if {{2}}]))"
        return self.both(tdsl, low, high, test, self.value(inner, depth - 1), python=python)

    def value(self, scope, depth):
        match self.random.randrange(6) if depth else 0:
            case 0:
                return self.element(scope)
            case 1:
                symbol = self.random.choice("+-")
                return self.both(f"({{}} {symbol} {{}})", self.value(scope, depth - 1), self.value(scope, depth - 1))
            case 2:
                parts = self.value(scope, depth - 1), self.condition(scope, depth - 1), self.value(scope, depth - 1)
                return self.both("({} if {} else {})", *parts)
        return self.reduction(scope, depth)


def by_the_book(python, x, p):
    y = np.zeros(len(x))
    for i in range(len(x)):
        y[i] = eval(python, {**HELPERS, "x": x, "p": p, "y": y, "N": len(x), "i": i})
    return y


def compare(seed):
    """Whether there was a value to compare."""
    tdsl, python = Formula(seed).value(["i"], 3)
    source = f"input x[N], p[N]: int\ny[i < N] = {tdsl}"
    rng = np.random.default_rng(seed)
    size = int(rng.choice([0, 1, 2, 4, 5]))
    x, p = rng.standard_normal(size), rng.integers(-1, size + 1, size)
    try:
        expected = by_the_book(python, x, p)
    except IndexError:
        with pytest.raises((CompileError, ShapeError, IndexError)):
            run(source, x, p)
        return False
    try:
        result = run(source, x, p)
    except CompileError as error:  # it can be wrong for these sizes only by never being evaluated at them
        assert "out of bounds" in error.message, source
        return False
    np.testing.assert_allclose(result, expected, atol=1e-12, err_msg=source)
    return True


def test_flattened_programs_compute_what_was_written():
    assert sum(compare(seed) for seed in range(200)) > 150
