"""Lowering a planned nest to the loop IR.

Sums stay in registers across the loops that do not move their element. The vector loop is split into an interior, where
every mask is known to be full and pads vanish, and an edge, which is right anywhere. A second split does the same for a
bound that moves further in, as a triangle's does.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tensorad.ir.build import (
    FALSE,
    TRUE,
    all_of,
    at_most,
    conjuncts,
    less,
    maximum,
    minimum,
    select,
    split_coefficient,
    to_float,
)
from tensorad.ir.domain import assuming, implies
from tensorad.ir.expr import Apply, Const, Expr, Index, Kind, Read, reads, rewrite, substitute
from tensorad.ir.loops import Loop, extent_of, solve_for
from tensorad.ir.program import Reduction, Tensor
from tensorad.schedule.bounds import Bounds, usual_conditions
from tensorad.schedule.code import Block, Code, Declare, For, If, Scratch, Split, Update
from tensorad.schedule.context import Context
from tensorad.schedule.machine import LANES
from tensorad.schedule.registers import MEDIUM, accumulator_indices
from tensorad.schedule.storage import Buffer
from tensorad.schedule.transpose import transposition
from tensorad.schedule.tree import Nest, Task, identity, write_conditions

SUM_BLOCK = 128  # terms that a float32 accumulator takes before it is added to a second one
PANEL_BYTES = 32 << 10
PREFETCH_STEPS = 8

Copy = tuple[tuple[Index, int], ...]  # which of the unrolled copies, along each unrolled index
Registers = Mapping[Task, Mapping[Copy, Read]]


def lower_nest(nest: Nest, buffers: Mapping[str, Buffer], known: Sequence[Expr], context: Context) -> list[Code]:
    """`known` is what the loops around the nest ensure."""
    return transposition(nest, buffers, known, context) or _Lowering(nest, buffers, known, context).code()


def guarded(expr: Expr, buffers: Mapping[str, Buffer], known: Sequence[Expr]) -> Expr:
    """With each read that is not provably in bounds as `select(in bounds, read, 0)`."""

    def safe(node: Expr) -> Expr | None:
        match node:
            case Read(name, subscripts) if name in buffers:
                doubts = [c for c in conjuncts(buffers[name].holds(subscripts)) if not implies(known, c)]
                return _guarded_read(all_of(*doubts), node)
            case Apply("select", (outer, Apply("select", (inner, Read() as read, Const(0))), Const(0))):
                return _guarded_read(all_of(outer, inner), read)
        return None

    return rewrite(expr, safe) if expr.has_reads else expr


def _guarded_read(condition: Expr, read: Read) -> Expr:
    if read.kind is Kind.BOOL:  # `and` would not promise to skip the read
        return less(0, select(condition, Read(read.tensor, read.args, Kind.INT), 0))
    return select(condition, read, 0)


@dataclass(frozen=True)
class _Version:
    """What one copy of the inner loops may assume, and what it must still test."""

    known: tuple[Expr, ...]
    masks: tuple[Expr, ...]
    hopes: tuple[Expr, ...]  # conditions that usually hold, and that a split could make known
    unroll: Mapping[Index, int]
    registers: Registers

    def given(self, conditions: Sequence[Expr]) -> _Version:
        masks, hopes = (tuple(c for c in each if c not in conditions) for each in (self.masks, self.hopes))
        return replace(self, known=(*self.known, *conditions), masks=masks, hopes=hopes)


class _Lowering:
    def __init__(self, nest: Nest, buffers: Mapping[str, Buffer], known: Sequence[Expr], context: Context) -> None:
        self.tasks, self.buffers, self.context = nest.tasks, buffers, context
        self.guards = {task: nest.guards(task) for task in nest.tasks}
        self.plan = plan = context.plan(*nest.tasks)
        self.known = (*context.program.facts, *known)
        self.trips, self.middle = context.estimates.walk(nest.indices, nest.conditions)
        self.written = {task: task.write.indices.intersection(plan.order) for task in self.tasks}
        self.bodies = {task: task.statement.body for task in self.tasks}
        self.register_count = 0
        conditions = nest.conditions
        if plan.panel is not None:
            rows = PANEL_BYTES // (context.machine.vector_bytes * plan.unroll[plan.vector or plan.order[0]])
            self.block, self.block_rows = context.given("block", 0), min(rows, 256)
            conditions = (
                *conditions,
                at_most(self.block, plan.order[-1]),
                less(plan.order[-1], self.block + self.block_rows),
            )
        prefixes = {len(self.written[task]) for task in self.tasks if task.initial}
        self.bounds = Bounds(plan, conditions, prefixes, self.known)
        self.home = {task: self.bounds.depth_of(task.write) for task in self.tasks}

    def code(self) -> list[Code]:
        bounds = self.bounds
        masks = conjuncts(*bounds.masks, *(mask for task in self.tasks for mask in self._store_masks(task)))
        unroll = {index: self.plan.unroll[index] for index in self.plan.order if index in bounds.spans}
        version = _Version((*self.known, *bounds.own_ranges), masks, self._hopes(masks), unroll, {})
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
        certain = [c for level in bounds.levels[: self.home[task]] for c in level.certain if c not in bounds.masks]
        own = [mask for mask in bounds.masks if mask.indices.intersection(order) <= self.written[task]]
        wanted = (c for c in write_conditions(task.statement) if not c.indices.isdisjoint(bounds.spans))
        wanted = (condition for condition in wanted if condition not in self.guards[task])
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
        guards = [guard for own in self.guards.values() for guard in own]
        bodies = [guarded(body, self.buffers, domain) for body in self.bodies.values()]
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
        return all(bound.indices.intersection(self.plan.order) <= written for written in self.written.values())

    def _fits_one_tile(self, vector: Index) -> bool:
        short = self.bounds.short
        return vector in short and len(short[vector]) <= self.plan.unroll[vector] * self.context.lanes

    def _safe(self, expr: Expr, version: _Version) -> Expr:
        return guarded(expr, self.buffers, version.known)

    def _inside(self, depth: int, version: _Version, tests: Sequence[Expr]) -> list[Code]:
        """All that happens within `depth` loops."""
        condition = self._safe(all_of(*(test for test in tests if not implies(version.known, test))), version)
        version = version.given(tests)
        if depth == len(self.bounds.levels):
            updates = [update for task in self.tasks for update in self._updates(task, version)]
            code: list[Code] = [Block(self.plan.vector, updates, list(self._rows_ahead(version)))]
        else:
            opened = {t: self._registers(t, version, self._is_blocked(t)) for t in self.tasks if self.home[t] == depth}
            code = [*self._declare(opened), *self._pack(depth, version)]
            code += self._blocked_loop(depth, replace(version, registers={**version.registers, **opened}))
            if opened:
                code.append(Block(self.plan.vector, [u for t in opened for u in self._flush(t, opened[t], version)]))
        return code if condition is TRUE else [If(condition, code)]

    # Loops

    def _loop(self, depth: int, version: _Version, within: Sequence[Expr] = ()) -> list[Code]:
        level, bounds = self.bounds.levels[depth], self.bounds
        index = level.loop.index
        loop = Loop(index, (*level.loop.bounds, *within))
        lower, upper = self._safe(loop.lower, version), self._safe(loop.upper, version)
        outside, version = version, replace(version, known=(*version.known, *level.certain))

        def run(version: _Version, lower: Expr, upper: Expr) -> For:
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
        begin = self._safe(interior.lower, outside) if has_floor else lower
        uniform = all_of(*(test for test in tests.values() if index not in test.indices))
        end = self._safe(select(uniform, interior.upper, loop.lower), outside)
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
        return sums and self.home[task] < self._blocked_depth and self.plan.vector is not None

    def _blocked_loop(self, depth: int, version: _Version) -> list[Code]:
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
        partial = {task: self._registers(task, version, False) for task in blocked}
        within = (at_most(block, loop.index), less(loop.index, block + length))
        inner = self._loop(depth, replace(version, registers={**version.registers, **partial}), within)
        updates = []
        for task in blocked:
            for copy, total in version.registers[task].items():
                terms = [(TRUE, register) for own, register in partial[task].items() if set(copy) <= set(own)]
                updates.append(Update(total, Reduction.SUM, identity(task.tensor), terms))
        body = [*self._declare(partial), *inner, Block(self.plan.vector, updates)]
        return [For(block, self._safe(loop.lower, version), self._safe(loop.upper, version), length, body)]

    def _pack(self, depth: int, version: _Version) -> Iterator[Code]:
        """Copies the operand's rows for this block of the reduction and these vectors."""
        vector, operand = self.plan.vector, self.plan.panel
        if operand is None or vector is None or depth != self.bounds.depth[vector]:
            return
        task, row, width = self.tasks[0], self.plan.order[-1], version.unroll[vector] * LANES
        panel = Tensor(f"#panel#{self.register_count}", (Const(self.block_rows), width))
        self.register_count += 1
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
        yield For(row, self.block, minimum(self.block + self.block_rows, upper), Const(1), [Block(vector, updates)])
        self.bodies[task] = substitute(task.statement.body, {operand: panel.read((row, vector))})

    def _rows_ahead(self, version: _Version) -> Iterator[Read]:
        """The rows that a gather or a scatter will need a few steps from now, which no hardware can foresee."""
        vector = self.plan.vector
        for access in dict.fromkeys(access for task in self.tasks for access in task.accesses):
            buffer, looked_up = self.buffers[access.tensor], [arg for arg in access.args if arg.has_reads]
            moving = [index for index in self.plan.order if any(index in arg.indices for arg in looked_up)]
            large = self.context.estimates.elements(buffer.tensor) > MEDIUM * self.context.lanes
            if (
                vector is None
                or not moving
                or vector in moving
                or access.args[buffer.axes[-1]] is not vector
                or not large
            ):
                continue
            later = [substitute(arg, {moving[-1]: moving[-1] + PREFETCH_STEPS}) for arg in access.args]
            # Clamped, so that no value in the data can overflow the address.
            subscripts = [
                minimum(maximum(self._safe(subscript, version), 0), extent) if subscript.has_reads else subscript
                for subscript, extent in zip(later, buffer.tensor.shape, strict=True)
            ]
            for copy in self._copies(version, access.indices):
                yield buffer.tensor.read(substitute(s, self._at(copy, version, clamp=True)) for s in subscripts)

    # Registers and updates

    def _copies(self, version: _Version, indices: frozenset[Index] | None = None) -> list[Copy]:
        """With the vector index fastest, so that one broadcast serves a whole row of the register tile."""
        chosen = sorted(
            (i for i in version.unroll if indices is None or i in indices), key=lambda i: i is self.plan.vector
        )
        return list(itertools.product(*([(index, n) for n in range(version.unroll[index])] for index in chosen)))

    def _registers(self, task: Task, version: _Version, totals: bool) -> dict[Copy, Read]:
        written, vector = self.written[task], self.plan.vector
        indices = written if totals else accumulator_indices(written, version.unroll)
        lanes = () if vector is None or (totals and vector not in written) else (vector,)
        registers, storing = {}, self._split_masks(task, version)[0]
        for copy in self._copies(version, indices):
            if self._mask(storing, copy, version) is FALSE:
                continue
            name = "total" if totals else "acc"
            registers[copy] = Read(f"#{name}#{self.register_count}", lanes, max(task.tensor.kind, Kind.INT))
            self.register_count += 1
        return registers

    def _declare(self, registers: Registers) -> Iterator[Code]:
        for task, own in registers.items():
            wide = task.tensor.reduction is Reduction.SUM and task.tensor.kind is Kind.REAL
            yield from (Declare(r, identity(task.tensor), wide and not r.args) for r in own.values())

    def _at(self, copy: Copy, version: _Version, clamp: bool) -> dict[Index, Expr]:
        """The indices' values in one copy. Clamped, a copy past the end repeats the last one that is not."""
        values: dict[Index, Expr] = {}
        for index, n in copy:
            if index in self.bounds.whole:
                values[index] = Const(self.bounds.whole[index][n])
            elif n and index is self.plan.vector:
                values[index] = index + n * LANES
            elif n:
                values[index] = index + n
                tail = [bound for bound in self.bounds.tails.get(index, ()) if bound in version.masks]
                if clamp and tail:
                    values[index] = minimum(values[index], self._safe(Loop(index, tuple(tail)).upper - 1, version))
        return values

    def _mask(self, conditions: Sequence[Expr], copy: Copy, version: _Version) -> Expr:
        # Reads within a mask are guarded for the clamped indices, but the tails must be tested on the true ones.
        entered = {
            bound for index, tail in self.bounds.tails.items() if index is not self.plan.vector for bound in tail
        }
        parts = (
            substitute(self._safe(c, version), self._at(copy, version, clamp=c.has_reads and c not in entered))
            for c in conditions
        )
        return all_of(*(part for part in parts if part not in entered))

    def _split_masks(self, task: Task, version: _Version) -> tuple[list[Expr], list[Expr]]:
        """Those that say which elements are written, and those that say which terms they get."""
        masks = (*version.masks, *(guard for guard in self.guards[task] if not implies(version.known, guard)))
        own = [mask for mask in masks if mask.indices.intersection(self.plan.order) <= self.written[task]]
        return own, [mask for mask in masks if mask not in own]

    def _scaled(self, task: Task) -> tuple[float, Expr]:
        """A sum's constant factor waits until the sum is stored."""
        body = self.bodies[task]
        body = to_float(body) if task.tensor.kind is Kind.REAL else body
        accumulates = self.home[task] < len(self.bounds.levels) and task.tensor.reduction is Reduction.SUM
        return split_coefficient(body) if accumulates else (1.0, body)

    def _updates(self, task: Task, version: _Version) -> Iterator[Update]:
        """The innermost body's part for one task."""
        neutral, tensor = identity(task.tensor), task.tensor
        body = self._safe(assuming(version.known, self._scaled(task)[1]), version)
        storing, adding = self._split_masks(task, version)
        registers = version.registers.get(task)
        terms: dict[Copy, list[tuple[Expr, Expr]]] = {}
        for copy in self._copies(version):
            condition, value = _unwrapped(substitute(body, self._at(copy, version, clamp=True)), neutral)
            mask = all_of(self._mask(adding, copy, version), condition)
            kept = dict(next(iter(registers))) if registers else self.written[task]
            terms.setdefault(tuple(part for part in copy if part[0] in kept), []).extend(
                [(mask, value)] * (mask is not FALSE)
            )
        for copy, own in terms.items():
            if registers is None:
                yield from self._store(task, copy, own, storing, version)
            elif copy in registers:
                yield Update(registers[copy], tensor.reduction, neutral, own)

    def _flush(self, task: Task, registers: Mapping[Copy, Read], version: _Version) -> Iterator[Update]:
        scale, storing = self._scaled(task)[0], self._split_masks(task, version)[0]
        for copy in self._copies(version, self.written[task]):
            own = [register for key, register in registers.items() if set(copy) <= set(key)]
            yield from self._store(task, copy, [(TRUE, r if scale == 1 else scale * r) for r in own], storing, version)

    def _store(
        self, task: Task, copy: Copy, terms: list[tuple[Expr, Expr]], masks: Sequence[Expr], version: _Version
    ) -> Iterator[Update]:
        at, tensor = self._at(copy, version, clamp=any(s.has_reads for s in task.write.args)), task.tensor
        subscripts = (
            substitute(self._safe(assuming(version.known, s), version), at) for s in task.statement.subscripts
        )
        if (mask := self._mask(masks, copy, version)) is not FALSE and (terms or task.initial):
            yield Update(tensor.read(subscripts), tensor.reduction, identity(tensor), terms, task.initial, mask)


def _unwrapped(value: Expr, neutral: Expr) -> tuple[Expr, Expr]:
    """A term that is the identity wherever a condition fails, as that condition and the rest."""
    match value:
        case Apply("select", (condition, inner, other)) if other is neutral and not isinstance(inner, Read):
            return condition, inner
        case Apply("when", (condition, inner)) if isinstance(neutral, Const) and neutral.value == 0:
            return condition, inner
    return TRUE, value
