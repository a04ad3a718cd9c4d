"""The cost model: how many cycles a nest takes with a given vector index, loop order and unrolling.

Each node of the body runs in the innermost loop whose index it mentions, once for each unrolled copy of its indices. A
loop takes as long as the slowest of its arithmetic, its memory accesses, and its chain of dependent additions. The core
is taken to start two vector operations and two loads in each cycle.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tensorad.ir.build import split_coefficient
from tensorad.ir.expr import Apply, Const, Expr, Index, Kind, Read, postorder, substitute
from tensorad.ir.loops import solve_for
from tensorad.optimize.estimate import EXPENSIVE, operation_cost
from tensorad.schedule.shape import MAX_FIELDS, Shape, step_along
from tensorad.schedule.tree import Task

# In cycles.
OPERATION = LOAD = 0.5
VECTOR_LOAD, UNALIGNED_LOAD = 0.7, 0.9  # some come from the second-level cache
WRAPPED_LOAD = 3  # of a vector that straddles a periodic boundary
LATENCY = 4  # of an addition
ACROSS_LANES = 5  # to add up the lanes of a vector
OVERLAPPING_STORE = 6  # to read back a row that a masked store has just overlapped
REVISIT = 1.5  # to fetch an element that an outer loop adds to again
SPILL = 2.0
INNER_STEP, OUTER_STEP = 0.5, 4
MISPREDICTION = 12  # at the end of a loop whose length comes from the data

ENOUGH_ACCUMULATORS = 4  # with fewer, the unrolled copies of a reduction get their own, to hide the latency
MAX_BODY = 200  # instructions in an unrolled body, past which decoding and the C compiler slow down
MAX_ROWS = 6  # whose addresses fit in the integer registers

Unroll = Mapping[Index, int]
Spacing = Callable[[Read, int], float]  # how far apart this axis of this access has its elements; inf for far


def accumulator_indices(written: frozenset[Index], unroll: Unroll) -> frozenset[Index]:
    """The unrolled indices whose copies get an accumulator each."""
    own = math.prod(count for index, count in unroll.items() if index in written)
    return written if own >= ENOUGH_ACCUMULATORS else written.union(unroll)


@dataclass
class _Work:
    """The cycles that some nodes take, and how many values they load."""

    arithmetic: float = 0
    memory: float = 0
    values: int = 0


class Pricing:
    """For one nest with one vector index, or none."""

    def __init__(self, shape: Shape, vector: Index | None, lanes: int, registers: int, spacing: Spacing) -> None:
        self.shape, self.vector, self.lanes, self.registers, self.spacing = (
            shape,
            vector,
            lanes,
            registers,
            spacing,
        )
        tasks, own = shape.nest.tasks, frozenset(shape.nest.indices)
        bodies = self._usual_bodies()
        nodes = list(postorder(*bodies, *(c for task in tasks for c in task.statement.conditions if c.has_reads)))
        summed = {arg for node in nodes if isinstance(node, Apply) and node.op in ("add", "sub") for arg in node.args}
        summed.update(body for body, task in zip(bodies, tasks, strict=True) if task.statement.reduced)

        work: dict[frozenset[Index], _Work] = defaultdict(_Work)
        for node in nodes:
            if isinstance(node, Read):
                work[node.indices & own].memory += self._access(node)
                work[node.indices & own].values += 1
            elif operation_cost(node) and not (isinstance(node, Apply) and node.op == "mul" and node in summed):
                scalar_call = vector not in node.indices and operation_cost(node) > EXPENSIVE
                work[node.indices & own].arithmetic += operation_cost(node, vector) * OPERATION * (1 + scalar_call)
        if sums := sum(written != own for written in shape.written):
            work[own].arithmetic += sums * OPERATION
        self.work = dict(work)  # of one copy of the body, by the indices that it depends on
        self._stores = [self._store(task) for task in tasks]
        records = (task.write for task in tasks if self._stride(task.write) in range(2, MAX_FIELDS + 1))
        self._fields = {index for write in records for index in write.args[-1].indices}
        self._reads = [node for node in nodes if isinstance(node, Read)]
        self._has_long_latency = any(operation_cost(node) > EXPENSIVE for node in nodes)

    def _usual_bodies(self) -> list[Expr]:
        """Without their constant factors, and with the branch that the typical sizes take."""
        bodies = [split_coefficient(task.statement.body)[1] for task in self.shape.nest.tasks]
        on_sizes = (n for n in postorder(*bodies) if n.kind is Kind.BOOL and not (n.indices or n.has_reads))
        taken = {test: Const(self.shape.estimates.value(test) != 0) for test in on_sizes}
        return [substitute(body, taken) for body in bodies] if taken else bodies

    def _stride(self, access: Read) -> float | None:
        """How far apart the lanes are; None if not evenly."""
        step = step_along(access, self.vector) if self.vector is not None and access.kind is Kind.REAL else None
        return None if step is None else step[1] * self.spacing(access, step[0])

    def _access(self, access: Read) -> float:
        if self.vector is None or self.vector not in access.indices:
            return LOAD
        if (stride := self._stride(access)) is None:
            return 1.5 * self.lanes  # a gather
        if abs(stride) > MAX_FIELDS:
            return 0.8 * self.lanes
        if stride != 1:
            return 1.0 + abs(stride) / 2  # loads and shuffles
        subscript = next(arg for arg in access.args if self.vector in arg.indices)
        if self.vector in self.shape.short and not solve_for(self.vector, subscript)[0]:
            return WRAPPED_LOAD
        return VECTOR_LOAD if subscript is self.vector else UNALIGNED_LOAD

    def _store(self, task: Task) -> float:
        moving = self._access(task.write)
        cycles = max(2 * moving, 0.5 * self.lanes * (moving > 1)) + (0 if task.initial else 2 * moving)
        if self.vector is None:
            return cycles
        if self.vector not in task.write.indices:
            return cycles + ACROSS_LANES
        ragged = len(self.shape.short.get(self.vector, ())) % self.lanes != 0
        return cycles + OVERLAPPING_STORE * (ragged and not task.initial)

    def cycles(self, order: Sequence[Index], unroll: Unroll) -> float:
        shape, copies = self.shape, math.prod(unroll.values())
        steps = {index: self._steps(index, unroll.get(index, 1)) for index in order}
        loops = [index for index in order if not (index in shape.short and steps[index] == 1)]
        depths = {index: position + 1 for position, index in enumerate(loops)}
        levels = [_Work() for _ in range(len(loops) + 1)]
        innermost = levels[-1]

        def place(indices: frozenset[Index]) -> tuple[int, int]:
            return max([depths.get(i, 0) for i in indices], default=0), math.prod([unroll.get(i, 1) for i in indices])

        held, reused, size = 0, [0], 0.0
        for indices, work in self.work.items():
            depth, count = place(indices)
            levels[depth].arithmetic += work.arithmetic * count
            levels[depth].memory += work.memory * count
            size += (work.arithmetic + work.memory) * count / OPERATION
            if depth < len(loops):
                held += work.values * count
            elif count < copies:
                reused.append(work.values * count)

        accumulators, chain = 0, 0.0
        for written, store in zip(shape.written, self._stores, strict=True):
            depth, count = place(written)
            levels[depth].memory += (store + REVISIT * (not written.issuperset(loops[:depth]))) * count
            if depth < len(loops):
                count = place(accumulator_indices(written, unroll))[1]
                accumulators += count
                levels[depth].arithmetic += OPERATION * count
            # A short chain of additions overlaps with those that follow it.
            exposed = min(1.0, math.prod([steps[i] for i in loops[depth:]]) / 24) if depth < len(loops) else 1 / 3
            chain = max(chain, LATENCY * copies / count * exposed)

        spare = self.registers - 2 - accumulators - (sum(reused) - max(reused))
        innermost.memory += LOAD * max(0, held - max(spare, 0)) + SPILL * max(0, -spare)
        if self._has_long_latency:
            innermost.arithmetic *= 1 + 0.4 / copies

        total, runs = 0.0, 1.0
        for level, loop in zip(levels, loops, strict=False):
            total += runs * (_busy(level) + OUTER_STEP + MISPREDICTION * (loop in shape.data_bounded))
            runs *= steps[loop]
        total += runs * (_busy(innermost, chain) + INNER_STEP + self._row_jumps(loops))
        return total * self._triangles(unroll) * self._unknown_constants(unroll) * self._bulk(unroll, size)

    def _steps(self, index: Index, count: int) -> float:
        shape, is_vector = self.shape, index is self.vector
        span, trips = count * (self.lanes if is_vector else 1), shape.trips[index]
        if span == 1 or index in shape.tiled:  # a tile's length is made to fit
            return max(trips / span, 1.0)
        # An edge is slow if its terms need masks, and not if only its stores do.
        masked = not is_vector and any(index not in written for written in shape.written)
        if index in shape.short:
            length = len(shape.short[index])
            return math.ceil(length / span) + 1.5 * (masked and length % span != 0)
        return max(trips / span, 1.0) + (0.05 + 0.4 / count if is_vector else 1.0 if masked else 0.2)

    def _row_jumps(self, loops: Sequence[Index]) -> int:
        """The operands that are used just once and yet are not walked along their rows, which is how they stream."""
        if not loops or self.vector is None or self.vector in (loops[-1], *self.shape.short):
            return 0
        once = (read for read in self._reads if read.indices.issuperset([*loops, self.vector]))
        return sum(not any({loops[-1], self.vector} <= arg.indices for arg in read.args) for read in once)

    def _triangles(self, unroll: Unroll) -> float:
        """A condition between short loops costs masks if only some of them are unrolled, and saves work if all are."""
        shape, factor = self.shape, 1.0
        for indices in shape.triangles:
            if self.vector not in indices and all(shape.is_whole(index, unroll.get(index)) for index in indices):
                factor *= math.prod(shape.trips[index] / len(shape.short[index]) for index in indices)
            elif not indices.isdisjoint(unroll):
                factor *= 1.6
        return factor

    def _unknown_constants(self, unroll: Unroll) -> float:
        """Known exponents share their products, and known fields are stored as whole records."""
        shape = self.shape
        looping = {i for i in shape.short if i is not self.vector and not shape.is_whole(i, unroll.get(i, 1))}
        return (3 if looping & shape.exponents else 1) * (1.5 if looping & self._fields else 1)

    def _bulk(self, unroll: Unroll, size: float) -> float:
        """What long code and many rows cost, above all rows that share no load."""
        rows = {index: count for index, count in unroll.items() if index is not self.vector}
        idle = sum(i not in self.shape.short and all(i in each or not each for each in self.work) for i in rows)
        copies, addresses = math.prod(unroll.values()), max([MAX_ROWS, *rows.values()]) - MAX_ROWS
        length = max(1.0, size / MAX_BODY) if copies > 1 else 1.0
        return (1 + 0.25 * idle) * (1 + 0.02 * addresses) * (1 + 0.001 * copies) * length


def _busy(level: _Work, chain: float = 0) -> float:
    """Arithmetic and memory overlap, though not perfectly."""
    return max(level.arithmetic, level.memory, chain) + 0.2 * min(level.arithmetic, level.memory)
