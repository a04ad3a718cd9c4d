"""NumPy's functions that move elements. Each says where an element of its result comes from."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tensorad.frontend.surface import Pad, Term, TermLike
from tensorad.frontend.tracer import terms
from tensorad.frontend.tracer.capture import as_extent, as_extents, as_number, is_sequence, listed, traced
from tensorad.frontend.tracer.elementwise import (
    asarray,
    astype,
    broadcast,
    broadcast_all,
    broadcast_extents,
    iota,
    where,
)
from tensorad.frontend.tracer.locations import mismatch, refusal
from tensorad.frontend.tracer.terms import op
from tensorad.frontend.tracer.trace import Trace
from tensorad.frontend.tracer.value import ONE, Tracer, generate, implements, register
from tensorad.ir import build
from tensorad.ir.expr import Const, Expr, Kind


def view(x: Tracer, extents: Sequence[Expr], origin: Callable[..., Sequence[TermLike]]) -> Tracer:
    """The value whose element at some subscripts is that of `x` at `origin(*subscripts)`."""
    x = x.shareable()
    return generate(x.owner, extents, x.kind, lambda *at: x.element(*origin(*at)), x.weight)


def replaced(items: Sequence[Any], position: int, *new: Any) -> list[Any]:
    return [*items[:position], *new, *items[position + 1 :]]


def along(x: Tracer, axis: int, extent: Expr, origin: Callable[[Term], TermLike]) -> Tracer:
    """`view`, for a change of one axis."""
    return view(x, replaced(x.extents, axis, extent), lambda *at: replaced(at, axis, origin(at[axis])))


def on_axis(a: Any, axis: int | None) -> tuple[Tracer, int]:
    """NumPy's convention that no axis means the flattened array."""
    x = traced(a)
    return (_reshape(x, -1), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))


def on_slice(x: Any, axis: int, start: Any, stop: Any) -> Any:
    return x[(*[slice(None)] * axis, slice(start, stop))]


def same_extent(trace: Trace, extents: Sequence[Expr], problem: Callable[[], str]) -> Expr:
    common = extents[0]
    for extent in extents[1:]:
        agreed = trace.agree(common, extent)
        if agreed is None:
            raise mismatch(problem())
        common = agreed
    return common


# Axes


@implements(np.transpose)
def transpose(a: Any, axes: Sequence[int] | None = None) -> Tracer:
    x = traced(a)
    order = tuple(range(x.ndim))[::-1] if axes is None else normalize_axis_tuple(axes, x.ndim)
    if len(order) != x.ndim:
        raise mismatch(f"the axes {axes} do not permute those of shape {x.example().shape}")
    return view(x, [x.extents[axis] for axis in order], lambda *at: [at[order.index(axis)] for axis in range(x.ndim)])


@implements(np.swapaxes)
def _swapaxes(a: Tracer, axis1: int, axis2: int) -> Tracer:
    order, (axis1, axis2) = list(range(a.ndim)), normalize_axis_tuple((axis1, axis2), a.ndim, allow_duplicate=True)
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return transpose(a, order)


@implements(np.moveaxis)
def moveaxis(a: Tracer, source: Any, destination: Any) -> Tracer:
    moved = dict(zip(normalize_axis_tuple(destination, a.ndim), normalize_axis_tuple(source, a.ndim), strict=True))
    others = (axis for axis in range(a.ndim) if axis not in moved.values())
    return transpose(a, [moved[axis] if axis in moved else next(others) for axis in range(a.ndim)])


@implements(np.expand_dims)
def expand_dims(a: Tracer, axis: Any) -> Tracer:
    rank = a.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    new = normalize_axis_tuple(axis, rank)
    return a[tuple(None if position in new else slice(None) for position in range(rank))]


@implements(np.squeeze)
def _squeeze(a: Tracer, axis: Any = None) -> Tracer:
    asked = range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim)
    gone = [position for position in asked if a.owner.decide(build.equal(a.extents[position], 1))]
    if axis is not None and len(gone) < len(asked):
        raise mismatch(f"axis {axis} of shape {a.example().shape} cannot be squeezed")
    return a[tuple(0 if position in gone else slice(None) for position in range(a.ndim))]


@implements(np.broadcast_to)
def _broadcast_to(array: Any, shape: Any) -> Tracer:
    x, wanted = traced(array), as_extents(shape)
    extents = broadcast_extents(x.owner, [wanted, x.extents])
    if x.owner.shape(extents) != x.owner.shape(wanted):
        raise mismatch(f"shape {x.example().shape} cannot be broadcast to {x.owner.shape(wanted)}")
    return broadcast(x, extents)


@implements(np.reshape)
def _reshape(a: Any, shape: Any, order: str = "C", copy: bool | None = None) -> Tracer:
    x, new = traced(a), as_extents(shape)
    if order not in ("C", "F"):
        raise refusal(f"order={order!r} cannot be traced", "traced values have no layout in memory: use 'C' or 'F'")
    if order == "F":
        return transpose(_reshape(transpose(x), listed(shape)[::-1]))
    trace = x.owner
    count, given = math.prod(x.example().shape), trace.shape(new)
    known = math.prod(extent for extent in given if extent != -1)
    if (
        given.count(-1) > 1
        or min(given, default=0) < -1
        or ((not known or count % known) if -1 in given else count != known)
    ):
        raise mismatch(f"shape {x.example().shape} cannot be reshaped to {given}")
    old = [at for at, extent in enumerate(x.extents) if extent is not ONE]
    kept = [at for at, extent in enumerate(new) if extent is not ONE]
    # Axes at either end that only carry over keep their symbolic sizes.
    carried: dict[int, int] = {}
    for end in (0, -1):
        while old and kept and given[kept[end]] != -1 and trace.agree(x.extents[old[end]], new[kept[end]]) is not None:
            carried[old.pop(end)] = kept.pop(end)
    # The extents of the others, but for the outermost, multiply an index. So they are compiled in anyway.
    inner = [trace.fixed(x.extents[at]) for at in old[1:]]
    total = (x.extents[old[0]] if old else ONE) * math.prod(inner)
    if -1 in given:
        rest = math.prod(trace.fixed(new[at]) for at in kept if given[at] != -1)
        new[given.index(-1)] = total // rest
    new_inner = [trace.fixed(new[at]) for at in kept[1:]]
    trace.decide(build.equal((new[kept[0]] if kept else ONE) * math.prod(new_inner), total))

    def origin(*at: Term) -> list[TermLike]:
        found = dict(zip(old, _regrouped([at[position] for position in kept], new_inner, inner), strict=False))
        return [at[carried[axis]] if axis in carried else found.get(axis, 0) for axis in range(x.ndim)]

    if count == 0:
        trace.decide(build.equal(functools.reduce(build.mul, x.extents), 0))
        return astype(generate(trace, new, Kind.INT, lambda *at: 0), x.dtype)
    return view(x, new, origin)


def _regrouped(subscripts: Sequence[Term], inner: Sequence[int], other_inner: Sequence[int]) -> Iterator[Term]:
    """The same element's subscripts in another shape. Each shape is given without its outermost extent.

    Where the shapes share a stride they come apart, so that (H, W) as (H/2, 2, W/2, 2) is two separate splits.
    """
    strides, others = ([math.prod(shape[n:]) for n in range(len(shape) + 1)] for shape in (inner, other_inner))
    shared = set(strides) & set(others)
    for number, stride in enumerate(others):
        low = max(each for each in shared if each <= stride)
        high = min((each for each in shared if each > stride), default=math.inf)
        flat: Term = terms.ZERO
        for subscript, own in zip(subscripts, strides, strict=False):
            if low <= own < high:
                flat = op("add", flat, op("mul", own // low, subscript))
        quotient = op("floordiv", flat, stride // low)
        is_outermost = number == 0 or others[number - 1] == high
        yield quotient if is_outermost else op("mod", quotient, other_inner[number - 1])


# Joining and splitting


@implements(np.concatenate)
def concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Tracer:
    parts, axes = zip(*(on_axis(each, axis) for each in arrays), strict=True)
    trace, joined = parts[0].owner, axes[0]

    def problem() -> str:
        return f"shapes {' and '.join(str(part.example().shape) for part in parts)} cannot be joined on axis {joined}"

    if len({part.ndim for part in parts}) > 1:
        raise mismatch(problem())
    columns = list(zip(*(part.extents for part in parts), strict=True))
    starts = list(itertools.accumulate(columns[joined], operator.add, initial=Const(0)))
    extents = [starts[-1] if at == joined else same_extent(trace, column, problem) for at, column in enumerate(columns)]

    def element(at: Sequence[Term], first: int, end: int) -> Term:
        if end - first == 1:
            return parts[first].element(*replaced(at, joined, op("sub", at[joined], starts[first])))  # type: ignore[no-any-return]
        middle = (first + end) // 2
        return op("if", op("lt", at[joined], starts[middle]), element(at, first, middle), element(at, middle, end))

    kind, weight = max(part.kind for part in parts), sum(part.weight + 1 for part in parts)
    return generate(trace, extents, kind, lambda *at: element(at, 0, len(parts)), weight)


@implements(np.stack)
def _stack(arrays: Sequence[Any], axis: int = 0) -> Tracer:
    parts = [traced(each, may_change=not isinstance(each, int)) for each in arrays]
    if len({part.ndim for part in parts}) > 1:
        raise mismatch(f"shapes {' and '.join(str(part.example().shape) for part in parts)} cannot be stacked")
    return concatenate([expand_dims(part, axis) for part in parts], axis)


@implements(np.hstack)
def _hstack(tup: Sequence[Any]) -> Tracer:
    parts = [asarray(each, ndmin=1) for each in tup]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1)


@implements(np.split)
def _split(ary: Tracer, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    x, axis = on_axis(ary, axis)
    cuts = indices_or_sections
    if not np.ndim(cuts):
        sections = operator.index(cuts)
        if not x.owner.decide(build.equal(x.extents[axis] % sections, 0)):
            raise mismatch(f"axis {axis} of shape {x.example().shape} does not split into {sections} equal parts")
        cuts = [x.shape[axis] // sections * part for part in range(1, sections)]
    return [on_slice(x, axis, start, stop) for start, stop in itertools.pairwise([None, *cuts, None])]


# Shifts, repeats and borders


@implements(np.flip)
def _flip(m: Tracer, axis: Any = None) -> Tracer:
    flipped = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if position in flipped else 1) for position in range(m.ndim))]


@implements(np.roll)
def _roll(a: Tracer, shift: Any, axis: Any = None) -> Tracer:
    if axis is None:
        return _reshape(_roll(_reshape(a, -1), shift, 0), a.shape)
    shifts, axes = listed(shift), listed(axis)
    x = traced(a)
    for amount, each in zip(
        shifts * len(axes) if len(shifts) == 1 else shifts, axes * len(shifts) if len(axes) == 1 else axes, strict=True
    ):
        x = _roll_axis(*on_axis(x, each), traced(amount).term)
    return x


def _roll_axis(x: Tracer, axis: int, shift: Term) -> Tracer:
    return along(x, axis, x.extents[axis], lambda k: _wrapped(op("sub", k, shift), x.extents[axis]))


def _wrapped(k: Term, extent: Expr) -> Term:
    return k if extent is Const(0) else op("mod", k, extent)


@implements(np.repeat)
def _repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    x, axis = on_axis(a, axis)
    if np.ndim(repeats):
        return np.take(x, np.repeat(np.arange(x.owner.fixed(x.extents[axis])), np.asarray(repeats)), axis)
    times = as_extent(repeats)
    if x.extents[axis] is ONE:
        return along(x, axis, times, lambda k: 0)
    count = x.owner.fixed(times)
    return along(x, axis, x.extents[axis] * count, lambda k: op("floordiv", k, max(count, 1)))


@implements(np.tile)
def _tile(A: Any, reps: Any) -> Tracer:
    counts = as_extents(reps)
    x = asarray(A, ndmin=len(counts))
    counts = [ONE] * (x.ndim - len(counts)) + counts

    def origin(*at: Term) -> list[Term]:
        return [k if n is ONE else _wrapped(k, e) for k, n, e in zip(at, counts, x.extents, strict=True)]

    return view(x, [extent * count for extent, count in zip(x.extents, counts, strict=True)], origin)


_BORDERS: dict[str, Callable[[Term, Expr], Term]] = {
    "edge": lambda k, n: op("clamp", k, 0, n - 1),
    "wrap": _wrapped,
    "reflect": lambda k, n: op("min", op("abs", k), op("sub", 2 * n - 2, k)),
    "symmetric": lambda k, n: op("min", op("max", k, op("sub", -1, k)), op("sub", 2 * n - 1, k)),
}


def _pairs(given: Any, rank: int) -> Any:
    """What `np.pad` takes for both ends of every axis, spelt out."""
    rows = list(map(listed, given)) if is_sequence(listed(given)[0]) else [listed(given)]
    if len(rows) not in (1, rank) or any(len(row) > 2 for row in rows):
        raise mismatch(f"np.pad needs one pair, or one for each of the {rank} axes")
    return [(row[0], row[-1]) for row in (rows * rank)[:rank]]


@implements(np.pad)
def _pad(array: Any, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Tracer:
    x = traced(array)
    widths = [as_extents(pair) for pair in _pairs(pad_width, x.ndim)]
    if mode != "constant" and mode not in _BORDERS:
        raise refusal(f"np.pad cannot be traced with mode={mode!r}", f"use constant, {', '.join(_BORDERS)}")
    if not x.owner.decide(build.all_of(*(build.nonnegative(width) for pair in widths for width in pair))):
        raise mismatch("np.pad got a negative width")
    fills = _pairs(constant_values, x.ndim)
    for axis, (before, after) in enumerate(widths):
        if not (before is after is Const(0)):
            x = _pad_axis(x, axis, before, after, mode, fills[axis])
    return x


def _zero(like: Tracer) -> int:
    return False if like.kind is Kind.BOOL else 0


def _pad_axis(x: Tracer, axis: int, before: Expr, after: Expr, mode: str, fills: Sequence[Any]) -> Tracer:
    extent = x.extents[axis]
    if mode == "constant":
        ends = [
            broadcast(astype(traced(fill, may_change=True), x.dtype), replaced(x.extents, axis, width))
            for fill, width in zip(fills, (before, after), strict=True)
        ]
        if as_number(fills[0]) == as_number(fills[1]) == 0 and not x.indices:  # which passes know to be zero
            x = x.stored()
            element = lambda *at: Pad(x.element(*replaced(at, axis, op("sub", at[axis], before))), _zero(x))  # type: ignore[arg-type]  # noqa: E731
            return generate(x.owner, replaced(x.extents, axis, before + extent + after), x.kind, element)
        return concatenate([ends[0], x, ends[1]], axis)
    reach = {"reflect": extent - 1, "symmetric": extent}.get(mode)
    if reach is not None and not x.owner.decide(build.at_most(build.maximum(before, after), reach)):
        raise mismatch(f"a traced np.pad with mode={mode!r} cannot be wider than its axis")
    return along(x, axis, before + extent + after, lambda k: _BORDERS[mode](op("sub", k, before), extent))


@implements(np.lib.stride_tricks.sliding_window_view)
def _windows(x: Tracer, window_shape: Any, axis: Any = None) -> Tracer:
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    for position, width in zip(axes, as_extents(window_shape), strict=True):
        if not x.owner.decide(build.at_most(width, x.extents[position])):
            raise mismatch(f"a window of {x.owner.value(width)} does not fit in shape {x.example().shape}")
        extents = [*replaced(x.extents, position, x.extents[position] - width + 1), width]
        x = view(x, extents, lambda *at, p=position: replaced(at[:-1], p, op("add", at[p], at[-1])))
    return x


@implements(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    x, axis = on_axis(a, axis)
    if prepend is not None or append is not None:
        parts = [traced(each) for each in (prepend, x, append) if each is not None]
        x = concatenate([p if p.ndim else broadcast(p, replaced(x.extents, axis, ONE)) for p in parts], axis)
    for _ in range(n):
        x = (operator.ne if x.kind is Kind.BOOL else operator.sub)(
            on_slice(x, axis, 1, None), on_slice(x, axis, None, -1)
        )
    return x


# Diagonals and triangles


@implements(np.diagonal)
def diagonal(a: Tracer, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tracer:
    x = moveaxis(a, (axis1, axis2), (-2, -1))
    x = x[..., :, offset:] if offset >= 0 else x[..., -offset:, :]
    rows, columns = x.extents[-2:]
    extent = x.owner.agree(rows, columns)
    if extent is None:
        extent = rows if x.owner.decide(build.at_most(rows, columns)) else columns
    return view(x, [*x.extents[:-2], extent], lambda *at: [*at, at[-1]])


@implements(np.diag)
def _diag(v: Tracer, k: int = 0) -> Tracer:
    if v.ndim != 1:
        return diagonal(v, k)
    k = operator.index(k)
    side = v.extents[0] + abs(k)

    def element(i: Term, j: Term) -> Term:
        return op("if", op("eq", op("add", i, k), j), v.element(i if k >= 0 else j), _zero(v))

    return generate(v.owner, [side, side], v.kind, element, v.weight + 1)


def _triangle(keeps: Callable[[Any, Any], Any]) -> Callable[..., Tracer]:
    def select(m: Tracer, k: int = 0) -> Tracer:
        rows, columns = m.extents[-2:] if m.ndim > 1 else m.extents * 2
        return where(keeps(iota(rows)[:, None] + k, iota(columns)), m, _zero(m))

    return select


@implements(np.meshgrid)
def _meshgrid(*xi: Any, indexing: str = "xy") -> tuple[Tracer, ...]:
    order = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    lines = [_reshape(x, [-1 if at == axis else 1 for at in range(len(xi))]) for x, axis in zip(xi, order, strict=True)]
    return _broadcast_arrays(*lines)


@implements(np.broadcast_arrays)
def _broadcast_arrays(*args: Any) -> tuple[Tracer, ...]:
    return tuple(broadcast_all([traced(each) for each in args]))


register(
    {
        np.ravel: lambda a, order="C": _reshape(a, -1, order),
        np.matrix_transpose: lambda x: _swapaxes(x, -1, -2),
        np.atleast_1d: lambda a: asarray(a, ndmin=1),
        np.atleast_2d: lambda a: asarray(a, ndmin=2),
        np.vstack: lambda tup: concatenate([asarray(each, ndmin=2) for each in tup]),
        np.column_stack: lambda tup: concatenate(
            [traced(a) if np.ndim(a) > 1 else _reshape(a, (-1, 1)) for a in tup], 1
        ),
        np.append: lambda arr, values, axis=None: concatenate([arr, values], axis),
        np.flipud: lambda m: _flip(m, 0),
        np.fliplr: lambda m: _flip(m, 1),
        np.tril: _triangle(operator.ge),
        np.triu: _triangle(operator.le),
    }
)
