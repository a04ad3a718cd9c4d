"""Bounds proofs. Each subscript is proved to be in bounds, or else is one of these:

- out of bounds whenever it is evaluated: a `CompileError`, with a witness;
- in bounds for some sizes only: a `Requirement` on the call;
- dependent on data, or not affine: a FAULT tensor, which checks it when it runs.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tensorad.errors import CompileError
from tensorad.frontend.draft import Access
from tensorad.frontend.extremes import direction, extreme, is_analysable
from tensorad.frontend.ranges import Ranges, is_static, mentions
from tensorad.frontend.scopes import Scope
from tensorad.frontend.sizes import can_divide, product_facts
from tensorad.frontend.surface import Element, Range
from tensorad.ir.build import FALSE, any_of, at_most, conjuncts, in_range, less, negate, unclamped
from tensorad.ir.domain import exists, implies, is_affine, satisfiable, witness
from tensorad.ir.expr import Affine, Apply, Const, Expr, Index, Size, postorder, rewrite, substitute
from tensorad.ir.program import Statement
from tensorad.ir.wording import describe


@dataclass(frozen=True)
class Doubt:
    """A subscript that only its run can prove: it is out of bounds where `failure` holds."""

    ranges: Ranges
    access: Access
    domain: tuple[Expr, ...]
    failure: Expr

    def statement(self, demand: Expr) -> Statement:
        """The check, where `demand` holds. It loops only over indices that the subscript or a run-time guard needs."""
        subscript, domain = self.ranges.draft.subscript(self.access), conjuncts(*self.domain, demand)
        needed = subscript.indices.union(*(condition.indices for condition in domain if not is_static(condition)))
        indices, conditions = self.ranges.restrict(self.access.scope, domain, needed)
        return Statement((), indices, conjuncts(*conditions, self.failure), subscript)


def check_bounds(ranges: Ranges) -> dict[Element, list[Doubt]]:
    """Proves what it can, notes the requirements, and gives what is left to check of each read."""
    doubts: dict[Element, list[Doubt]] = {}
    seen: set[tuple[Expr, Expr, tuple[Expr, ...]]] = set()
    domains: dict[Scope, tuple[Expr, ...]] = {}
    for access in ranges.draft.accesses:
        if ranges.draft.is_ordinary(access.element, access.axis):
            if access.scope not in domains:
                domains[access.scope] = ranges.conditions(access.scope)
            check = _Check(ranges, access, domains[access.scope])
            if (key := (check.subscript, check.extent, check.domain)) not in seen:
                seen.add(key)
                for doubt in check.run():
                    doubts.setdefault(access.element, []).append(doubt)
    return doubts


def _as_inequalities(condition: Expr, facts: Sequence[Expr]) -> Expr:
    """isl says `N == 0` for `N < 1`, but requirements are easier to read, compare and use as inequalities."""

    def loosen(node: Expr) -> Expr | None:
        is_least = isinstance(node, Apply) and node.op == "eq0" and implies(facts, at_most(0, node.args[0]))
        return at_most(node.args[0], 0) if is_least else None

    return rewrite(condition, loosen)


class _Check:
    """One subscript, at the points of `domain`."""

    def __init__(self, ranges: Ranges, access: Access, domain: tuple[Expr, ...]) -> None:
        self.ranges, self.access, self.domain, self.sizes = ranges, access, domain, ranges.sizes
        self.subscript = ranges.draft.subscript(access)
        self.extent = ranges.tensor(access.element.tensor).shape[access.axis]
        self.indices = ranges.indices(access.scope)
        self.text, self.span = ranges.draft.spelling(access.element), ranges.draft.span(access.element)
        self.facts: tuple[Expr, ...] = ()

    def run(self) -> Iterator[Doubt]:
        sides = {-1: at_most(0, self.subscript), 1: less(self.subscript, unclamped(self.extent))}
        if self.access in self.ranges.below_end:
            del sides[1]
        if FALSE in self.domain or all(side in self.domain for side in sides.values()):
            return
        self.facts = self.sizes.facts(self.subscript, self.extent, *self.domain)
        self._require_divisors()
        failures = [negate(side) for sign, side in sides.items() if not self._settle(sign, side)]
        # Apart, the two sides of `start[i] <= p < start[i+1]` are loops that are empty when all is well.
        for failure in [any_of(*failures)] if failures and self.subscript.has_reads else failures:
            yield Doubt(self.ranges, self.access, self.domain, failure)

    def _proves(self, condition: Expr) -> bool:
        known = (*self.facts, *self.domain)
        if implies(known, condition):
            return True
        more = product_facts(*known, condition)
        return bool(more) and implies((*known, *more), condition)

    def _settle(self, sign: int, side: Expr) -> bool:
        """Whether this side is proved, or left to a requirement."""
        if self._proves(side):
            return True
        if self.subscript.has_reads:
            return False
        if is_affine(side):
            return self._require(side, self._is_decided_by_sizes())
        corner = extreme(self.subscript, self.ranges.limits(self.access.scope), sign)
        if corner is None:
            return False
        fits = at_most(0, corner) if sign < 0 else less(corner, unclamped(self.extent))
        if self._proves(fits):
            return True
        return self._reaches_its_corners() and self._require(fits, self._is_decided_by_sizes())

    def _is_decided_by_sizes(self) -> bool:
        """Whether no guard that is known only at run time could keep the subscript in bounds.

        In `y[i] if x[i] > 0 else 0`, a y that is too short is taken for a mistake in the shapes.
        """
        doubtful = [condition for condition in self.domain if not is_static(condition)]
        if not doubtful:
            return True
        if not isinstance(self.subscript, Index) or any(mentions(each, self.subscript) for each in doubtful):
            return False
        is_free = all(self.subscript not in c.indices or len(c.indices) == 1 for c in self.domain if c not in doubtful)
        return is_free and self._can_hold(in_range(self.subscript, self.extent))

    def _can_hold(self, condition: Expr) -> bool:
        """Whether, for some sizes, the read is evaluated and always meets the condition."""
        static = [each for each in self.domain if is_static(each)]
        failing = exists(self.indices, (*static, negate(condition)), self.facts)
        return satisfiable((*self.facts, *static, negate(failing)))

    def _reaches_its_corners(self) -> bool:
        """Whether the subscript is monotonic, over a plain box."""
        own = self.subscript.indices
        bounds = self.ranges.conditions(entry for entry in self.access.scope if isinstance(entry, Range))
        coupled = any(c not in bounds or len(c.indices) > 1 for c in self.domain if c.indices & own)
        return not coupled and is_analysable(self.subscript) and all(direction(self.subscript, i) for i in own)

    def _require(self, side: Expr, decided: bool) -> bool:
        if not decided:
            return False
        if not self._can_hold(side):
            raise self._out_of_bounds(side)
        self._require_where_evaluated(side, f"{self.text} would be out of bounds")
        return True

    def _require_where_evaluated(self, condition: Expr, trouble: str) -> None:
        static = [each for each in self.domain if is_static(each)]
        safe = negate(_as_inequalities(exists(self.indices, (*static, negate(condition)), self.facts), self.facts))
        evaluated = exists(self.indices, static, self.facts)
        gist = exists((), [safe], (*self.facts, evaluated))
        self.sizes.require(safe, f"{trouble}: it needs {describe(gist)}", self.span)

    def _require_divisors(self) -> None:
        """A size that divides an index is not 0."""
        for node in postorder(self.subscript, enter=lambda node: isinstance(node, Apply | Affine)):
            if isinstance(node, Apply) and node.op in ("floordiv", "mod"):
                divisor = node.args[1]
                if not (divisor.indices or divisor.has_reads or isinstance(divisor, Const)):
                    usable = can_divide(divisor)
                    if not self._proves(usable) and all(map(is_static, self.domain)):
                        self._require_where_evaluated(usable, f"{self.text} would divide by zero")
                        self.domain = (*self.domain, usable)

    def _out_of_bounds(self, side: Expr) -> CompileError:
        failing = (*self.facts, *filter(is_static, self.domain), negate(side))
        roomy = [less(2, node) for node in postorder(*failing) if isinstance(node, Size)]
        point = witness((*failing, *roomy)) or witness(failing) or {}
        too_low = implies(failing, less(self.subscript, 0))
        involved = dict.fromkeys(postorder(self.subscript, *(() if too_low else (self.extent,))))
        values = {node: value for node, value in point.items() if node in involved}
        at = ", ".join(f"{index} = {values[index]}" for index in self.indices if index in values)
        sizes = ", ".join(f"{node} = {value}" for node, value in values.items() if isinstance(node, Size))
        message = (
            f"{self.text} is out of bounds" + f" at {at}" * bool(at) + f" (for example when {sizes})" * bool(sizes)
        )
        reached = substitute(self.subscript, {node: Const(value) for node, value in values.items()})
        if too_low:
            why = f"the subscript is {describe(reached)} there, and negative subscripts do not wrap around"
            way = "shift the index so that it starts at 0" if at else "count from the end with a size, as in N-1"
        else:
            why = f"axis {self.access.axis} of {self.access.element.tensor} has extent {describe(self.extent)}"
            way = "narrow the range" if at else "count from 0"
        return CompileError(message, self.span, f"{why}; {way}, guard the read with `if`, or write pad({self.text})")
