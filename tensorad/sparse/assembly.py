"""From tables of values to a CSR matrix, in which each slot is the sum of some of their elements.

Reading a list of every slot's sources would cost more than computing the values. But on a grid, most rows repeat the
one before with each source moved on by a fixed step, so such a run is stored as its first row and the steps.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from tensorad.execution.recipe import Recipe
from tensorad.runtime import memory, native
from tensorad.runtime.launcher import Launcher
from tensorad.sparse.arrays import Array, Integers, Pattern, offsets
from tensorad.templating import template

# A source is one integer: its place in its table, the table's number, and a bit that marks the last one of a slot.
_PLACE_SHIFT = 16
MAX_TABLES = 1 << (_PLACE_SHIFT - 1)
_CHUNK = 1 << 14  # slots
_SHORTEST_RUN = 6
_LONGEST_PERIOD = 8

Fill = Callable[[Sequence[Array]], Any]
"""Gives the CSR array for these tables. It shares no memory with any other."""


class Pieces(NamedTuple):
    """The arrays that templates/assemble.c follows. A piece is (first slot, width, repeats, first source)."""

    first_of_chunk: Integers
    pieces: Integers
    sources: Integers
    steps: Integers


def source_codes(tables: Integers | int, places: Integers) -> Integers:
    return (places << _PLACE_SHIFT) | (np.asarray(tables, np.int64) << 1)


class Assembly:
    """`sources` are the `source_codes` of each slot of the pattern in turn, and `starts` says where each slot's begin.

    The rows were flattened from tensors of `row_shapes`.
    """

    def __init__(
        self, pattern: Pattern, sources: Integers, starts: Integers, row_shapes: Iterable[Sequence[int]], dtype: str
    ) -> None:
        self.pattern, self._dtype = pattern, dtype
        self._sources, self._starts = sources, starts
        # Where the last axis lists a few components, rows are alike only from one group of components to the next.
        self._periods = {1, *(shape[-1] for shape in row_shapes if shape and 1 < shape[-1] <= _LONGEST_PERIOD)}
        pattern.has_canonical_format = True

    def with_numpy(self) -> Fill:
        tables, places = (self._sources >> 1) % MAX_TABLES, self._sources >> _PLACE_SHIFT
        pattern, starts, dtype = self.pattern, self._starts[:-1], self._dtype

        def fill(values: Sequence[Array]) -> Any:
            flat = np.concatenate([np.zeros(0), *map(np.ravel, values)])
            terms = flat[offsets([np.size(table) for table in values])[tables] + places]
            with np.errstate(all="ignore"):
                data = np.add.reduceat(terms, starts).astype(dtype)
            return _matrix(pattern, data, pattern.indices.copy(), pattern.indptr.copy())

        return fill

    def with_c(self, table_count: int) -> Fill:
        pattern, pieces = self.pattern, self.pieces()
        given = (*pieces, pattern.indices, pattern.indptr)
        results = [
            memory.Request((pattern.nnz,), np.dtype(self._dtype), "the matrix"),
            *(memory.Request(part.shape, part.dtype, "the pattern") for part in given[-2:]),
        ]
        sizes = [len(pieces.first_of_chunk) - 1, table_count, pattern.indices.nbytes, pattern.indptr.nbytes]
        call, launcher = native.Call(_library(self._dtype), sizes, results), Launcher()

        def fill(values: Sequence[Array]) -> Any:
            parts: Any = launcher.repeat(*given, *values)
            if parts is None:
                arrays = [*given, *map(np.asarray, values)]
                parts = call(arrays)
                launcher.remember([*given, *values], [array.dtype for array in arrays], {}, call.launch)
            return _matrix(pattern, *parts)

        return fill

    def pieces(self) -> Pieces:
        marked = self._sources.copy()
        marked[self._starts[1:] - 1] |= 1
        choices = (_pieces(marked, self._starts, self.pattern.indptr, period) for period in self._periods)
        return min(choices, key=lambda choice: len(choice.sources))


def _pieces(sources: Integers, starts: Integers, indptr: Array, period: int) -> Pieces:
    """Here a row is `period` rows of the matrix."""
    slots = np.append(indptr[:-1:period], indptr[-1]).astype(np.int64)
    counts = np.diff(starts[slots])
    opens_chunk = np.diff(slots[:-1] // _CHUNK, prepend=-1) > 0

    # A row repeats if its sources differ from those of the row before in their places alone, and as that one's did.
    before = np.maximum(np.arange(len(sources)) - np.repeat(counts, counts), 0)
    steps = sources - sources[before]
    strays = np.flatnonzero((steps != steps[before]) | (steps & ((1 << _PLACE_SHIFT) - 1) != 0))
    as_long = np.diff(counts, prepend=-1) == 0
    repeats = as_long & np.roll(as_long, 1) & ~opens_chunk & (counts > 0)
    repeats[np.searchsorted(starts[slots], strays, side="right") - 1] = False

    heads = np.flatnonzero(~repeats)
    lengths = np.diff(heads, append=len(counts))
    repeats &= np.repeat(lengths >= _SHORTEST_RUN, lengths)
    leads_run = ~repeats & np.roll(repeats, -1)
    heads = np.flatnonzero(~repeats & (leads_run | np.roll(repeats, 1) | opens_chunk))  # other rows join a neighbour

    kept = np.repeat(~repeats, counts)
    rows = np.where(leads_run[heads], np.diff(heads, append=len(counts)), 1)
    pieces = np.zeros((len(heads) + 1, 4), np.int64)
    pieces[:-1, :3] = np.column_stack([slots[heads], np.diff(slots)[heads], rows])
    pieces[:, 3] = offsets(counts * ~repeats)[np.append(heads, len(counts))]
    first_of_chunk = np.concatenate([[0], np.flatnonzero(opens_chunk[heads])[1:], [len(heads)]])
    return Pieces(first_of_chunk, pieces, sources[kept], steps[kept] >> _PLACE_SHIFT)


def _matrix(pattern: Pattern, data: Array, indices: Array, indptr: Array) -> Any:
    """Skips SciPy's checks, which take longer than a small matrix does."""
    matrix = object.__new__(scipy.sparse.csr_array)
    vars(matrix).update(vars(pattern), data=data, indices=indices, indptr=indptr)
    return matrix


def preparing(dtype: str) -> AbstractContextManager[None]:
    """Compiles what `with_c` needs while the block runs."""
    return native.preparing(_source(dtype))


def _source(dtype: str) -> str:
    return f"typedef {'float' if dtype == 'float32' else 'double'} real;\n{template('assemble.c')}"


@functools.cache
def _library(dtype: str) -> native.Library:
    return native.load(lambda: _source(dtype))


class Product(NamedTuple):
    """A kernel that gives tables, and the arguments that it takes after the function's own."""

    recipe: Recipe
    arguments: tuple[Array, ...]


class Route(NamedTuple):
    """A way to a matrix: run the products, and assemble their outputs."""

    products: Sequence[Product]
    assembly: Assembly
