"""Computing a huge intermediate a second time, rather than keeping it between two passes.

In `L = log(sum_{i,j} K[i,j])` the adjoint needs K only after all of it has been summed. K is then defined twice, and
each copy shrinks to a tile.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tensorad.ir.order import recurrent_tensors
from tensorad.ir.program import Program, fresh_name
from tensorad.optimize.inline import compared_tensors
from tensorad.optimize.share import redirect, redirected
from tensorad.schedule.context import Context
from tensorad.schedule.storage import Buffer
from tensorad.schedule.tree import Node, tasks_in

HUGE = 4  # times the largest input or output


def huge_tensors(context: Context) -> set[str]:
    program, estimates = context.program, context.estimates
    limit = max(HUGE * estimates.largest_argument(), context.machine.cache_bytes // context.itemsize)
    return {tensor.name for tensor in program.defined if estimates.elements(tensor) > limit}


def stored_whole(buffers: Mapping[str, Buffer], context: Context) -> dict[str, int]:
    """The huge tensors that did not shrink, with their sizes."""
    whole = (buffers[name] for name in huge_tensors(context) if name in buffers)
    return {b.tensor.name: context.estimates.elements(b.tensor) for b in whole if not b.spans and not b.windows}


def recomputed(body: Sequence[Node], stored: Mapping[str, int], context: Context) -> tuple[Program, dict[str, str]]:
    """The program with a copy of each stored tensor for each later pass that reads it, and the copies' originals."""
    program = context.program
    movable = huge_tensors(context) - set(recurrent_tensors(program)) - compared_tensors(program)
    tensors, originals = dict(program.tensors), {}
    for node in body:
        tasks = tasks_in(node)
        here = {task.tensor.name for task in tasks}
        pending = [r.tensor for task in tasks for r in task.statement.reads if r.tensor in stored]
        names: dict[str, str] = {}
        for name in pending:
            if name in movable and name not in here and name not in names:
                names[name] = fresh_name(f"{name}_again", tensors)
                tensors[names[name]] = program.tensors[name]
                pending += program.tensors[name].dependencies
        for name, again in names.items():
            tensors[again], originals[again] = replace(redirected(program.tensors[name], names), name=again), name
        # Fusion has rewritten the tasks, so the statements to redirect are found through the tensors that they define.
        for name in _defined_within(program, here, {t.tensor.name for other in body for t in tasks_in(other)}):
            tensors[name] = tensors[name].with_statements(redirect(s, names) for s in tensors[name].statements)
    return replace(program, tensors=tensors).pruned(), originals


def _defined_within(program: Program, written: set[str], stored: set[str]) -> list[str]:
    """These tensors, and those behind them that fusion has made vanish."""
    found = [name for name in program.tensors if name in written]
    for name in found:
        vanished = (n for n in program.tensors[name].dependencies if n not in stored and n not in program.inputs)
        found += [other for other in vanished if other not in found]
    return found
