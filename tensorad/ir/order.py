"""The order in which a program's tensors can be computed.

Tensors that depend on each other form a recurrence. It runs as a loop along one axis of each of them, upward or
downward, such that no element reads a later step. The reads that stay within one step are then ordered the same way.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TypeVar

from tensorad.ir.build import FALSE, TRUE, all_of, any_of, conjuncts, is_zero, negate, nonnegative
from tensorad.ir.domain import implies, satisfiable
from tensorad.ir.expr import Apply, Expr, Read, postorder
from tensorad.ir.program import Program, Statement

MAX_CHOICES = 8  # of axes, in each direction, among which the one that carries the most reads is taken

_Node = TypeVar("_Node", bound=Hashable)


@dataclass(frozen=True)
class Recurrence:
    """At step t, `steps` compute the elements of each tensor whose subscript on its axis is t."""

    axes: Mapping[str, int]
    descending: bool
    steps: tuple[str | Recurrence, ...]


@dataclass(frozen=True)
class Dependence:
    """A statement of `reader` needs the element `read`, wherever `conditions` hold."""

    reader: str
    statement: Statement
    read: Read
    conditions: tuple[Expr, ...]

    def distance(self, axes: Mapping[str, int]) -> Expr:
        return self.statement.subscripts[axes[self.reader]] - self.read.args[axes[self.read.tensor]]


class CycleError(Exception):
    """No nesting of loops computes each element before its use, because of these reads."""

    def __init__(self, dependences: Sequence[Dependence]) -> None:
        super().__init__(", ".join(f"{each.reader} reads {each.read}" for each in dependences))
        self.dependences = dependences


def components(nodes: Iterable[_Node], needs: Callable[[_Node], Iterable[_Node]]) -> list[list[_Node]]:
    """The strongly connected components, each after those that it needs (Tarjan's algorithm)."""
    position = {node: n for n, node in enumerate(nodes)}
    number: dict[_Node, int] = {}
    lowest: dict[_Node, int] = {}  # only of the nodes that are not yet in a component
    found: list[list[_Node]] = []
    open_nodes: list[_Node] = []
    path: list[tuple[_Node, Iterator[_Node], int]] = []

    def visit(node: _Node) -> None:
        number[node] = lowest[node] = len(number)
        path.append((node, (other for other in needs(node) if other in position), len(open_nodes)))
        open_nodes.append(node)

    for root in position:
        if root not in number:
            visit(root)
        while path:
            node, successors, start = path[-1]
            for successor in successors:
                if successor not in number:
                    visit(successor)
                    break
                if successor in lowest:
                    lowest[node] = min(lowest[node], lowest[successor])
            else:
                path.pop()
                if lowest[node] < number[node]:
                    lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[node])
                    continue
                found.append(sorted(open_nodes[start:], key=position.__getitem__))
                for member in open_nodes[start:]:
                    del lowest[member]
                del open_nodes[start:]
    return found


def tensor_components(program: Program) -> list[list[str]]:
    """The defined tensors, dependencies first, with those that depend on each other together."""
    return components((tensor.name for tensor in program.defined), lambda name: program.tensors[name].dependencies)


def recurrent_tensors(program: Program) -> dict[str, int]:
    """For each tensor that depends on itself, a number that it shares with the rest of its recurrence."""
    return {
        name: number
        for number, names in enumerate(tensor_components(program))
        if len(names) > 1 or names[0] in program.tensors[names[0]].dependencies
        for name in names
    }


@lru_cache(maxsize=1 << 8)
def guarded_reads(statement: Statement, by_data: bool = False) -> Mapping[Read, tuple[Expr, ...]]:
    """For each read, the conditions on the indices and sizes under which its value can matter.

    `by_data` adds the tests on data of the branches in which it stands.
    """
    roots = statement.exprs
    guards: dict[Expr, list[Expr]] = {root: [TRUE] for root in roots}
    domain = [condition for condition in statement.conditions if not condition.has_reads]
    found = {}
    for node in reversed(list(postorder(*roots, enter=lambda node: node.has_reads))):
        if node.has_reads:
            guard = any_of(*guards[node])
            if isinstance(node, Read):
                found[node] = conjuncts(*domain, guard)
            for arg, needed in zip(node.args, _needed_when(node, by_data), strict=True):
                guards.setdefault(arg, []).append(guard if needed is TRUE else all_of(guard, needed))
    return {read: found[read] for read in statement.reads}


def _needed_when(node: Expr, by_data: bool) -> list[Expr]:
    def static(condition: Expr) -> Expr:
        return all_of(*(part for part in conjuncts(condition) if not part.has_reads))

    def branch(condition: Expr) -> Expr:
        return condition if by_data else static(condition)

    match node:
        case Apply("select", (condition, _, _)):
            return [TRUE, branch(condition), branch(negate(condition))]
        case Apply("when", (condition, _)):
            return [TRUE, branch(condition)]
        case Apply("and" | "or" as op, args):
            return [static(node if op == "and" else negate(node))] * len(args)
    return [TRUE] * len(node.args)


def evaluation_order(program: Program) -> tuple[str | Recurrence, ...]:
    """Each defined tensor, by name or within its recurrence, after all that it needs. Raises `CycleError`."""
    recurrent = recurrent_tensors(program)
    steps: list[str | Recurrence] = []
    for names in tensor_components(program):
        steps += _order(program, names, list(dependences_among(program, names)), {}) if names[0] in recurrent else names
    return tuple(steps)


def dependences_among(program: Program, names: Sequence[str]) -> Iterator[Dependence]:
    """The reads that these tensors make of each other."""
    members = set(names)
    for name in names:
        for statement in program.tensors[name].statements:
            written = program.tensors[name].contains(statement.subscripts)
            follows_data = any(read.tensor in members and _is_indirect(read) for read in statement.reads)
            for read, guard in guarded_reads(statement, follows_data).items():
                if read.tensor in members:
                    present = program.tensors[read.tensor].contains(read.args)
                    # A condition on data can order a recurrence too, as in `h[parent[i]] if parent[i] < i`.
                    data = [c for c in statement.conditions if c.has_reads and read not in postorder(c)]
                    conditions = conjuncts(*program.facts, *guard, written, present, *data)
                    if FALSE not in conditions and satisfiable(conditions):
                        yield Dependence(name, statement, read, conditions)


def _is_indirect(read: Read) -> bool:
    return any(arg.has_reads for arg in read.args)


def _order(
    program: Program, names: Sequence[str], dependences: Sequence[Dependence], used: Mapping[str, tuple[int, ...]]
) -> list[str | Recurrence]:
    needs: dict[str, list[str]] = {name: [] for name in names}
    for dependence in dependences:
        needs[dependence.reader].append(dependence.read.tensor)
    steps: list[str | Recurrence] = []
    for members in components(names, needs.__getitem__):
        cycle = [each for each in dependences if each.reader in members and each.read.tensor in members]
        if not cycle:
            steps += members
            continue
        free = {name: [a for a in range(program.tensors[name].rank) if a not in used.get(name, ())] for name in members}
        choices = [(axes, down, _within_step(cycle, axes)) for axes, down in _valid_axes(free, cycle)]
        if not choices:
            raise CycleError(cycle)
        axes, descending, remaining = min(choices, key=lambda choice: len(choice[2]))
        deeper = {name: (*used.get(name, ()), axes[name]) for name in members}
        steps.append(Recurrence(axes, descending, tuple(_order(program, members, remaining, deeper))))
    return steps


def _within_step(dependences: Sequence[Dependence], axes: Mapping[str, int]) -> list[Dependence]:
    same = (replace(each, conditions=(*each.conditions, is_zero(each.distance(axes)))) for each in dependences)
    return [each for each in same if satisfiable(each.conditions)]


def _valid_axes(free: Mapping[str, list[int]], cycle: Sequence[Dependence]) -> Iterator[tuple[dict[str, int], bool]]:
    """Choices of one axis per tensor and a direction, in which no read lies ahead and some lie behind."""
    touching: dict[str, list[Dependence]] = {name: [] for name in free}
    for each in cycle:
        for name in {each.reader, each.read.tensor}:
            touching[name].append(each)
    linked = [next(iter(free))]
    for name in linked:  # neighbours first, so that each choice constrains the next
        linked += dict.fromkeys(n for d in touching[name] for n in (d.reader, d.read.tensor) if n not in linked)

    def allowed(name: str, axes: Mapping[str, int], sign: int) -> bool:
        settled = (each for each in touching[name] if each.reader in axes and each.read.tensor in axes)
        return all(implies(each.conditions, nonnegative(sign * each.distance(axes))) for each in settled)

    for sign in (1, -1):
        partial: list[dict[str, int]] = [{linked[0]: axis} for axis in reversed(free[linked[0]])]
        found = 0
        while partial and found < MAX_CHOICES:
            axes = partial.pop()
            if not allowed(linked[len(axes) - 1], axes, sign):
                continue
            if len(axes) < len(linked):
                partial += [{**axes, linked[len(axes)]: axis} for axis in reversed(free[linked[len(axes)]])]
            elif not all(implies(each.conditions, is_zero(each.distance(axes))) for each in cycle):
                found += 1
                yield axes, sign < 0
