"""The compressed route: colour the pattern, run all the seeds as one batched product, and pick the entries out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from tensorad import pipeline
from tensorad.execution.recipe import Recipe
from tensorad.ir.program import Program
from tensorad.runtime import memory
from tensorad.sparse.arrays import Array, offsets
from tensorad.sparse.assembly import Assembly, Product, Route, source_codes
from tensorad.sparse.coloring import Coloring, color
from tensorad.sparse.structure import Structure

_DENSE = 0.5  # from this share of entries on, symmetry saves too little to be worth the search


def cheapest_coloring(structure: Structure) -> Coloring:
    """Bicolouring includes plain column and row colouring among its choices."""
    pattern = structure.pattern
    is_symmetric = structure.analysis.symmetric and pattern.nnz < _DENSE * math.prod(pattern.shape)
    return color(pattern, "star" if is_symmetric else "bi")


def compressed_route(structure: Structure, function: Recipe, coloring: Coloring) -> Route:
    dependences, dtype = structure.analysis.dependences, structure.scene.dtype
    wrt, outputs = dependences.wrt, dependences.program.outputs
    room = (coloring.count, sum(structure.shape))
    memory.require_room([memory.Request(room, np.dtype(dtype), f"a batch of {coloring.count} seeds")])
    products, table_sizes = [], []
    for transform, seeds, seeded, results in (
        ("jvp", coloring.column_seeds(dtype), wrt, outputs),
        ("vjp", coloring.row_seeds(dtype).T, outputs, wrt),
    ):
        if count := seeds.shape[1]:
            recipe = function.derive(partial(batched, transform=transform, wrt=wrt), ("batched", transform, wrt))
            products.append(Product(recipe, _by_tensor(seeds, [structure.shapes[name] for name in seeded])))
            table_sizes += [count * math.prod(structure.shapes[name]) for name in results]
    positions, firsts = coloring.positions(), offsets(table_sizes)
    tables = np.searchsorted(firsts, positions, side="right") - 1
    sources = source_codes(tables, positions - firsts[tables])
    assembly = Assembly(coloring.pattern, sources, np.arange(len(sources) + 1), structure.row_shapes, dtype)
    checks = function.derive(Program.only_checks, "checks")
    return Route(products or [Product(checks, ())], assembly)


def batched(function: Program, transform: str, wrt: Sequence[str]) -> Program:
    """The "jvp" or the "vjp", with a last axis of colours on its seeds and results."""
    product = pipeline.transform(function, transform, wrt=wrt, value=False)
    axes = [None if name in function.inputs else product.tensors[name].rank for name in product.inputs]
    last = [product.tensors[name].rank for name in product.outputs]
    return pipeline.transform(product, "vmap", in_axes=axes, out_axes=last, size="colors")


def _by_tensor(seeds: Array, shapes: Sequence[tuple[int, ...]]) -> tuple[Array, ...]:
    parts = np.split(seeds, offsets([math.prod(shape) for shape in shapes])[1:-1])
    return tuple(part.reshape(*shape, seeds.shape[1]) for part, shape in zip(parts, shapes, strict=True))
