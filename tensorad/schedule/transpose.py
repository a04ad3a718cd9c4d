"""Copies between layouts, which the prelude does faster than a general nest could."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tensorad.ir.build import all_of, less
from tensorad.ir.domain import implies
from tensorad.ir.expr import Const, Expr, Index, Kind, Read, substitute
from tensorad.ir.loops import loop_nest
from tensorad.schedule.context import Context
from tensorad.schedule.lowering.code import Code, For, If, Transpose
from tensorad.schedule.storage import Buffer
from tensorad.schedule.tree import Nest, Task


def transposed_source(task: Task, context: Context) -> Read | None:
    """What the task copies, if all that it does is to copy a tensor that lies along another axis."""
    statement, source = task.statement, task.statement.body
    plain = (
        isinstance(source, Read) and source.args == statement.subscripts and set(source.args) == set(statement.indices)
    )
    if not (
        isinstance(source, Read) and plain and statement.is_gather and source.kind is task.tensor.kind is Kind.REAL
    ):
        return None
    return source if context.innermost[source.tensor] != context.innermost[task.tensor.name] else None


def transposition(nest: Nest, buffers: Mapping[str, Buffer], known: Sequence[Expr], context: Context) -> list[Code]:
    """The nest's code if it is the transposition of a box; else none."""
    task, known = nest.tasks[0], (*context.program.facts, *known)
    if len(nest.tasks) > 1 or not task.initial or (source := transposed_source(task, context)) is None:
        return []
    into, out_of = buffers[task.tensor.name], buffers[source.tensor]
    boxed = all(len(c.indices.intersection(nest.indices)) <= 1 and not c.has_reads for c in nest.conditions)
    if (
        not boxed
        or into.windows
        or out_of.windows
        or not implies((*known, *nest.conditions), out_of.holds(source.args))
    ):
        return []
    loops, rest = loop_nest(nest.indices, nest.conditions, known)
    if any(not condition.indices.isdisjoint(nest.indices) for condition in rest):
        return []
    ends = {source.args.index(loop.index): (loop.lower, loop.upper) for loop in loops}

    def run(axis: int, other: int) -> tuple[list[int], Expr]:
        """The axis with those just before it that continue it, in both buffers; and their joint length."""
        axes, length = [axis], ends[axis][1] - ends[axis][0]
        while ends[axes[-1]] == (Const(0), into.extents[axes[-1]]) == (Const(0), out_of.extents[axes[-1]]):
            before = {buffer.axes[max(buffer.axes.index(axes[-1]) - 1, 0)] for buffer in (into, out_of)}
            if len(before) > 1 or (next_axis := before.pop()) in (other, *axes):
                break
            axes.append(next_axis)
            length *= ends[next_axis][1] - ends[next_axis][0]
        return axes, length

    (row_axes, rows), (column_axes, columns) = run(into.axes[-1], out_of.axes[-1]), run(out_of.axes[-1], into.axes[-1])
    corner = {source.args[axis]: ends[axis][0] for axis in (*row_axes, *column_axes)}
    at = [substitute(subscript, corner) for subscript in source.args]
    code: list[Code] = [
        Transpose(task.tensor.read(at), out_of.tensor.read(at), row_axes[0], column_axes[0], rows, columns)
    ]
    for axis in reversed(out_of.axes):
        if isinstance(index := source.args[axis], Index) and index not in corner:
            code = [For(index, *ends[axis], Const(1), code)]
    return [If(all_of(*rest, *(less(*ends[axis]) for axis in (*row_axes, *column_axes))), code)]
