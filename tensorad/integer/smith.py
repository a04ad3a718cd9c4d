"""All integer solutions of `A·α = β`, through the Smith normal form.

With unimodular U and V such that `U·A·V = S` is diagonal, put `α = V·y`. The system falls apart into `S·y = U·β`:
the first `rank` rows fix y and ask for divisibility, the other rows ask for zero, and the rest of y is free.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

Matrix = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class SmithForm:
    """`left · A · right` has the positive `divisors` on its diagonal, and zeros elsewhere."""

    left: Matrix
    divisors: tuple[int, ...]
    right: Matrix

    @property
    def rank(self) -> int:
        return len(self.divisors)


def smith_form(matrix: Sequence[Sequence[int]]) -> SmithForm:
    """For a matrix with at least one row and one column."""
    return _decompose(tuple(map(tuple, matrix)))


@lru_cache(maxsize=1024)
def _decompose(matrix: Matrix) -> SmithForm:
    from sympy import ZZ
    from sympy.polys.matrices import DM
    from sympy.polys.matrices.normalforms import smith_normal_decomp

    diagonal, left, right = (
        [[int(entry) for entry in row] for row in part.to_list()]
        for part in smith_normal_decomp(DM([list(row) for row in matrix], ZZ))
    )
    divisors = [diagonal[n][n] for n in range(min(len(left), len(right))) if diagonal[n][n]]
    for n, divisor in enumerate(divisors):
        if divisor < 0:
            left[n] = [-entry for entry in left[n]]
    return SmithForm(tuple(map(tuple, left)), tuple(map(abs, divisors)), tuple(map(tuple, right)))
