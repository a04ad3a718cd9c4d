"""The loops of a planned nest, and the conditions that their bounds leave to be tested.

A register tile covers several values of an index at once. A bound that depends on such an index becomes its hull, and
stays behind as a mask:

    for i, for j <= i    with i unrolled by 4    is    for i by 4, for j <= i+3, with the mask j <= i+u in copy u
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tensorad.ir.build import at_most, conjuncts, in_range, less, negate, nonnegative
from tensorad.ir.expr import Apply, Const, Expr, Index, postorder, substitute
from tensorad.ir.loops import Loop, loop_nest, solve_for
from tensorad.optimize.estimate import Estimates
from tensorad.schedule.machine import LANES
from tensorad.schedule.registers import Plan
from tensorad.schedule.shape import constant_extents


@dataclass(frozen=True)
class Level:
    """A loop; the bounds that hold for every copy and lane in it; and conditions to skip its body by."""

    loop: Loop
    certain: tuple[Expr, ...]
    tests: tuple[Expr, ...]


class Bounds:
    """`prefixes` are the numbers of outer indices that must be visited even where the loops inside them are empty."""

    def __init__(self, plan: Plan, conditions: Sequence[Expr], prefixes: set[int], known: Sequence[Expr]) -> None:
        self.plan = plan
        self.short = constant_extents(plan.order, conditions)
        self.spans: dict[Index, Expr] = {
            index: count * LANES if index is plan.vector else Const(count)
            for index, count in plan.unroll.items()
            if count > 1 or index is plan.vector
        }
        # Unrolled completely, these have no loop.
        self.whole = {
            index: values
            for index, values in self.short.items()
            if index is not plan.vector and plan.unroll.get(index) == len(values) > 1
        }
        self.masks: list[Expr] = []
        self.tails: dict[Index, list[Expr]] = {}  # the masks that only say that an unrolled index has run out

        loops: list[tuple[Loop, tuple[Expr, ...]]] = []
        own = set(plan.order)
        rest = [condition for condition in conditions if condition.indices.isdisjoint(own)]
        context, done = [*known, *rest], 0
        for end in sorted({*prefixes, len(plan.order)} - {0}):
            inner, outer = set(plan.order[end:]), set(plan.order[:done])
            here = [c for c in conditions if c.indices.isdisjoint(inner) and not c.indices & own <= outer]
            nested, left = loop_nest(sorted(plan.order[done:end], key=self.whole.__contains__), here, context)
            loops += [bounded for loop in nested for bounded in self._bounded(loop)]
            rest += left
            context, done = [*context, *here], end

        self.depth = {loop.index: position + 1 for position, (loop, _) in enumerate(loops)}
        self.masks += [condition for condition in rest if not condition.indices.isdisjoint(self.spans)]
        tests = [condition for condition in rest if condition.indices.isdisjoint(self.spans)]
        self.tests = tuple(test for test in tests if not self.depth_of(test))
        self.levels = [
            Level(loop, certain, tuple(test for test in tests if self.depth_of(test) == self.depth[loop.index]))
            for loop, certain in loops
        ]
        self.own_ranges = conjuncts(*(self._own_range(index) for index in self.whole))

    def depth_of(self, expr: Expr) -> int:
        """How many loops must be open for all its indices to have a value."""
        return max((self.depth.get(index, 0) for index in expr.indices), default=0)

    def _own_range(self, index: Index) -> Expr:
        return in_range(index - self.short[index].start, Const(len(self.short[index])))

    def _bounded(self, loop: Loop) -> Iterator[tuple[Loop, tuple[Expr, ...]]]:
        index = loop.index
        own = conjuncts(self._own_range(index)) if index in self.short else ()
        tiled = {bound: (bound.indices - {index}).intersection(self.spans) for bound in loop.bounds}
        # A filter's loop keeps its constant bounds: they are worth more than the few steps that the hull would save.
        if index in self.whole or (own and any(not others <= self.short.keys() for others in tiled.values())):
            self.masks += [bound for bound in loop.bounds if bound not in own]
            tiled = {bound: frozenset() for bound in own}
        if index in self.whole:
            return
        self.masks += [bound for bound, others in tiled.items() if others]
        certain = [bound for bound, others in tiled.items() if not others]
        divides = set(tiled) == set(own) and len(self.short[index]) % self.plan.unroll.get(index, 1) == 0
        if index is self.plan.vector or (index in self.spans and not divides):
            upper = [bound for bound in tiled if solve_for(index, bound.args[0])[0] < 0]
            self.masks += [bound for bound in upper if bound in certain]
            self.tails[index] = [bound for bound in upper if bound in certain]
            if index is self.plan.vector:  # the other indices are clamped to their bounds
                certain = [bound for bound in certain if bound not in upper]
        hull = (self._extreme(bound, {y: self._tile(y) for y in others}, best=True) for bound, others in tiled.items())
        yield Loop(index, tuple(map(nonnegative, hull))), tuple(certain)

    def _tile(self, index: Index) -> tuple[Expr, Expr]:
        if index in self.whole:
            return Const(self.whole[index][0]), Const(self.whole[index][-1])
        return index, index + self.spans[index] - 1

    @staticmethod
    def _extreme(bound: Expr, ranges: Mapping[Index, tuple[Expr, Expr]], best: bool) -> Expr:
        """The value of a linear inequality at the corner of the ranges where it is greatest, or least."""
        value = bound.args[0]
        return substitute(value, {y: ends[(solve_for(y, value)[0] > 0) == best] for y, ends in ranges.items()})

    def throughout(self, condition: Expr, depth: int) -> Expr | None:
        """The test, within `depth` loops, that a condition holds for the whole tile and all short loops further in.

        None if there is no such test that is an interval of the innermost of those loops.
        """
        own = [index for index in condition.indices if index in self.depth or index in self.whole]
        inner = [index for index in own if self.depth.get(index, 0) > depth]
        moving = [index for index in own if index in self.spans or self.depth[index] >= depth]
        if not moving:
            return condition
        linear = isinstance(condition, Apply) and condition.op == "ge0"
        if not (linear and set(inner) <= self.short.keys() and all(solve_for(y, condition.args[0])[0] for y in moving)):
            return None
        ranges = {index: self._tile(index) for index in own if index in self.spans}
        for index in (index for index in inner if self.short[index]):
            overshoot = self.spans[index] - 1 if index in self.tails else Const(0)  # of the last unrolled copies
            ranges[index] = Const(self.short[index][0]), self.short[index][-1] + overshoot
        return nonnegative(self._extreme(condition, ranges, best=False))

    def needs(self, condition: Expr) -> int:
        """The least depth at which `throughout` can succeed."""
        long = (index for index in condition.indices if index not in self.short or index is self.plan.vector)
        return max((self.depth.get(index, 0) for index in long), default=0)


def usual_conditions(
    exprs: Sequence[Expr], vector: Index, middle: Mapping[Expr, int], estimates: Estimates
) -> list[Expr]:
    """The side that each test of indices takes away from the boundaries: there, pads and wrap-arounds vanish."""
    found = []
    for node in postorder(*exprs):
        sides: tuple[Expr, ...] = ()
        match node:
            case Apply("ge0"):
                sides = (node, negate(node))
            case Apply("eq0", (value,)):
                sides = (less(0, value), less(value, 0))
            case Apply("imin" | "imax", (a, b)) if vector in node.indices:
                sides = (at_most(a, b), at_most(b, a))
            case Apply("mod", (a, n)) if vector in node.indices:
                sides = (in_range(a, n),)
        found += [side for side in sides if not node.has_reads and estimates.value(side, middle)][:1]
    return list(conjuncts(*found))
