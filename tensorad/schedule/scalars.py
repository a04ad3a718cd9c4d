"""Writing out the steps of a recurrence with a tiny state, such as a Kalman filter's, as scalars.

    y[t,i] = sum_{j < 2} A[i,j]*y[t-1,j]    becomes    y[t,0] = A[0,0]*y[t-1,0] + A[0,1]*y[t-1,1];  y[t,1] = ...

Scalars stay in registers from step to step. A partial vector goes through memory, where the next load must wait.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce

from tensorad.ir.build import FALSE, all_of, maximum, minimum, select, to_float
from tensorad.ir.expr import Const, Expr, Index, Kind, substitute
from tensorad.ir.program import Reduction, Statement
from tensorad.optimize.estimate import SHORT, cost
from tensorad.schedule.context import Context
from tensorad.schedule.tree import Node, Steps, Task, identity, static_extent, tasks_in, write_conditions

WAIT = 40  # scalar operations that take as long as the wait for one partial vector
MAX_POINTS = 96

_COMBINE: dict[Reduction, Callable[[Expr, Expr], Expr]] = {
    Reduction.SUM: operator.add,
    Reduction.PROD: operator.mul,
    Reduction.MAX: maximum,
    Reduction.MIN: minimum,
}


def with_scalar_steps(nodes: Sequence[Node], context: Context) -> list[Node]:
    def changed(steps: Steps) -> Steps:
        if _is_tiny(steps, context):
            return replace(steps, body=tuple(part for task in tasks_in(steps) for part in _written_out(task)))
        return replace(steps, body=tuple(with_scalar_steps(steps.body, context)))

    return [changed(node) if isinstance(node, Steps) else node for node in nodes]


def _is_tiny(steps: Steps, context: Context) -> bool:
    is_long = context.estimates.extent(steps.length or steps.count) > SHORT
    if context.machine.compact or not is_long or not all(isinstance(node, Task) for node in steps.body):
        return False
    looping = {task: _box(task) for task in tasks_in(steps) if task.statement.indices}
    if any(
        task.tensor.kind is not Kind.REAL or len(box) < len(task.statement.indices) for task, box in looping.items()
    ):
        return False
    points = {task: math.prod(map(len, box.values())) for task, box in looping.items()}
    operations = sum(count * (1 + cost(task.statement.body)) for task, count in points.items())
    is_ragged = any(len(values) % context.lanes for box in looping.values() for values in box.values())
    return is_ragged and operations <= WAIT * len(looping) and sum(points.values()) <= MAX_POINTS


def _box(task: Task) -> dict[Index, range]:
    """Of the indices whose ends are constant, and near each other."""
    box = {}
    for index in task.statement.indices:
        match static_extent(task, index):
            case Const(lower), Const(upper) if upper - lower <= MAX_POINTS:
                box[index] = range(lower, upper)
    return box


def _points(indices: Sequence[Index], box: Mapping[Index, range]) -> Iterator[dict[Index, Expr]]:
    for values in itertools.product(*(box[index] for index in indices)):
        yield dict(zip(indices, map(Const, values), strict=True))


def _written_out(task: Task) -> Iterator[Task]:
    """A task for each element."""
    statement, box = task.statement, _box(task)
    if not statement.indices:
        yield task
        return
    outer, neutral = write_conditions(statement), identity(task.tensor)
    term = select(all_of(*(c for c in statement.conditions if c not in outer)), to_float(statement.body), neutral)
    terms = [substitute(term, point) for point in _points(statement.reduced, box)]
    body = reduce(_COMBINE[task.tensor.reduction], terms or [neutral])
    for point in _points([index for index in statement.indices if index not in statement.reduced], box):
        if (condition := substitute(all_of(*outer), point)) is not FALSE:
            subscripts = tuple(substitute(subscript, point) for subscript in statement.subscripts)
            yield task.with_statement(Statement(subscripts, (), (), substitute(body, point)).where(condition))
