"""Families of formulas that grow with `n`, each with the same computation in NumPy.

The NumPy forms are analytic, so a complex step gives their exact derivatives.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Family:
    text: Callable[[int], str]
    value: Callable[..., complex]
    shapes: Callable[[int], list[tuple[int, ...]]] = lambda n: [(50,)]

    def arguments(self, n, seed=0):
        rng = np.random.default_rng(seed)
        return [rng.uniform(0.5, 1, shape) for shape in self.shapes(n)]

    def slope(self, n, arguments, directions):
        return self.value(n, *(a + 1e-30j * d for a, d in zip(arguments, directions, strict=True))).imag * 1e30


def weight(k):
    return 1 + (k + 1) / 4096


def terms(n, term):
    return " + ".join(term(k) for k in range(n))


def chain(n, first, step, last):
    return "\n".join([first, *(step(f"t{k + 1}", f"t{k}") for k in range(n)), last.replace("@", f"t{n}")])


def iterate(n, step, x):
    for _ in range(n):
        x = step(x)
    return x


def shifted(n, x):
    return sum(weight(k) * x[k : len(x) - n + 1 + k] for k in range(n))


FAMILIES = {
    "linear": Family(
        lambda n: "L = sum_i (" + terms(n, lambda k: f"{weight(k)}*x[i]") + ")",
        lambda n, x: sum(weight(k) * x for k in range(n)).sum(),
    ),
    "nonlinear terms": Family(
        lambda n: "L = sum_i (" + terms(n, lambda k: f"sin({weight(k)}*x[i])") + ")",
        lambda n, x: sum(np.sin(weight(k) * x) for k in range(n)).sum(),
    ),
    "inside a function": Family(
        lambda n: "L = sum_i log(" + terms(n, lambda k: f"(x[i] + {weight(k)})^2") + ")",
        lambda n, x: np.log(sum((x + weight(k)) ** 2 for k in range(n))).sum(),
    ),
    "shifts": Family(
        lambda n: "y[i] = " + terms(n, lambda k: f"{weight(k)}*x[i+{k}]") + "\nL = sum_i y[i]^2",
        lambda n, x: (shifted(n, x) ** 2).sum(),
        lambda n: [(n + 200,)],
    ),
    "elements": Family(
        lambda n: "L = " + terms(n, lambda k: f"x[{k}]*x[{k + 1}]"),
        lambda n, x: (x[:n] * x[1 : n + 1]).sum(),
        lambda n: [(n + 200,)],
    ),
    "inputs": Family(
        lambda n: "L = sum_i log(" + terms(n, lambda k: f"x{k}[i]") + ")",
        lambda n, *xs: np.log(sum(xs)).sum(),
        lambda n: [(50,)] * n,
    ),
    "reductions": Family(
        lambda n: "L = " + terms(n, lambda k: f"(sum_i (x[i] + {weight(k)})^2)"),
        lambda n, x: sum(((x + weight(k)) ** 2).sum() for k in range(n)),
    ),
    "scalar chain": Family(
        lambda n: chain(n, "t0 = x", lambda new, old: f"{new} = sin({old}) + 0.001*x", "L = @"),
        lambda n, x: iterate(n, lambda t: np.sin(t) + 0.001 * x, x),
        lambda n: [()],
    ),
    "elementwise chain": Family(
        lambda n: chain(n, "t0[i] = x[i]", lambda new, old: f"{new}[i] = sin({old}[i]) + 0.001*x[i]", "L = sum_i @[i]"),
        lambda n, x: iterate(n, lambda t: np.sin(t) + 0.001 * x, x).sum(),
    ),
    "chain of reductions": Family(
        lambda n: chain(
            n, "t0[i] = x[i]", lambda new, old: f"{new}[i] = {old}[i] - 0.00001*sum_j {old}[j]^2", "L = sum_i @[i]"
        ),
        lambda n, x: iterate(n, lambda t: t - 0.00001 * (t**2).sum(), x).sum(),
    ),
    "chain of shifts": Family(
        lambda n: chain(
            n, "t0[i] = x[i]", lambda new, old: f"{new}[i] = 0.999*{old}[i] + 0.001*{old}[i+1]^2", "L = sum_i @[i]"
        ),
        lambda n, x: iterate(n, lambda t: 0.999 * t[:-1] + 0.001 * t[1:] ** 2, x).sum(),
        lambda n: [(n + 200,)],
    ),
    "chain of stencils": Family(
        lambda n: chain(
            n,
            "t0[i] = x[i]",
            lambda new, old: f"{new}[i] = 0.999*{old}[i] + 0.001*pad({old}[i-1])*pad({old}[i+1])",
            "L = sum_i @[i]",
        ),
        lambda n, x: iterate(n, lambda t: 0.999 * t + 0.001 * np.pad(t[:-2] * t[2:], 1), x).sum(),
        lambda n: [(200,)],
    ),
}
