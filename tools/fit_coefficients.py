"""Derive the polynomials of the prelude: `python tools/fit_coefficients.py > templates/math_coefficients.h`.

Each is a weighted least-squares fit on Chebyshev nodes, which is close to minimax, of the lowest degree
whose error stays below half of the precision's unit roundoff.
"""

import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from mpmath import mp

Real = Any  # mpmath has no type annotations
SINGLE, DOUBLE = 24, 53
NODES = 96


@dataclass(frozen=True)
class Fit:
    """P approximates `target` on [low, high]; an error in P times `weight` is the result's relative error."""

    name: str
    identity: str
    low: float
    high: float
    target: Callable[[Real], Real]
    weight: Callable[[Real], Real]


def fits() -> Iterator[Fit]:
    """The polynomials, with the identity that each one serves."""

    def exp_tail(r: Real) -> Real:
        return (mp.expm1(r) - r) / r**2

    def atanh_tail(z: Real) -> Real:
        return 2 * (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z

    def odd_tail(function: Callable[[Real], Real]) -> Callable[[Real], Real]:
        return lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z

    def scaled_erfc(t: Real) -> Real:
        x = 3 * t / (1 - t)
        return mp.erfc(x) * mp.exp(x * x) * (1 + 2 * x)

    def lgamma_tail(z: Real) -> Real:
        x = 1 / mp.sqrt(z)
        return x * (mp.loggamma(x) - (x - 0.5) * (mp.log(x) - 1) - (mp.log(2 * mp.pi) - 1) / 2)

    def digamma_tail(z: Real) -> Real:
        x = 1 / mp.sqrt(z)
        return (mp.log(x) - 0.5 / x - mp.digamma(x)) / z

    root = mp.findroot(mp.digamma, 1.46)
    yield Fit("exp", "exp(r) = 1 + r + r^2 P(r)", -0.347, 0.347, exp_tail, abs)
    yield Fit("exp_near", "exp(r) = 1 + r + r^2 P(r)", -0.0217, 0.0217, exp_tail, lambda r: r * r)
    yield Fit("log", "2 atanh(s) = 2s + s z P(z), z = s^2", 0, 1 / 25, atanh_tail, lambda z: z / 2)
    yield Fit("log_wide", "2 atanh(s) = 2s + s z P(z), z = s^2", 0, 1 / 9, atanh_tail, lambda z: z / 2)
    yield Fit(
        "log_fine",
        "2 atanh(s) = 2s + 2/3 s z + s z^2 P(z), z = s^2",
        0,
        1 / 25,
        lambda z: (atanh_tail(z) - mp.mpf(2) / 3) / z,
        lambda z: 400 * z * z,
    )
    yield Fit("sin", "sin(r) = r + r z P(z), z = r^2", 0, 0.63, odd_tail(mp.sin), lambda z: z)
    yield Fit("cos", "cos(r) = 1 + z P(z), z = r^2", 0, 0.63, lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, lambda z: 2 * z)
    yield Fit("atan", "atan(t) = t + t z P(z), z = t^2", 0, 1, odd_tail(mp.atan), lambda z: z)
    yield Fit("sinh", "sinh(x) = x + x z P(z), z = x^2", 0, 1, odd_tail(mp.sinh), lambda z: z)
    yield Fit(
        "erf",
        "erfc(x) = exp(-x - x P(x))",
        0,
        6,
        lambda x: -mp.log(mp.erfc(x)) / x - 1,
        lambda x: x * mp.erfc(x) / mp.erf(x),
    )
    yield Fit(
        "erfc",
        "erfc(x) = exp(-x^2) (1 + t P(t - 1/2)) / (1 + 2x), t = x / (x + 3)",
        -0.5,
        0.405,
        lambda u: (scaled_erfc(u + 0.5) - 1) / (u + 0.5),
        lambda u: u + 0.5,
    )
    yield Fit("lgamma", "lgamma(2 + t) = t P(t)", -0.5, 0.5, lambda t: mp.loggamma(2 + t) / t, lambda t: 3)
    yield Fit(
        "lgamma_far",
        "lgamma(x) = (x - 1/2) (log(x) - 1) + (log(2 pi) - 1) / 2 + P(z) / x, z = 1/x^2",
        0,
        1 / 49,
        lgamma_tail,
        lambda z: z,
    )
    yield Fit(
        "digamma",
        "digamma(3/2 + t) = (3/2 + t - root) P(t)",
        -0.5,
        0.5,
        lambda t: mp.digamma(1.5 + t) / (1.5 + t - root),
        lambda t: 1,
    )
    yield Fit("digamma_far", "digamma(x) = log(x) - 1/(2x) - z P(z), z = 1/x^2", 0, 1 / 49, digamma_tail, lambda z: z)


def rounded(value: Real, bits: int) -> Real:
    with mp.workprec(bits):
        return +value


def coefficients(fit: Fit, bits: int) -> list[Real]:
    """The lowest power comes first. Each is rounded in turn, and the later ones make up for it."""
    middle, radius = (mp.mpf(fit.high) + fit.low) / 2, (mp.mpf(fit.high) - fit.low) / 2
    nodes = [middle + radius * mp.cospi((k + mp.mpf(0.5)) / NODES) for k in range(NODES)]
    residual = mp.matrix([fit.weight(x) * fit.target(x) for x in nodes])
    count = 1
    while True:
        count += 1
        basis = mp.matrix([[fit.weight(x) * x**power for power in range(count)] for x in nodes])
        gram = basis.T * basis
        if mp.norm(basis * mp.lu_solve(gram, basis.T * residual) - residual, mp.inf) < 2.0 ** -(bits + 1):
            break
    found = []
    for power in range(count):
        found.append(rounded(mp.lu_solve(gram[power:, power:], basis[:, power:].T * residual)[0], bits))
        residual -= basis[:, power] * found[-1]
    return found


def pieces(value: Real, widths: list[int]) -> list[Real]:
    """Numbers of the given widths in bits that add up to `value`."""
    found: list[Real] = []
    for bits in widths:
        found.append(rounded(value - sum(found), bits))
    return found


def table(name: str, comment: str, single: list[Real], double: list[Real]) -> str:
    """One paragraph of the header."""

    def literals(values: list[Real], digits: int) -> str:
        text = ", ".join(f"{float(value):.{digits}g}" for value in values)
        return textwrap.fill(text, 116, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False)

    return (
        f"/* {comment} */\nstatic const ta_real ta_{name}[] __attribute__((unused)) = {{\n"
        f"#if TA_SINGLE\n{literals(single, 9)}\n#else\n{literals(double, 17)}\n#endif\n}};"
    )


def paragraphs() -> Iterator[str]:
    yield "/* Written by tools/fit_coefficients.py. */"
    for name, comment, value, single, double in (
        ("ln2", "log(2); a small integer times the first part is exact", mp.ln2, [15, 24], [40, 53]),
        ("half_pi", "pi/2", mp.pi / 2, [24] * 3, [53] * 3),
        ("half_pi_short", "pi/2, in parts whose multiples are exact", mp.pi / 2, [11] * 4 + [24], [30] * 3 + [53]),
        ("two_thirds", "2/3", mp.mpf(2) / 3, [24] * 2, [53] * 2),
        ("digamma_root", "The positive root of digamma", mp.findroot(mp.digamma, 1.46), [24] * 2, [53] * 2),
    ):
        yield table(f"{name}_parts", comment, pieces(value, single), pieces(value, double))
    powers = [mp.power(2, mp.mpf(k) / 16) for k in range(16)]
    yield table("exp_table", "2^(k/16)", [rounded(power, SINGLE) for power in powers], powers)
    for fit in fits():
        comment = f"{fit.identity}, on [{fit.low:.3g}, {fit.high:.3g}]"
        yield table(f"{fit.name}_poly", comment, coefficients(fit, SINGLE), coefficients(fit, DOUBLE))


if __name__ == "__main__":
    mp.dps = 90
    print("\n\n".join(paragraphs()))
