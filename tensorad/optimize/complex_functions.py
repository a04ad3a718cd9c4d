"""Complex functions in real arithmetic, with NumPy's branch cuts.

The inverse functions follow Kahan, "Branch Cuts for Complex Elementary Functions" (1987).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from tensorad.ir.build import NOTHING, all_of, any_of, at_most, call, equal, less, maximum, select
from tensorad.ir.expr import Const, Expr, Operand

MAX_EXPONENT = 100  # as in NumPy, integer powers below this are products


def dense(part: Expr) -> Expr:
    """A part as a number, for where a structural zero means nothing."""
    return Const(0.0) if part is NOTHING else part


@dataclass(frozen=True)
class Pair:
    """`re + 1j*im`. A part that is `NOTHING` costs nothing, so `exp(1j*x)` is just a cosine and a sine."""

    re: Expr
    im: Expr = NOTHING

    @classmethod
    def of(cls, value: complex) -> Pair:
        return cls(*(Const(float(part)) if part else NOTHING for part in (value.real, value.imag)))

    def __add__(self, other: Pair) -> Pair:
        return Pair(self.re + other.re, self.im + other.im)

    def __neg__(self) -> Pair:
        return Pair(-self.re, -self.im)

    def __sub__(self, other: Pair) -> Pair:
        return self + -other

    def __mul__(self, other: Pair) -> Pair:
        if self == other:
            return Pair((self.re - self.im) * (self.re + self.im), 2 * (self.re * self.im))
        return Pair(self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re)

    def __truediv__(self, other: Pair) -> Pair:
        """Smith's method: the divisor is scaled by its larger part, so that its square cannot overflow."""
        if other.im is NOTHING:
            return Pair(self.re / dense(other.re), self.im / dense(other.re))
        if other.re is NOTHING:
            return Pair(self.im / other.im, -self.re / other.im)
        flat = at_most(call("abs", other.im), call("abs", other.re))
        larger, smaller = select(flat, other.re, other.im), select(flat, other.im, other.re)
        ratio = select(equal(smaller, 0.0), smaller, smaller / larger)
        scaled = Pair(select(flat, 1.0, ratio), -select(flat, ratio, 1.0))
        return self * scaled / Pair(larger + smaller * ratio)

    def scaled(self, factor: Operand) -> Pair:
        return Pair(self.re * factor, self.im * factor)

    @property
    def parts(self) -> tuple[Expr, Expr]:
        return dense(self.re), dense(self.im)

    @property
    def is_zero(self) -> Expr:
        return all_of(*(equal(part, 0.0) for part in self.parts))


ONE = Pair.of(1)


def choose(condition: Expr, a: Pair, b: Pair) -> Pair:
    parts = ((a.re, b.re), (a.im, b.im))
    return Pair(*(p if p is q else select(condition, dense(p), dense(q)) for p, q in parts))


def modulus(z: Pair) -> Expr:
    return call("abs", dense(z.re + z.im)) if NOTHING in (z.re, z.im) else call("hypot", z.re, z.im)


def _times(large: Expr, factor: Expr) -> Expr:
    """A product that is 0 on the axis even if `large` has overflowed."""
    return select(equal(factor, 0.0), factor, large * factor)


def _exp(z: Pair) -> Pair:
    cosine, sine = call("cos", dense(z.im)), call("sin", dense(z.im))
    if z.re is NOTHING:
        return Pair(cosine, sine)
    return Pair(call("exp", z.re) * cosine, _times(call("exp", z.re), sine))


def _expm1(z: Pair) -> Pair:
    x, y = z.parts
    return Pair(call("expm1", x) * call("cos", y) - 2 * call("sin", 0.5 * y) ** 2, _exp(z).im)


def _log(z: Pair) -> Pair:
    x, y = z.parts
    return Pair(call("log", modulus(z)), call("atan2", y, x))


def _log1p(z: Pair) -> Pair:
    (x, y), plain = z.parts, _log(ONE + z)
    is_small = less(maximum(call("abs", x), call("abs", y)), 0.5)
    return Pair(select(is_small, 0.5 * call("log1p", x * (2 + x) + y * y), plain.re), plain.im)


def _sqrt(z: Pair) -> Pair:
    x, y = z.parts
    larger = call("sqrt", 0.5 * call("abs", x) + 0.5 * modulus(z))
    smaller = select(equal(larger, 0.0), 0.0, 0.5 * call("abs", y) / larger)
    magnitude = select(less(x, 0.0), larger, smaller)
    below = any_of(less(y, 0.0), less(1 / y, 0.0))  # -0 lies below the cut
    return Pair(select(less(x, 0.0), smaller, larger), select(below, -magnitude, magnitude))


def _sinh(z: Pair) -> Pair:
    x, y = z.parts
    return Pair(call("sinh", x) * call("cos", y), _times(call("cosh", x), call("sin", y)))


def _cosh(z: Pair) -> Pair:
    x, y = z.parts
    return Pair(call("cosh", x) * call("cos", y), _times(call("sinh", x), call("sin", y)))


def _tanh(z: Pair) -> Pair:
    x, y = z.parts
    tanh, tan, sech = call("tanh", x), call("tan", y), 1 / call("cosh", x)
    return Pair(tanh * (1 + tan * tan), tan * sech * sech) / Pair(1 + (tanh * tan) ** 2)


def _roots(z: Pair) -> tuple[Pair, Pair]:
    x, y = z.parts
    return _sqrt(Pair(1 - x, -y)), _sqrt(Pair(1 + x, y))


def _asin(z: Pair) -> Pair:
    a, b = _roots(z)
    return Pair(call("atan2", dense(z.re), a.re * b.re - a.im * b.im), call("asinh", a.re * b.im - a.im * b.re))


def _acos(z: Pair) -> Pair:
    a, b = _roots(z)
    return Pair(2 * call("atan2", a.re, b.re), call("asinh", b.re * a.im - b.im * a.re))


def _acosh(z: Pair) -> Pair:
    a, b = _sqrt(z - ONE), _sqrt(z + ONE)
    return Pair(call("asinh", a.re * b.re + a.im * b.im), 2 * call("atan2", a.im, b.re))


def _atanh(z: Pair) -> Pair:
    x, y = z.parts
    return (_log1p(Pair(x, y)) - _log1p(Pair(-x, -y))).scaled(0.5)


def _times_i(z: Pair) -> Pair:
    x, y = z.parts
    return Pair(-y, x)


def _turned(function: Callable[[Pair], Pair]) -> Callable[[Pair], Pair]:
    """z -> f(iz)/i, which takes sinh to sin, and asin to asinh."""
    return lambda z: -_times_i(function(_times_i(z)))


def _power(z: Pair, w: Pair) -> Pair:
    n = dense(w.re)
    if w.im is NOTHING and isinstance(n, Const) and n.value.is_integer() and abs(n.value) < MAX_EXPONENT:
        return _repeated(z if n.value >= 0 else ONE / z, abs(int(n.value)))
    at_zero = choose(less(0.0, n), Pair.of(0), Pair.of(complex(math.nan, math.nan)))
    return choose(w.is_zero, ONE, choose(z.is_zero, at_zero, _exp(w * _log(z))))


def _repeated(z: Pair, times: int) -> Pair:
    if times < 2:
        return z if times else ONE
    half = _repeated(z, times // 2)
    return half * half * z if times % 2 else half * half


FORMULAS: dict[str, Callable[..., Pair]] = {
    "add": Pair.__add__, "sub": Pair.__sub__, "mul": Pair.__mul__, "div": Pair.__truediv__, "neg": Pair.__neg__,
    "pow": _power, "exp": _exp, "expm1": _expm1, "log": _log, "log1p": _log1p,
    "log2": lambda z: _log(z).scaled(1 / math.log(2)), "sqrt": _sqrt, "rsqrt": lambda z: ONE / _sqrt(z),
    "sinh": _sinh, "cosh": _cosh, "tanh": _tanh, "asinh": _turned(_asin), "acosh": _acosh, "atanh": _atanh,
    "sin": _turned(_sinh), "cos": lambda z: _cosh(_times_i(z)), "tan": _turned(_tanh),
    "asin": _asin, "acos": _acos, "atan": _turned(_atanh),
    "abs": lambda z: Pair(modulus(z)), "real": lambda z: Pair(dense(z.re)), "imag": lambda z: Pair(dense(z.im)),
    "conj": lambda z: Pair(z.re, -z.im), "stop_gradient": lambda z: z,
}  # fmt: skip

WITH_CUTS = frozenset(
    {"pow", "log", "log1p", "log2", "sqrt", "rsqrt", "asin", "acos", "atan", "asinh", "acosh", "atanh"}
)
"""The functions whose value can hang on the sign of a zero."""
