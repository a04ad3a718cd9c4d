"""Greedy colourings of a pattern in a given vertex order: the loops of templates/colour_*.c.

Without a C compiler every order is the natural one, and a column colouring, in Python, stands in for the star and
acyclic ones. It meets their definitions too, with more colours.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.sparse

from tensorad.runtime import toolchain
from tensorad.sparse.arrays import Integers, Pattern, call_c, keep_rows, load_c

ORDERS = ("natural", "largest_first", "smallest_last", "incidence_degree")
_LONG_ROW = 256

_DECLARATIONS = """
int ta_colour_columns(int64_t, int64_t, void *, void *, void *, void *, void *, void *);
int order_vertices(int, int64_t, void *, void *, void *, void *, void *);
int colour_symmetric(int, int64_t, void *, void *, void *, void *);
int peel_forest(int64_t, int64_t, void *, void *, void *, void *);
"""


@functools.cache
def _library() -> Any:
    return load_c(_DECLARATIONS, "colour_greedy.c", "colour_graph.c")


def column_colors(pattern: Pattern, order: str) -> Integers:
    """Colours such that no row has two entries of one colour."""
    by_column = pattern.tocsc()
    if toolchain.find() is None:
        return _first_fit(by_column)
    colors = np.empty(pattern.shape[1], np.int64)
    structure = (pattern.indptr, pattern.indices, by_column.indptr, by_column.indices)
    call_c(_library(), "ta_colour_columns", *pattern.shape, *structure, column_order(pattern, order), colors)
    return colors


def symmetric_colors(pattern: Pattern, order: str, acyclic: bool) -> Integers:
    """A star or an acyclic colouring of the graph whose edges are the entries off the diagonal."""
    identity = scipy.sparse.eye_array(pattern.shape[0], dtype=bool, format="csr")
    if toolchain.find() is None:
        return column_colors(pattern + identity, order)
    graph = pattern > identity
    colors = np.empty(pattern.shape[0], np.int64)
    vertices = _ordered(identity, graph, order)
    call_c(_library(), "colour_symmetric", acyclic, len(colors), graph.indptr, graph.indices, vertices, colors)
    return colors


def column_order(pattern: Pattern, order: str) -> Integers:
    """The columns, by their degrees in the graph that joins those with a row in common.

    Visiting all the pairs in a long row is quadratic, so such rows count only to put their columns first.
    """
    if order == "natural":
        return np.arange(pattern.shape[1])
    is_long = np.diff(pattern.indptr) > _LONG_ROW
    short = keep_rows(pattern, ~is_long)
    columns = _ordered(short.tocsc(), short, order)
    crowding = np.where(is_long, np.diff(pattern.indptr), 0).astype(np.int64) @ pattern
    return columns[np.argsort(-crowding[columns], kind="stable")]


def _ordered(groups: Pattern, members: Pattern, order: str) -> Integers:
    vertices = np.arange(members.shape[1])
    if order != "natural":
        structure = (groups.indptr, groups.indices, members.indptr, members.indices)
        call_c(_library(), "order_vertices", ORDERS.index(order) - 1, len(vertices), *structure, vertices)
    return vertices


def peel_forest(first: Integers, second: Integers, equations: int) -> tuple[Integers, Integers]:
    """An order in which to solve for unknowns that each stand in two equations, and the equation that gives each."""
    order, pivots = np.empty((2, len(first)), np.int64)
    call_c(_library(), "peel_forest", len(first), equations, first, second, order, pivots)
    return order, pivots


def _first_fit(by_column: Pattern) -> Integers:
    used: list[set[int]] = [set() for _ in range(by_column.shape[0])]
    least_free = [0] * len(used)
    colors = np.empty(by_column.shape[1], np.int64)
    for column in range(len(colors)):
        rows = by_column.indices[by_column.indptr[column] : by_column.indptr[column + 1]].tolist()
        color = max((least_free[row] for row in rows), default=0)
        while any(color in used[row] for row in rows):
            color += 1
        colors[column] = color
        for row in rows:
            used[row].add(color)
            while least_free[row] in used[row]:
                least_free[row] += 1
    return colors
