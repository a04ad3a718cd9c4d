"""Derivatives checked against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorad.api.layouts import as_floating
from tensorad.api.staged import Staged
from tensorad.api.transforms import Function, as_kernel
from tensorad.api.tree import NONE
from tensorad.errors import ArgumentError, DerivativeError
from tensorad.ir.expr import Kind

Array = NDArray[Any]

_ELEMENTS_TRIED = 256  # in search of the worst one


def check_grads(
    f: Function,
    args: Sequence[Any],
    order: int = 1,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: float = 1e-6,
    rtol: float = 1e-5,
    eps: float = 1e-5,
    **sizes: Any,
) -> None:
    """Compares forward and reverse mode, up to `order`, with central differences in float64.

    A `DerivativeError`, which is also an `AssertionError`, names the worst element.
    """
    if not isinstance(args, tuple | list):
        raise ArgumentError("check_grads takes the arguments as a tuple, as in check_grads(f, (x,))")
    if order < 1 or not modes or not set(modes) <= {"fwd", "rev"}:
        raise ArgumentError(
            f"check_grads needs an order of at least 1 and modes among 'fwd' and 'rev': {order}, {modes}"
        )
    kernel = as_kernel(f)
    args, keywords = kernel.bind(tuple(args), sizes)
    staging = kernel.staging(args, keywords)
    if not any(map(staging.staged.is_floating, staging.staged.program.inputs[staging.staged.hidden :])):
        staging = kernel.staging(tuple(map(as_floating, args)), keywords)
    staged, values, *_ = call = staging.call(args)
    wrt = tuple(filter(staged.is_floating, staged.program.inputs[staged.hidden :]))
    if not wrt or not any(map(staged.is_floating, staged.program.outputs)):
        raise ArgumentError(f"{kernel.__name__} has no derivative to check: it needs a floating input and result")
    all_sizes = staged.executable.bind(values, call.sizes).sizes
    point = dict(zip(staged.program.inputs, values, strict=True))
    _Checker(all_sizes, wrt, modes, atol, rtol, eps).check(staged, point, order, ())


class _Checker:
    def __init__(
        self, sizes: Any, wrt: tuple[str, ...], modes: Sequence[str], atol: float, rtol: float, eps: float
    ) -> None:
        self.sizes, self.wrt, self.modes = sizes, wrt, modes
        self.atol, self.rtol, self.eps = atol, rtol, eps
        self.rng = np.random.default_rng(0)

    def run(self, staged: Staged, values: Sequence[Any]) -> list[Array]:
        return [np.asarray(result) for result in staged.executable.run(values, self.sizes, "float64")]

    def random_like(self, staged: Staged, name: str, value: Any) -> Array:
        real, imaginary = self.rng.standard_normal((2, *np.shape(value)))
        return np.asarray(real + 1j * imaginary if staged.program.tensors[name].kind is Kind.COMPLEX else real)

    def check(self, staged: Staged, point: dict[str, Any], order: int, path: tuple[str, ...]) -> None:
        """Checks the first derivatives of `staged`, then those of each of them."""
        program, values = staged.program, list(point.values())
        of = tuple(filter(staged.is_floating, program.outputs))

        def floating_results(moved: dict[str, Any]) -> list[Array]:
            results = self.run(staged, [moved.get(name, value) for name, value in point.items()])
            return [result for name, result in zip(program.outputs, results, strict=True) if name in of]

        def slope(steps: dict[str, Array]) -> list[Array]:
            """Five-point differences, whose error falls as the fourth power of the step."""
            samples = [
                floating_results({name: np.asarray(point[name]) + t * self.eps * v for name, v in steps.items()})
                for t in (2, 1, -1, -2)
            ]
            with np.errstate(all="ignore"):
                return [(8 * (b - c) - (a - d)) / (12 * self.eps) for a, b, c, d in zip(*samples, strict=True)]

        results = floating_results({})
        directions = {name: self.random_like(staged, name, point[name]) for name in self.wrt}
        seeds = [self.random_like(staged, name, result) for name, result in zip(of, results, strict=True)]
        # Differences cannot see what is smaller than the rounding of the values that they subtract.
        noise = [1e-15 / self.eps * np.abs(np.nan_to_num(result, posinf=0, neginf=0)) for result in results]
        for mode in self.modes:
            name, extra = ("jvp", list(directions.values())) if mode == "fwd" else ("vjp", seeds)
            derived = staged.memo((name, self.wrt), lambda s, n=name: _product(s, n, self.wrt, of))  # type: ignore[misc]
            found = self.run(derived, values + extra)
            where = " of ".join((name, *path, "the function"))
            if mode == "fwd":
                for output, got, expected, floor in zip(of, found, slope(directions), noise, strict=True):
                    self.compare(where, f"the tangent of {output}", got, expected, floor)
            else:
                floor = sum(np.linalg.norm(each * seed) for each, seed in zip(noise, seeds, strict=True))
                for variable, got in zip(self.wrt, found, strict=True):
                    along = lambda v, x=variable: _pairing(seeds, slope({x: v}))  # noqa: E731
                    self.check_gradient(where, variable, got, directions[variable], along, floor)
            if order > 1:
                self.check(
                    derived, dict(zip(derived.program.inputs, values + extra, strict=True)), order - 1, (name, *path)
                )

    def check_gradient(
        self, where: str, name: str, got: Array, direction: Array, along: Callable[[Array], float], floor: Any
    ) -> None:
        """Element by element if there are few; else along one direction, and by elements only to explain a failure."""
        projected = np.asarray(_pairing([got], [direction]))
        if got.size > _ELEMENTS_TRIED and not self.excess(projected, np.asarray(along(direction)), floor).any():
            return
        expected = got.copy()
        for position in self.rng.permutation(got.size)[:_ELEMENTS_TRIED]:
            unit = np.zeros_like(got)
            unit.flat[position] = 1
            expected.flat[position] = along(unit) - 1j * along(1j * unit) if np.iscomplexobj(got) else along(unit)
        self.compare(where, f"the gradient of {name}", got, expected, floor)
        if got.size > _ELEMENTS_TRIED:
            what = f"the gradient of {name} along a random direction"
            self.compare(where, what, projected, np.asarray(along(direction)), floor)

    def excess(self, got: Array, expected: Array, floor: Any) -> Array:
        """The error in units of the tolerance where that is above 1, else 0. What is not finite never agrees."""
        with np.errstate(all="ignore"):
            ratio = np.abs(got - expected) / (self.atol + floor + self.rtol * np.abs(expected))
        return np.where(got == expected, 0.0, np.where(ratio <= 1, 0.0, np.nan_to_num(ratio, nan=np.inf)))

    def compare(self, where: str, what: str, got: Array, expected: Array, floor: Any) -> None:
        excess = self.excess(got, expected, floor)
        if excess.any():
            worst = tuple(map(int, np.unravel_index(np.argmax(excess), excess.shape)))
            raise DerivativeError(
                f"{where} disagrees with finite differences: {what}{f' at {list(worst)}' if worst else ''} is "
                f"{got[worst]:.9g}, but differences give {expected[worst]:.9g}"
            )


def _product(staged: Staged, name: str, wrt: tuple[str, ...], of: tuple[str, ...]) -> Staged:
    return staged.derive(name, NONE, NONE, wrt=wrt, of=of, value=False)


def _pairing(cotangents: Sequence[Array], tangents: Sequence[Array]) -> float:
    return float(sum(np.sum(a * b).real for a, b in zip(cotangents, tangents, strict=True)))
