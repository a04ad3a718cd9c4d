"""A derivative's structure at one call: its links as pairs of numbered elements, and the pattern that they give."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
import scipy.sparse

from tensorad.execution.binding import Binding
from tensorad.execution.executable import Executable
from tensorad.sparse.arrays import Array, Integers, Pattern, from_pairs, joined, require_room
from tensorad.sparse.dependence import Dependences, Link, footprint
from tensorad.sparse.points import Count, Points, Scene
from tensorad.sparse.reach import reachable
from tensorad.sparse.terms import direct_terms


class Analysis:
    """All that holds of a derivative for every size."""

    def __init__(self, dependences: Dependences, symmetric: bool) -> None:
        self.dependences, self.symmetric = dependences, symmetric
        self.terms = direct_terms(dependences)
        sources = dependences.program.ancestors(dependences.consulted)
        self.watched = [position for position, name in enumerate(dependences.program.inputs) if name in sources]
        """The positions of the inputs whose contents the pattern depends on."""
        self._known = Executable(dependences.known_program().pruned(), "numpy")

    def scene(self, inputs: Sequence[Array], binding: Binding) -> Scene:
        """Computes the known tensors, which also checks the subscripts among them."""
        program = self._known.program
        arrays = {program.inputs[position]: inputs[position].copy() for position in self.watched}
        if program.roots:
            arguments = [arrays.get(name, array) for name, array in zip(program.inputs, inputs, strict=True)]
            results = self._known.run(arguments, binding.sizes, binding.dtype)
            arrays.update(zip(program.outputs, map(np.asarray, results), strict=True))
        return Scene(binding.sizes, binding.dtype, arrays)


class Structure:
    """The analysis at one scene."""

    def __init__(self, analysis: Analysis, scene: Scene) -> None:
        self.analysis, self.scene = analysis, scene
        dependences = analysis.dependences
        program = dependences.program
        self.shapes = {name: scene.shape(program.tensors[name].shape) for name in dependences.linked}
        self._first: dict[str, int] = {}
        self._elements = 0
        for name, shape in self.shapes.items():
            self._first[name] = self._elements
            self._elements += math.prod(shape)
        self.row_shapes = [self.shapes[name] for name in program.outputs]
        rows = self._first[dependences.wrt[0]]
        self.shape = rows, sum(math.prod(self.shapes[name]) for name in dependences.wrt)
        require_room(sum(self.shape) / 4)

    def describes(self, inputs: Sequence[Array]) -> bool:
        """Whether the inputs that the pattern depends on still hold what they did."""
        names = self.analysis.dependences.program.inputs
        return all(np.array_equal(inputs[n], self.scene.arrays[names[n]]) for n in self.analysis.watched)

    def work(self, links: Iterable[Link]) -> float:
        """About how many points computing with these links takes."""
        return sum(self.scene.count(link.statement).visited for link in links)

    def listing(self, links: Iterable[Link]) -> Count:
        """About how many points listing their pairs takes, and how many pairs there are."""
        counts = [self.scene.count(footprint(link.statement)) for link in links]
        return Count(sum(count.visited for count in counts), sum(count.kept for count in counts))

    def pairs(self, link: Link) -> Iterator[tuple[Integers, Integers, Points]]:
        """In batches: the numbers of the target's and the source's elements at each point of the link's footprint."""
        rank, listed = len(self.shapes[link.target]), 0
        ends = (link.target, link.statement.subscripts[:rank]), (link.source, link.statement.subscripts[rank:])
        for points in self.scene.points(footprint(link.statement)):
            require_room(listed := listed + points.length)
            targets, sources = (self.scene.positions(at, self.shapes[n], points) + self._first[n] for n, at in ends)
            yield targets, sources, points

    @cached_property
    def pattern(self) -> Pattern:
        links, terms = self.analysis.dependences.links, self.analysis.terms
        rows, columns = self.shape
        if terms is not None and self.listing(terms).visited <= 4 * self.listing(links).visited:
            targets, sources = self._all_pairs(terms)
            pattern = from_pairs(targets, sources - rows, self.shape)
        else:
            require_room(self._elements / 2)
            graph = from_pairs(*self._all_pairs(links), (self._elements, self._elements))
            pattern = reachable(graph, range(rows), range(rows, rows + columns))
        if self.analysis.symmetric:  # either triangle bounds the other
            upper = scipy.sparse.triu(pattern, format="csr")
            return (upper + upper.T).tocsr()
        return pattern

    def _all_pairs(self, links: Sequence[Link]) -> tuple[Integers, Integers]:
        require_room(self.listing(links).kept)
        batches = [batch[:2] for link in links for batch in self.pairs(link)]
        return joined(batch[0] for batch in batches), joined(batch[1] for batch in batches)
