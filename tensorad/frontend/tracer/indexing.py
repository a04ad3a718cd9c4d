"""Subscripts: NumPy's slices and index arrays, and the indices of index notation."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorad.errors import BoundsError
from tensorad.frontend.surface import Range, Reduce, Term, Value, Var
from tensorad.frontend.tracer import terms
from tensorad.frontend.tracer.capture import as_extent, as_number, traced
from tensorad.frontend.tracer.elementwise import astype, broadcast, broadcast_all, broadcast_extents, iota, where
from tensorad.frontend.tracer.locations import here, mismatch, refusal, spelling
from tensorad.frontend.tracer.proxies import ArrayProxy, holds_tracer
from tensorad.frontend.tracer.rearranging import on_axis
from tensorad.frontend.tracer.terms import op
from tensorad.frontend.tracer.trace import Trace
from tensorad.frontend.tracer.value import ONE, Tracer, from_source, generate, implements
from tensorad.ir import build
from tensorad.ir.expr import Const, Expr, Kind
from tensorad.ir.program import Reduction


@dataclass(frozen=True)
class _Slice:
    """The positions `start + step*k` for k below `extent`; a start of None means the whole axis."""

    extent: Expr
    start: Term | None = None
    step: int = 1

    def position(self, k: Term) -> Term:
        return k if self.start is None else op("add", k if self.step == 1 else op("mul", self.step, k), self.start)


class _Selection:
    """What a key picks from a shape: one item per axis, and the shape of the result."""

    def __init__(self, x: Tracer, key: Any) -> None:
        key = key if isinstance(key, tuple) else (key,)
        written = _one_per_axis(x, key)
        extents = iter(enumerate(x.extents))
        self.parts = [None if item is None else _resolve(x.owner, item, *next(extents)) for item in written]
        picks = [at for at, part in enumerate(self.parts) if isinstance(part, Tracer)]
        arrays = broadcast_all([part for part in self.parts if isinstance(part, Tracer)])
        for at, array in zip(picks, arrays, strict=True):
            self.parts[at] = array
        self.picked = arrays[0].extents if arrays else ()
        # As in NumPy, the axes of index arrays stay in their place only if the arrays are next to each other.
        # Even an ellipsis that stands for no axis parts them.
        places = [at for at, item in enumerate(key) if not (item is None or item is ... or isinstance(item, slice))]
        self.offset = picks[0] if picks and places[-1] - places[0] < len(places) else 0
        others = [ONE if part is None else part.extent for part in self.parts if not isinstance(part, Tracer)]
        self.extents = (*others[: self.offset], *self.picked, *others[self.offset :])

    def subscripts(self, *result: Term) -> list[Term]:
        """Where an element of the result comes from."""
        end = self.offset + len(self.picked)
        inner, others = result[self.offset : end], iter((*result[: self.offset], *result[end:]))
        found = []
        for part in self.parts:
            if isinstance(part, Tracer):
                found.append(part.element(*inner))
            elif (k := next(others)) and part is not None:
                found.append(part.position(k))
        return found


@implements(operator.getitem)
def getitem(array: Any, key: Any) -> Tracer:
    x = traced(array)
    selection = _Selection(x, key)
    parts = selection.parts
    picks = [part for part in parts if isinstance(part, Tracer)]
    starts = [part.start for part in parts if isinstance(part, _Slice) and part.start is not None]
    moving = [term for term in (*[pick.term for pick in picks], *starts) if not term.free <= terms.AXES]
    if x.source is None and (moving or any(pick.known is None for pick in picks)):
        _prepare_for_indices(x, parts, moving)
    x = x.shareable()
    if x.source is not None and moving:
        _note_subscripts(x, parts)
    if x.source is not None and not (starts or selection.picked or any(part is None for part in parts)):
        source = x.source.filled([part.term if isinstance(part, Tracer) else None for part in parts])
        return from_source(x.owner, source, selection.extents, x.kind, spelling(here()))
    return generate(x.owner, selection.extents, x.kind, lambda *at: x.element(*selection.subscripts(*at)), x.weight)


def _note_subscripts(x: Tracer, parts: Sequence[Any]) -> None:
    for part, extent in zip([part for part in parts if part is not None], x.extents, strict=True):
        if isinstance(part, Tracer):
            for var in part.term.free - terms.AXES:
                x.owner.subscripted.setdefault(var, []).append(extent if part.term is var else None)


def _prepare_for_indices(x: Tracer, parts: Sequence[Any], moving: Sequence[Term]) -> None:
    """Ranges and checks must follow the value's own shape, not those of the tensors in its formula."""
    if not (x.indices and moving and all(isinstance(term, Var) for term in moving)):
        x.stored()
        return
    for part, extent in zip([part for part in parts if part is not None], x.extents, strict=True):
        if isinstance(part, Tracer) and isinstance(part.term, Var) and part.term in x.owner.scope:
            ends = x.owner.scope[part.term]
            if part.term in x.owner.stated:
                x.stored()
            elif ends and x.owner.agree(ends[0], extent) is None:
                raise mismatch(f"{part.term.name} runs over axes of extents {x.owner.shape((ends[0], extent))}")
            else:
                ends.append(extent)


def _one_per_axis(x: Tracer, key: Sequence[Any]) -> list[Any]:
    items: list[Any] = []
    masks = []
    for item in key:
        if isinstance(item, list | tuple | range) and not holds_tracer(item):
            item = np.asarray(item) if len(item) else np.zeros(0, int)
        if isinstance(item, np.ndarray) and item.dtype == bool:
            masks.append((len(items), item.shape))
            items += np.nonzero(item)
        else:
            items.append(item)
    missing = x.ndim - sum(item is not None and item is not ... for item in items)
    dots = [at for at, item in enumerate(items) if item is ...] or [len(items)]
    if missing < 0 or len(dots) > 1:
        raise mismatch(f"too many subscripts for a value of shape {x.example().shape}")
    for at, shape in masks:
        first = sum(item is not None and item is not ... for item in items[:at]) + missing * (dots[0] < at)
        if any(x.owner.agree(e, Const(n)) is None for e, n in zip(x.extents[first:], shape, strict=False)):
            raise mismatch(f"a mask of shape {shape} does not fit a value of shape {x.example().shape}")
    return [*items[: dots[0]], *[slice(None)] * missing, *items[dots[0] + 1 :]]


def _resolve(trace: Trace, item: Any, axis: int, extent: Expr) -> _Slice | Tracer:
    if isinstance(item, slice):
        return _slice(trace, item, extent)
    pick = traced(item, may_change=not trace.scope)
    if pick.kind is Kind.BOOL:
        raise refusal("a traced mask would give a shape that depends on data", "use np.where(mask, x, 0)")
    if (isinstance(item, np.ndarray) and pick.kind is not Kind.INT) or isinstance(as_number(item), float | complex):
        raise refusal("a subscript must be an integer", "use // in place of /, or .astype(int)")
    is_input = pick.known is None if as_number(item) is not None else pick.static is not None and pick.static.has_reads
    if is_input or isinstance(item, np.ndarray):
        may_be_negative = is_input or type(item) is ArrayProxy or bool((item < 0).any())
        return where(pick < 0, pick + _scalar(trace, extent), pick) if may_be_negative else pick
    if pick.static is None or pick.kind is not Kind.INT:
        return pick
    position = pick.static + extent if trace.decide(build.less(pick.static, 0)) else pick.static
    if not trace.decide(build.in_range(position, extent)) and not trace.scope:
        message = f"index {trace.value(pick.static)} is out of bounds for axis {axis}, of extent {trace.value(extent)}"
        raise BoundsError(str(refusal(message)))
    return _scalar(trace, position)


def _scalar(trace: Trace, integer: Expr) -> Tracer:
    return Tracer(trace, Value(integer), (), Kind.INT, known=integer)


def _slice(trace: Trace, item: slice, extent: Expr) -> _Slice:
    step = 1 if item.step is None else operator.index(item.step)
    if step == 0:
        raise mismatch("a slice cannot have a step of 0")
    if any(isinstance(end, Tracer) and end.static is None for end in (item.start, item.stop)):
        return _window(trace, item, step)
    low, high = (Const(0), extent) if step > 0 else (Const(-1), extent - 1)

    def end(given: Any, default: Expr) -> Expr:
        if given is None:
            return default
        at = as_extent(given)
        if trace.decide(build.less(at, 0)):
            return at + extent if trace.decide(build.at_most(low, at + extent)) else low
        return at if trace.decide(build.at_most(at, high)) else high

    start, stop = (
        (end(item.start, low), end(item.stop, high)) if step > 0 else (end(item.start, high), end(item.stop, low))
    )
    if step == 1 and start is low and stop is high:
        return _Slice(extent)
    span = stop - start if step > 0 else start - stop
    return _Slice(
        build.ceildiv(span, abs(step)) if trace.decide(build.nonnegative(span)) else Const(0), Value(start), step
    )


def _window(trace: Trace, item: slice, step: int) -> _Slice:
    """`x[i:i+K]`, which moves with an index but keeps its length."""
    start, stop = (None if end is None else traced(end) for end in (item.start, item.stop))
    if start is not None and stop is not None and start.known is not None and stop.known is not None:
        span = stop.known - start.known
        if step > 0 and not span.indices:
            return _Slice(build.maximum(0, build.ceildiv(trace.in_sizes(span), step)), start.term, step)
    raise refusal(
        "the length of this slice depends on an index or on data",
        "reduce over a range instead: ta.sum(lambda k: x[k], shape=slice(start, stop))",
    )


@implements(np.take)
def _take(a: Any, indices: Any, axis: int | None = None) -> Tracer:
    x, axis = on_axis(a, axis)
    if traced(indices).kind is Kind.BOOL:  # positions here, not a mask
        indices = astype(indices, int)
    return getitem(x, (*[slice(None)] * axis, indices))


@implements(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Tracer:
    x, axis = on_axis(arr, axis)
    key: list[Any] = [iota(extent)[(..., *[None] * (x.ndim - 1 - at))] for at, extent in enumerate(x.extents)]
    key[axis] = indices
    return getitem(x, tuple(key))


@implements("at")
class _At:
    """Changed copies: `x.at[key].set(v)` and `x.at[key].add(v)`.

    Adding counts repeated positions each time. A position out of bounds is an error, as it is in a read.
    """

    def __init__(self, x: Any, key: Any = ...) -> None:
        self.x, self.key = traced(x), key

    def __getitem__(self, key: Any) -> _At:
        return _At(self.x, key)

    def _gathered(self, values: Any, reduction: Reduction) -> Tracer:
        """For each element, the reduction of the values that the key sends to it."""
        x, selection = self.x, _Selection(self.x, self.key)
        given = traced(values, may_change=True)
        extents = broadcast_extents(x.owner, [selection.extents, given.extents])
        if x.owner.shape(extents) != x.owner.shape(selection.extents):
            raise mismatch(f"values of shape {given.example().shape} do not fit {x.owner.shape(selection.extents)}")
        given, sources = broadcast(given, selection.extents), terms.named_indices(len(extents), "pqrs")
        ranges = [Range(var, [extent]) for var, extent in zip(sources, selection.extents, strict=True)]

        checked: list[Term] = []
        if any(isinstance(part, Tracer) and (part.known is None or part.known.has_reads) for part in selection.parts):
            # This is always true and costs nothing, but its read is checked like any other.
            target = astype(traced(np.zeros_like(x)), float).stored()
            probe = op("lt", 0, target.element(*selection.subscripts(*sources)))
            checked.append(op("or", probe, op("not", probe)))

        def element(*at: Term) -> Term:
            equations = (op("eq", a, b) for a, b in zip(selection.subscripts(*sources), at, strict=True))
            lands = op("and", True, *checked, *equations)
            body = given.element(*sources)
            return Reduce(reduction, ranges, body, lands, here()) if ranges else op("if", lands, body, 0)

        return generate(x.owner, x.extents, max(given.kind, Kind.INT), element, given.weight + 1).shareable()

    def add(self, values: Any) -> Any:
        return self.x + self._gathered(values, Reduction.SUM)

    def set(self, values: Any) -> Tracer:
        """Values that go to the same position are averaged."""
        count, total = self._gathered(1, Reduction.SUM), self._gathered(values, Reduction.SUM)
        if _Selection(self.x, self.key).picked:
            are_whole = total.kind is self.x.kind is Kind.INT  # which a real quotient would round
            total = total // np.maximum(count, 1) if are_whole else total / count
        return where(count > 0, astype(total, self.x.dtype), self.x)


@implements(np.bincount)
def _bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    """With traced labels, `minlength` is the length."""
    if isinstance(x, Tracer) and as_number(minlength) == 0:
        raise refusal("the length of np.bincount would depend on data", "give it as minlength=")
    length = as_extent(minlength if isinstance(x, Tracer) else max(int(np.max(x, initial=-1)) + 1, minlength))
    return _At(np.zeros_like(iota(length)), x).add(1 if weights is None else weights)
