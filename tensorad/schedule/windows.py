"""Moving a recurrence's neighbours into its loop, so that only its last few steps have to be kept.

With `u[t,i] = f(u[t-1,i])` and `final[i] = u[T-1,i]`, the loop copies `final` at step T-1, and keeps two rows of u.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tensorad.ir.build import equal, in_range
from tensorad.ir.domain import implies
from tensorad.ir.expr import Const, Expr, Index
from tensorad.ir.loops import solve_for
from tensorad.schedule.context import Context
from tensorad.schedule.dependence import Dependences, members
from tensorad.schedule.tasks import given
from tensorad.schedule.tree import Node, Steps, Task, tasks_in, write_conditions


def absorb_neighbours(nodes: list[Node], context: Context) -> list[Node]:
    loops = [node for node in nodes if isinstance(node, Steps)]
    reads = ((loop, read) for loop in loops for task in tasks_in(loop) for read in task.statement.reads)
    whole = {*context.program.outputs, *(read.tensor for loop, read in reads if read.tensor not in loop.axes)}
    for time in [loop.time for loop in loops]:
        for name, axis in _find(nodes, time)[1].axes.items():
            if name not in whole:
                nodes = _absorb_readers(nodes, time, name, axis, context)
        nodes = _absorb_writers(nodes, time, context)
    return nodes


def _find(nodes: Sequence[Node], time: Index) -> tuple[int, Steps]:
    return next((n, node) for n, node in enumerate(nodes) if isinstance(node, Steps) and node.time is time)


def reads_of(node: Node, name: str, axis: int) -> list[Expr]:
    return [read.args[axis] for task in tasks_in(node) for read in task.statement.reads if read.tensor == name]


def _absorb_readers(nodes: list[Node], time: Index, name: str, axis: int, context: Context) -> list[Node]:
    """Moves all the other readers of one tensor into the loop, or none."""
    position, loop = _find(nodes, time)
    if not all(isinstance(step - time, Const) for step in reads_of(loop, name, axis)):
        return nodes
    readers = [n for n, node in enumerate(nodes) if n != position and reads_of(node, name, axis)]
    if any(not isinstance(task := nodes[n], Task) or _is_faster_after(task, name, context) for n in readers):
        return nodes
    return _absorbed(nodes, time, readers, context) or nodes


def absorb_every_reader(nodes: list[Node], time: Index, context: Context) -> list[Node]:
    """Moves into the loop whatever can go there, even if it then runs more slowly."""
    tried = set()
    while True:
        position, loop = _find(nodes, time)
        reading = (
            n for n, node in enumerate(nodes) if any(reads_of(node, name, axis) for name, axis in loop.axes.items())
        )
        reader = next(
            (n for n in reading if isinstance(nodes[n], Task) and n > position and nodes[n] not in tried), None
        )
        if reader is None:
            return nodes
        tried.add(nodes[reader])
        nodes = _absorbed(nodes, time, [reader], context) or nodes


def _absorbed(nodes: list[Node], time: Index, readers: Sequence[int], context: Context) -> list[Node] | None:
    position, loop = _find(nodes, time)
    fills: list[Node] = []
    moved: list[Task] = []
    for task in tasks_in(*(nodes[n] for n in readers)):
        alone = sum(other.tensor.name == task.tensor.name for other in tasks_in(*nodes)) == 1
        if not (parts := _in_step(task, loop, alone, context)):
            return None
        fills += parts[0]
        moved += parts[1]
    dependences, joined = Dependences(nodes), sum(1 << n for n in (position, *readers))
    later = dependences.descendants(joined) & ~joined
    if later & dependences.ancestors(joined):
        return None
    written = {task.tensor.name for task in tasks_in(*loop.body, *moved)} - loop.axes.keys()
    if any(read.tensor in written for task in tasks_in(*moved) for read in task.statement.reads):
        return None
    # What is now written step by step can be read step by step too.
    stepwise = {t.tensor.name: t.write.args.index(time) for t in moved if t.initial and time in t.write.args}
    grown = replace(loop, body=(*loop.body, *moved), axes={**loop.axes, **stepwise})
    earlier = [node for n, node in enumerate(nodes) if not (joined | later) >> n & 1]
    return [*earlier, *fills, grown, *(nodes[n] for n in members(later))]


def _is_faster_after(task: Task, name: str, context: Context) -> bool:
    """A product that reuses each element runs better over all the steps at once, as does a function of few values."""
    statement = task.statement
    spanned = {index for read in statement.reads if read.tensor == name for index in read.indices}
    is_contraction = not spanned.issuperset(statement.indices) and len(statement.indices) > 2
    return is_contraction or context.estimates.is_better_outside_steps(statement, statement.body)


def _in_step(task: Task, loop: Steps, alone: bool, context: Context) -> tuple[list[Task], list[Task]] | None:
    """The task as it runs within the loop, at the step that completes what it reads, and what must run before."""
    own = {t.tensor.name for t in tasks_in(loop)}
    reads = [read for read in task.statement.reads if read.tensor in own]
    if not all(read.tensor in loop.axes for read in reads):
        return None
    steps = [read.args[loop.axes[read.tensor]] for read in reads]
    offsets = [step - steps[0] for step in steps]
    if not all(isinstance(offset, Const) for offset in offsets) or steps[0].has_reads or len(steps[0].indices) > 1:
        return None
    values = [offset.value for offset in offsets if isinstance(offset, Const)]
    last = steps[0] + (min(values) if loop.descending else max(values))
    facts, statement = context.program.facts, task.statement
    if not implies((*facts, *statement.conditions), in_range(last, loop.count)):
        return None
    once = alone and last.indices.isdisjoint(statement.reduced)
    stays_initial = once and implies((*facts, *write_conditions(statement)), in_range(last, loop.count))
    fills, (task,) = ([], [task]) if stays_initial else task.split_initial()
    if not last.indices:
        relative = {}
        for read, step in zip(reads, steps, strict=True):
            axis = loop.axes[read.tensor]
            relative[read] = read.with_args([*read.args[:axis], loop.time + step - last, *read.args[axis + 1 :]])
        return fills, [task.with_statement(statement.substitute(relative).where(equal(loop.time, last)))]
    (index,) = last.indices
    sign, rest = solve_for(index, last)
    return (
        (fills, [task.with_statement(given(statement, index, sign * (loop.time - rest)))]) if abs(sign) == 1 else None
    )


def _absorb_writers(nodes: list[Node], time: Index, context: Context) -> list[Node]:
    """Computes step by step a large tensor that only this loop reads, such as the costs of a dynamic program."""
    program, estimates = context.program, context.estimates
    largest = estimates.largest_argument()
    for task in reversed(nodes[: _find(nodes, time)[0]]):
        if not (isinstance(task, Task) and task.initial and task.statement.is_gather):
            continue
        name, (position, loop) = task.tensor.name, _find(nodes, time)
        elsewhere = tasks_in(*(node for node in nodes if node is not loop and node is not task))
        if estimates.elements(task.tensor) <= largest or name in program.roots:
            continue
        if any(access.tensor == name for other in elsewhere for access in other.accesses):
            continue
        for axis, index in enumerate(task.statement.subscripts):
            if set(reads_of(loop, name, axis)) == {time} and all(t.tensor.name != name for t in tasks_in(loop)):
                step = task.with_statement(given(task.statement, index, time))
                grown = replace(loop, body=(step, *loop.body), axes={**loop.axes, name: axis})
                nodes = [grown if n == position else node for n, node in enumerate(nodes) if node is not task]
                break
    return nodes
