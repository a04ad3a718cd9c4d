"""The scheduler's passes, in order.

    forms     scatter or gather?                        layout    which axis lies along memory?
    tasks     in which order, and who initialises?      windows   what joins a recurrence's loop?
    groups    what runs together, along which axis?     tiles     how long are tiles and chunks?
    fuse      what shares a loop nest?                  storage   how much of each tensor exists at once?

`histories` blocks the sums over a recurrence's past, and `scalars` writes out its steps if they are tiny. `registers`
prices and plans single nests for all of them, and `nests` turns a plan into loops.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tensorad.ir.order import evaluation_order
from tensorad.ir.program import Program
from tensorad.optimize.algebra import optimise
from tensorad.optimize.demand import narrow
from tensorad.optimize.estimate import Estimates, cost
from tensorad.optimize.positions import positions_as_reals
from tensorad.optimize.specialise import specialise
from tensorad.schedule.checkpoint import checkpoint
from tensorad.schedule.context import Context
from tensorad.schedule.forms import choose_forms
from tensorad.schedule.histories import block_histories
from tensorad.schedule.layout import choose_layouts
from tensorad.schedule.machine import LANES, Machine
from tensorad.schedule.recompute import recomputed, stored_whole
from tensorad.schedule.scalars import with_scalar_steps
from tensorad.schedule.storage import Buffer, allocate
from tensorad.schedule.tasks import sequence, time_axes
from tensorad.schedule.tiles import arrange
from tensorad.schedule.tree import Nest, Node, Steps, Tiles
from tensorad.schedule.windows import absorb_neighbours

MAX_RECOMPUTATIONS = 3
COMPACT_LENGTH = 6000
NEST_LENGTH = 30


@dataclass(frozen=True)
class Schedule:
    body: list[Node]
    buffers: dict[str, Buffer]
    context: Context

    def __str__(self) -> str:
        temporaries = (b for name, b in self.buffers.items() if name not in self.context.program.inputs)
        stored = (f"{b.tensor.name}{[b.extents[axis] for axis in b.axes]}" for b in temporaries)
        return "\n".join([*self._lines(self.body, ""), f"stored: {' '.join(stored)}"])

    def _lines(self, nodes: Sequence[Node], indent: str) -> Iterator[str]:
        for node in nodes:
            if isinstance(node, Nest):
                plan = self.context.plan(*node.tasks)
                loops = (
                    f"{i}{'v' * (i is plan.vector)}×{plan.unroll.get(i, 1)}".removesuffix("×1") for i in plan.order
                )
                yield f"{indent}nest {' '.join(loops)}{' with a panel' * bool(plan.panel)}: {plan.cycles:.0f} cycles"
                for task in node.tasks:
                    yield f"{indent}    {task.write} {'=' if task.initial else '+='} {task.statement.body}"
            elif isinstance(node, Steps):
                yield f"{indent}steps {node.time} {'down' if node.descending else 'up'}"
            elif isinstance(node, Tiles):
                threads = f" on threads, with copies of {list(node.private)}" if node.chunks else ""
                yield f"{indent}tiles {node.start} below {node.upper}{threads}"
            if isinstance(node, Steps | Tiles):
                yield from self._lines(node.body, indent + "    ")


def schedule(
    program: Program, itemsize: int, fixed: Mapping[str, int], typical: Mapping[str, int], machine: Machine
) -> Schedule:
    """For a program of real tensors and core reductions. `typical` has likely values of the sizes not `fixed`."""
    program = specialise(program, fixed)
    estimates = Estimates(program, typical)
    lanes = estimates.sizes[LANES] = machine.vector_bytes // itemsize
    program = optimise(positions_as_reals(program, single := itemsize == 4), estimates, single)
    if _length(program) > COMPACT_LENGTH:
        machine = replace(machine, compact=True)
    program = choose_forms(program, time_axes(evaluation_order(program)), estimates)
    program = program if machine.compact else block_histories(program, estimates)
    program, innermost = choose_layouts(program, time_axes(evaluation_order(program)), estimates, machine, lanes)

    best = _arranged(Context(program, estimates, machine, itemsize, innermost))
    for _ in range(0 if machine.short_of_memory else MAX_RECOMPUTATIONS):
        if not (stored := stored_whole(best.buffers, best.context)):
            break
        program, originals = recomputed(best.body, stored, best.context)
        if not originals:
            break
        innermost |= {name: innermost[original] for name, original in originals.items()}
        again = best.context.recomputed.union(originals)
        other = _arranged(Context(program, estimates, machine, itemsize, innermost, again))
        if sum(stored_whole(other.buffers, other.context).values()) >= sum(stored.values()):
            break
        best = other
    return best


def _length(program: Program) -> int:
    """About how many instructions it has before any unrolling."""
    return sum(NEST_LENGTH + cost(statement.body) + len(statement.reads) for _, statement in program.statements())


def _arranged(context: Context) -> Schedule:
    program, regions = narrow(context.program)
    nodes = sequence(program, evaluation_order(program), regions, context)
    nodes = absorb_neighbours(nodes, context)
    nodes = checkpoint(nodes, context) if context.machine.short_of_memory else nodes
    body = arrange(with_scalar_steps(nodes, context), context)
    return Schedule(body, allocate(body, context), context)
