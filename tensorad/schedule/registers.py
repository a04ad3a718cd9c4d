"""Planning one loop nest: its vector index, its loop order, and how far to unroll which loops.

Unrolling makes a register tile. In `F[i,j] += X[i,k]*Y[k,j]`, six rows by four vectors need 10 loads for 24
multiply-adds, where the plain loop needs 2 for 1. Every candidate is priced by the same model of loads, arithmetic and
latency.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from tensorad.ir.build import linear_form, split_coefficient
from tensorad.ir.expr import Apply, Const, Expr, Index, Kind, Read, postorder, substitute
from tensorad.ir.loops import UnboundedError, extent_of, inequalities, loop_nest, solve_for
from tensorad.optimize.estimate import EXPENSIVE, SHORT, Estimates, operation_cost
from tensorad.schedule.tree import Nest, static_extent

MEDIUM = 128
MISPREDICTION = 12  # cycles at the end of a loop whose length comes from the data
LATENCY = 4  # of an addition, in cycles
ENOUGH_ACCUMULATORS = 8  # to hide that latency on two pipes
MAX_COPIES, MAX_UNROLLED, BEAM = 48, 3, 5
MAX_BODY = 200  # instructions in an unrolled loop body
Unroll = Mapping[Index, int]
Contiguity = Callable[[Read, int], bool]  # whether this axis of this access is the one along which memory runs


@dataclass(frozen=True)
class Plan:
    vector: Index | None
    order: tuple[Index, ...]  # outermost first
    unroll: Unroll  # copies of the body; along the vector index, each is a whole vector
    cycles: float
    panel: Read | None = None  # an operand that is copied, a block of the reduction at a time, to where it stays cached


def accumulator_indices(written: frozenset[Index], unroll: Unroll) -> frozenset[Index]:
    """The unrolled indices whose copies get an accumulator each. Beyond those on the left, more only hide latency."""
    own = math.prod(count for index, count in unroll.items() if index in written)
    return written if own >= ENOUGH_ACCUMULATORS // 2 else written.union(unroll)


def step_along(access: Read, index: Index) -> tuple[int, int] | None:
    """The axis and the coefficient, if the index moves just one subscript, and linearly (but for a wrap-around)."""
    axes = [axis for axis, subscript in enumerate(access.args) if index in subscript.indices]
    if len(axes) != 1:
        return None
    subscript = access.args[axes[0]]
    while isinstance(subscript, Apply) and subscript.op in ("mod", "imin", "imax") and not subscript.has_reads:
        subscript = next(arg for arg in subscript.args if index in arg.indices)
    coefficient = solve_for(index, subscript)[0]
    return (axes[0], coefficient) if coefficient else None


def data_bounded(indices: Sequence[Index], conditions: Sequence[Expr]) -> set[Index]:
    """The indices with a bound that is read from data, as in a sparse row."""
    bounds = [part for c in conditions if c.has_reads for part in inequalities(c) if isinstance(part, Apply)]
    return {index for index in indices if any(solve_for(index, bound.args[0])[0] for bound in bounds)}


def constant_extents(indices: Sequence[Index], conditions: Sequence[Expr]) -> dict[Index, range]:
    """The indices that are short and that have constant bounds of their own."""
    found = {}
    for index in indices:
        try:
            lower, upper = extent_of(index, [index], [c for c in conditions if c.indices == {index}])
        except UnboundedError:
            continue
        if isinstance(lower, Const) and isinstance(upper, Const) and upper.value - lower.value <= SHORT:
            found[index] = range(lower.value, upper.value)
    return found


@dataclass
class _Load:
    """What one copy of the body spends on the nodes that depend on the same indices."""

    arithmetic: float = 0
    loads: float = 0
    values: int = 0  # loaded, and so wanting a register


@dataclass
class Planner:
    nest: Nest
    estimates: Estimates
    lanes: int
    registers: int
    contiguous: Contiguity
    is_temporary: Callable[[str], bool] = lambda _: False
    _valid: dict[tuple[Index, ...], bool] = field(default_factory=dict)

    def best(self) -> Plan:
        return min(self.by_vector().values(), key=lambda plan: plan.cycles)

    def by_vector(self) -> dict[Index | None, Plan]:
        """The best plan for each index that could be the vector index, and for none."""
        found = {}
        for vector in (*filter(self._can_vectorise, reversed(self.nest.indices)), None):
            loads, stores = self._profile(vector)
            plans = [self._unrolled(vector, order, loads, stores) for order in self._orders(vector)]
            if plans:
                found[vector] = self._with_panel(min(plans, key=lambda plan: plan.cycles))
        return found

    @cached_property
    def trips(self) -> dict[Index, float]:
        return self.estimates.walk(self.nest.indices, self.nest.conditions)[0]

    @cached_property
    def short(self) -> dict[Index, range]:
        return constant_extents(self.nest.indices, self.nest.conditions)

    @cached_property
    def _nodes(self) -> list[Expr]:
        tests = (c for task in self.nest.tasks for c in task.statement.conditions if c.has_reads)
        return list(postorder(*self._bodies, *tests))

    @cached_property
    def _bodies(self) -> list[Expr]:
        """Without their constant factors, and with the branch that the typical sizes take."""
        bodies = [split_coefficient(task.statement.body)[1] for task in self.nest.tasks]
        on_sizes = (n for n in postorder(*bodies) if n.kind is Kind.BOOL and not (n.indices or n.has_reads))
        taken = {test: Const(self.estimates.value(test) != 0) for test in on_sizes}
        return [substitute(body, taken) for body in bodies] if taken else bodies

    @cached_property
    def _written(self) -> list[frozenset[Index]]:
        return [task.write.indices.intersection(self.nest.indices) for task in self.nest.tasks]

    @cached_property
    def _rigid(self) -> set[Index]:
        """Indices on which another loop's bound depends in a way that has no hull, such as `start[i]`."""
        rigid: set[Index] = set()
        for bound in (part for c in self.nest.conditions for part in inequalities(c) if isinstance(part, Apply)):
            terms = linear_form(bound.args[0])[0]
            if any(term in self.nest.indices for term in terms):
                rigid.update(index for term in terms if not isinstance(term, Index) for index in term.indices)
        return rigid

    @cached_property
    def _data_bounded(self) -> set[Index]:
        return data_bounded(self.nest.indices, self.nest.conditions)

    def _can_vectorise(self, index: Index) -> bool:
        writes = (task.write for task in self.nest.tasks)
        lanes_differ = all(
            write.kind is Kind.REAL and (index not in write.indices or _is_linear(write, index)) for write in writes
        )
        return lanes_differ and index not in self._rigid and self.trips[index] > 1

    def _access_cycles(self, access: Read, vector: Index | None) -> float:
        if vector not in access.indices:
            return 0.5
        step = step_along(access, vector) if access.kind is Kind.REAL else None
        if step is None:
            return 1.5 * self.lanes
        if self.contiguous(access, step[0]) and abs(step[1]) <= 4:
            return (0.5 if access.args[step[0]] is vector else 0.8) if step[1] == 1 else 1.0 + abs(step[1]) / 2
        return 0.8 * self.lanes

    def _profile(self, vector: Index | None) -> tuple[dict[frozenset[Index], _Load], list[float]]:
        own = frozenset(self.nest.indices)
        loads: dict[frozenset[Index], _Load] = defaultdict(_Load)
        summed = {arg for n in self._nodes if isinstance(n, Apply) and n.op in ("add", "sub") for arg in n.args}
        summed.update(body for body, task in zip(self._bodies, self.nest.tasks, strict=True) if task.statement.reduced)
        for node in self._nodes:
            load = loads[node.indices & own]
            if isinstance(node, Read):
                load.loads += self._access_cycles(node, vector)
                load.values += 1
            elif not (isinstance(node, Apply) and node.op == "mul" and node in summed):  # which fuses with its sum
                scalar_call = vector not in node.indices and operation_cost(node) > EXPENSIVE
                load.arithmetic += operation_cost(node) * (1.0 if scalar_call else 0.5)
        loads[own].arithmetic += 0.5 * sum(written != own for written in self._written)
        stores = []
        for task in self.nest.tasks:
            moving = self._access_cycles(task.write, vector)
            across = 5 * (vector is not None and vector not in task.write.indices)
            strided = 0.5 * self.lanes * (moving > 1)
            # Reading back a row that a masked store has just overlapped stalls.
            ragged = any(i is vector and len(self.short.get(i, ())) % self.lanes for i in task.write.indices)
            stores.append(across + max(2 * moving, strided) + (0 if task.initial else 2 * moving + 6 * ragged))
        return {indices: load for indices, load in loads.items() if load.arithmetic or load.loads}, stores

    def _orders(self, vector: Index | None) -> list[tuple[Index, ...]]:
        """For each statement, its reduction innermost; and the vector index innermost, which suits memory."""
        indices = sorted(self.nest.indices, key=lambda index: index is vector)
        orders = []
        for written in dict.fromkeys(self._written):
            outer, inner = [i for i in indices if i in written], [i for i in indices if i not in written]
            # A long loop goes inside short ones, unless the short ones are there to be unrolled.
            orders += [(*outer, *inner), (*outer, *sorted(inner, key=lambda i: (i is vector, self.trips[i] > 4)))]
        orders.append(tuple(indices))
        valid = [order for order in dict.fromkeys(orders) if self._is_bounded(order)]
        if valid or vector is not None:
            return valid
        return [next(filter(self._is_bounded, itertools.permutations(indices)))]

    def _is_bounded(self, order: tuple[Index, ...]) -> bool:
        if all(len(condition.indices.intersection(order)) <= 1 for condition in self.nest.conditions):
            return True
        if order not in self._valid:
            try:
                rest = loop_nest(order, self.nest.conditions)[1]
            except UnboundedError:
                self._valid[order] = False
            else:  # a sparse row's bounds must be loop bounds, or the loop would search the whole array
                self._valid[order] = not any(_could_bound(c, self._rigid) for c in rest) or order == self.nest.indices
        return self._valid[order]

    def _unrolled(
        self,
        vector: Index | None,
        order: tuple[Index, ...],
        loads: Mapping[frozenset[Index], _Load],
        stores: list[float],
    ) -> Plan:
        """A beam search, which unrolls one more index in each round."""

        def priced(unroll: Unroll) -> Plan:
            return Plan(vector, order, unroll, self._cycles(vector, order, unroll, loads, stores))

        shared = [*loads, *self._written]
        others = [i for i in order if i is not vector and i not in self._rigid and any(i not in s for s in shared)]
        beam = [priced({vector: width}) for width in self._widths(vector)] if vector else [priced({})]
        found = list(beam)
        for _ in range(MAX_UNROLLED):
            wider = {
                frozenset([*plan.unroll.items(), (index, count)]): {**plan.unroll, index: count}
                for plan in beam
                for index in others
                if index not in plan.unroll
                for count in self._counts(index)
                if count * math.prod(plan.unroll.values()) <= MAX_COPIES and self._fits_beside(index, count, plan)
            }
            beam = sorted(map(priced, wider.values()), key=lambda plan: plan.cycles)[:BEAM]
            found += beam
        best = min(found, key=lambda plan: plan.cycles)
        # An index that is unrolled completely has no loop, so it need not stand between those of a write.
        whole = {i for i, count in best.unroll.items() if i is not vector and count == len(self.short.get(i, ()))}
        last = whole.difference(frozenset.intersection(*self._written))
        tidy = tuple(sorted(order, key=last.__contains__))
        return replace(best, order=tidy) if tidy != order and self._is_bounded(tidy) else best

    def _fits_beside(self, index: Index, count: int, plan: Plan) -> bool:
        """At most one index is unrolled in part, since each such index has a tail. Scalar code has no tails."""
        counts = {**plan.unroll, index: count}
        partial = sum(i is not plan.vector and n != len(self.short.get(i, ())) for i, n in counts.items())
        return partial <= 1 if plan.vector else not partial and math.prod(counts.values()) <= 9

    def _widths(self, vector: Index) -> list[int]:
        if vector in self.short:
            vectors = max(math.ceil(len(self.short[vector]) / self.lanes), 1)
            return [count for count in range(1, min(vectors, 8) + 1) if vectors % count == 0]
        widths = [count for count in (1, 2, 4, 8) if count == 1 or count * self.lanes <= self.trips[vector]]
        return widths[: 3 if self.trips[vector] <= MEDIUM else 4]

    def _counts(self, index: Index) -> list[int]:
        if index in self.short:
            length = len(self.short[index])
            if index in self.nest.tasks[0].tiled:
                return [count for count in range(2, int(self.trips[index]) + 1) if -length % count <= length // 16]
            return [n for n in range(2, min(length, 16) + 1) if length % n == 0 or (n <= 8 and length > 12 >= n)]
        return [count for count in (2, 4, 6, 8) if count <= self.trips[index]]

    def _cycles(
        self,
        vector: Index | None,
        order: Sequence[Index],
        unroll: Unroll,
        loads: Mapping[frozenset[Index], _Load],
        stores: Sequence[float],
    ) -> float:
        steps = {index: self._steps(index, unroll.get(index, 1), index is vector) for index in order}
        loops = [i for i in order if not (i in self.short and steps[i] == 1)]
        level = {index: position + 1 for position, index in enumerate(loops)}
        innermost = len(loops)

        def place(indices: frozenset[Index]) -> tuple[int, int]:
            return max([level.get(i, 0) for i in indices], default=0), math.prod([unroll.get(i, 1) for i in indices])

        arithmetic, memory = [0.0] * (innermost + 1), [0.0] * (innermost + 1)
        held, streamed, size = 0, [], 0.0
        for indices, load in loads.items():
            depth, copies = place(indices)
            arithmetic[depth] += load.arithmetic * copies
            memory[depth] += load.loads * copies
            size += 2 * (load.arithmetic + load.loads) * copies
            if depth < innermost:
                held += load.values * copies
            elif load.values and copies < math.prod(unroll.values()):
                streamed.append(load.values * copies)
        accumulators, chain = 0, 0.0
        for written, store in zip(self._written, stores, strict=True):
            depth, copies = place(written)
            revisited = not written.issuperset(loops[:depth])  # so it is read back, from further than a register
            memory[depth] += (store + 1.5 * revisited) * copies
            if depth == innermost:  # one chain of additions, which overlaps with a few of its successors
                chain = max(chain, LATENCY * math.prod(unroll.values()) / copies / 3)
            else:
                count = place(accumulator_indices(written, unroll))[1]
                accumulators += count
                arithmetic[depth] += 0.5 * count
                # A short chain overlaps with the next one.
                length = math.prod([steps[index] for index in loops[depth:]])
                chain = max(chain, LATENCY * math.prod(unroll.values()) / count * min(1.0, length / 24))
        spare = self.registers - 2 - accumulators - (sum(streamed) - max(streamed, default=0))
        memory[innermost] += 0.5 * max(0, held - max(spare, 0)) + 2.0 * max(0, -spare)
        if self._has_long_latency:
            arithmetic[innermost] *= 1 + 0.4 / math.prod(unroll.values())

        cycles, runs = 0.0, 1.0
        for depth in range(innermost + 1):
            runs *= steps[loops[depth - 1]] if depth else 1
            busy = max(arithmetic[depth], memory[depth], chain if depth == innermost else 0)
            cycles += runs * MISPREDICTION * (depth < innermost and loops[depth] in self._data_bounded)
            cycles += runs * (busy + 0.2 * min(arithmetic[depth], memory[depth]) + (0.5 if depth == innermost else 4))
        if loops and vector is not None and loops[-1] is not vector and vector not in self.short:
            cycles += runs * self._row_jumps(loops[-1], vector, loops)
        copies = math.prod(unroll.values())
        # Rows that share no load cost address registers and streams for nothing.
        idle = sum(i is not vector and i not in self.short and self._shares_nothing(i, loads) for i in unroll)
        rows = max([count for index, count in unroll.items() if index is not vector], default=1)
        cycles *= self._triangles(unroll, vector) * (1 + 0.25 * idle) * (1 + 0.02 * max(rows - 6, 0))
        return cycles * (1 + 0.001 * copies) * (max(1.0, size / MAX_BODY) if copies > 1 else 1.0)

    @cached_property
    def _short_couplings(self) -> set[frozenset[Index]]:
        tiled = self.nest.tasks[0].tiled.keys()
        linked = (c.indices.intersection(self.nest.indices) for c in self.nest.conditions)
        short = {indices for indices in linked if len(indices) > 1 and indices <= self.short.keys()}
        return {indices for indices in short if any(self.trips[i] < 0.8 * len(self.short[i]) for i in indices - tiled)}

    def _triangles(self, unroll: Unroll, vector: Index | None) -> float:
        """A condition between short loops costs masks if only some of them are unrolled, and saves work if all are."""
        factor = 1.0
        for indices in self._short_couplings:
            if vector not in indices and all(unroll.get(index) == len(self.short[index]) for index in indices):
                factor *= math.prod(self.trips[index] / len(self.short[index]) for index in indices)
            elif not indices.isdisjoint(unroll):
                factor *= 1.6
        return factor

    @staticmethod
    def _shares_nothing(index: Index, loads: Mapping[frozenset[Index], _Load]) -> bool:
        return all(index in indices or not indices for indices in loads)

    def _row_jumps(self, innermost: Index, vector: Index, loops: Sequence[Index]) -> float:
        """An operand that is used once streams best along its rows."""
        once = (n for n in self._nodes if isinstance(n, Read) and n.indices.issuperset(loops))
        return 1.0 * sum(vector in read.indices and not _share_axis(read, innermost, vector) for read in once)

    @cached_property
    def _has_long_latency(self) -> bool:
        return any(operation_cost(node) > EXPENSIVE for node in self._nodes)

    def _steps(self, index: Index, count: int, is_vector: bool) -> float:
        span, trips = count * (self.lanes if is_vector else 1), self.trips[index]
        if span == 1 or index in self.nest.tasks[0].tiled:  # a tile's length is made to fit
            return max(trips / span, 1.0)
        # An edge is slow if its terms need masks, and not if only its stores do.
        masked = not is_vector and any(index not in written for written in self._written)
        if index in self.short:
            trips = len(self.short[index])
            return math.ceil(trips / span) + 1.5 * (masked and trips % span != 0)
        return max(trips / span, 1.0) + (0.4 if is_vector else 1.0 if masked else 0.2)

    def _with_panel(self, plan: Plan) -> Plan:
        """A matrix operand with long rows is copied into a dense panel, which many register tiles then use."""
        vector, written = plan.vector, self._written[0]
        reduced = [index for index in plan.order if index not in written]
        if len(self.nest.tasks) > 1 or vector not in written or len(reduced) != 1 or plan.order[-1] is not reduced[0]:
            return plan
        if self._rigid or self.trips[reduced[0]] <= SHORT or vector is None:
            return plan
        ends = [static_extent(self.nest.tasks[0], index) for index in (vector, reduced[0])]
        if ends[0] is None or ends[1] is None or self.estimates.extent(ends[0][1]) <= MEDIUM:
            return plan
        for read in self.nest.tasks[0].statement.reads:
            reusing = [index for index in plan.order if index not in read.indices]
            plain = {vector, reduced[0]} <= set(read.args) and read.kind is Kind.REAL
            compact = vector in self.nest.tasks[0].tiled and self.is_temporary(
                read.tensor
            )  # it lies in a tile's buffer
            if plain and not compact and math.prod(self.trips[index] for index in reusing) >= 24:
                outer = [index for index in plan.order[:-1] if index not in reusing]
                order = (*outer, *reusing, reduced[0])
                if outer[-1] is vector and plan.unroll.keys() <= {vector, *reusing} and self._is_bounded(order):
                    return Plan(vector, order, plan.unroll, plan.cycles, read)
        return plan


def _is_linear(access: Read, index: Index) -> bool:
    return all(index not in arg.indices or solve_for(index, arg)[0] for arg in access.args)


def _share_axis(access: Read, first: Index, second: Index) -> bool:
    return any({first, second} <= arg.indices for arg in access.args)


def _could_bound(condition: Expr, rigid: set[Index]) -> bool:
    if not (isinstance(condition, Apply) and condition.op in ("ge0", "eq0") and condition.indices & rigid):
        return False
    return any(solve_for(index, condition.args[0])[0] for index in condition.indices - rigid)
