"""Checkpointing: keeping a recurrence's states only now and then, and computing the others again on the way back.

    for t:  u[t] = f(u[t-1])                     for t:  u[t] = f(u[t-1]);  every B steps, save u
    for t backwards:  du[t-1] += g(du[t], u[t])  for each segment of B steps, backwards:
                                                     restore u, and run the segment forwards into v
                                                     for t in the segment, backwards:  du[t-1] += g(du[t], v[t])

With B = √T this takes about 2√T states in place of T, for one more forward pass.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tensorad.ir.build import call, ceildiv, less, maximum, minimum, to_int
from tensorad.ir.expr import Const, Expr
from tensorad.ir.program import Statement, Tensor, fresh_indices, fresh_name
from tensorad.optimize.share import redirect
from tensorad.schedule.context import Context
from tensorad.schedule.tree import Node, Steps, Task, map_tasks
from tensorad.schedule.windows import absorb_every_reader, reads_of

MIN_SEGMENT = 8


def checkpoint(nodes: list[Node], context: Context) -> list[Node]:
    for time in [node.time for node in reversed(nodes) if isinstance(node, Steps)]:
        nodes = absorb_every_reader(nodes, time, context)
    for first in range(len(nodes)):
        for second in reversed(range(first + 1, len(nodes))):
            forward, backward = nodes[first], nodes[second]
            if not (
                isinstance(forward, Steps) and isinstance(backward, Steps) and backward.descending != forward.descending
            ):
                continue
            others = [node for node in nodes if node is not forward and node is not backward]
            if not backward.windows and (pair := _checkpointed(forward, backward, others, context)):
                nodes = [pair[0] if node is forward else pair[1] if node is backward else node for node in nodes]
                break
    return nodes


def _offsets(node: Steps, axes: Mapping[str, int], sign: int) -> dict[str, list[int]] | None:
    """How many steps ahead of its own the loop reads each tensor; None if that is not constant."""
    found = {}
    for name, axis in axes.items():
        offsets = [step - node.time for step in reads_of(node, name, axis)]
        found[name] = [sign * offset.value for offset in offsets if isinstance(offset, Const)]
        if len(found[name]) < len(offsets):
            return None
    return found


def _checkpointed(
    forward: Steps, backward: Steps, others: Sequence[Node], context: Context
) -> tuple[Steps, Steps] | None:
    sign = -1 if forward.descending else 1
    own, wanted = _offsets(forward, forward.axes, sign), _offsets(backward, forward.axes, sign)
    if own is None or wanted is None or forward.windows:
        return None
    kept = {
        n for n, axis in forward.axes.items() if n in context.program.roots or any(reads_of(o, n, axis) for o in others)
    }
    if not any(wanted[name] for name in forward.axes.keys() - kept):
        return None
    behind = {name: -min([0, *own[name], *wanted[name]]) for name in forward.axes}
    ahead = max([0, *(offset for offsets in wanted.values() for offset in offsets)])

    count = maximum(forward.count, backward.count)
    length = context.size("segment", 48)
    root = to_int(call("ceil", call("sqrt", count)))
    assert root is not None
    context.definitions[length] = maximum(root, max(MIN_SEGMENT, *behind.values()))
    segment = context.given("segment_number", context.estimates.extent(count) // 96)

    def step(position: Expr) -> Expr:
        """The step that the forward loop takes at this position, and the other way round."""
        return count - 1 - position if forward.descending else position

    def over(loop: Steps, begin: Expr, end: Expr) -> Steps:
        """The loop over just these positions."""
        end = minimum(end, count)
        first, stop = (count - end, count - begin) if forward.descending else (begin, end)
        return replace(loop, first=first, count=stop, length=length)

    again = {name: _add_like(context, name, f"{name}_again") for name in forward.axes}
    saves, restores = [], []
    for name, axis in forward.axes.items():
        tensor, depth = context.program.tensors[name], behind[name]
        if not depth:
            continue
        shape = (ceildiv(count, length) + 1, *tensor.shape[:axis], Const(depth), *tensor.shape[axis + 1 :])
        saved = _add_like(context, name, f"{name}_saved", shape)
        indices = fresh_indices(tensor.rank)
        across = (*indices[:axis], *indices[axis + 1 :])

        def element(at: Expr, axis: int = axis, indices: Sequence[Expr] = indices) -> tuple[Expr, ...]:
            return (*indices[:axis], at, *indices[axis + 1 :])

        due = step(forward.time) + depth
        slot, now = (due // length, *element(due % length)), element(forward.time)
        saving = Statement(slot, across, (), tensor.read(now)).where(tensor.contains(now), less(due % length, depth))
        saves.append(Task(saved, saving, initial=True))
        for row in range(depth):
            then = element(step(segment * length - depth + row))
            restoring = Statement(then, across, (), saved.read((segment, *element(Const(row)))))
            restores.append(Task(again[name], restoring.where(tensor.contains(then), less(0, segment)), initial=True))

    names = {name: tensor.name for name, tensor in again.items()}

    def replayed(task: Task) -> list[Task]:
        moved = task.with_statement(redirect(task.statement, names))
        return [replace(moved, tensor=again[task.tensor.name])] if task.tensor.name in again else []

    begin = segment * length
    replay = _renamed(replace(forward, body=tuple(map_tasks(forward.body, replayed))), names)
    body = map_tasks(backward.body, lambda task: [task.with_statement(redirect(task.statement, names))])
    inner = over(replace(backward, body=tuple(body)), begin, begin + length)
    windows = {names[name]: (axis, length + behind[name] + ahead) for name, axis in forward.axes.items()}
    segments = Steps(
        segment,
        ceildiv(count, length),
        True,
        {},
        (*restores, over(replay, begin, begin + length + ahead), inner),
        windows=windows,
    )
    return replace(forward, body=(*forward.body, *saves)), segments


def _renamed(loop: Steps, names: Mapping[str, str]) -> Steps:
    body = tuple(_renamed(node, names) if isinstance(node, Steps) else node for node in loop.body)
    return replace(loop, axes={names[name]: axis for name, axis in loop.axes.items()}, body=body)


def _add_like(context: Context, original: str, name: str, shape: tuple[Expr, ...] | None = None) -> Tensor:
    """A new temporary, which lies along the same axis as the original; its shape may have one more in front."""
    model = context.program.tensors[original]
    tensor = replace(model, name=fresh_name(name, context.program.tensors), shape=shape or model.shape, statements=())
    context.program = context.program.with_tensors([tensor])
    context.innermost = {**context.innermost, tensor.name: context.innermost[original] + tensor.rank - model.rank}
    return tensor
