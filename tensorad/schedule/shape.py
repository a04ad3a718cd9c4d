"""What the loops of a nest are like, whatever order they run in."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorad.ir.build import linear_form
from tensorad.ir.expr import Apply, Const, Expr, Index, Read, postorder
from tensorad.ir.loops import inequalities, solve_for
from tensorad.ir.program import Program
from tensorad.optimize.estimate import SHORT, Estimates, constant_ends, whole_exponent
from tensorad.schedule.tree import Nest

MEDIUM = 128  # a loop that is typically longer than this may be of any length
MAX_FIELDS = 4  # up to this stride, a vector moves as whole vectors and shuffles


class Shape:
    def __init__(self, nest: Nest, estimates: Estimates) -> None:
        self.nest, self.estimates = nest, estimates
        self.trips = estimates.walk(nest.indices, nest.conditions)[0]
        self.short = constant_extents(nest.indices, nest.conditions)
        self.tiled = nest.tasks[0].tiled.keys()
        self.written = [task.write.indices.intersection(nest.indices) for task in nest.tasks]
        operations = (n for n in postorder(*(task.statement.body for task in nest.tasks)) if isinstance(n, Apply))
        self.exponents = {index for n in operations if (power := whole_exponent(n)) for index in power.indices}
        self.data_bounded = data_bounded(nest.indices, nest.conditions)
        # On these, another loop's bound depends in a way that has no hull, as with `start[i]`: they cannot be unrolled.
        self.rigid: set[Index] = set()
        for terms in (linear_form(bound.args[0])[0] for bound in _bounds(nest.conditions)):
            if any(term in nest.indices for term in terms):
                self.rigid.update(index for term in terms if not isinstance(term, Index) for index in term.indices)
        # Short loops whose bounds move with each other by more than a border.
        linked = (condition.indices.intersection(nest.indices) for condition in nest.conditions)
        self.triangles = {
            indices
            for indices in linked
            if len(indices) > 1 and indices <= self.short.keys()
            if any(self.trips[index] < 0.8 * len(self.short[index]) for index in indices - self.tiled)
        }

    def is_whole(self, index: Index, count: int | None) -> bool:
        """Whether so many copies leave no loop."""
        return index in self.short and count == len(self.short[index])


def _bounds(conditions: Sequence[Expr]) -> list[Apply]:
    return [part for condition in conditions for part in inequalities(condition) if isinstance(part, Apply)]


def data_bounded(indices: Sequence[Index], conditions: Sequence[Expr]) -> set[Index]:
    """The indices with a bound that is read from data, as in a sparse row."""
    bounds = _bounds([condition for condition in conditions if condition.has_reads])
    return {index for index in indices if any(solve_for(index, bound.args[0])[0] for bound in bounds)}


def constant_extents(indices: Sequence[Index], conditions: Sequence[Expr]) -> dict[Index, range]:
    """The indices that are short and that have constant bounds of their own."""
    found = {index: range(*ends) for index in indices if (ends := constant_ends(index, conditions))}
    return {index: values for index, values in found.items() if values.stop - values.start <= SHORT}


def record_length(program: Program, access: Read, axis: int) -> float:
    """The spacing of an axis, if only a very short one comes after it, as in points or complex numbers."""
    shape = program.tensors[access.tensor].shape
    packed = access.tensor in program.inputs or access.tensor in program.outputs
    if packed and axis == len(shape) - 2 and isinstance(shape[-1], Const) and 2 <= shape[-1].value <= MAX_FIELDS:
        return float(shape[-1].value)
    return math.inf


def step_along(access: Read, index: Index) -> tuple[int, int] | None:
    """The axis and the coefficient, if the index moves just one subscript, and linearly (but for a wrap-around)."""
    axes = [axis for axis, subscript in enumerate(access.args) if index in subscript.indices]
    if len(axes) != 1:
        return None
    subscript = access.args[axes[0]]
    while isinstance(subscript, Apply) and subscript.op in ("mod", "imin", "imax") and not subscript.has_reads:
        subscript = next(arg for arg in subscript.args if index in arg.indices)
    coefficient = solve_for(index, subscript)[0]
    return (axes[0], coefficient) if coefficient else None
