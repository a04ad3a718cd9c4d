"""Colourings: groups of columns or rows that one product with a sparse matrix can carry together.

The definitions are those of Gebremedhin, Manne and Pothen, "What Color Is Your Jacobian?" (2005).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike, DTypeLike

from tensorad.errors import OptionError, ShapeError
from tensorad.runtime import toolchain
from tensorad.sparse import greedy
from tensorad.sparse.arrays import Array, Integers, Pattern, entry_rows, from_pairs, from_parts, keep_rows, longest_row

KINDS = ("column", "row", "star", "acyclic", "bi")


@dataclass(frozen=True, eq=False, repr=False)
class Coloring:
    """Colours for the columns and rows of a matrix `A` with this pattern; -1 marks one that is in no product.

    `decompress(A @ column_seeds(), row_seeds() @ A)` gives `A` back. Only a bicolouring needs both products.
    """

    kind: str
    pattern: Pattern
    column_colors: Integers
    row_colors: Integers
    columns_first: bool = False  # where both are coloured, whether an entry is read from its column or its row

    @cached_property
    def column_count(self) -> int:
        return _count(self.column_colors)

    @cached_property
    def row_count(self) -> int:
        return _count(self.row_colors)

    @property
    def count(self) -> int:
        """The number of colours, which is the number of matrix-vector products."""
        return self.column_count + self.row_count

    @property
    def colors(self) -> Integers:
        """One colour for each column, or for each row. A bicolouring lists its columns and then its rows."""
        rows = np.where(self.row_colors < 0, -1, self.row_colors + self.column_count)
        if self.kind == "bi":
            return np.concatenate([self.column_colors, rows])
        return rows if self.kind == "row" else self.column_colors.copy()

    def column_seeds(self, dtype: DTypeLike = np.float64) -> Array:
        """A matrix of columns × colours, with ones where a column has that colour."""
        return _seeds(self.column_colors, dtype)

    def row_seeds(self, dtype: DTypeLike = np.float64) -> Array:
        """A matrix of colours × rows."""
        return _seeds(self.row_colors, dtype).T

    def decompress(self, *products: ArrayLike) -> Any:
        """The CSR array that has these products: `A @ column_seeds()`, `row_seeds() @ A`, or both for `"bi"`."""
        rows, columns = self.pattern.shape
        forward, reverse = (rows, self.column_count), (self.row_count, columns)
        expected = {"row": [reverse], "bi": [forward, reverse]}.get(self.kind, [forward])
        arrays = [each.toarray() if hasattr(each, "toarray") else np.asarray(each) for each in products]
        if (given := [array.shape for array in arrays]) != expected:
            raise ShapeError(f"this {self.kind} colouring needs products of shapes {expected}, but got {given}")
        if self.kind in ("row", "bi"):
            arrays[-1] = arrays[-1].T
        values = self._recover(np.concatenate([array.ravel() for array in arrays]))
        return scipy.sparse.csr_array(
            (values, self.pattern.indices.copy(), self.pattern.indptr.copy()), (rows, columns)
        )

    def positions(self) -> Integers:
        """For each entry, the element of the products that holds it alone; -1 if there is none, as with `"acyclic"`.

        The products are taken flat, one after the other, each with its colours on the last axis.
        """
        rows, columns, own = self._entries()
        if self.kind in ("star", "acyclic"):
            mirrored = columns * self.column_count + self.column_colors[rows]
            is_alone = np.bincount(own) == 1
            return np.where(is_alone[own], own, np.where(is_alone[mirrored], mirrored, -1))
        by_row = self.pattern.shape[0] * self.column_count + columns * self.row_count + self.row_colors[rows]
        return np.where(self._is_read_by_column(), own, by_row)

    def entry_colors(self) -> Integers:
        """For each entry, the colour of the product that carries it, numbered as in `colors`."""
        by_row = self.column_count + self.row_colors[entry_rows(self.pattern)]
        return np.where(self._is_read_by_column(), self.column_colors[self.pattern.indices], by_row)

    def _is_read_by_column(self) -> Array:
        if self.columns_first:
            return np.asarray(self.column_colors[self.pattern.indices] >= 0)
        return np.repeat(self.row_colors < 0, np.diff(self.pattern.indptr))

    def _entries(self) -> tuple[Integers, Integers, Integers]:
        """The row and the column of each entry, and the element of `A @ column_seeds()` that it is added to."""
        rows, columns = entry_rows(self.pattern), self.pattern.indices.astype(np.int64)
        return rows, columns, rows * self.column_count + self.column_colors[columns]

    @cached_property
    def _recover(self) -> Callable[[Array], Array]:
        positions = self.positions()
        if positions.min(initial=0) >= 0:
            return lambda products: products[positions]
        return self._substitution(positions)

    def _substitution(self, positions: Integers) -> Callable[[Array], Array]:
        """The edges of two colours form a forest, whose leaves can be read off and subtracted, one after the other."""
        from scipy.sparse.linalg import spsolve_triangular

        rows, columns, own = self._entries()
        upper = np.flatnonzero(rows < columns)
        numbers = scipy.sparse.csr_array((np.arange(len(rows)), self.pattern.indices, self.pattern.indptr))
        lower = numbers.T.tocsr().data[upper]
        equations = self.pattern.shape[0] * self.column_count
        order, pivots = greedy.peel_forest(own[upper], own[lower], equations)
        upper, lower = upper[order], lower[order]
        unknowns = np.tile(np.arange(len(order)), 2)
        system = from_pairs(own[np.concatenate([upper, lower])], unknowns, (equations, len(order)))[pivots]

        def recover(products: Array) -> Array:
            values: Array = products[positions].astype(np.result_type(products, np.float32))
            values[upper] = values[lower] = spsolve_triangular(system.astype(values.dtype), products[pivots])
            return values

        return recover

    def __repr__(self) -> str:
        return f"Coloring(kind={self.kind!r}, shape={self.pattern.shape}, count={self.count})"


def color(pattern: Any, kind: str = "column", order: str | None = None) -> Coloring:
    """Colours the stored entries of a SciPy sparse array or matrix, or the non-zeros of a dense one.

    - `"column"`: columns with an entry in the same row differ. `"row"` is the same for the transpose.
    - `"star"`: for a symmetric matrix. Neighbours differ, and every path on four vertices has three colours or more.
    - `"acyclic"`: neighbours differ, and every cycle has three colours or more. Decompression substitutes.
    - `"bi"`: the longest rows are coloured as rows and what is left as columns, or the other way round.

    `order` is `"natural"`, `"largest_first"`, `"smallest_last"` or `"incidence_degree"`; by default, the best of them.
    """
    if kind not in KINDS:
        raise OptionError(f"unknown kind of colouring {kind!r}: choose one of {', '.join(KINDS)}")
    orders: Sequence[str] = greedy.ORDERS if toolchain.find() else greedy.ORDERS[:1]
    if order is not None:
        orders = [str(order).replace("-", "_")]
        if orders[0] not in greedy.ORDERS:
            raise OptionError(f"unknown order {order!r}: choose one of {', '.join(greedy.ORDERS)}")
    pattern = _canonical(pattern)
    no_rows, no_columns = (np.full(extent, -1) for extent in pattern.shape)
    if kind == "column":
        return Coloring(kind, pattern, _columns(pattern, orders), no_rows)
    if kind == "row":
        return Coloring(kind, pattern, no_columns, _columns(pattern.T.tocsr(), orders))
    if kind == "bi":
        columns, rows = _split_rows(pattern, orders)
        other_rows, other_columns = _split_rows(pattern.T.tocsr(), orders)
        both = Coloring(kind, pattern, columns, rows), Coloring(kind, pattern, other_columns, other_rows, True)
        return min(both, key=lambda coloring: coloring.count)
    _require_symmetric(pattern, kind)
    colors = _fewest(lambda each: greedy.symmetric_colors(pattern, each, kind == "acyclic"), orders, enough=2)
    return Coloring(kind, pattern, colors, no_rows)


def _canonical(matrix: Any) -> Pattern:
    """A private copy. A stored zero is an entry, since its value may differ next time, but a stored False is not."""
    if not scipy.sparse.issparse(matrix):
        matrix = np.asarray(matrix)
    if matrix.ndim != 2 or matrix.dtype.kind not in "biufc":
        raise ShapeError(f"a pattern is a matrix of numbers, but this has shape {matrix.shape} and type {matrix.dtype}")
    stored = scipy.sparse.csr_array(matrix if scipy.sparse.issparse(matrix) else matrix != 0, copy=True)
    try:
        stored.check_format(full_check=True)
    except ValueError as error:
        raise ShapeError(f"the pattern is not a valid sparse array: {error}") from None
    if stored.dtype == bool:
        stored.eliminate_zeros()
    pattern = from_parts(stored.indices, stored.indptr, stored.shape)
    pattern.sum_duplicates()
    return pattern


def _require_symmetric(pattern: Pattern, kind: str) -> None:
    if pattern.shape[0] != pattern.shape[1]:
        raise ShapeError(f"{kind} colouring needs a square, symmetric pattern, but this has shape {pattern.shape}")
    rows, columns = (pattern > pattern.T).nonzero()
    if len(rows):
        raise ShapeError(
            f"{kind} colouring needs a symmetric pattern, but this has an entry at ({rows[0]}, {columns[0]}) and none "
            f'at ({columns[0]}, {rows[0]}); colour `pattern + pattern.T`, or use kind="column"'
        )


def _count(colors: Integers) -> int:
    return int(colors.max(initial=-1)) + 1


def _seeds(colors: Integers, dtype: DTypeLike) -> Array:
    seeds = np.zeros((len(colors), _count(colors)), dtype)
    members = np.flatnonzero(colors >= 0)
    seeds[members, colors[members]] = 1
    return seeds


def _fewest(colors_in: Callable[[str], Integers], orders: Sequence[str], enough: int) -> Integers:
    best = colors_in(orders[0])
    for order in orders[1:]:
        if _count(best) > enough:
            best = min(best, colors_in(order), key=_count)
    return best


def _columns(pattern: Pattern, orders: Sequence[str]) -> Integers:
    return _fewest(lambda order: greedy.column_colors(pattern, order), orders, enough=max(longest_row(pattern), 1))


def _split_rows(pattern: Pattern, orders: Sequence[str]) -> tuple[Integers, Integers]:
    """Colours of the columns, for the entries in short rows, and colours of the other rows."""
    lengths = np.diff(pattern.indptr)

    def least_products(cut: int) -> int:
        return cut + int(np.bincount(pattern.indices[np.repeat(lengths > cut, lengths)]).max(initial=0))

    # One candidate for each power of two: the greatest length that does not pass it.
    distinct = np.flatnonzero(np.bincount(np.append(lengths, 0)))
    cuts = distinct[np.searchsorted(distinct, [0, *2 ** np.arange(63)], side="right") - 1]
    is_long = lengths > min(np.unique(cuts)[::-1].tolist(), key=least_products)
    parts = keep_rows(pattern, ~is_long), keep_rows(pattern, is_long).T.tocsr()
    columns, rows = (
        np.where(np.bincount(part.indices, minlength=part.shape[1]) > 0, _columns(part, orders), -1) for part in parts
    )
    return columns, rows
