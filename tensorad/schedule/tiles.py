"""Turning groups into loops over tiles, and sizing the tiles and the threads' chunks.

Both are formulas in the sizes of the call. They never depend on the number of threads, so neither do the results.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce

from tensorad.ir.build import at_most, call, ceildiv, less, maximum, minimum, select, to_float, to_int, total
from tensorad.ir.expr import Const, Expr, Index, Read, Size, ordered
from tensorad.optimize.estimate import DATA_DEPENDENT_TRIPS, SHORT
from tensorad.schedule.context import Context
from tensorad.schedule.dependence import members
from tensorad.schedule.fuse import fuse
from tensorad.schedule.groups import Access, Group, Grouping
from tensorad.schedule.shape import data_bounded
from tensorad.schedule.tree import Halo, Nest, Node, Steps, Task, Tiles, map_tasks, static_extent, tasks_in, walk

# The search for groups is quadratic, so a sequence of more tasks than this is searched in short runs.
MAX_GROUPED, RUN_LENGTH = 200, 16
MIN_PIECES = 4  # an axis with fewer than this leaves the threads to a loop inside it
STREAMING_CYCLES = 6  # of work that a tile needs, per byte of the operands that each tile goes through in full
MAX_STREAMING_TILE = 240
MAX_BYTES = 32 << 20  # of a tile, and of the private copies beyond the first few, however well more would pay
ROW_PIECE = 1024  # bytes
# The cycles of work that a chunk needs per element of its private copies: the first few chunks gain most.
WORK_PER_COPY, WORK_PER_EARLY_COPY = 50, 4


def arrange(nodes: Sequence[Node], context: Context) -> list[Node]:
    uses = Counter(access.tensor for task in tasks_in(*nodes) for access in task.accesses)
    uses.update(context.program.roots)
    return _Arrangement(uses, context).sequence(nodes, (), parallel=True)


class _Arrangement:
    def __init__(self, uses: Counter[str], context: Context) -> None:
        self.uses, self.context = uses, context

    def sequence(
        self, nodes: Sequence[Node], loops: Sequence[Steps], parallel: bool, divide: bool = True
    ) -> list[Node]:
        """`loops` are the recurrences around. Nodes are put into groups only if asked to `divide`."""
        if divide and len(nodes) > 1 and len(tasks_in(*nodes)) > MAX_GROUPED:
            return [node for run in _runs(nodes) for node in self.sequence(run, loops, parallel)]
        small = len(tasks_in(*nodes)) <= MAX_GROUPED
        grouping = Grouping(nodes, self.uses, loops, parallel, self.context) if divide and small else None
        parts: list[Node] = []
        for part in grouping.result() if grouping else nodes:
            if isinstance(part, Group):
                assert grouping is not None
                parts += self._tiles(part, grouping)
            elif isinstance(part, Steps):
                parts.append(replace(part, body=tuple(self.sequence(part.body, (*loops, part), parallel, divide))))
            else:
                parts.append(part)
        arranged: list[Node] = []
        for loose, run in itertools.groupby(parts, key=lambda part: isinstance(part, Task)):
            same = list(run)
            arranged += fuse(tasks_in(*same), self.uses, self.context) if loose else same
        return arranged

    def _tiles(self, group: Group, grouping: Grouping) -> list[Node]:
        """The group's loop, after the tasks that clear what its tiles add up."""
        context, estimates = self.context, self.context.estimates
        ranges = [ends for task, index in group.axis.items() if (ends := static_extent(task, index))]
        lower, upper = reduce(minimum, (ends[0] for ends in ranges)), reduce(maximum, (ends[1] for ends in ranges))
        sizing = _Sizing(group, grouping, upper - lower, context)
        pieces = estimates.extent(upper - lower)
        too_large = sizing.typical_row_bytes > context.machine.tile_bytes
        deeper = grouping.parallel and pieces < MIN_PIECES and too_large
        parallel = grouping.parallel and not deeper

        typical = sizing.typical_length(parallel)
        first = (estimates.value(lower) or 0) + (pieces - typical) // 2
        start, stop = context.given("start", first), context.given("stop", first + typical)
        length = context.size("tile", typical)
        scattered, fills = group.scattered, []

        def in_tile(task: Task) -> list[Task]:
            index, parts = group.axis[task], [task]
            if task.tensor.name in scattered:
                cleared, parts = task.split_initial()
                fills.extend(cleared)
                self.uses[task.tensor.name] += len(cleared) + len(parts) - 1
            halo = group.halos.get(task.tensor.name, Halo(0))
            inside = (at_most(start + halo.before, index), less(index, stop + halo.after))
            return [replace(t, statement=t.statement.where(*inside), tiled={**t.tiled, index: length}) for t in parts]

        inner = map_tasks((grouping.nodes[position] for position in members(group.bits)), in_tile)
        body = self.sequence(inner, grouping.loops, deeper, divide=too_large)
        private = tuple(scattered) if parallel else ()
        chunks = context.size("chunks", MIN_PIECES) if parallel else None
        sizing.define(length, chunks, self._granule(body, start), private)
        uneven = any(_is_coupled(task, index) for task, index in group.axis.items())
        aligned = {name: halo for name, halo in group.halos.items() if group.writers(name)}
        return [*fills, Tiles(start, stop, lower, upper, length, chunks, uneven, aligned, private, tuple(body))]

    def _granule(self, body: Sequence[Node], start: Index) -> int:
        """A tile's length is a multiple of this, so that the register tiles of its heavy nests fit it."""
        plans = [(node, self.context.plan(*node.tasks)) for node in walk(body) if isinstance(node, Nest)]
        heaviest, granule = max((plan.cycles for _, plan in plans), default=0), 1
        for nest, plan in sorted(plans, key=lambda pair: -pair[1].cycles):
            for index in {i for c in nest.conditions if start in c.indices for i in c.indices if i in nest.indices}:
                span = plan.unroll.get(index, 1) * (self.context.lanes if index is plan.vector else 1)
                if plan.cycles > heaviest / 8 and math.lcm(granule, span) <= max(granule, span, 24):
                    granule = math.lcm(granule, span)
        return granule


def _runs(nodes: Sequence[Node]) -> Iterator[Sequence[Node]]:
    """Neighbours with a few tasks in all, or single nodes."""
    start = count = 0
    for position, node in enumerate(nodes):
        own = len(tasks_in(node))
        if count and count + own > RUN_LENGTH:
            yield nodes[start:position]
            start, count = position, 0
        count += own
    yield nodes[start:]


def _is_coupled(task: Task, index: Index) -> bool:
    """Whether another long loop's bound moves with the index, as in a triangle."""
    return any(
        index in c.indices and len(c.indices.intersection(task.statement.indices)) > 1 and index in task.write.indices
        for c in task.statement.conditions
    ) or any(index in c.indices and c.has_reads and len(c.indices) > 1 for c in task.statement.conditions)


class _Sizing:
    def __init__(self, group: Group, grouping: Grouping, extent: Expr, context: Context) -> None:
        self.group, self.grouping, self.extent, self.context = group, grouping, maximum(extent, 1), context
        # A recurrence goes through its tensors a step at a time, however others read them.
        rows = (max(group.accesses[name], key=lambda access: len(grouping.counts[access[0]])) for name in group.halos)
        self.row_bytes = maximum(self._bytes(rows), 1)
        self.typical_row_bytes = context.estimates.extent(self.row_bytes)
        self.work = self._work()
        everywhere = self._bytes({access[1].tensor: access for access in group.repeated}.values())
        paying = STREAMING_CYCLES * to_float(everywhere) * to_float(self.extent) / self.work
        room = maximum(context.machine.cache_bytes - everywhere, minimum(2 * everywhere, MAX_BYTES)) // self.row_bytes
        streaming = minimum(_whole(paying, MAX_STREAMING_TILE), room)
        halo = max((each.after - each.before for each in group.halos.values()), default=0)
        # Pieces of rows must be long enough to stream, unless the rows are few, as in a transposed copy of R[N,3].
        cut = (self._elements(*group.accesses[name][0][:2]) for name in group.halos if grouping.cuts_rows(group, name))
        piece = ROW_PIECE // context.itemsize if any(context.estimates.extent(rows) > SHORT for rows in cut) else 1
        self.least = maximum(streaming, max(piece, 12 * halo))
        cached = maximum(Const(context.machine.tile_bytes) // self.row_bytes, self.least)
        self.cached_length = self.extent if len(group.axis) == 1 else cached

    def _length_of(self, task: Task, index: Index) -> Expr:
        ends = static_extent(task, index)
        whole = Const(DATA_DEPENDENT_TRIPS) if ends is None else maximum(ends[1] - ends[0], 0)
        if ends is not None and index in data_bounded(task.statement.indices, task.statement.conditions):
            return ceildiv(whole, self.extent)  # the rows share its range
        return task.tiled.get(index, whole)

    def _elements(self, task: Task, access: Read) -> Expr:
        """That one step along the tiled axis reaches."""
        count: Expr = Const(1)
        for arg, extent in zip(access.args, self.context.program.tensors[access.tensor].shape, strict=True):
            if arg.indices.intersection(task.statement.indices) and self.group.axis[task] not in arg.indices:
                count *= task.tiled.get(arg, extent) if isinstance(arg, Index) else extent
        return count

    def _bytes(self, accesses: Iterable[Access]) -> Expr:
        counts = (self._elements(task, access) for task, access, _ in accesses)
        return self.context.itemsize * total([Const(0), *counts])

    def typical_length(self, parallel: bool) -> int:
        estimates = self.context.estimates
        extent = estimates.extent(self.extent)
        share = extent // MIN_PIECES if parallel else extent
        # A length that the cache alone would make very short is rounded up to a register tile.
        fits = self.typical_row_bytes <= self.context.machine.tile_bytes
        wanted = max(estimates.extent(self.cached_length), 8 if fits else 1)
        vectors = any(self.context.plan(task).vector is index for task, index in self._heaviest().items())
        return max(min(wanted, share), min(extent, self.context.lanes * 4) if vectors else 1, 1)

    def _heaviest(self) -> dict[Task, Index]:
        task = max(self.group.axis, key=self.grouping.cycles)
        return {task: self.group.axis[task]}

    def _work(self) -> Expr:
        """In cycles, as a real number so that it cannot overflow."""
        rates: dict[Expr, float] = defaultdict(float)
        for task in self.group.axis:
            lengths = [*(self._length_of(task, index) for index in task.statement.indices), *self.grouping.counts[task]]
            typical = math.prod(map(self.context.estimates.extent, lengths))
            if data_bounded(task.statement.indices, task.statement.conditions):
                typical = int(self.context.estimates.work(task.statement)) * self.grouping.repeats[task]
            moved = sum(self.grouping.traffic(task, access) for access in task.accesses) * self.context.itemsize
            cycles = self.grouping.cycles(task) + moved / 64
            rates[math.prod(map(to_float, ordered(lengths)), start=Const(1.0))] += cycles / typical
        return 1.0 + total(float(f"{rate:.2g}") * steps for steps, rate in rates.items())

    def define(self, length: Size, chunks: Size | None, granule: int, private: Sequence[str]) -> None:
        context, machine = self.context, self.context.machine
        count = ceildiv(self.extent, self.cached_length)
        if chunks is not None:
            copied = sum((self._size(name) for name in private), Const(0))
            early, late = (
                _whole(self.work / (machine.chunk_cycles + rate * to_float(copied)), limit)
                for rate, limit in ((WORK_PER_EARLY_COPY, MIN_PIECES), (WORK_PER_COPY, machine.max_chunks))
            )
            affordable = maximum(early, minimum(late, Const(MAX_BYTES // context.itemsize) // maximum(copied, 1)))
            wanted = context.size("shares", MIN_PIECES)
            longest = maximum(self.extent // self.least, MIN_PIECES)
            context.definitions[wanted] = _even(maximum(minimum(affordable, longest), 1))
            count = ceildiv(count, wanted) * wanted
            context.definitions[chunks] = minimum(wanted, ceildiv(self.extent, length))
        context.definitions[length] = granule * ceildiv(ceildiv(self.extent, count), granule)

    def _size(self, name: str) -> Expr:
        return math.prod(self.context.program.tensors[name].shape, start=Const(1))


def _whole(value: Expr, limit: int) -> Expr:
    """Rounded down, and at most the limit."""
    whole = to_int(call("floor", call("min", value, float(limit))))
    assert whole is not None
    return whole


def _even(count: Expr) -> Expr:
    """Rounded down to a count that shares out well: 1, 2, or a multiple of 4."""
    return select(less(count, 4), minimum(count, 2), 4 * (count // 4))
