"""The one table of scalar functions: each row has its derivative and its spelling in every target."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from tensorad.ir.build import NOTHING, all_of, call, equal, less, negate, select
from tensorad.ir.expr import Const, Expr, Kind

Rule = Callable[..., Expr]


@dataclass(frozen=True)
class Function:
    """A scalar function. In C it is `ta_<name>` on scalars and `ta_v<name>` on vectors.

    `rules` has one entry per argument: `rule(seed, result, *args)` is that argument's cotangent, given the result's.
    A rule is linear in `seed`, and for real arguments it is also the tangent rule. At a kink it selects, so that a
    huge seed on the flat side stays out.
    """

    name: str
    rules: tuple[Rule, ...]
    numpy: str  # a format for the arguments, over `np` and `special` (SciPy's)
    latex: str  # likewise
    cost: int  # about how many vector instructions it takes
    takes_complex: bool

    @property
    def arity(self) -> int:
        return len(self.rules)


FUNCTIONS: dict[str, Function] = {}
# The rows that users write as symbols, not by name.
OPERATORS = frozenset({"add", "sub", "mul", "div", "neg", "pow", "floor_divide", "remainder"})


@cache
def on_arrays(spelling: str, arity: int) -> Callable[..., Any]:
    """The function that a row's `numpy` spells."""
    namespace = {"np": importlib.import_module("numpy")}
    if "special." in spelling:
        namespace["special"] = importlib.import_module("scipy.special")
    function: Callable[..., Any] = eval(
        f"lambda *x: {spelling.format(*(f'x[{at}]' for at in range(arity)))}", namespace
    )
    return function


def _row(name: str, *rules: Rule, cost: int, numpy: str = "", latex: str = "", real_only: bool = False) -> None:
    holes = ", ".join(f"{{{position}}}" for position in range(len(rules)))
    numpy = numpy if "{" in numpy else f"{numpy or 'np.' + name}({holes})"
    latex = latex if "{0}" in latex else (latex or rf"\operatorname{{{{{name}}}}}") + rf"\left({holes}\right)"
    FUNCTIONS[name] = Function(name, rules, numpy, latex, cost, not real_only)


def _flat(*_: Expr) -> Expr:
    return NOTHING


def _share(seed: Expr, loser: Expr, winner: Expr) -> Expr:
    """All of the seed where `winner` wins, and half of it at a tie."""
    return select(less(loser, winner), seed, select(equal(loser, winner), 0.5 * seed, 0.0))


def _unless(condition: Expr, value: Expr) -> Expr:
    return select(negate(condition), value, 0.0)


def _power_by_base(seed: Expr, result: Expr, x: Expr, n: Expr) -> Expr:
    if isinstance(n, Const):
        return seed * (n * x ** (n - 1)) if n.value else NOTHING
    return _unless(all_of(equal(n, 0.0), equal(x, 0.0)), seed * (n * x ** (n - 1)))


def _abs(seed: Expr, result: Expr, x: Expr) -> Expr:
    if x.kind is Kind.COMPLEX:
        return _unless(equal(result, 0.0), seed * call("conj", x) / result)
    return _unless(equal(x, 0.0), seed * call("sign", x))


def _logaddexp(seed: Expr, result: Expr, own: Expr, other: Expr) -> Expr:
    return _unless(equal(own, -math.inf), seed * call("sigmoid", own - other))


def _bell(x: Expr) -> Expr:
    return 2 / math.sqrt(math.pi) * call("exp", -(x**2))


# fmt: off
_row("add", lambda s, y, a, b: s, lambda s, y, a, b: s, cost=1)
_row("sub", lambda s, y, a, b: s, lambda s, y, a, b: -s, cost=1, numpy="np.subtract")
_row("mul", lambda s, y, a, b: s * b, lambda s, y, a, b: s * a, cost=1, numpy="np.multiply")
_row("div", lambda s, y, a, b: s / b, lambda s, y, a, b: -(s / b * y), cost=10, numpy="np.divide")
_row("neg", lambda s, y, x: -s, cost=0, numpy="np.negative")
_row("pow", _power_by_base, lambda s, y, x, n: _unless(equal(x, 0.0), s * y * call("log", x)), cost=60,
     numpy="np.power")
_row("floor_divide", _flat, _flat, cost=16, real_only=True)
_row("remainder", lambda s, y, a, b: s, lambda s, y, a, b: -s * (a // b), cost=16, real_only=True)

_row("exp", lambda s, y, x: s * y, cost=16, latex=r"\exp")
_row("expm1", lambda s, y, x: s * call("exp", x), cost=20)
_row("log", lambda s, y, x: s / x, cost=24, latex=r"\log")
_row("log1p", lambda s, y, x: s / (1 + x), cost=30)
_row("log2", lambda s, y, x: s / (math.log(2) * x), cost=24, latex=r"\log_2")
_row("sqrt", lambda s, y, x: 0.5 * s / y, cost=16, latex=r"\sqrt{{{0}}}")
_row("rsqrt", lambda s, y, x: -0.5 * s * y**3, cost=12, numpy="np.reciprocal(np.sqrt({0}))",
     latex=r"\frac{{1}}{{\sqrt{{{0}}}}}")
_row("cbrt", lambda s, y, x: s / (3 * y**2), cost=200, latex=r"\sqrt[3]{{{0}}}", real_only=True)
_row("sin", lambda s, y, x: s * call("cos", x), cost=24, latex=r"\sin")
_row("cos", lambda s, y, x: -s * call("sin", x), cost=24, latex=r"\cos")
_row("tan", lambda s, y, x: s * (1 + y**2), cost=60, latex=r"\tan")
_row("asin", lambda s, y, x: s * call("rsqrt", (1 - x) * (1 + x)), cost=200, numpy="np.arcsin", latex=r"\arcsin")
_row("acos", lambda s, y, x: -s * call("rsqrt", (1 - x) * (1 + x)), cost=200, numpy="np.arccos", latex=r"\arccos")
_row("atan", lambda s, y, x: s / (1 + x**2), cost=40, numpy="np.arctan", latex=r"\arctan")
_row("atan2", lambda s, y, a, b: s * b / (a**2 + b**2), lambda s, y, a, b: -s * a / (a**2 + b**2), cost=50,
     numpy="np.arctan2", real_only=True)
_row("sinh", lambda s, y, x: s * call("cosh", x), cost=36, latex=r"\sinh")
_row("cosh", lambda s, y, x: s * call("sinh", x), cost=30, latex=r"\cosh")
_row("tanh", lambda s, y, x: s * (1 - y**2), cost=32, latex=r"\tanh")
_row("asinh", lambda s, y, x: s * call("rsqrt", 1 + x**2), cost=200, numpy="np.arcsinh")
_row("acosh", lambda s, y, x: s * call("rsqrt", x - 1) * call("rsqrt", x + 1), cost=200, numpy="np.arccosh")
_row("atanh", lambda s, y, x: s / ((1 - x) * (1 + x)), cost=200, numpy="np.arctanh")
_row("erf", lambda s, y, x: s * _bell(x), cost=50, numpy="special.erf", real_only=True)
_row("erfc", lambda s, y, x: -s * _bell(x), cost=50, numpy="special.erfc", real_only=True)
_row("lgamma", lambda s, y, x: s * call("digamma", x), cost=100, numpy="special.gammaln", latex=r"\log\Gamma",
     real_only=True)
_row("digamma", lambda s, y, x: s * call("polygamma", 1, x), cost=100, numpy="special.digamma", latex=r"\psi",
     real_only=True)
_row("polygamma", _flat, lambda s, y, n, x: s * call("polygamma", n + 1, x), cost=400, numpy="special.polygamma",
     latex=r"\psi^{{({0})}}\left({1}\right)", real_only=True)
_row("sigmoid", lambda s, y, x: s * y * (1 - y), cost=28, numpy="special.expit", latex=r"\sigma", real_only=True)
_row("softplus", lambda s, y, x: s * call("sigmoid", x), cost=48, numpy="np.logaddexp(0, {0})", real_only=True)
_row("logaddexp", _logaddexp, lambda s, y, a, b: _logaddexp(s, y, b, a), cost=50, real_only=True)
_row("hypot", lambda s, y, a, b: s * (a / y), lambda s, y, a, b: s * (b / y), cost=30, real_only=True)

_row("relu", lambda s, y, x: select(less(0.0, x), s, 0.0), cost=1, numpy="np.maximum({0}, 0)", real_only=True)
_row("abs", _abs, cost=1, latex=r"\left|{0}\right|")
_row("min", lambda s, y, a, b: _share(s, a, b), lambda s, y, a, b: _share(s, b, a), cost=2, numpy="np.minimum",
     latex=r"\min", real_only=True)
_row("max", lambda s, y, a, b: _share(s, b, a), lambda s, y, a, b: _share(s, a, b), cost=2, numpy="np.maximum",
     latex=r"\max", real_only=True)
_row("sign", _flat, cost=3, real_only=True)
_row("floor", _flat, cost=1, latex=r"\left\lfloor {0}\right\rfloor", real_only=True)
_row("ceil", _flat, cost=1, latex=r"\left\lceil {0}\right\rceil", real_only=True)
_row("stop_gradient", _flat, cost=0, numpy="np.asarray", latex=r"\operatorname{{sg}}")

_row("real", lambda s, y, z: s, cost=0, latex=r"\operatorname{{Re}}")
_row("imag", lambda s, y, z: -1j * s, cost=0, latex=r"\operatorname{{Im}}")
_row("conj", lambda s, y, z: call("conj", s), cost=0, latex=r"\overline{{{0}}}")
# fmt: on
