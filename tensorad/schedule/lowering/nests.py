"""Lowering a planned nest to the loop IR.

Sums stay in registers across the loops that do not move their element. The vector loop is split into an interior, where
every mask is known to be full and pads vanish, and an edge, which is right anywhere. A second split does the same for a
bound that moves further in, as a triangle's does.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tensorad.ir.build import (
    TRUE,
    all_of,
    at_most,
    conjuncts,
    less,
    minimum,
    select,
)
from tensorad.ir.domain import implies
from tensorad.ir.expr import Const, Expr, Index, Kind, reads, substitute
from tensorad.ir.loops import Loop, extent_of, solve_for
from tensorad.ir.program import Reduction, Tensor
from tensorad.schedule.context import Context
from tensorad.schedule.lowering.body import Body, Version
from tensorad.schedule.lowering.bounds import Bounds, usual_conditions
from tensorad.schedule.lowering.code import Block, Code, For, If, Scratch, Split, Update
from tensorad.schedule.lowering.safety import guarded
from tensorad.schedule.machine import LANES
from tensorad.schedule.shape import MEDIUM
from tensorad.schedule.storage import Buffer
from tensorad.schedule.transpose import transposition
from tensorad.schedule.tree import Nest, Task, identity, write_conditions

SUM_BLOCK = 128  # terms that a float32 accumulator takes before it is added to a second one
PANEL_BYTES = 32 << 10


def lower_nest(nest: Nest, buffers: Mapping[str, Buffer], known: Sequence[Expr], context: Context) -> list[Code]:
    """`known` is what the loops around the nest ensure."""
    return transposition(nest, buffers, known, context) or _Lowering(nest, buffers, known, context).code()


class _Lowering:
    def __init__(self, nest: Nest, buffers: Mapping[str, Buffer], known: Sequence[Expr], context: Context) -> None:
        self.tasks, self.buffers, self.context = nest.tasks, buffers, context
        self.plan = plan = context.plan(*nest.tasks)
        self.known = (*context.program.facts, *known)
        self.splits = nest.is_deep or not context.machine.compact
        self.trips, self.middle = context.estimates.walk(nest.indices, nest.conditions)
        conditions = nest.conditions
        if plan.panel is not None:
            rows = PANEL_BYTES // (context.machine.vector_bytes * plan.unroll[plan.vector or plan.order[0]])
            self.block, self.block_rows = context.given("block", 0), min(rows, 256)
            conditions = (
                *conditions,
                at_most(self.block, plan.order[-1]),
                less(plan.order[-1], self.block + self.block_rows),
            )
        prefixes = {len(task.write.indices.intersection(plan.order)) for task in self.tasks if task.initial}
        self.bounds = Bounds(plan, conditions, prefixes, self.known)
        self.body = Body(nest, plan, self.bounds, buffers, context)

    def code(self) -> list[Code]:
        bounds = self.bounds
        masks = conjuncts(*bounds.masks, *(mask for task in self.tasks for mask in self._store_masks(task)))
        unroll = {index: self.plan.unroll[index] for index in self.plan.order if index in bounds.spans}
        hopes = self._hopes(masks) if self.splits else ()
        version = Version((*self.known, *bounds.own_ranges), masks, hopes, unroll, {})
        code = self._inside(0, version, bounds.tests)
        if self.plan.panel is None:
            return code
        return [For(self.block, *self._panel_rows, Const(self.block_rows), code)]

    @property
    def _panel_rows(self) -> tuple[Expr, Expr]:
        statement = self.tasks[0].statement
        return extent_of(self.plan.order[-1], statement.indices, [c for c in statement.conditions if not c.has_reads])

    def _store_masks(self, task: Task) -> list[Expr]:
        """A store's bounds that the loops leave to other masks: `i <= j < N` picks terms, but `i < N` is needed."""
        bounds, order = self.bounds, self.plan.order
        certain = [c for level in bounds.levels[: self.body.home[task]] for c in level.certain if c not in bounds.masks]
        own = [mask for mask in bounds.masks if mask.indices.intersection(order) <= self.body.written[task]]
        wanted = (c for c in write_conditions(task.statement) if not c.indices.isdisjoint(bounds.spans))
        wanted = (condition for condition in wanted if condition not in self.body.guards[task])
        return [c for c in wanted if not implies((*self.known, *bounds.own_ranges, *certain, *own), c)]

    def _hopes(self, masks: Sequence[Expr]) -> tuple[Expr, ...]:
        vector, bounds, estimates = self.plan.vector, self.bounds, self.context.estimates
        if vector is None:
            return ()
        # The tail of an index that every write moves with costs nothing but a clamp and a skipped store.
        clamped = {
            c for i, tail in bounds.tails.items() if i is not vector for c in tail if self._all_write_along(i, c)
        }
        certain = [c for level in bounds.levels for c in (*level.certain, *level.tests)]
        domain = (*self.known, *bounds.own_ranges, *bounds.tests, *certain, *masks)
        guards = [guard for own in self.body.guards.values() for guard in own]
        bodies = [guarded(body, self.buffers, domain) for body in self.body.bodies.values()]
        inside = conjuncts(*(self.buffers[r.tensor].holds(r.args) for r in reads(*bodies)))
        looked_up = [c for c in inside if c.has_reads and not implies(domain, c)]
        hopes = []
        for condition in (*masks, *guards, *looked_up, *usual_conditions(bodies, vector, self.middle, estimates)):
            if condition in clamped or (vector in condition.indices and self._fits_one_tile(vector)):
                continue
            depth = max(bounds.needs(condition), bounds.depth[vector])
            if (test := bounds.throughout(condition, depth)) is not None:
                long = any(index not in bounds.short for index in condition.indices.intersection(self.plan.order))
                own_tail = condition in bounds.tails[vector]
                if (condition in masks and long) or own_tail or estimates.value(test, self.middle) != 0:
                    hopes.append(condition)
        return conjuncts(*hopes)

    def _all_write_along(self, index: Index, bound: Expr) -> bool:
        return all(bound.indices.intersection(self.plan.order) <= written for written in self.body.written.values())

    def _fits_one_tile(self, vector: Index) -> bool:
        short = self.bounds.short
        return vector in short and len(short[vector]) <= self.plan.unroll[vector] * self.context.lanes

    def _inside(self, depth: int, version: Version, tests: Sequence[Expr]) -> list[Code]:
        """All that happens within `depth` loops."""
        condition = self.body.safe(all_of(*(test for test in tests if not implies(version.known, test))), version)
        version = version.given(tests)
        if depth == len(self.bounds.levels):
            updates = [update for task in self.tasks for update in self.body.updates(task, version)]
            innermost = self.bounds.levels[-1].loop.index if depth else None
            code: list[Code] = [Block(self.plan.vector, updates, innermost, list(self.body.rows_ahead(version)))]
        else:
            opened = {
                t: self.body.registers(t, version, self._is_blocked(t))
                for t in self.tasks
                if self.body.home[t] == depth
            }
            code = [*self.body.declare(opened), *self._pack(depth, version)]
            if opened and self.plan.panel is not None:  # each block of the reduction finds its sums gone from the cache
                code.append(Block(self.plan.vector, [], None, list(self.body.targets(self.tasks[0], version))))
            code += self._blocked_loop(depth, replace(version, registers={**version.registers, **opened}))
            if opened:
                code.append(
                    Block(self.plan.vector, [u for t in opened for u in self.body.flush(t, opened[t], version)])
                )
        return code if condition is TRUE else [If(condition, code)]

    def _loop(self, depth: int, version: Version, within: Sequence[Expr] = ()) -> list[Code]:
        level, bounds = self.bounds.levels[depth], self.bounds
        index = level.loop.index
        loop = Loop(index, (*level.loop.bounds, *within))
        lower, upper = self.body.safe(loop.lower, version), self.body.safe(loop.upper, version)
        outside, version = version, replace(version, known=(*version.known, *level.certain))

        def run(version: Version, lower: Expr, upper: Expr) -> For:
            step = version.unroll.get(index, 1) * (LANES if index is self.plan.vector else Const(1))
            return For(index, lower, upper, step, self._inside(depth + 1, version, level.tests))

        ready = [hope for hope in version.hopes if bounds.needs(hope) <= depth + 1]
        is_last_chance = len(ready) == len(version.hopes) and depth + 1 > bounds.depth.get(self.plan.vector or index, 0)
        if not ready or not (index is self.plan.vector or is_last_chance):
            return [run(version, lower, upper)]
        tests = {hope: test for hope in ready if (test := bounds.throughout(hope, depth + 1)) is not None}
        stays = [test for bound in within[1:] if (test := bounds.throughout(bound, depth + 1)) is not None]
        limits = [test for test in (*tests.values(), *stays) if index in test.indices]
        ceiling = [b for b in loop.bounds if solve_for(index, b.args[0])[0] < 0]
        ceiling = [b for b in ceiling if not implies(limits, b)]
        interior = Loop(index, (*limits, *ceiling))
        has_floor = any(solve_for(index, limit.args[0])[0] > 0 for limit in limits)
        begin = self.body.safe(interior.lower, outside) if has_floor else lower
        uniform = all_of(*(test for test in tests.values() if index not in test.indices))
        end = self.body.safe(select(uniform, interior.upper, loop.lower), outside)
        narrow = index is self.plan.vector and not self._fits_one_tile(index)
        edge = replace(version, hopes=(), unroll={**version.unroll, **({index: 1} if narrow else {})})
        return [Split(run(edge, lower, upper), run(version.given(list(tests)), begin, end))]

    @property
    def _blocked_depth(self) -> int:
        """The innermost long loop, which a float32 sum takes in blocks; 0 if there is none."""
        long = (
            self.bounds.depth[i] for i in self.bounds.depth if self.trips[i] > MEDIUM and i not in self.bounds.short
        )
        single = self.context.itemsize == 4 and self.plan.panel is None
        return max(long, default=0) if single else 0

    def _is_blocked(self, task: Task) -> bool:
        sums = task.tensor.reduction is Reduction.SUM and task.tensor.kind is Kind.REAL
        return sums and self.body.home[task] < self._blocked_depth and self.plan.vector is not None

    def _blocked_loop(self, depth: int, version: Version) -> list[Code]:
        blocked = [task for task in self.tasks if self._is_blocked(task)] if depth + 1 == self._blocked_depth else []
        if not blocked:
            return self._loop(depth, version)
        levels, spans = self.bounds.levels, self.bounds.spans
        loop = levels[depth].loop
        estimates = self.context.estimates
        inside = [level.loop.index for level in levels[depth + 1 :]]
        further = math.prod(self.trips[index] / estimates.extent(spans.get(index, Const(1))) for index in inside)
        length = max(8, int(SUM_BLOCK / max(further, 1))) * spans.get(loop.index, Const(1))
        block = self.context.given("block", self.middle[loop.index])
        partial = {task: self.body.registers(task, version, False) for task in blocked}
        within = (at_most(block, loop.index), less(loop.index, block + length))
        inner = self._loop(depth, replace(version, registers={**version.registers, **partial}), within)
        updates = []
        for task in blocked:
            for copy, total in version.registers[task].items():
                terms = [(TRUE, register) for own, register in partial[task].items() if set(copy) <= set(own)]
                updates.append(Update(total, Reduction.SUM, identity(task.tensor), terms))
        body = [*self.body.declare(partial), *inner, Block(self.plan.vector, updates)]
        return [For(block, self.body.safe(loop.lower, version), self.body.safe(loop.upper, version), length, body)]

    def _pack(self, depth: int, version: Version) -> Iterator[Code]:
        """Copies the operand's rows for this block of the reduction and these vectors."""
        vector, operand = self.plan.vector, self.plan.panel
        if operand is None or vector is None or depth != self.bounds.depth[vector]:
            return
        task, row, width = self.tasks[0], self.plan.order[-1], version.unroll[vector] * LANES
        panel = Tensor(f"#panel#{self.body.register_count}", (Const(self.block_rows), width))
        self.body.register_count += 1
        spans = {0: (self.block, self.block + self.block_rows), 1: (vector, vector + width)}
        yield Scratch(Buffer(panel, panel.shape, (0, 1), spans))
        lower, upper = self._panel_rows
        value = guarded(operand, self.buffers, (*version.known, at_most(lower, row), less(row, upper)))
        shifts = [{vector: vector + n * LANES} for n in range(version.unroll[vector])]
        updates = [
            Update(
                panel.read((row, at[vector])), Reduction.SUM, Const(0.0), [(TRUE, substitute(value, at))], assign=True
            )
            for at in shifts
        ]
        # The rows lie too far apart for the hardware to foresee the next panel's.
        is_direct = not any(subscript.has_reads for subscript in operand.args)
        later = ({vector: at[vector] + width} for at in shifts if is_direct)
        ahead = [self.buffers[operand.tensor].tensor.read(substitute(s, at) for s in operand.args) for at in later]
        copy = Block(vector, updates, None, ahead)
        yield For(row, self.block, minimum(self.block + self.block_rows, upper), Const(1), [copy])
        self.body.bodies[task] = substitute(task.statement.body, {operand: panel.read((row, vector))})
