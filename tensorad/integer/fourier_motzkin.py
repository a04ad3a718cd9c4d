"""Fourier–Motzkin elimination, which turns inequalities into the bounds of nested loops.

A row `(a0, ..., an, c)` stands for `a·x + c >= 0`.
"""

import math
from collections.abc import Iterable

Row = tuple[int, ...]


def eliminate(rows: Iterable[Row], column: int) -> list[Row]:
    """The inequalities without that variable: each of its lower bounds is at most each of its upper bounds.

    Every integer solution satisfies them. The converse can fail, which leaves an inner loop empty now and then.
    """
    rows = list(rows)
    lower, upper = [row for row in rows if row[column] > 0], [row for row in rows if row[column] < 0]
    combined = [
        _tighten(tuple(-high[column] * a + low[column] * b for a, b in zip(low, high, strict=True)))
        for low in lower
        for high in upper
    ]
    return _strongest([row for row in rows if not row[column]] + combined)


def _tighten(row: Row) -> Row:
    """2x - 1 >= 0 means x - 1 >= 0 over the integers."""
    divisor = math.gcd(*row[:-1]) or 1
    return tuple(entry // divisor for entry in row)


def _strongest(rows: Iterable[Row]) -> list[Row]:
    constants: dict[Row, int] = {}
    for row in rows:
        constants[row[:-1]] = min(row[-1], constants.get(row[:-1], row[-1]))
    return [(*normal, constant) for normal, constant in constants.items() if any(normal) or constant < 0]
