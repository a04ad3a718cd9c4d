"""The innermost code of a nest: the unrolled copies of its statements, their accumulators, masks and stores."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tensorad.ir.build import (
    FALSE,
    TRUE,
    all_of,
    maximum,
    minimum,
    split_coefficient,
    to_float,
    total,
)
from tensorad.ir.domain import assuming, implies
from tensorad.ir.expr import Apply, Const, Expr, Index, Kind, Read, reads, substitute
from tensorad.ir.loops import Loop
from tensorad.ir.program import Reduction
from tensorad.schedule.context import Context
from tensorad.schedule.lowering.bounds import Bounds
from tensorad.schedule.lowering.code import Code, Declare, Update
from tensorad.schedule.lowering.safety import distrusted, guarded
from tensorad.schedule.lowering.wraps import without_wraps
from tensorad.schedule.machine import LANES
from tensorad.schedule.pricing import accumulator_indices
from tensorad.schedule.registers import Plan
from tensorad.schedule.shape import MEDIUM
from tensorad.schedule.storage import Buffer
from tensorad.schedule.tree import Nest, Task, identity

PREFETCH_STEPS = 8

Copy = tuple[tuple[Index, int], ...]  # which of the unrolled copies, along each unrolled index
Registers = Mapping[Task, Mapping[Copy, Read]]


@dataclass(frozen=True)
class Version:
    """What one copy of the inner loops may assume, and what it must still test."""

    known: tuple[Expr, ...]
    masks: tuple[Expr, ...]
    hopes: tuple[Expr, ...]  # conditions that usually hold, and that a split could make known
    unroll: Mapping[Index, int]
    registers: Registers

    def given(self, conditions: Sequence[Expr]) -> Version:
        masks, hopes = (tuple(c for c in each if c not in conditions) for each in (self.masks, self.hopes))
        return replace(self, known=(*self.known, *conditions), masks=masks, hopes=hopes)


class Body:
    """`home` is, for each task, how many loops move its element. Inside those it is summed in registers."""

    def __init__(self, nest: Nest, plan: Plan, bounds: Bounds, buffers: Mapping[str, Buffer], context: Context) -> None:
        self.tasks, self.plan, self.bounds, self.buffers, self.context = nest.tasks, plan, bounds, buffers, context
        self.guards = {task: nest.guards(task) for task in self.tasks}
        self.written = {task: task.write.indices.intersection(plan.order) for task in self.tasks}
        self.home = {task: bounds.depth_of(task.write) for task in self.tasks}
        self.bodies = {task: task.statement.body for task in self.tasks}
        self.register_count = 0

    def registers(self, task: Task, version: Version, totals: bool) -> dict[Copy, Read]:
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

    def declare(self, registers: Registers) -> Iterator[Code]:
        for task, own in registers.items():
            wide = task.tensor.reduction is Reduction.SUM and task.tensor.kind is Kind.REAL
            yield from (Declare(r, identity(task.tensor), wide and not r.args) for r in own.values())

    def updates(self, task: Task, version: Version) -> Iterator[Update]:
        """The innermost body's part for one task."""
        neutral, tensor = identity(task.tensor), task.tensor
        scale, body = self._scaled(task)
        body = assuming(version.known, body)
        if self.plan.vector is not None:
            body = without_wraps(body, self.plan.vector, (*version.known, *version.masks))
        body = guarded(body, self.buffers, version.known, self._fixed_lanes(version))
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
        if registers is None:
            for copy, own in terms.items():
                yield from self._store(task, copy, _times(scale, own), storing, version)
            return
        # The accumulators take turns, so that the operands of one term are dead before the next are loaded.
        for turn in itertools.zip_longest(*terms.values()):
            for copy, term in zip(terms, turn, strict=True):
                if term and copy in registers:
                    yield Update(registers[copy], tensor.reduction, neutral, [term])

    def flush(self, task: Task, registers: Mapping[Copy, Read], version: Version) -> Iterator[Update]:
        scale, storing = self._scaled(task)[0], self._split_masks(task, version)[0]
        for copy in self._copies(version, self.written[task]):
            own = [register for key, register in registers.items() if set(copy) <= set(key)]
            yield from self._store(task, copy, _times(scale, [(TRUE, r) for r in own]), storing, version)

    def targets(self, task: Task, version: Version) -> Iterator[Read]:
        """The first element that each copy writes, unless data decide it."""
        for copy in () if any(s.has_reads for s in task.write.args) else self._copies(version, self.written[task]):
            yield task.tensor.read(substitute(s, self._at(copy, version, clamp=True)) for s in task.write.args)

    def rows_ahead(self, version: Version) -> Iterator[Read]:
        """The rows that a gather or a scatter will need a few steps from now, which no hardware can foresee."""
        vector = self.plan.vector
        taken = (assuming(version.known, task.statement.body) for task in self.tasks)
        for access in dict.fromkeys([*(task.write for task in self.tasks), *reads(*taken)]):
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
                minimum(maximum(self.safe(subscript, version), 0), extent) if subscript.has_reads else subscript
                for subscript, extent in zip(later, buffer.tensor.shape, strict=True)
            ]
            for copy in self._copies(version, access.indices):
                yield buffer.tensor.read(substitute(s, self._at(copy, version, clamp=True)) for s in subscripts)

    def safe(self, expr: Expr, version: Version) -> Expr:
        return guarded(expr, self.buffers, version.known)

    def _fixed_lanes(self, version: Version) -> Expr:
        """The mask of a short vector index, which no loop changes."""
        own = (mask for mask in version.masks if mask.indices == {self.plan.vector} and not mask.has_reads)
        return all_of(*own) if self.plan.vector in self.bounds.short else TRUE

    def _copies(self, version: Version, indices: frozenset[Index] | None = None) -> list[Copy]:
        """With the vector index fastest, so that one broadcast serves a whole row of the register tile."""
        chosen = sorted(
            (i for i in version.unroll if indices is None or i in indices), key=lambda i: i is self.plan.vector
        )
        return list(itertools.product(*([(index, n) for n in range(version.unroll[index])] for index in chosen)))

    def _at(self, copy: Copy, version: Version, clamp: bool) -> dict[Index, Expr]:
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
                    values[index] = minimum(values[index], self.safe(Loop(index, tuple(tail)).upper - 1, version))
        return values

    def _mask(self, conditions: Sequence[Expr], copy: Copy, version: Version) -> Expr:
        # Reads within a mask are guarded for the clamped indices, but the tails must be tested on the true ones.
        entered = {
            bound for index, tail in self.bounds.tails.items() if index is not self.plan.vector for bound in tail
        }
        parts = (
            substitute(self.safe(c, version), self._at(copy, version, clamp=c.has_reads and c not in entered))
            for c in conditions
        )
        return all_of(*(part for part in parts if part not in entered))

    def _split_masks(self, task: Task, version: Version) -> tuple[list[Expr], list[Expr]]:
        """Those that say which elements are written, and those that say which terms they get."""
        masks = (*version.masks, *(guard for guard in self.guards[task] if not implies(version.known, guard)))
        own = [mask for mask in masks if mask.indices.intersection(self.plan.order) <= self.written[task]]
        return own, [mask for mask in masks if mask not in own]

    def _scaled(self, task: Task) -> tuple[float, Expr]:
        """A sum's constant factor waits until the sum is stored."""
        body = self.bodies[task]
        body = to_float(body) if task.tensor.kind is Kind.REAL else body
        is_sum = task.tensor.reduction is Reduction.SUM and task.statement.reduced
        return split_coefficient(body) if is_sum else (1.0, body)

    def _store(
        self, task: Task, copy: Copy, terms: list[tuple[Expr, Expr]], masks: Sequence[Expr], version: Version
    ) -> Iterator[Update]:
        at, tensor = self._at(copy, version, clamp=any(s.has_reads for s in task.write.args)), task.tensor
        proven = [self.safe(assuming(version.known, subscript), version) for subscript in task.statement.subscripts]
        subscripts, mask = [substitute(distrusted(s), at) for s in proven], self._mask(masks, copy, version)
        if any(distrusted(subscript) is not subscript for subscript in proven):
            mask = all_of(mask, self.buffers[tensor.name].holds(subscripts))
        if mask is not FALSE and (terms or task.initial):
            yield Update(tensor.read(subscripts), tensor.reduction, identity(tensor), terms, task.initial, mask)


def _times(scale: float, terms: list[tuple[Expr, Expr]]) -> list[tuple[Expr, Expr]]:
    """The terms of a sum with their common factor, which those without a mask share."""
    if scale == 1:
        return terms
    plain = [value for mask, value in terms if mask is TRUE]
    grouped = [(TRUE, total(plain))] if plain else []
    return [(mask, scale * value) for mask, value in (*grouped, *(term for term in terms if term[0] is not TRUE))]


def _unwrapped(value: Expr, neutral: Expr) -> tuple[Expr, Expr]:
    """A term that is the identity wherever a condition fails, as that condition and the rest."""
    match value:
        case Apply("select", (condition, inner, other)) if other is neutral and not isinstance(inner, Read):
            return condition, inner
        case Apply("when", (condition, inner)) if isinstance(neutral, Const) and neutral.value == 0:
            return condition, inner
    return TRUE, value
