"""Putting tasks into loop nests, several in one where that is cheaper.

Statements in one nest share their loads and their subexpressions. A value that is only read where it is written never
reaches memory:

    t[i] = exp(x[i]);  s += t[i];  y[i] = 2*t[i]    is one loop with one exp, and no t
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tensorad.ir.build import all_of, to_float
from tensorad.ir.domain import implies
from tensorad.ir.expr import Expr, Index, Kind, Read
from tensorad.ir.loops import UnboundedError, loop_nest
from tensorad.optimize.cut import MAX_OPERATIONS, operations
from tensorad.schedule.context import Context
from tensorad.schedule.groups import touched
from tensorad.schedule.transpose import transposed_source
from tensorad.schedule.tree import Nest, Task, write_conditions

MAX_TASKS = 32
LOOKBACK = 6  # the nests that a task tries to join
PASS_CYCLES = 1.5  # per vector, to fetch again what has left the first-level cache, which plans do not count
NEST_CYCLES = 10
CONTRACTION_MARGIN = 0.85  # alone, a contraction runs as planned; two that share the registers seldom do
MAX_DEPTH = 200


def fuse(tasks: Sequence[Task], uses: Counter[str], context: Context) -> list[Nest]:
    """`uses` counts the accesses to each tensor in the whole program, and is kept up to date."""
    nests: list[list[Task]] = []
    lookback = 2 if context.machine.compact else LOOKBACK
    written: dict[str, int] = defaultdict(lambda: -1)
    initialised: dict[str, int] = defaultdict(lambda: -1)
    for task in tasks:
        name = task.tensor.name
        cleared = 0 if task.initial else initialised[name] + 1  # initial tasks never overlap
        earliest = max(0, cleared, *(written[read.tensor] for read in task.statement.reads))
        for position in range(max(earliest, len(nests) - lookback), len(nests)):
            if (joined := _joined(nests[position], task, uses, context)) is not None:
                nests[position] = joined
                break
        else:
            position = len(nests)
            nests.append([task])
        written[name] = max(written[name], position)
        if task.initial:
            initialised[name] = max(initialised[name], position)
    return [nest for tasks in nests for nest in _with_fills(tasks, context)]


def _joined(members: list[Task], task: Task, uses: Counter[str], context: Context) -> list[Task] | None:
    if len(members) >= MAX_TASKS or any(
        transposed_source(each, context) is not None or each.is_fill for each in (task, members[0])
    ):
        return None
    if operations(*(each.statement.body for each in (*members, task))) > MAX_OPERATIONS:
        return None
    for nest, moved in _in_loops_of(members, task, context):
        values = _forwarded(nest, moved, context)
        if values is None:
            continue
        fused = moved.with_statement(replace(moved.statement, body=moved.statement.substitute(values).body))
        change = Counter(read.tensor for read in fused.statement.reads)
        change.subtract(read.tensor for read in task.statement.reads)
        unread = [t for t in nest if t.write in values and uses[t.tensor.name] + change[t.tensor.name] == 1]
        change.subtract(access.tensor for dropped in unread for access in dropped.accesses)
        joined = [*(each for each in nest if each not in unread), fused]
        seen = {access.tensor for member in nest for access in member.accesses}
        streamed = (read for read in task.statement.reads if context.plan(task).vector in read.indices)
        again = {read.tensor: touched(task, read, context) for read in streamed if read.tensor in seen}
        apart = context.plan(*members).cycles + context.plan(task).cycles + NEST_CYCLES
        apart += PASS_CYCLES * sum(again.values()) / context.lanes
        if all(len(each.statement.indices) > 2 and each.statement.reduced for each in (task, *members)):
            apart *= CONTRACTION_MARGIN
        if fused.statement.body.depth < MAX_DEPTH and context.plan(*joined).cycles <= apart:
            uses.update(change)
            return joined
    return None


def _in_loops_of(nest: Sequence[Task], task: Task, context: Context) -> Iterator[tuple[list[Task], Task]]:
    """The nest's tasks and this one, for each likely renaming that gives them a joint domain."""
    theirs, own = nest[0].statement, task.statement
    if len(own.indices) != len(theirs.indices):
        return
    accesses = [access for member in nest for access in member.accesses]
    pairs = [(a, b) for a in task.accesses for b in accesses if a.tensor == b.tensor]
    by_subscripts = ({x: y for x, y in zip(a.args, b.args, strict=True) if x in own.indices} for a, b in pairs)
    tried = []
    for renaming in ({}, *by_subscripts):
        rest = [index for index in own.indices if index not in renaming]
        free = [index for index in theirs.indices if index not in renaming.values()]
        free = rest if set(rest) == set(free) else free
        names = {x: y for x, y in (*renaming.items(), *zip(rest, free, strict=False)) if isinstance(x, Index)}
        if names in tried or set(names.values()) != set(theirs.indices):
            continue
        tried.append(names)
        moved = task.with_statement(own.substitute(names, theirs.indices))
        if (joint := _with_joint_domain([*nest, moved], context)) is not None:
            yield joint[:-1], joint[-1]


def _with_joint_domain(tasks: Sequence[Task], context: Context) -> list[Task] | None:
    """Gives each task the conditions that hold for all. What is left over must usually hold, as at a border."""
    facts, indices = context.program.facts, tasks[0].statement.indices

    def holds(condition: Expr, task: Task) -> bool:
        # An initial task also writes where its reduction is empty, so it may not lean on the reduction's bounds.
        lenient = not task.initial or not condition.indices.isdisjoint(task.statement.reduced)
        return implies(
            (*facts, *(task.statement.conditions if lenient else write_conditions(task.statement))), condition
        )

    candidates = dict.fromkeys((*Nest(tuple(tasks[:-1])).conditions, *tasks[-1].statement.conditions))
    common = [condition for condition in candidates if all(holds(condition, task) for task in tasks)]
    try:
        loop_nest(indices, common)
        for task in (task for task in tasks if task.initial):
            written = [index for index in indices if index not in task.statement.reduced]
            loop_nest(written, (c for c in common if c.indices.isdisjoint(task.statement.reduced)))
    except UnboundedError:
        return None
    middle, joint = context.estimates.walk(indices, common)[1], []
    for task in tasks:
        known = common if not task.initial else [c for c in common if c.indices.isdisjoint(task.statement.reduced)]
        own = [c for c in task.statement.conditions if c not in common and not implies((*facts, *known), c)]
        if any(context.estimates.value(condition, middle) == 0 for condition in own):
            return None
        joint.append(task.with_statement(replace(task.statement, conditions=(*common, *own))))
    return joint


def _forwarded(nest: Sequence[Task], task: Task, context: Context) -> dict[Read, Expr] | None:
    """The values of the task's reads of the nest's results; None unless each is complete in that same iteration."""
    writers = Counter(member.tensor.name for member in nest)
    whole = {m.write: m for m in nest if m.initial and not m.statement.reduced and writers[m.tensor.name] == 1}
    needed = [read for read in task.statement.reads if read.tensor in writers]
    outside_body = {read.tensor for read in replace(task.statement, body=all_of()).reads}
    if not all(read in whole for read in needed) or not outside_body.isdisjoint(writers):
        return None
    known = (*context.program.facts, *task.statement.conditions)
    if not all(implies(known, all_of(*whole[read].statement.conditions)) for read in needed):
        return None
    bodies = {read: whole[read].statement.body for read in needed}
    return {read: to_float(body) if read.kind is Kind.REAL else body for read, body in bodies.items()}


def _with_fills(tasks: Sequence[Task], context: Context) -> list[Nest]:
    """A task cannot be initial if its plan goes over an element more than once."""
    plan = context.plan(*tasks)
    fills, kept = [], []
    for task in tasks:
        written = task.write.indices.intersection(plan.order)
        if written == set(plan.order[: len(written)]) and plan.panel is None:
            kept.append(task)
        else:
            fill, rest = task.split_initial()
            fills += fill
            kept += rest
    context.keep_plan(kept, plan)
    return [*(Nest((fill,)) for fill in fills), Nest(tuple(kept))]
