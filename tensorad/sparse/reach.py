"""The pattern of a chain of dependences: which inputs each output reaches in the graph of elements.

This is the boolean product of the links' relations, closed under recurrences. A search from each output, or from each
input, never forms a partial product, which can be far denser than the result.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tensorad.runtime import toolchain
from tensorad.sparse.arrays import Integers, Pattern, call_c, entry_limit, from_parts, load_c, require_room

_SAMPLE = 32
_OUTLIERS = 2  # a few dense rows in the sample do not make the matrix dense
_UNLIMITED = 2**62
_DECLARATION = "int ta_reach(int64_t, void *, void *, int64_t, void *, int64_t, int64_t, void *, void *, void *);"


def reachable(graph: Pattern, rows: range, columns: range) -> Pattern:
    """The pattern with an entry wherever a path leads from a node in `rows` to one in `columns`."""
    by_row, by_column = _Search(graph, rows, columns), _Search(graph.T.tocsr(), columns, rows)
    if by_column.estimate_steps() < by_row.estimate_steps():
        return by_column.pattern().T.tocsr()
    return by_row.pattern().tocsc().tocsr()  # which sorts each row in linear time


class _Search:
    def __init__(self, graph: Pattern, roots: range, goals: range) -> None:
        self._start, self._next = graph.indptr.astype(np.int64), graph.indices.astype(np.int64)
        self._roots, self._goals = np.arange(roots.start, roots.stop), goals

    def estimate_steps(self) -> float:
        """From a sample of the roots, which also shows up a pattern that is far too large."""
        sample = np.random.default_rng(0).choice(self._roots, min(_SAMPLE, len(self._roots)), replace=False)
        counts, steps = self._run(sample, max_steps=4 * (len(self._start) + len(self._next)))
        lengths = np.sort(np.diff(counts[counts >= 0]))
        scale = len(self._roots) / max(len(lengths), 1)
        require_room(scale * lengths[:-_OUTLIERS].sum() / 2)
        return scale * steps

    def pattern(self) -> Pattern:
        counts, _ = self._run(self._roots)
        require_room(counts.max())
        found = np.empty(counts[-1], np.int64)
        self._run(self._roots, found)
        return from_parts(found, counts, (len(self._roots), len(self._goals)))

    def _run(self, roots: Integers, found: Integers | None = None, max_steps: int = _UNLIMITED) -> tuple[Integers, int]:
        budget, counts = np.array([entry_limit(), max_steps]), np.full(len(roots) + 1, -1)
        if toolchain.find() is None:
            self._run_in_python(roots, budget, counts, found)
        else:
            graph, goals = (len(self._start) - 1, self._start, self._next), (self._goals.start, self._goals.stop)
            call_c(_library(), "ta_reach", *graph, len(roots), roots, *goals, budget, counts, found)
        return counts, int(budget[1])

    def _run_in_python(self, roots: Integers, budget: Integers, counts: Integers, found: Integers | None) -> None:
        counts[0] = steps = 0
        for number, root in enumerate(roots.tolist()):
            if counts[number] > budget[0] or steps > budget[1]:
                break
            seen, stack = {root}, [root]
            while stack:
                node = stack.pop()
                fresh = set(self._next[self._start[node] : self._start[node + 1]].tolist()) - seen
                seen |= fresh
                stack += fresh
            reached = [node - self._goals.start for node in seen if node in self._goals]
            counts[number + 1], steps = counts[number] + len(reached), steps + len(seen)
            if found is not None:
                found[counts[number] : counts[number + 1]] = reached
        budget[1] = steps


@functools.cache
def _library() -> Any:
    return load_c(_DECLARATION, "reach.c")
