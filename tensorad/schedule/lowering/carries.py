"""Keeping the last values of a scalar recurrence in registers.

    y[t] = x[t] + a*y[t-1]    becomes    y[t] = x[t] + a*last[0];  last[0] = y[t]

Through memory, each step would wait for the store of the one before.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from tensorad.ir.expr import Const, Expr, Kind, Read, substitute
from tensorad.ir.program import Tensor
from tensorad.schedule.tree import Nest, Steps, tasks_in

MAX_LAG = 3  # also the number of first steps, in which the earlier ones may be missing


@dataclass(frozen=True)
class Carry:
    """`registers[n]` is the `element` of n+1 steps ago."""

    registers: Tensor
    element: Read
    lags: int


def is_scalar(steps: Steps) -> bool:
    return all(isinstance(node, Nest) and not node.indices for node in steps.body)


def earlier(steps: Steps, element: Read, time: Expr, lag: int) -> Expr:
    """A step's element, so many steps before this time."""
    return substitute(element, {steps.time: time + lag if steps.descending else time - lag})


def with_carries(steps: Steps) -> tuple[Steps, list[Carry]]:
    """For a loop of scalars: the same loop, reading registers where it can."""
    tasks = tasks_in(steps)
    reads = {read for task in tasks for read in task.statement.reads}
    carries: list[Carry] = []
    replacements: dict[Expr, Expr] = {}
    for element in dict.fromkeys(task.write for task in tasks):
        is_own = element.tensor in steps.axes and element.args[steps.axes[element.tensor]] is steps.time
        if not is_own or element.kind is not Kind.REAL or any(arg.has_reads for arg in element.args):
            continue
        past = [earlier(steps, element, steps.time, lag) for lag in range(1, MAX_LAG + 1)]
        if lags := max((n + 1 for n, read in enumerate(past) if read in reads), default=0):
            registers = Tensor(f"#last#{steps.time}{len(carries)}", (Const(lags),))
            carries.append(Carry(registers, element, lags))
            replacements |= {read: registers.read([Const(n)]) for n, read in enumerate(past[:lags])}
    nests = (
        Nest(tuple(t.with_statement(t.statement.substitute(replacements)) for t in tasks_in(n))) for n in steps.body
    )
    return replace(steps, body=tuple(nests)), carries
