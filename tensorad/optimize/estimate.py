"""Rough sizes and costs, for choosing between programs that mean the same. No result depends on them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from tensorad.ir.build import linear_form, to_int
from tensorad.ir.expr import Affine, Apply, Const, Expr, Index, Size, Variable, postorder, sizes, substitute
from tensorad.ir.functions import FUNCTIONS
from tensorad.ir.loops import UnboundedError, bounded_order, extent_of, loop_nest
from tensorad.ir.program import Program, Statement, Tensor

LARGE = 2048  # stands for a size of which nothing is known
MANY = 1 << 19  # elements
SHORT = 32  # a loop of at most this many steps is a candidate for unrolling
DATA_DEPENDENT_TRIPS = 16
FEW_LANES = 4
WHOLE_POWER = 4
EXPENSIVE = 10  # an operation of this cost is worth a store and a load to avoid


def whole_exponent(node: Apply) -> Expr | None:
    """The k of `x^k`, if it is an integer that no data decide."""
    return to_int(node.args[1]) if node.op == "pow" and not node.args[1].has_reads else None


def operation_cost(node: Expr, vector: Index | None = None) -> int:
    """About how many vector instructions one node takes, without its arguments."""
    if not isinstance(node, Apply):
        return 0
    if (times := whole_exponent(node)) is not None and vector not in times.indices:
        return WHOLE_POWER
    if node.op in FUNCTIONS:
        return FUNCTIONS[node.op].cost
    return int(node.op in ("select", "when", "lt", "le", "eq") and node.has_reads)


def cost(*exprs: Expr) -> int:
    return sum(map(operation_cost, postorder(*exprs)))


@lru_cache(maxsize=1 << 14)
def _variables(expr: Expr) -> tuple[Expr, ...]:
    return tuple(node for node in postorder(expr) if isinstance(node, Variable))


@lru_cache(maxsize=1 << 14)
def _evaluated(expr: Expr, values: tuple[int | None, ...]) -> int | None:
    given = zip(_variables(expr), values, strict=True)
    result = substitute(expr, {variable: Const(value) for variable, value in given if value is not None})
    return int(result.value) if isinstance(result, Const) else None


def constant_ends(index: Index, conditions: Sequence[Expr]) -> tuple[int, int] | None:
    """The bounds that an index has of its own, if they are constants."""
    try:
        lower, upper = extent_of(index, [index], [c for c in conditions if c.indices == {index}])
    except UnboundedError:
        return None
    return (lower.value, upper.value) if isinstance(lower, Const) and isinstance(upper, Const) else None


class Estimates:
    """Answers for one program at typical values of its sizes. Whoever makes up a variable adds it to `sizes`."""

    def __init__(self, program: Program, typical: Mapping[str, int]) -> None:
        self.sizes: dict[Expr, int] = {Size(size.name): typical.get(size.name, LARGE) for size in program.sizes}
        self._interface = [program.tensors[name] for name in (*program.inputs, *program.outputs)]
        self._trips: dict[object, tuple[dict[Index, float], dict[Expr, int]]] = {}
        # Beside only short axes, a large one is likely to be very large.
        large = [size for size, value in self.sizes.items() if value >= LARGE]
        largest = max(program.tensors.values(), key=self.elements, default=None)
        while largest and not set(large).isdisjoint(sizes(*largest.shape)) and 1 < self.elements(largest) < MANY:
            if self.sizes[large[0]] >= MANY:
                break
            self.sizes.update({size: 2 * self.sizes[size] for size in large})
        # In N-K+1, the filter K is surely shorter than the signal N.
        for node in postorder(*(extent for tensor in program.tensors.values() for extent in tensor.shape)):
            if isinstance(node, Affine):
                terms = [(term, c) for term, c in linear_form(node)[0].items() if term in self.sizes]
                gain = sum(c * self.sizes[term] for term, c in terms if c > 0)
                for term, c in terms:
                    if c < 0 < gain:
                        self.sizes[term] = max(1, min(self.sizes[term], gain // (-4 * c)))

    def value(self, expr: Expr, point: Mapping[Expr, int] | None = None) -> int | None:
        """An integer expression at the typical sizes; None if it needs data, or an index that `point` lacks."""
        if isinstance(expr, Const):
            return int(expr.value)
        known = point or {}
        return _evaluated(expr, tuple([known.get(variable, self.sizes.get(variable)) for variable in _variables(expr)]))

    def extent(self, expr: Expr) -> int:
        return max(self.value(expr) or 0, 1)

    def elements(self, tensor: Tensor) -> int:
        return math.prod(map(self.extent, tensor.shape))

    def largest_argument(self) -> int:
        """The elements of the largest input or output."""
        return max(map(self.elements, self._interface), default=0)

    def is_better_outside_steps(self, statement: Statement, *exprs: Expr) -> bool:
        """Whether these call a function that the statement's steps are too narrow to vectorise, if it recurs.

        Outside the recurrence it takes memory for every step, which is affordable if an argument is as long.
        """
        trips = self.trips(statement)
        steps = max(trips.values(), default=0)
        if not SHORT < steps <= self.largest_argument() or self.work(statement) > FEW_LANES * steps:
            return False
        given = sizes(*(extent for tensor in self._interface for extent in tensor.shape))
        is_costly = any(operation_cost(node) > EXPENSIVE and node.indices for node in postorder(*exprs))
        return is_costly and set(sizes(*statement.conditions)) <= set(given)

    def trips(self, statement: Statement) -> dict[Index, float]:
        """How long each loop runs, with the loops around it half way through."""
        return self.walk(statement.indices, statement.conditions)[0]

    def work(self, statement: Statement, indices: Iterable[Index] | None = None) -> float:
        trips = self.trips(statement)
        return math.prod(trips[index] for index in (trips if indices is None else indices))

    def walk(self, indices: Sequence[Index], conditions: Sequence[Expr]) -> tuple[dict[Index, float], dict[Expr, int]]:
        """The length of each loop, and the point in the middle of the domain."""
        key = (tuple(indices), tuple(conditions))
        if key not in self._trips:
            try:
                loops = loop_nest(indices, conditions)[0]
            except UnboundedError:
                loops = loop_nest(bounded_order(indices, conditions), conditions)[0]
            trips: dict[Index, float] = {}
            middle: dict[Expr, int] = {}
            for loop in loops:
                lower, upper = self.value(loop.lower, middle), self.value(loop.upper, middle)
                if lower is None or upper is None:
                    lower, upper = 0, DATA_DEPENDENT_TRIPS
                elif upper <= lower:  # the typical sizes need not fit each other, as the real ones will
                    lower, upper = constant_ends(loop.index, conditions) or (lower, upper)
                trips[loop.index], middle[loop.index] = max(upper - lower, 1), (lower + upper) // 2
            self._trips[key] = trips, middle
        return self._trips[key]
