"""The points of a statement's domain at one call's sizes: listed in batches, or counted from a sample."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensorad.ir.expr import Affine, Apply, Const, Expr, Read, Size, postorder
from tensorad.ir.loops import Loop
from tensorad.ir.program import Statement
from tensorad.ir.sizes import real_function
from tensorad.sparse.arrays import Array, Integers, offsets
from tensorad.sparse.dependence import nest

_BATCH = 1 << 16
_SAMPLE = 1 << 12
_LUCKY = 3  # so few survivors of a sample prove nothing about the whole

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "imul": np.multiply,
    "floordiv": np.floor_divide,
    "mod": np.mod,
    "imin": np.minimum,
    "imax": np.maximum,
    "int": lambda a: np.where(np.abs(a) < 2.0**63, a, -(2.0**63)).astype(np.int64),
    "ge0": lambda a: a >= 0,
    "eq0": lambda a: a == 0,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "not": np.logical_not,
    "and": lambda *parts: functools.reduce(np.logical_and, parts),
    "or": lambda *parts: functools.reduce(np.logical_or, parts),
    "select": np.where,
    "when": lambda condition, a: np.where(condition, a, 0),
}


class Points(NamedTuple):
    length: int
    coordinates: Mapping[Expr, Integers]

    def take(self, chosen: Integers) -> Points:
        return Points(len(chosen), {index: values[chosen] for index, values in self.coordinates.items()})


class Count(NamedTuple):
    """About how many points the loops run through, and how many of them meet the conditions."""

    visited: float
    kept: float


@dataclass(frozen=True)
class Scene:
    """The sizes of one call, its precision, and the contents of the known tensors."""

    sizes: Mapping[str, int]
    dtype: str
    arrays: Mapping[str, Array]

    def shape(self, extents: Sequence[Expr]) -> tuple[int, ...]:
        return tuple(map(int, self.evaluate(extents, Points(1, {}))))

    def evaluate(self, exprs: Sequence[Expr], points: Points) -> list[Any]:
        """Each expression at these points: an array, or a scalar if it is the same at all."""
        done: dict[Expr, Any] = dict(points.coordinates)
        with np.errstate(all="ignore"):
            for node in postorder(*exprs):
                if node not in done:
                    done[node] = self._apply(node, [done[arg] for arg in node.args])
        return [done[expr] for expr in exprs]

    def _apply(self, node: Expr, args: list[Any]) -> Any:
        match node:
            case Const(value):
                return value
            case Size(name):
                return self.sizes[name]
            case Affine():
                terms = (arg if c == 1 else c * arg for c, arg in zip(node.coefficients, args, strict=True))
                return sum(terms, node.constant)
            case Read(name):
                return _elements(self.arrays[name], args)
            case Apply("float"):
                return np.asarray(args[0], self.dtype)
        assert isinstance(node, Apply)
        return _OPERATIONS[node.op](*args) if node.op in _OPERATIONS else real_function(node.op, args)

    def positions(self, subscripts: Sequence[Expr], shape: Sequence[int], points: Points) -> Integers:
        """The place of an element in C order, at each point."""
        flat = np.zeros(points.length, np.int64)
        for value, extent in zip(self.evaluate(subscripts, points), shape, strict=True):
            flat *= extent
            flat += value
        return flat

    def points(self, statement: Statement) -> Iterator[Points]:
        """Every point of the domain, in the order of its loops."""
        loops, tests = nest(statement)

        def below(depth: int, points: Points) -> Iterator[Points]:
            points = self._filter(tests[depth], points)
            if depth == len(loops):
                yield points
                return
            lower, starts = self._ranges(loops[depth], points)
            for first in range(0, starts[-1], _BATCH):
                end = min(first + _BATCH, starts[-1])
                low, high = np.searchsorted(starts, [first, end - 1], side="right")
                parents = np.repeat(np.arange(low - 1, high), np.diff(starts[low - 1 : high + 1].clip(first, end)))
                yield from below(
                    depth + 1, _extend(points, loops[depth], parents, np.arange(first, end), lower, starts)
                )

        return below(0, Points(1, {}))

    def count(self, statement: Statement) -> Count:
        """Follows a sample of the points inward, so it is as quick for 10^15 of them as for a thousand."""
        loops, tests = nest(statement)
        rng = np.random.default_rng(0)
        points, weight, visited = self._filter(tests[0], Points(1, {})), 1.0, 1.0
        for loop, conditions in zip(loops, tests[1:], strict=True):
            lower, starts = self._ranges(loop, points, longest=2**62 // _SAMPLE)
            total = int(starts[-1])
            visited = max(visited, weight * total)
            steps = np.sort(rng.integers(0, total, _SAMPLE)) if total > _SAMPLE else np.arange(total)
            weight *= max(total / _SAMPLE, 1)
            parents = np.searchsorted(starts, steps, side="right") - 1
            points = self._filter(conditions, _extend(points, loop, parents, steps, lower, starts))
            if points.length <= _LUCKY < len(steps):
                weight = 1.0
        return Count(visited, weight * points.length)

    def _ranges(self, loop: Loop, points: Points, longest: int | None = None) -> tuple[Integers, Integers]:
        """Where the loop starts at each point, and how many steps it has taken before."""
        lower, upper = (np.broadcast_to(end, points.length) for end in self.evaluate([loop.lower, loop.upper], points))
        return lower, offsets(np.where(upper > lower, upper - lower, 0).clip(0, longest))

    def _filter(self, conditions: Sequence[Expr], points: Points) -> Points:
        holds = np.ones(points.length, bool)
        for values in self.evaluate(conditions, points):
            holds &= values
        return points if holds.all() else points.take(np.flatnonzero(holds))


def _extend(points: Points, loop: Loop, parents: Integers, steps: Integers, lower: Array, starts: Array) -> Points:
    return Points(
        len(steps), {**points.take(parents).coordinates, loop.index: steps + lower[parents] - starts[parents]}
    )


def _elements(array: Array, subscripts: list[Any]) -> Any:
    """As in the IR, a read outside the tensor gives 0."""
    zero, inside = array.dtype.type(0), np.True_
    if not array.size:
        return zero
    for subscript, extent in zip(subscripts, array.shape, strict=True):
        inside = inside & (subscript >= 0) & (subscript < extent)
    if inside.size and inside.all():
        return array[tuple(subscripts)]
    return np.where(inside, array[tuple(np.where(inside, subscript, 0) for subscript in subscripts)], zero)
