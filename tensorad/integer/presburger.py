"""Exact questions about sets of integer points. This is the only module that talks to isl.

A formula is text in isl's syntax over the variables `x0, x1, ...`, such as `x0 >= 0 and 2x0 = x1`.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from tensorad.errors import CompileError
from tensorad.locks import ISL
from tensorad.stages import count_setback

MAX_OPERATIONS = 5_000_000  # isl's own measure of effort, per question
PROOF_OPERATIONS = 500_000  # for a question that may go unanswered
MAX_UNANSWERED = 10  # in one stage


@dataclass(frozen=True)
class Form:
    """floor((constant + coefficients·x + sum of factor*form over `floors`) / denominator)"""

    coefficients: tuple[int, ...]
    constant: int
    floors: tuple[tuple[int, Form], ...] = ()
    denominator: int = 1


@dataclass(frozen=True)
class Constraint:
    """form == 0, or form >= 0."""

    form: Form
    is_equality: bool


class _Question:
    """Holds the lock, and turns too hard a question into an error for the user."""

    def __init__(self, effort: int | None = None) -> None:
        self.effort = effort or MAX_OPERATIONS

    def __enter__(self) -> _Question:
        import islpy

        self.isl: Any = islpy
        ISL.acquire()
        self.isl.DEFAULT_CONTEXT.set_max_operations(self.effort)
        self.isl.DEFAULT_CONTEXT.reset_operations()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        gave_up = isinstance(error, self.isl.Error) and self._is_exhausted()
        self.isl.DEFAULT_CONTEXT.set_max_operations(0)
        ISL.release()
        if gave_up:
            raise CompileError(
                "the conditions on the indices are too intricate to analyse",
                hint="split the statement, or use fewer `or`, `!=`, `//` and `%`",
            ) from None

    def _is_exhausted(self) -> bool:
        """The message does not tell: isl's parser reports the end of its budget as a syntax error."""
        try:
            self.points("0 = 0", 0)
        except self.isl.Error:
            return True
        return False

    def points(self, formula: str, count: int) -> Any:
        return self.isl.Set(f"{{ [{', '.join(f'x{n}' for n in range(count))}] : {formula} }}")

    def form(self, aff: Any, count: int) -> Form:
        kinds = self.isl.dim_type
        denominator = aff.get_denominator_val().to_python()

        def numerator(value: Any) -> int:
            return int(value.mul(denominator).to_python())

        coefficients = tuple(numerator(aff.get_coefficient_val(kinds.in_, n)) for n in range(count))
        factors = [numerator(aff.get_coefficient_val(kinds.div, n)) for n in range(aff.dim(kinds.div))]
        floors = tuple((factor, self.form(aff.get_div(n), count)) for n, factor in enumerate(factors) if factor)
        return Form(coefficients, numerator(aff.get_constant_val()), floors, denominator)


@lru_cache(maxsize=1 << 16)
def is_satisfiable(formula: str, count: int) -> bool:
    """False only if it is proved to have no solution."""
    try:
        with _Question(PROOF_OPERATIONS) as question:
            return not question.points(formula, count).is_empty()
    except CompileError:
        if count_setback() > MAX_UNANSWERED:
            raise
        return True


def witness(formula: str, count: int) -> tuple[int, ...] | None:
    """A point that satisfies the formula, as near the origin as a few tries find."""
    with _Question() as question:
        for radius in (0, 1, 2, 4, 16, None):
            box = "".join(f" and -{radius} <= x{n} <= {radius}" for n in range(count) if radius is not None)
            points = question.points(f"({formula}){box}", count)
            if not points.is_empty():
                point = (points if radius is None else points.lexmin()).sample_point()
                return tuple(point.get_coordinate_val(question.isl.dim_type.set, n).to_python() for n in range(count))
    return None


@lru_cache(maxsize=1 << 12)
def project(formula: str, context: str, count: int, hidden: frozenset[int]) -> tuple[tuple[Constraint, ...], ...]:
    """Where some values of the `hidden` variables satisfy the formula, as a union of conjunctions.

    The answer is simplified by assuming `context`, which must not mention hidden variables.
    """
    with _Question() as question:
        points = question.points(f"({formula}) and ({context})", count)
        for position in sorted(hidden):
            points = points.eliminate(question.isl.dim_type.set, position, 1)
        assumed = question.points(context, count)
        if assumed.is_subset(points):
            return ((),)
        points = points.compute_divs().coalesce().gist(assumed).compute_divs()
        return tuple(
            tuple(Constraint(question.form(c.get_aff(), count), c.is_equality()) for c in piece.get_constraints())
            for piece in points.get_basic_sets()
        )
