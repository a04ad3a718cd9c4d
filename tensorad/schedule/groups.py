"""Finding groups: nodes that can run together, tile by tile, along one axis.

Indices that subscript the same axis of a tensor are linked, and a group grows along those links from its heaviest
statement. It stays legal if every read of its own results lies in the same tile, or within a constant halo of it. Of
the possible axes, the one that saves the most memory traffic wins.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from tensorad.ir.build import conjuncts, equal, in_range, linear_form
from tensorad.ir.domain import implies, satisfiable
from tensorad.ir.expr import Const, Expr, Index, Read
from tensorad.ir.loops import solve_for
from tensorad.ir.order import guarded_reads
from tensorad.schedule.context import Context
from tensorad.schedule.dependence import Dependences, members
from tensorad.schedule.histories import period
from tensorad.schedule.shape import MEDIUM, constant_extents
from tensorad.schedule.tree import Halo, Node, Steps, Task, static_extent, tasks_in

MAX_HALO = 64
FEWEST_TILES = 4
COPIES = 8  # of a private tensor, for the purpose of pricing it

Access = tuple[Task, Read, bool]  # with whether it writes


@dataclass
class Group:
    """`axis` is the index of each task that is tiled. `halos` has the tensors whose accesses all follow it."""

    bits: int = 0
    axis: dict[Task, Index] = field(default_factory=dict)
    accesses: dict[str, list[Access]] = field(default_factory=lambda: defaultdict(list))
    halos: dict[str, Halo] = field(default_factory=dict)

    def writers(self, name: str) -> list[Task]:
        return [task for task, _, writes in self.accesses[name] if writes]

    @property
    def scattered(self) -> list[str]:
        """The tensors in which different tiles may write the same element."""
        names = dict.fromkeys(task.tensor.name for task in self.axis)
        return [name for name in names if name not in self.halos and not self._written_apart(name)]

    @property
    def repeated(self) -> list[Access]:
        """For each task, one access to each tensor that every tile goes through in full."""
        accesses = (access for own in self.accesses.values() for access in own)
        return list({(a[0], a[1].tensor): a for a in accesses if self.axis[a[0]] not in a[1].indices}.values())

    def _written_apart(self, name: str) -> bool:
        writers = self.writers(name)
        alone = len(writers) == 1
        return all((task.initial or alone) and _writes_apart(task, self.axis[task]) for task in writers)


def _writes_apart(task: Task, index: Index) -> bool:
    """Whether different values of the index write different elements, as in `dx[4*i+k]` with `k < 4`."""
    if task.initial:
        return index in task.write.indices
    for subscript in task.write.args:
        stride, rest = solve_for(index, subscript)
        if stride > 1 and not rest.has_reads and implies(task.statement.conditions, in_range(rest, Const(stride))):
            return True
    return False


def touched(task: Task, access: Read, context: Context) -> float:
    """About how many elements an access reaches."""
    tensor, trips = context.program.tensors[access.tensor], context.estimates.trips(task.statement)
    spans = (math.prod(trips.get(index, 1) for index in arg.indices) for arg in access.args)
    return math.prod(min(span, context.estimates.extent(end)) for span, end in zip(spans, tensor.shape, strict=True))


def reach(task: Task, subscript: Expr, index: Index) -> tuple[int, int] | None:
    """The least and greatest of `subscript - index`, if they are small constants."""
    if subscript is index:
        return 0, 0
    terms, low = linear_form(subscript)
    if terms.pop(index, 0) != 1:
        return None
    high, short = low, constant_extents(task.statement.indices, task.statement.conditions)
    for term, coefficient in terms.items():
        if not (isinstance(term, Index) and short.get(term)):
            return None
        ends = (coefficient * short[term][0], coefficient * short[term][-1])
        low, high = low + min(ends), high + max(ends)
    return (low, high) if max(high, 0) - min(low, 0) <= MAX_HALO else None


class Grouping:
    """Divides one sequence of nodes. `uses` counts each tensor's accesses anywhere; `loops` are those around it."""

    def __init__(
        self, nodes: Sequence[Node], uses: Mapping[str, int], loops: Sequence[Steps], parallel: bool, context: Context
    ) -> None:
        self.nodes, self.uses, self.loops, self.parallel, self.context = nodes, uses, loops, parallel, context
        self.tasks = [tasks_in(node) for node in nodes]
        self.dependences = Dependences(nodes)
        self.taken = 0
        self.touching: dict[str, int] = defaultdict(int)
        self.counts: dict[Task, tuple[Expr, ...]] = {}  # of the recurrences' loops around each task
        self.repeats: dict[Task, int] = {}
        self._traffic: dict[tuple[Task, Read], float] = {}
        for position, node in enumerate(nodes):
            self._count_steps(node, ())
            for access in (access for task in self.tasks[position] for access in task.accesses):
                self.touching[access.tensor] |= 1 << position

    def _count_steps(self, node: Node, counts: tuple[Expr, ...]) -> None:
        if isinstance(node, Steps):
            for inner in node.body:
                self._count_steps(inner, (*counts, node.length or node.count))
        elif isinstance(node, Task):
            self.counts[node] = counts
            self.repeats[node] = math.prod(map(self.context.estimates.extent, counts))

    def cycles(self, task: Task) -> float:
        return max(self.repeats[task] / period(task.statement), 1) * self.context.plan(task).cycles

    def traffic(self, task: Task, access: Read) -> float:
        """In elements. Each step of a recurrence reaches others."""
        if (task, access) not in self._traffic:
            steps = 1 if access.indices.issubset(task.statement.indices) else self.repeats[task]
            whole = self.context.estimates.elements(self.context.program.tensors[access.tensor])
            self._traffic[task, access] = min(whole, touched(task, access, self.context) * steps)
        return self._traffic[task, access]

    def result(self) -> list[Group | Node]:
        """The groups, and the nodes that are in none, in an order in which they can run."""
        groups = {}
        weights = [sum(map(self.cycles, tasks)) for tasks in self.tasks]
        for position in sorted(range(len(self.nodes)), key=lambda n: -weights[n]):
            if not self.taken >> position & 1 and (group := self._best_group(position)):
                self.taken |= group.bits
                self.dependences.join(group.bits)
                groups[group.bits] = group
        alone = [1 << position for position in range(len(self.nodes)) if not self.taken >> position & 1]
        order = self.dependences.order([*groups, *alone])
        return [groups.get(bits) or self.nodes[bits.bit_length() - 1] for bits in order]

    def _best_group(self, position: int) -> Group | None:
        seed = max(self.tasks[position], key=self.cycles)
        grown = (self._grow(position, seed, index) for index in seed.statement.indices)
        groups = [group for group in grown if group is not None and self._is_useful(group)]
        return max(
            groups, key=lambda group: (self._pieces(seed, group) >= FEWEST_TILES, self._benefit(group)), default=None
        )

    def _is_useful(self, group: Group) -> bool:
        machine = self.context.machine
        heaviest = max(group.axis, key=self.cycles)
        if self.context.plan(heaviest).vector is group.axis[heaviest] and self._pieces(heaviest, group) < 2:
            return False
        if self.parallel:
            # A loop that is only known to be long may be of any length.
            long = any(max(self.context.estimates.trips(task.statement).values()) > MEDIUM for task in group.axis)
            return long or sum(map(self.cycles, group.axis)) >= machine.chunk_cycles
        shared = [name for name in group.halos if len({task for task, _, _ in group.accesses[name]}) > 1]
        return sum(self._size(group, name) for name in shared) * self.context.itemsize > machine.cache_bytes

    def _size(self, group: Group, name: str) -> float:
        return max(self.traffic(task, access) for task, access, _ in group.accesses[name])

    def is_local(self, group: Group, name: str) -> bool:
        return len(group.accesses[name]) == self.uses[name]

    def cuts_rows(self, group: Group, name: str) -> bool:
        """Whether a tile of the tensor is many short pieces of rows."""
        across = self.context.program.tensors[name].rank > 1 and group.halos[name].axis == self.context.innermost[name]
        return across and not self.is_local(group, name)

    def _benefit(self, group: Group) -> float:
        """In elements that need not be moved; moving one takes about half a cycle."""
        context, benefit = self.context, 0.0
        for name, halo in group.halos.items():
            size, users = self._size(group, name), len({task for task, _, _ in group.accesses[name]})
            benefit += size * (min(users, 3) - 1 + self.is_local(group, name))
            benefit -= 1.5 * size * self.cuts_rows(group, name)
            benefit -= 0.05 * size * halo.axis + 0.5 * size * bool(halo.before or halo.after)
        sizes = (self.traffic(task, access) for task, access, _ in group.repeated)
        benefit -= sum(FEWEST_TILES * size for size in sizes if size * context.itemsize > context.machine.cache_bytes)
        if self.parallel:
            benefit -= COPIES * sum(self._size(group, name) for name in group.scattered)
        # With few tiles, some threads idle and little shrinks.
        pieces = {task: self._pieces(task, group) for task in group.axis}
        return benefit - sum(self.cycles(task) * (4 if n < 8 else 0.25) / n**2 for task, n in pieces.items())

    def _pieces(self, task: Task, group: Group) -> float:
        """Into how many tiles the task could be cut."""
        index, plan = group.axis[task], self.context.plan(task)
        least = self.context.lanes * plan.unroll[index] if plan.vector is index else 1
        return max(self.context.estimates.trips(task.statement)[index] / least, 1.0)

    def _grow(self, position: int, seed: Task, index: Index) -> Group | None:
        exact: set[str] = set()  # tensors that may have no halo
        while True:
            group = Group()
            axis = self._spread(position, {seed: index})
            if axis is None or not self._admit(group, position, axis, exact):
                return None
            before, after = self.dependences.before[position], self.dependences.after[position]
            pending = self._neighbours(position)
            while pending := pending & ~group.bits & ~self.taken:
                other = next(members(pending))
                pending ^= 1 << other
                between = (after & self.dependences.before[other]) | (before & self.dependences.after[other])
                # What runs at every step does not wait for the threads of what runs at few.
                if between & ~group.bits or self._period(other) != self._period(position):
                    continue
                if (axis := self._link(group, other)) is not None and self._admit(group, other, axis, exact):
                    before, after = before | self.dependences.before[other], after | self.dependences.after[other]
                    pending |= self._neighbours(other)
            read = {access.tensor for task in group.axis for access in task.statement.reads}
            if self.parallel and not read.isdisjoint(group.scattered):
                return None  # a private copy lacks the earlier steps
            offenders = self._settle_halos(group)
            if not offenders:
                return group
            if offenders <= exact:
                return None
            exact |= offenders

    def _period(self, position: int) -> int:
        return period(node.statement) if isinstance(node := self.nodes[position], Task) else 1

    def _neighbours(self, position: int) -> int:
        found = 0
        for access in (access for task in self.tasks[position] for access in task.accesses):
            found |= self.touching[access.tensor]
        return found

    def _link(self, group: Group, position: int) -> dict[Task, Index] | None:
        """The indices of a node that match the group's axis; through its results, or else its operands."""
        links = []
        for task in self.tasks[position]:
            for access in task.accesses:
                for member, theirs, writes in group.accesses.get(access.tensor, ())[:8]:
                    index = _matching(member, theirs, group.axis[member], task, access)
                    flows = writes or access is task.write
                    if index is not None and self._may_link(task, access, flows):
                        links.append((flows, self.traffic(task, access), task, index))
        if not links:
            return None
        _, _, task, index = max(links, key=lambda link: link[:2])
        return self._spread(position, {task: index})

    def _may_link(self, task: Task, access: Read, flows: bool) -> bool:
        """A huge result, and above all a recomputed one, belongs with its readers and not with its operands."""
        again = self.context.recomputed
        if task.tensor.name in again:
            return access.tensor in again
        operands = sum(self.traffic(task, read) for read in task.statement.reads)
        huge = task.tensor.name not in self.context.program.outputs and self.traffic(task, task.write) > 4 * operands
        return flows or not huge

    def _spread(self, position: int, axis: dict[Task, Index]) -> dict[Task, Index] | None:
        """Extends the choice to all the tasks of a recurrence."""
        pending = list(axis)
        for member in pending:
            for task in self.tasks[position]:
                pairs = ((a, b) for a in member.accesses for b in task.accesses if a.tensor == b.tensor)
                flowing = (
                    pair for pair in pairs if task not in axis and (pair[0] is member.write or pair[1] is task.write)
                )
                found = (_matching(member, a, axis[member], task, b) for a, b in flowing)
                if (index := next((index for index in found if index is not None), None)) is not None:
                    axis[task] = index
                    pending.append(task)
        usable = all(index not in task.tiled and static_extent(task, index) for task, index in axis.items())
        return axis if usable and len(axis) == len(self.tasks[position]) else None

    def _admit(self, group: Group, position: int, axis: Mapping[Task, Index], exact: Collection[str]) -> bool:
        """Adds a node if the group stays legal, and if its private copies, if any, cost less than it saves."""
        added: dict[str, list[Access]] = defaultdict(list)
        for task in self.tasks[position]:
            for n, access in enumerate(task.accesses):
                if not self._is_of_earlier_step(task, access):
                    added[access.tensor].append((task, access, n == 0))
        axes, halos = {**group.axis, **axis}, {}
        saved = copied = 0.0
        for name, own in added.items():
            accesses = [*group.accesses.get(name, ()), *own]
            writes = [access for access in accesses if access[2]]
            carried = isinstance(self.nodes[position], Steps) and any(access[2] for access in own)
            halos[name] = _common_axis(accesses if writes else accesses[:1] + own, axes, name in exact or carried)
            size = max(self.traffic(task, access) for task, access, _ in own)
            if halos[name] is None and writes and len(writes) < len(accesses):
                return False
            if halos[name] is None and any(task.initial and self.counts[task] for task, _, _ in writes):
                return False  # what a recurrence clears step by step cannot be cleared before the tiles
            saved += size if halos[name] is not None and name in group.accesses else 0
            task, access, writing = own[0]
            if halos[name] is None and writing and not _writes_apart(task, axis[task]):
                copied += size
        if group.bits and self.parallel and COPIES * copied > 2 * saved + 1024:
            return False
        group.bits |= 1 << position
        group.axis.update(axis)
        for name, own in added.items():
            was_aligned = name in group.halos or name not in group.accesses
            group.accesses[name] += own
            if (common := halos[name]) is not None and (was_aligned or group.writers(name)):
                group.halos[name] = Halo(common)
            elif group.writers(name):
                group.halos.pop(name, None)
        return True

    def _is_of_earlier_step(self, task: Task, access: Read) -> bool:
        """What an enclosing recurrence has finished is as good as an input."""
        now = [
            equal(access.args[loop.axes[access.tensor]], loop.time) for loop in self.loops if access.tensor in loop.axes
        ]
        return bool(conjuncts(*now)) and not satisfiable((*now, *guarded_reads(task.statement).get(access, ())))

    def _settle_halos(self, group: Group) -> set[str]:
        """Widens the halos from the last reader back to the first writer. Gives the tensors at which that fails."""
        causes: dict[str, set[str]] = defaultdict(set)  # the tensors that are read at an offset, and so widen this one
        offenders: set[str] = set()
        for position in reversed(list(members(group.bits))):
            for task in self.tasks[position]:
                name = task.tensor.name
                own = group.halos.get(name, Halo(0))
                if (own.before or own.after) and not (self.is_local(group, name) and task is self.nodes[position]):
                    offenders |= causes[name]
                for read in task.statement.reads:
                    halo = group.halos.get(read.tensor)
                    if halo and group.writers(read.tensor) and not self._is_of_earlier_step(task, read):
                        low, high = reach(task, read.args[halo.axis], group.axis[task]) or (0, 0)
                        before, after = min(halo.before, own.before + low), max(halo.after, own.after + high)
                        group.halos[read.tensor] = Halo(halo.axis, before, after)
                        causes[read.tensor] |= causes[name] | ({read.tensor} if low or high else set())
                        pieces = self.context.estimates.trips(task.statement)[group.axis[task]]
                        if after - before > min(MAX_HALO, pieces / 16):
                            offenders |= causes[read.tensor]
        return offenders


def _matching(member: Task, theirs: Read, axis: Index, task: Task, access: Read) -> Index | None:
    """The index with which `task` walks the axis of a tensor that `member` walks with `axis`."""
    for own, other in zip(access.args, theirs.args, strict=True):
        if axis in other.indices and reach(member, other, axis):
            fitting = (i for i in task.statement.indices if i in own.indices and reach(task, own, i))
            return next(fitting, None)
    return None


def _common_axis(accesses: Sequence[Access], axes: Mapping[Task, Index], exact: bool) -> int | None:
    """The axis of a tensor on which every write is the tiled index, and every read is near it."""
    for axis in range(len(accesses[0][1].args)):
        if all(
            access.args[axis] is axes[task] if writes or exact else reach(task, access.args[axis], axes[task])
            for task, access, writes in accesses
        ):
            return axis
    return None
