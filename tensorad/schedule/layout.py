"""Choosing the axis along which each tensor lies in memory, and making transposed copies where one will not do.

Each statement wants its vector index to be that axis of all its operands. A temporary can lie any way; an input or an
output lies row-major. The vector indices are chosen together, to minimise the statements' cycles plus the copies'.

    r2[i,j] += (R[i,d]-R[j,d])^2    along j reads a copy of R that lies along its first axis
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tensorad.ir.expr import Expr, Index, Kind, Read
from tensorad.ir.order import recurrent_tensors
from tensorad.ir.program import Program, Statement, Tensor, elementwise, fresh_indices, fresh_name
from tensorad.optimize.estimate import Estimates
from tensorad.schedule.machine import Machine
from tensorad.schedule.registers import Planner
from tensorad.schedule.shape import MAX_FIELDS, record_length, step_along
from tensorad.schedule.tree import Nest, Task

COPY_CYCLES = 8.0  # per vector
COPY_OVERHEAD = 60.0
STARTS = 6  # the heaviest statements, whose choices are tried together with all that would follow from them

Wish = tuple[Read, int]  # an access, and the axis along which it would like memory to run


@dataclass(frozen=True)
class _Option:
    cycles: float
    wishes: tuple[Wish, ...]


@dataclass(eq=False)
class _Site:
    tensor: Tensor
    statement: Statement
    work: float
    options: dict[Index | None, _Option]


def choose_layouts(
    program: Program, time_axes: Mapping[str, Sequence[int]], estimates: Estimates, machine: Machine, lanes: int
) -> tuple[Program, dict[str, int]]:
    """The program with its copies, and the innermost axis of every tensor that has an axis."""
    recurrences = recurrent_tensors(program)
    sites = []
    for tensor, statement in program.statements():
        times = [statement.subscripts[axis] for axis in time_axes.get(tensor.name, ())]
        options = _options(program, tensor, statement, times, estimates, machine, lanes)
        sites.append(_Site(tensor, statement, estimates.work(statement), options))
    choice = _Choice(program, sites, recurrences, estimates, lanes)
    return _with_copies(program, choice, time_axes)


def _options(
    program: Program,
    tensor: Tensor,
    statement: Statement,
    times: Sequence[Expr],
    estimates: Estimates,
    machine: Machine,
    lanes: int,
) -> dict[Index | None, _Option]:
    middle = estimates.walk(statement.indices, statement.conditions)[1]
    steps = estimates.work(statement, [index for index in statement.indices if index in times])
    fixed = {index: Index(f"#at{middle[index]}") for index in statement.indices if index in times}
    estimates.sizes.update({given: middle[index] for index, given in fixed.items()})
    task = Task(tensor, statement.substitute(fixed, (i for i in statement.indices if i not in fixed)), initial=True)

    def movable(access: Read) -> bool:
        """A copy of a whole tensor does not pay for a few of its elements."""
        return 4 * estimates.work(statement) >= estimates.elements(program.tensors[access.tensor])

    def spacing(access: Read, axis: int) -> float:
        """Records that are met about once are cheaper to shuffle in place than to copy."""
        if axis == len(access.args) - 1:
            return 1
        length = record_length(program, access, axis)
        once = estimates.work(statement) <= 2 * estimates.elements(program.tensors[access.tensor])
        return length if not movable(access) or (once and length <= MAX_FIELDS) else 1

    accesses = [a for a in (tensor.read(statement.subscripts), *statement.reads) if a.kind is Kind.REAL and movable(a)]
    options = {}
    planner = Planner(Nest((task,)), estimates, lanes, machine.registers, spacing)
    for vector, plan in planner.by_vector(machine.compact).items():
        along = [(access, step_along(access, vector)) for access in accesses] if vector is not None else []
        wishes = tuple(
            (access, step[0])
            for access, step in along
            if step and abs(step[1]) <= MAX_FIELDS and spacing(access, step[0]) == 1
        )
        # Other things being equal, the vector is late among the subscripts, which leaves the early ones to the tiles.
        behind = [n for n, subscript in enumerate(reversed(statement.subscripts)) if vector in subscript.indices]
        lateness = min(0.02 * steps * plan.cycles, estimates.elements(tensor) / lanes) * sum(behind)
        options[vector] = _Option(steps * plan.cycles + lateness, wishes)
    return options


class _Choice:
    """A vector index for each statement, improved by local search."""

    def __init__(
        self, program: Program, sites: list[_Site], recurrences: Mapping[str, int], estimates: Estimates, lanes: int
    ) -> None:
        self.program, self.recurrences = program, recurrences
        self.sites = sorted(sites, key=lambda site: -min(option.cycles for option in site.options.values()))
        self.copy_cycles = {
            name: COPY_OVERHEAD + COPY_CYCLES * estimates.elements(tensor) / lanes
            for name, tensor in program.tensors.items()
        }
        self.fixed = {name: program.tensors[name].rank - 1 for name in (*program.inputs, *program.outputs)}
        self.touching: dict[str, list[_Site]] = defaultdict(list)
        for site in self.sites:
            for name in dict.fromkeys(a.tensor for option in site.options.values() for a, _ in option.wishes):
                self.touching[name].append(site)
        self.chosen: dict[_Site, Index | None] = {}
        self.wanted: dict[str, Counter[int]] = defaultdict(Counter)

        best = self._search({})
        for site in self.sites[:STARTS]:
            for vector in site.options:
                if vector is not None and vector is not best[1][site]:
                    best = min(best, self._search(self._following(site, vector)), key=lambda found: found[0])
        self._set_all(best[1])

    def wishes(self, site: _Site) -> tuple[Wish, ...]:
        return site.options[self.chosen[site]].wishes

    def _set(self, site: _Site, vector: Index | None) -> None:
        self._unset(site)
        self.chosen[site] = vector
        for access, axis in self.wishes(site):
            self.wanted[access.tensor][axis] += 1

    def _unset(self, site: _Site) -> None:
        if site in self.chosen:
            for access, axis in self.wishes(site):
                self.wanted[access.tensor] -= Counter([axis])
            del self.chosen[site]

    def _set_all(self, chosen: Mapping[_Site, Index | None]) -> None:
        self.chosen, self.wanted = {}, defaultdict(Counter)
        for site, vector in chosen.items():
            self._set(site, vector)

    def _copies_cost(self, name: str, also: set[int]) -> float:
        axes = {*self.wanted[name], *also, *([self.fixed[name]] if name in self.fixed else [])}
        return max(len(axes) - 1, 0) * self.copy_cycles[name]

    def is_carried(self, site: _Site, access: Read) -> bool:
        """Within a recurrence there is no copy to be had: an access across the layout is strided instead."""
        return self.recurrences.get(access.tensor, -1) == self.recurrences.get(site.tensor.name, -2)

    def _strided_cost(self, site: _Site, vector: Index | None) -> float:
        option, clashes = site.options[vector], 0
        for access, axis in option.wishes:
            if self.is_carried(site, access):
                others = (other for other in self.touching[access.tensor] if other in self.chosen)
                rivals = (wish for other in others for wish in self.wishes(other) if self.is_carried(other, wish[0]))
                axes = {x for a, x in (*rivals, *option.wishes) if a.tensor == access.tensor}
                clashes += axes | {self.fixed.get(access.tensor, axis)} != {axis}
        return clashes * site.work

    def _extra_cost(self, site: _Site, vector: Index | None) -> float:
        axes = defaultdict(set)
        for access, axis in site.options[vector].wishes:
            axes[access.tensor].add(axis)
        copies = sum(self._copies_cost(name, own) - self._copies_cost(name, set()) for name, own in axes.items())
        return site.options[vector].cycles + copies + self._strided_cost(site, vector)

    def _search(self, start: Mapping[_Site, Index | None]) -> tuple[float, dict[_Site, Index | None]]:
        self._set_all(start)
        for site in (*(site for site in self.sites if site not in start), *reversed(self.sites), *self.sites):
            self._unset(site)
            costs = {vector: self._extra_cost(site, vector) for vector in site.options}
            self._set(site, min(costs, key=costs.__getitem__))
        cycles = sum(site.options[v].cycles + self._strided_cost(site, v) for site, v in self.chosen.items())
        return cycles + sum(self._copies_cost(name, set()) for name in list(self.wanted)), dict(self.chosen)

    def _following(self, first: _Site, vector: Index) -> dict[_Site, Index | None]:
        """The choices that agree with this one, spreading through the tensors that statements share."""
        chosen: dict[_Site, Index | None] = {first: vector}
        pending, seen = [first], set()
        for site in pending:
            for access, axis in site.options[chosen[site]].wishes:
                if access.tensor not in seen:
                    seen.add(access.tensor)
                    for other in (other for other in self.touching[access.tensor] if other not in chosen):
                        for index, option in other.options.items():
                            if other not in chosen and any(
                                a.tensor == access.tensor and x == axis for a, x in option.wishes
                            ):
                                chosen[other] = index
                                pending.append(other)
        return chosen


def _with_copies(
    program: Program, choice: _Choice, time_axes: Mapping[str, Sequence[int]]
) -> tuple[Program, dict[str, int]]:
    innermost = dict(choice.fixed)
    wishes = [(site, access, axis) for site in choice.sites for access, axis in choice.wishes(site)]
    # A recurrence decides for its own tensors. Otherwise the heaviest writer does, or else the heaviest reader.
    wishes.sort(key=lambda wish: (not choice.is_carried(*wish[:2]), wish[1].tensor != wish[0].tensor.name))
    for _, access, axis in wishes:
        innermost.setdefault(access.tensor, axis)
    for name, tensor in program.tensors.items():
        across = [axis for axis in range(tensor.rank) if axis not in time_axes.get(name, ())]
        innermost.setdefault(name, across[-1] if across else tensor.rank - 1)

    tensors = {name: tensor.with_statements(()) for name, tensor in program.tensors.items()}
    statements: dict[str, list[Statement]] = defaultdict(list)
    copies: dict[tuple[str, int, bool], str] = {}

    def copy(name: str, axis: int, written: bool) -> Tensor:
        if (name, axis, written) not in copies:
            original = tensors[name]
            twin = replace(original, name=fresh_name(f"{name}_T", tensors), generated=True)
            tensors[twin.name], innermost[twin.name], copies[name, axis, written] = twin, axis, twin.name
            source, target = (twin, original) if written else (original, twin)
            indices = fresh_indices(original.rank)
            statements[target.name].append(elementwise(indices, original.shape, source.read(indices)))
        return tensors[copies[name, axis, written]]

    sites = {(site.tensor.name, site.statement): site for site in choice.sites}
    for tensor, statement in program.statements():
        target, moved = tensor.name, {}
        site = sites[tensor.name, statement]
        for access, axis in choice.wishes(site):
            if axis != innermost[access.tensor] and not choice.is_carried(site, access):
                if access.tensor == tensor.name:
                    target = copy(tensor.name, axis, written=True).name
                else:
                    moved[access] = copy(access.tensor, axis, written=False).read(access.args)
        statements[target].append(statement.substitute(moved))
    return program.with_tensors(t.with_statements(statements[name]) for name, t in tensors.items()), innermost
