"""From a program to a sequence of tasks, with those of each recurrence inside its loop."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce

from tensorad.ir.build import all_of, any_of, equal, is_zero, maximum, negate
from tensorad.ir.delta import tidied
from tensorad.ir.domain import exists, implies, is_affine, satisfiable
from tensorad.ir.expr import Expr, Index, substitute
from tensorad.ir.order import Recurrence, dependences_among
from tensorad.ir.program import Program, Statement, Tensor, axes, elementwise, fresh_indices
from tensorad.optimize.demand import Region, at
from tensorad.optimize.temporaries import is_bound
from tensorad.schedule.context import Context
from tensorad.schedule.forms import MAX_RESIDUES, on_axes
from tensorad.schedule.tree import Node, Steps, Task, identity, write_conditions

Order = Sequence[str | Recurrence]


def time_axes(order: Order) -> dict[str, list[int]]:
    """For each tensor of a recurrence, the axes of its loops, outermost first."""
    found: dict[str, list[int]] = defaultdict(list)
    for step in order:
        if isinstance(step, Recurrence):
            inner = time_axes(step.steps)
            for name, axis in step.axes.items():
                found[name] = [axis, *inner.get(name, ())]
    return dict(found)


def sequence(program: Program, order: Order, regions: Mapping[str, Region], context: Context) -> list[Node]:
    """`regions` says where each tensor is read, which is all that has to be initialised."""
    nodes: list[Node] = []
    for step in order:
        names = [step] if isinstance(step, str) else list(step.axes)
        tensors = [program.tensors[name] for name in names]
        times = time_axes([step])
        tasks = {t.name: _initialised(t, times.get(t.name, []), regions[t.name], program.facts) for t in tensors}
        nodes += tasks[step] if isinstance(step, str) else [_steps(program, step, tasks, [], context)]
    return nodes


def _initialised(tensor: Tensor, times: Sequence[int], region: Region, facts: Sequence[Expr]) -> list[Task]:
    """The tensor's tasks, the initial ones first: a statement that reaches every element, or else a fill.

    A statement that does so only for some sizes or at some steps will do too, with a fill for the others.
    """
    tasks = [Task(tensor, statement) for statement in tensor.statements]
    indices = fresh_indices(tensor.rank)
    fill = elementwise(indices, tensor.shape, identity(tensor)).where(*at(region, indices))
    for task in tasks:
        subscripts = task.statement.subscripts
        steps = {subscripts[axis]: axes(tensor.rank)[axis] for axis in times if isinstance(subscripts[axis], Index)}
        uniform = (c for c in task.statement.conditions if c.indices <= steps.keys() and not c.has_reads)
        sometimes = tuple(substitute(condition, steps) for condition in uniform)
        if _covers(task, (*region, *sometimes), facts):
            otherwise = tidied(fill.where(negate(all_of(*at(sometimes, indices)))), facts)
            fills = [Task(tensor, otherwise, initial=True)] if otherwise else []
            return [*fills, replace(task, initial=True), *(other for other in tasks if other is not task)]
    strided = [task for task in tasks if not task.statement.is_gather]
    if 1 < len(strided) <= MAX_RESIDUES and _cover_together(strided, region, facts):
        return [*(replace(task, initial=True) for task in strided), *(task for task in tasks if task not in strided)]
    return [Task(tensor, fill, initial=True), *tasks]


def _covers(task: Task, region: Region, facts: Sequence[Expr]) -> bool:
    """Whether the indices on the left reach each element of the region exactly once."""
    tensor, statement = task.tensor, task.statement
    if not statement.is_gather:
        return _cover_together([task], region, facts)
    own = write_conditions(statement)
    wanted = (tensor.contains(statement.subscripts), *at(region, statement.subscripts))
    return all(map(is_bound, own)) and implies((*facts, *wanted), all_of(*own))


def _cover_together(tasks: Sequence[Task], region: Region, facts: Sequence[Expr]) -> bool:
    """The same for any affine subscripts, and for statements that take turns, as the even and odd elements do."""
    tensor = tasks[0].tensor
    wanted = (*facts, tensor.contains(axes(tensor.rank)), *region)
    images: list[Expr] = []
    for statement in (task.statement for task in tasks):
        own = write_conditions(statement)
        if not all(is_affine(expr) and not expr.has_reads for expr in (*statement.subscripts, *own)):
            return False
        twins = {index: Index(f"#{index.name}'") for index in statement.indices if index not in statement.reduced}
        twin = replace(statement, conditions=own).rename(twins)
        collide = (*own, *twin.conditions, *map(equal, statement.subscripts, twin.subscripts))
        image = exists(list(twins), (*own, *map(equal, statement.subscripts, axes(tensor.rank))), wanted)
        if not implies(collide, all_of(*map(equal, twins, twins.values()))) or satisfiable(
            (*wanted, image, any_of(*images))
        ):
            return False
        images.append(image)
    return implies(wanted, any_of(*images))


def _steps(
    program: Program,
    recurrence: Recurrence,
    tasks: Mapping[str, list[Task]],
    outer: Sequence[Recurrence],
    context: Context,
) -> Steps:
    count = reduce(maximum, (program.tensors[name].shape[axis] for name, axis in recurrence.axes.items()))
    time = context.given("t", context.estimates.extent(count) // 2)
    at_step = {
        name: [new for old in tasks[name] for new in _at(old, axis, time, program.facts)]
        for name, axis in recurrence.axes.items()
    }
    body: list[Node] = []
    for step in recurrence.steps:
        if isinstance(step, str):
            body += at_step[step]
            continue
        inside = {}
        waiting = _reading_same_step(program, [*outer, recurrence], step)
        for name in step.axes:
            early = [task for task in at_step[name] if task.statement.reduced and not _reads(task, waiting[name])]
            inside[name] = [task for task in at_step[name] if task not in early]
            if early:
                parts = [task.split_initial() for task in inside[name]]
                inside[name] = [task for _, rest in parts for task in rest]
                body += [*(task for fills, _ in parts for task in fills), *early]
        body.append(_steps(program, step, inside, [*outer, recurrence], context))
    return Steps(time, count, recurrence.descending, recurrence.axes, tuple(body))


def _reading_same_step(program: Program, outer: Sequence[Recurrence], inner: Recurrence) -> dict[str, set[str]]:
    """For each tensor of the inner recurrence, those of them that it reads within one step of the outer loops."""
    found: dict[str, set[str]] = defaultdict(set)
    for each in dependences_among(program, list(inner.axes)):
        if satisfiable((*each.conditions, *(is_zero(each.distance(loop.axes)) for loop in outer))):
            found[each.reader].add(each.read.tensor)
    return found


def _reads(task: Task, names: set[str]) -> bool:
    return any(read.tensor in names for read in task.statement.reads)


def _at(task: Task, axis: int, time: Index, facts: tuple[Expr, ...]) -> list[Task]:
    """The part of a task that writes step `time`."""
    subscripts = task.statement.subscripts
    if subscripts[axis] in task.statement.indices and subscripts.count(subscripts[axis]) == 1:
        return [task.with_statement(given(task.statement, subscripts[axis], time))]
    fills, rest = task.split_initial()
    solved = [(part, s) for part in (*fills, *rest) for s in on_axes(part.tensor, part.statement, {axis}, facts)]
    return [part.with_statement(given(s, s.subscripts[axis], time)) for part, s in solved]


def given(statement: Statement, index: Expr, value: Expr) -> Statement:
    """The statement at one value of one of its indices."""
    return statement.substitute({index: value}, (other for other in statement.indices if other is not index))
