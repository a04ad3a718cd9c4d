"""The values of a program's sizes at one call: solved from the arguments' shapes, and checked.

    input c[N+M-1], x[M]   with shapes (7,) and (3,)   gives   M = 3, N = 5

Bare extents go first, then linear equations, then a search for a size that decides some extents alone.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorad.errors import CompileError, ShapeError
from tensorad.ir.build import linear_form, unclamped
from tensorad.ir.expr import Affine, Apply, Const, Expr, Size, postorder, sizes, substitute
from tensorad.ir.program import Program, Requirement
from tensorad.ir.wording import describe

Shape = tuple[int, ...]

MAX_SIZE = 1 << 60
"""Leaves compiled code room to add a few sizes without overflow."""

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "imul": operator.mul,
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "imin": min,
    "imax": max,
    "float": np.float64,
    "int": lambda a: int(a) if math.isfinite(a) else 0,
    "ge0": lambda a: a >= 0,
    "eq0": lambda a: a == 0,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "not": operator.not_,
    "and": lambda *parts: all(parts),
    "or": lambda *parts: any(parts),
    "select": lambda condition, a, b: a if condition else b,
    "when": lambda condition, a: a if condition else 0,
}


def evaluate(exprs: Sequence[Expr], values: Mapping[str, int]) -> list[Any]:
    """The values of expressions in sizes alone."""
    done: dict[Expr, Any] = {}
    for node in postorder(*exprs):
        args = [done[arg] for arg in node.args]
        if isinstance(node, Size):
            done[node] = values[node.name]
        elif isinstance(node, Const):
            done[node] = node.value
        elif isinstance(node, Affine):
            done[node] = node.constant + sum(map(operator.mul, node.coefficients, args))
        else:
            assert isinstance(node, Apply)
            done[node] = _OPERATIONS[node.op](*args) if node.op in _OPERATIONS else real_function(node.op, args)
    return [done[expr] for expr in exprs]


def real_function(name: str, args: Sequence[Any]) -> Any:
    """A row of the function table, on NumPy numbers or arrays."""
    from tensorad.ir.functions import FUNCTIONS, on_arrays

    with np.errstate(all="ignore"):
        return on_arrays(FUNCTIONS[name].numpy, len(args))(*(np.asarray(arg)[()] for arg in args))


@dataclass(frozen=True)
class _Axis:
    """The equation that one axis of an argument gives."""

    tensor: str
    position: int
    declared: Expr
    extent: int
    sizes: tuple[str, ...]

    def __str__(self) -> str:
        return f"axis {self.position} of {self.tensor} has extent {self.extent}"


def solve(program: Program, shapes: Sequence[Shape], keywords: Mapping[str, int]) -> dict[str, int]:
    """Every size, in the program's order, for inputs of these shapes; a ShapeError if they do not fit."""
    solver = _Solver(program, shapes, keywords)
    while solver.bare_axes() or solver.linear_axes() or solver.growing_axes():
        pass
    solver.check()
    return {size.name: solver.values[size.name] for size in program.sizes}


def result_shapes(program: Program, values: Mapping[str, int]) -> tuple[Shape, ...]:
    """The shape of each output at these sizes."""
    shapes = [program.tensors[name].shape for name in program.outputs]
    extents = iter(evaluate([extent for shape in shapes for extent in shape], values))
    return tuple(tuple(next(extents) for _ in shape) for shape in shapes)


class _Solver:
    """Each method that solves gives whether it found a size, and notes where that came from for error messages."""

    def __init__(self, program: Program, shapes: Sequence[Shape], keywords: Mapping[str, int]) -> None:
        self.program = program
        self.axes = [axis for pair in zip(program.inputs, shapes, strict=True) for axis in self._axes(*pair)]
        self.values = {size.name: size.default for size in program.sizes if size.default is not None}
        self.origins = dict.fromkeys(self.values, "its default")
        for name, value in keywords.items():
            self._settle(name, value, "given by keyword")

    def _axes(self, name: str, shape: Shape) -> list[_Axis]:
        declared = self.program.tensors[name].shape
        if len(shape) != len(declared):
            expected = f"have {len(declared)} {'axis' if len(declared) == 1 else 'axes'}" if declared else "be a scalar"
            signature = f" ({name}[{', '.join(map(describe, declared))}])" if declared else ""
            raise ShapeError(f"{name} must {expected}{signature}, but has shape {shape}")
        return [
            _Axis(name, position, extent, shape[position], tuple(size.name for size in sizes(extent)))
            for position, extent in enumerate(declared)
        ]

    def _settle(self, name: str, value: int, origin: str) -> None:
        if not 0 <= value <= MAX_SIZE:
            raise ShapeError(f"size {name} = {value} ({origin}), but a size must lie between 0 and 2^60")
        self.values[name], self.origins[name] = value, origin

    def _unknowns(self, axis: _Axis) -> list[str]:
        return [name for name in axis.sizes if name not in self.values]

    def bare_axes(self) -> bool:
        """`X[N]` gives N."""
        known = len(self.values)
        for axis in self.axes:
            if isinstance(axis.declared, Size) and axis.declared.name not in self.values:
                self._settle(axis.declared.name, axis.extent, str(axis))
        return len(self.values) > known

    def linear_axes(self) -> bool:
        """Gauss-Jordan elimination over the extents that are linear in what is still unknown, as `H*D` is given H."""
        rows: list[tuple[dict[Expr, int], int, list[_Axis]]] = []  # sum of coefficient * size = total
        for axis in filter(self._unknowns, self.axes):
            known = {Size(name): Const(self.values[name]) for name in axis.sizes if name in self.values}
            declared = unclamped(axis.declared) if axis.extent > 0 else axis.declared
            terms, constant = linear_form(substitute(declared, known))
            if terms and all(isinstance(term, Size) for term in terms):
                rows.append((terms, axis.extent - constant, [axis]))
        for position in range(len(rows)):
            terms, total, sources = rows[position]
            pivot = next(iter(terms), None)
            for other, (other_terms, other_total, other_sources) in enumerate(rows):
                if other != position and pivot in other_terms:
                    a, b = terms[pivot], other_terms[pivot]
                    combined = {t: a * other_terms.get(t, 0) - b * terms.get(t, 0) for t in other_terms | terms}
                    used = list(dict.fromkeys(other_sources + sources))
                    rows[other] = ({t: c for t, c in combined.items() if c}, a * other_total - b * total, used)
        solved = [row for row in rows if len(row[0]) == 1]
        for terms, total, sources in solved:
            ((size, coefficient),) = terms.items()
            if total % coefficient or total // coefficient < 0:
                raise self._no_solution(repr(size), sources)
            self._settle(repr(size), total // coefficient, " and ".join(map(str, sources)))
        return bool(solved)

    def growing_axes(self) -> bool:
        """Bisection for a size that alone decides some extents, such as `N*(N+1)//2`, or `N//2` with `(N+1)//2`."""
        for size in self.program.sizes:
            axes = [axis for axis in self.axes if self._unknowns(axis) == [size.name]]
            if axes and (value := self._only_value(size.name, axes)) is not None:
                self._settle(size.name, value, " and ".join(map(str, axes)))
                return True
        return False

    def _only_value(self, name: str, axes: Sequence[_Axis]) -> int | None:
        def excess(value: int) -> list[int]:
            extents = evaluate([axis.declared for axis in axes], {**self.values, name: value})
            return [extent - axis.extent for extent, axis in zip(extents, axes, strict=True)]

        low, high = -1, MAX_SIZE
        while high - low > 1:
            middle = min((low + high) // 2, 2 * low + 2)  # sizes are small beside the limit
            low, high = (low, middle) if min(excess(middle)) >= 0 else (middle, high)
        if any(excess(high)):
            raise self._no_solution(name, axes)
        return high if any(excess(high + 1)) else None

    def _no_solution(self, name: str, axes: Sequence[_Axis]) -> ShapeError:
        equations = " and ".join(f"{axis} ({describe(axis.declared)})" for axis in axes)
        others = self._explain(other for axis in axes for other in axis.sizes)
        return ShapeError(f"{equations}, which no size {name} gives{others}")

    def check(self) -> None:
        """That every size is known, that every axis agrees, and that the program's requirements hold."""
        for size in self.program.sizes:
            if size.name not in self.values:
                raise ShapeError(f"no argument's shape settles the size {size.name}: pass it as {size.name}=...")
        for axis, wanted in zip(self.axes, evaluate([axis.declared for axis in self.axes], self.values), strict=True):
            if wanted != axis.extent:
                formula = "" if isinstance(axis.declared, Const) else f"{describe(axis.declared)} = "
                if isinstance(axis.declared, Size):
                    raise ShapeError(f"{axis}, but must be {formula}{wanted} ({self.origins[axis.declared.name]})")
                raise ShapeError(f"{axis}, but must be {formula}{wanted}{self._explain(axis.sizes)}")
        requirements = self.program.requirements
        for requirement, holds in zip(
            requirements, evaluate([r.condition for r in requirements], self.values), strict=True
        ):
            if not holds:
                raise self._unmet(requirement)

    def _unmet(self, requirement: Requirement) -> ShapeError:
        message = requirement.message + self._explain(size.name for size in sizes(requirement.condition))
        return ShapeError(str(CompileError(message, requirement.span)))

    def _explain(self, names: Iterable[str]) -> str:
        known = [name for name in dict.fromkeys(names) if name in self.values]
        parts = [f"{name} = {self.values[name]} ({self.origins[name]})" for name in known]
        return f", where {' and '.join(parts)}" if parts else ""
