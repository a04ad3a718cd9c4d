"""Direct assembly: one kernel tabulates the factors of the terms, and each is added straight into its CSR slots.

A table has only the axes that its factor varies along, and equal factors share one. So the constants of a stencil take
no memory, and the kernel knows nothing of boundaries, wrap-arounds or the order of a row.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from tensorad.execution.recipe import Recipe
from tensorad.ir.build import in_range
from tensorad.ir.expr import Expr, Index, Kind, Read, Size
from tensorad.ir.program import Program, SizeParameter, Statement, fresh_indices, fresh_name
from tensorad.optimize.estimate import Estimates
from tensorad.optimize.temporaries import Temporaries
from tensorad.sparse.arrays import Array, Integers, from_parts, joined, offsets, require_room
from tensorad.sparse.assembly import Assembly, Product, Route, source_codes
from tensorad.sparse.dependence import Link, footprint
from tensorad.sparse.structure import Structure


class Tables:
    """Builds the kernel whose outputs are the tables."""

    def __init__(self, program: Program, typical: Mapping[str, int]) -> None:
        self._new = Temporaries(program, Estimates(program, typical))
        self.numbers: dict[str, int] = {}
        self.coordinates: dict[str, Array] = {}
        self._sizes = list(program.sizes)

    def boxed(self, term: Statement) -> Read | None:
        """The term's factor as an element of a table, unless too much of that table would go unused."""
        part = self._new.part(term, term.body, _summed(term))
        return None if part is None else self._output(self._new.store(part, "values"))

    def listed(self, term: Statement, points: Mapping[Index, Integers]) -> Read:
        """A table with the factor at each of these points, whose coordinates become inputs of the kernel."""
        length = Size(fresh_name("points", {size.name for size in self._sizes}))
        self._sizes.append(SizeParameter(length.name))
        (position,) = fresh_indices(1, term.indices)
        lookups = {}
        for index, values in points.items():
            tensor = self._new.helper(f"{index.name}_at", [length], Kind.INT)
            self.coordinates[tensor.name] = values
            lookups[index] = tensor.read([position])
        summed = _summed(term)
        inner = tuple(c for c in term.conditions if not c.indices.isdisjoint(summed))
        statement = Statement((position,), (position, *summed), inner, term.body).where(in_range(position, length))
        table = self._new.helper("values", [length], statement.body.kind, statement.substitute(lookups))
        return self._output(table.read([position]))

    def shape(self, read: Read) -> tuple[Expr, ...]:
        return self._new.tensors[read.tensor].shape

    def _output(self, read: Read) -> Read:
        self.numbers.setdefault(read.tensor, len(self.numbers))
        return read

    def kernel(self) -> Program:
        inputs, sizes = (*self._new.original.inputs, *self.coordinates), tuple(self._sizes)
        return self._new.finish(inputs=inputs, outputs=tuple(self.numbers), sizes=sizes).pruned()


def _summed(term: Statement) -> list[Index]:
    """The loops that the kernel adds up within each element of the table."""
    return [index for index in term.indices if index not in footprint(term).indices]


def direct_route(structure: Structure, terms: Sequence[Link]) -> Route:
    require_room(structure.listing(terms).kept)
    tables = Tables(structure.analysis.dependences.program, structure.scene.sizes)
    found = [_contributions(structure, term, tables) for term in terms]
    rows, columns, sources = (joined(each[part] for each in found) for part in range(3))
    del found
    if structure.analysis.symmetric:
        off = rows != columns
        rows, columns, sources = (
            joined([rows, columns[off]]),
            joined([columns, rows[off]]),
            joined([sources, sources[off]]),
        )

    # Each term is in order, or nearly, so this stable sort only merges.
    keys = rows * structure.shape[1] + columns
    order = np.argsort(keys, kind="stable")
    firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    entries = order[firsts]
    indptr = offsets(np.bincount(rows[entries], minlength=structure.shape[0]))
    pattern = from_parts(columns[entries], indptr, structure.shape)
    assembly = Assembly(
        pattern, sources[order], np.append(firsts, len(order)), structure.row_shapes, structure.scene.dtype
    )
    return Route([Product(Recipe.of(tables.kernel()), tuple(tables.coordinates.values()))], assembly)


def _contributions(structure: Structure, term: Link, tables: Tables) -> tuple[Integers, Integers, Integers]:
    """The row, the column and the source of each. A symmetric matrix takes only those of its upper triangle."""
    scene, rows, columns, batches = structure.scene, [], [], []
    for row, element, points in structure.pairs(term):
        column = element - structure.shape[0]
        if structure.analysis.symmetric:
            upper = np.flatnonzero(row <= column)
            row, column, points = row[upper], column[upper], points.take(upper)
        if points.length:
            rows.append(row)
            columns.append(column)
            batches.append(points)
    if not batches:
        return joined([]), joined([]), joined([])
    if (read := tables.boxed(term.statement)) is not None:
        shape = scene.shape(tables.shape(read))
        places = joined(scene.positions(read.args, shape, points) for points in batches)
    else:
        indices = footprint(term.statement).indices
        read = tables.listed(term.statement, {i: joined(points.coordinates[i] for points in batches) for i in indices})
        places = np.arange(sum(points.length for points in batches))
    return joined(rows), joined(columns), source_codes(tables.numbers[read.tensor], places)
