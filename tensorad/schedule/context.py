"""What all the scheduler's passes share for one program."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tensorad.ir.expr import Expr, Index, Size
from tensorad.ir.program import Program
from tensorad.optimize.estimate import Estimates
from tensorad.schedule.machine import Machine
from tensorad.schedule.registers import Plan, Planner
from tensorad.schedule.shape import record_length
from tensorad.schedule.tree import Nest, Task


@dataclass
class Context:
    program: Program
    estimates: Estimates
    machine: Machine
    itemsize: int
    innermost: Mapping[str, int]  # the axis along which each tensor lies in memory
    recomputed: frozenset[str] = frozenset()  # second copies of tensors, made to be used far from the first
    definitions: dict[Size, Expr] = field(default_factory=dict)  # sizes that the code works out when it is called
    _plans: dict[object, Plan] = field(default_factory=dict)

    @property
    def lanes(self) -> int:
        return self.machine.vector_bytes // self.itemsize

    def given(self, name: str, typical: int) -> Index:
        """A new variable of an outer loop."""
        index = Index(f"#{name}#{len(self.estimates.sizes)}")
        self.estimates.sizes[index] = typical
        return index

    def size(self, name: str, typical: int) -> Size:
        """A new size, which its maker then puts into `definitions`."""
        size = Size(f"#{name}#{len(self.estimates.sizes)}")
        self.estimates.sizes[size] = typical
        return size

    def plan(self, *tasks: Task) -> Plan:
        key = _key(tasks)
        if key not in self._plans:
            planner = Planner(
                Nest(tasks),
                self.estimates,
                self.lanes,
                self.machine.registers,
                lambda access, axis: (
                    1 if self.innermost[access.tensor] == axis else record_length(self.program, access, axis)
                ),
            )
            self._plans[key] = planner.best(lambda name: name not in self.program.inputs, self.machine.compact)
        return self._plans[key]

    def keep_plan(self, tasks: Sequence[Task], plan: Plan) -> None:
        """For tasks that were changed to suit this plan."""
        self._plans[_key(tasks)] = plan


def _key(tasks: Sequence[Task]) -> object:
    return tuple((task.tensor.name, task.statement, task.initial) for task in tasks)
