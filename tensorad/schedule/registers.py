"""Planning one loop nest: its vector index, its loop order, and how far to unroll which loops.

Unrolling makes a register tile. In `F[i,j] += X[i,k]*Y[k,j]`, six rows by four vectors need 10 loads for 24
multiply-adds, where the plain loop needs 2 for 1. The candidates are searched here, and `pricing` prices them.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from tensorad.ir.expr import Apply, Expr, Index, Kind, Read
from tensorad.ir.loops import UnboundedError, loop_nest, solve_for
from tensorad.optimize.estimate import SHORT, Estimates
from tensorad.schedule.pricing import Pricing, Spacing, Unroll
from tensorad.schedule.shape import MEDIUM, Shape
from tensorad.schedule.tree import Nest, static_extent

BEAM = 5
MAX_UNROLLED = 3  # indices, besides the vector index
MAX_COPIES, MAX_SCALAR_COPIES = 48, 9
MAX_GAIN = 12  # that unrolling can bring; a plan that starts further behind is not worth the search
PANEL_REUSE = 24  # the rows that must use a panel for its copy to pay


@dataclass(frozen=True)
class Plan:
    vector: Index | None
    order: tuple[Index, ...]  # outermost first
    unroll: Unroll  # copies of the body; along the vector index, each is a whole vector
    cycles: float
    panel: Read | None = None  # an operand that is copied, a block of the reduction at a time, to where it stays cached


def _cheapest(plans: Iterable[Plan]) -> Plan:
    return min(plans, key=lambda plan: plan.cycles)


class Planner:
    def __init__(self, nest: Nest, estimates: Estimates, lanes: int, registers: int, spacing: Spacing) -> None:
        self.nest, self.shape, self.lanes = nest, Shape(nest, estimates), lanes
        vectors = (*filter(self._can_vectorise, reversed(nest.indices)), None)
        self.pricings = {vector: Pricing(self.shape, vector, lanes, registers, spacing) for vector in vectors}

    def best(self, is_temporary: Callable[[str], bool], compact: bool) -> Plan:
        return self._with_panel(_cheapest(self.by_vector(compact).values()), is_temporary)

    def by_vector(self, compact: bool) -> dict[Index | None, Plan]:
        """The best plan for each index that could be the vector index, and for none."""
        plain = [self._priced(v, order, {v: 1} if v else {}) for v in self.pricings for order in self._orders(v)]
        found: dict[Index | None, Plan] = {}
        least, unrolls = math.inf, self.nest.is_deep or not compact
        for plan in sorted(plain, key=lambda plan: plan.cycles):
            plan = self._unrolled(plan) if unrolls and plan.cycles < MAX_GAIN * least else plan
            found[plan.vector] = _cheapest([found.get(plan.vector, plan), plan])
            least = min(least, plan.cycles)
        return {vector: found[vector] for vector in self.pricings if vector in found}

    def _priced(self, vector: Index | None, order: tuple[Index, ...], unroll: Unroll) -> Plan:
        return Plan(vector, order, unroll, self.pricings[vector].cycles(order, unroll))

    def _can_vectorise(self, index: Index) -> bool:
        """Its lanes must write different elements, or else all the same one."""
        writes = [task.write for task in self.nest.tasks]
        linear = all(index not in arg.indices or solve_for(index, arg)[0] for write in writes for arg in write.args)
        real = all(write.kind is Kind.REAL for write in writes)
        return linear and real and index not in self.shape.rigid and self.shape.trips[index] > 1

    # Loop orders

    def _orders(self, vector: Index | None) -> list[tuple[Index, ...]]:
        """For each statement, its reduction innermost; and the vector index innermost, which suits memory."""
        indices, trips = sorted(self.nest.indices, key=lambda index: index is vector), self.shape.trips
        orders = []
        for written in dict.fromkeys(self.shape.written):
            outer, inner = [i for i in indices if i in written], [i for i in indices if i not in written]
            # A long loop goes inside short ones, unless the short ones are there to be unrolled.
            orders += [(*outer, *inner), (*outer, *sorted(inner, key=lambda i: (i is vector, trips[i] > 4)))]
        valid = list(filter(self._is_bounded, dict.fromkeys([*orders, tuple(indices)])))
        if valid or vector is not None:
            return valid
        return [next(filter(self._is_bounded, itertools.permutations(indices)))]

    def _is_bounded(self, order: tuple[Index, ...]) -> bool:
        if all(len(condition.indices.intersection(order)) <= 1 for condition in self.nest.conditions):
            return True
        try:
            rest = loop_nest(order, self.nest.conditions)[1]
        except UnboundedError:
            return False
        # A sparse row's bounds must be loop bounds, or the loop would search the whole array.
        return order == self.nest.indices or not any(map(self._could_bound, rest))

    def _could_bound(self, condition: Expr) -> bool:
        rigid = self.shape.rigid
        if not (isinstance(condition, Apply) and condition.op in ("ge0", "eq0") and condition.indices & rigid):
            return False
        return any(solve_for(index, condition.args[0])[0] for index in condition.indices - rigid)

    # Register tiles

    def _unrolled(self, plain: Plan) -> Plan:
        """A beam search, which unrolls one more index in each round."""
        vector, order, shape = plain.vector, plain.order, self.shape
        users = [*self.pricings[vector].work, *shape.written]
        others = [i for i in order if i is not vector and i not in shape.rigid and any(i not in s for s in users)]
        beam = [self._priced(vector, order, {vector: width}) for width in self._widths(vector)] if vector else [plain]
        best = _cheapest(beam)
        for _ in range(MAX_UNROLLED):
            wider = ({**p.unroll, i: n} for p in beam for i in others if i not in p.unroll for n in self._counts(i))
            distinct = {frozenset(unroll.items()): unroll for unroll in wider if self._is_allowed(vector, unroll)}
            beam = sorted((self._priced(vector, order, u) for u in distinct.values()), key=lambda p: p.cycles)[:BEAM]
            best = _cheapest([best, *beam])
        # An index that is unrolled completely has no loop, so it need not stand between those of a write.
        whole = {index for index, count in best.unroll.items() if index is not vector and shape.is_whole(index, count)}
        tidy = tuple(sorted(order, key=whole.difference(frozenset.intersection(*shape.written)).__contains__))
        return replace(best, order=tidy) if tidy != order and self._is_bounded(tidy) else best

    def _is_allowed(self, vector: Index | None, unroll: Unroll) -> bool:
        """An index that is unrolled in part has a tail. Vector code may have one such, and scalar code none."""
        shape, copies = self.shape, math.prod(unroll.values())
        partial = [index for index, count in unroll.items() if index is not vector and not shape.is_whole(index, count)]
        tails = sum(index not in shape.short or len(shape.short[index]) % unroll[index] > 0 for index in partial)
        return tails <= 1 and copies <= MAX_COPIES if vector else not partial and copies <= MAX_SCALAR_COPIES

    def _widths(self, vector: Index) -> list[int]:
        if vector in self.shape.short:
            vectors = max(math.ceil(len(self.shape.short[vector]) / self.lanes), 1)
            return [count for count in range(1, min(vectors, 8) + 1) if vectors % count == 0]
        trips = self.shape.trips[vector]
        return [1, *(count for count in ((2, 4) if trips <= MEDIUM else (2, 4, 8)) if count * self.lanes <= trips)]

    def _counts(self, index: Index) -> list[int]:
        trips = self.shape.trips[index]
        if index not in self.shape.short:
            return [count for count in (2, 4, 6, 8) if count <= trips]
        length = len(self.shape.short[index])
        if index in self.shape.tiled:
            return [count for count in range(2, int(trips) + 1) if -length % count <= length // 16]
        most = length if index in self.shape.exponents else min(length, 16)
        return [count for count in range(2, most + 1) if length % count == 0 or count <= 8 < length - 4]

    def _with_panel(self, plan: Plan, is_temporary: Callable[[str], bool]) -> Plan:
        """A matrix operand with long rows is copied into a dense panel, which many register tiles then use."""
        (task, *others), shape, vector = self.nest.tasks, self.shape, plan.vector
        reduced = [index for index in plan.order if index not in shape.written[0]]
        if others or shape.rigid or vector is None or vector in reduced or reduced != [plan.order[-1]]:
            return plan
        row, columns = reduced[0], static_extent(task, vector)
        long = columns and shape.estimates.extent(columns[1]) > MEDIUM and shape.trips[row] > SHORT
        for read in task.statement.reads if long and static_extent(task, row) else ():
            reusing = [index for index in plan.order if index not in read.indices]
            outer = [index for index in plan.order[:-1] if index not in reusing]
            is_matrix = {vector, row} <= set(read.args) and read.kind is Kind.REAL and outer[-1] is vector
            in_tile_buffer = vector in shape.tiled and is_temporary(read.tensor)
            pays = math.prod(shape.trips[index] for index in reusing) >= PANEL_REUSE and not in_tile_buffer
            order = (*outer, *reusing, row)
            if is_matrix and pays and plan.unroll.keys() <= {vector, *reusing} and self._is_bounded(order):
                return replace(plan, order=order, panel=read)
        return plan
