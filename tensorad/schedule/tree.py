"""The schedule tree: loops over tiles and over the steps of recurrences, with loop nests at the leaves.

The variables of those outer loops are "given" to the statements inside: they stand in conditions and subscripts, but
not among a statement's own indices. Their names start with `#`, as no user's can.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from tensorad.ir.expr import Const, Expr, Index, Kind, Read, Size
from tensorad.ir.loops import UnboundedError, extent_of
from tensorad.ir.program import Reduction, Statement, Tensor
from tensorad.locks import cached_property


@dataclass(frozen=True, eq=False)
class Task:
    """A statement with its tensor.

    An `initial` task stores where the others combine, so it runs first and nothing has to clear the tensor.
    `tiled` are the indices that an enclosing loop has already cut into tiles, with the tiles' lengths.
    """

    tensor: Tensor
    statement: Statement
    initial: bool = False
    tiled: Mapping[Index, Size] = field(default_factory=dict)

    @cached_property
    def write(self) -> Read:
        return self.tensor.read(self.statement.subscripts)

    @property
    def accesses(self) -> list[Read]:
        return [self.write, *self.statement.reads]

    @property
    def is_fill(self) -> bool:
        return self.initial and self.statement.body is identity(self.tensor)

    def with_statement(self, statement: Statement) -> Task:
        return replace(self, statement=statement)

    def split_initial(self) -> tuple[list[Task], list[Task]]:
        """An initial task as one that clears its elements, and one that combines into them; either may be absent."""
        if not self.initial or self.is_fill:
            return ([self], []) if self.initial else ([], [self])
        statement = self.statement
        written = tuple(index for index in statement.indices if index not in statement.reduced)
        clearing = Statement(statement.subscripts, written, write_conditions(statement), identity(self.tensor))
        return [self.with_statement(clearing)], [replace(self, initial=False)]


def write_conditions(statement: Statement) -> tuple[Expr, ...]:
    """Those that say which elements a statement defines, as opposed to which terms they get."""
    reduced = statement.reduced
    return tuple(condition for condition in statement.conditions if condition.indices.isdisjoint(reduced))


def static_extent(task: Task, index: Index) -> tuple[Expr, Expr] | None:
    """The bounds of an index, whatever the loops around the task are at."""
    indices = task.statement.indices
    conditions = [c for c in task.statement.conditions if c.indices.issubset(indices) and not c.has_reads]
    try:
        return extent_of(index, indices, conditions)
    except UnboundedError:
        return None


def identity(tensor: Tensor) -> Expr:
    """What an element holds before any contribution."""
    extreme = math.inf if tensor.kind is Kind.REAL else 2**63 - 1
    value = {Reduction.PROD: 1, Reduction.MAX: -extreme, Reduction.MIN: extreme}.get(tensor.reduction, 0)
    return Const(float(value) if tensor.kind is Kind.REAL else value)


@dataclass(frozen=True, eq=False)
class Nest:
    """Tasks with the same indices, in one set of loops. The conditions that they all have give the loops' bounds."""

    tasks: tuple[Task, ...]

    @property
    def indices(self) -> tuple[Index, ...]:
        return self.tasks[0].statement.indices

    @property
    def is_deep(self) -> bool:
        """Whether it is like a matrix product, whose tuning pays even in compact code."""
        return len(self.indices) > 2

    @cached_property
    def conditions(self) -> tuple[Expr, ...]:
        first, *others = (task.statement.conditions for task in self.tasks)
        return tuple(condition for condition in first if all(condition in other for other in others))

    def guards(self, task: Task) -> list[Expr]:
        """The conditions that are the task's own."""
        return [condition for condition in task.statement.conditions if condition not in self.conditions]


@dataclass(frozen=True, eq=False)
class Steps:
    """The loop of a recurrence: `time` runs over [first, count), along the given axis of each tensor.

    A loop with `windows` runs over the segments of a checkpointed recurrence instead. Of each tensor there, it needs
    only so many steps along an axis at once.
    """

    time: Index
    count: Expr
    descending: bool
    axes: Mapping[str, int]
    body: tuple[Node, ...]
    first: Expr = field(default=Const(0))
    windows: Mapping[str, tuple[int, Expr]] = field(default_factory=dict)
    length: Expr | None = None  # about how many steps it takes, if its bounds depend on the loops around it


@dataclass(frozen=True)
class Halo:
    """Within a tile, a tensor is needed on this axis from `start + before` to below `stop + after`."""

    axis: int
    before: int = 0
    after: int = 0


@dataclass(frozen=True, eq=False)
class Tiles:
    """Runs its body for [start, stop) in pieces of `length` from `lower` to `upper`.

    With `chunks`, the tiles are shared out into that many chunks, which may run at the same time: in runs, or in turn
    if the tiles are `uneven`. Each chunk has its own copy of the `private` tensors, and these are combined in order.
    """

    start: Index
    stop: Index
    lower: Expr
    upper: Expr
    length: Size
    chunks: Size | None
    uneven: bool
    aligned: Mapping[str, Halo]
    private: tuple[str, ...]
    body: tuple[Node, ...]


Node: TypeAlias = Task | Nest | Steps | Tiles  # a Task stands alone only until it is put into a nest


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        if isinstance(node, Steps | Tiles):
            yield from walk(node.body)


def tasks_in(*nodes: Node) -> list[Task]:
    leaves = (
        node.tasks if isinstance(node, Nest) else (node,) for node in walk(nodes) if isinstance(node, Task | Nest)
    )
    return [task for tasks in leaves for task in tasks]


def map_tasks(nodes: Iterable[Node], change: Callable[[Task], Iterable[Task]]) -> list[Node]:
    """For a tree that has no nests or tiles yet."""
    changed: list[Node] = []
    for node in nodes:
        if isinstance(node, Task):
            changed += change(node)
        else:
            assert isinstance(node, Steps)
            changed.append(replace(node, body=tuple(map_tasks(node.body, change))))
    return changed
