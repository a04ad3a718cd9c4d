"""Reductions and running totals over the axes of traced values."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tensorad.frontend.surface import Element, Pad, Range, Reduce, Term, TermLike
from tensorad.frontend.tracer import terms
from tensorad.frontend.tracer.capture import traced
from tensorad.frontend.tracer.elementwise import apply, are_masks, astype, broadcast_all
from tensorad.frontend.tracer.locations import assigned_name, here, refusal
from tensorad.frontend.tracer.rearranging import diagonal, expand_dims, moveaxis, on_axis, on_slice, replaced
from tensorad.frontend.tracer.terms import op
from tensorad.frontend.tracer.trace import Trace
from tensorad.frontend.tracer.value import Tracer, from_tensor, generate, implements, register, store
from tensorad.ir.expr import Expr, Kind
from tensorad.ir.program import Reduction

POSITIONS = (Reduction.ARGMAX, Reduction.ARGMIN)


def reduced_kind(reduction: Reduction, kind: Kind) -> Kind:
    if reduction in POSITIONS:
        return Kind.INT
    return max(kind, Kind.REAL if reduction in (Reduction.PROD, Reduction.MEAN, Reduction.LOGSUMEXP) else Kind.INT)


def settled(value: Tracer) -> Tracer:
    """A reduction as a tensor of its own, unless it is part of a formula in index notation."""
    return value if value.indices else store(value.owner, value, assigned_name("t"), generated=True)


def reduce_over(
    trace: Trace,
    reduction: Reduction,
    extents: Sequence[Expr],
    over: Sequence[Expr],
    kind: Kind,
    body: Callable[[Sequence[Term], Sequence[Term]], TermLike],
    where: Callable[[Sequence[Term], Sequence[Term]], TermLike] = lambda at, inner: True,
) -> Tracer:
    """The value of shape `extents` that reduces `body(subscripts, indices)`, for indices below `over`."""
    inner = terms.named_indices(len(over), "klmnpq"[max(len(extents) - 2, 0) :] or "r")
    ranges = [Range(var, [extent]) for var, extent in zip(inner, over, strict=True)]

    def element(*at: Term) -> TermLike:
        return Reduce(reduction, ranges, body(at, inner), where(at, inner), here()) if ranges else body(at, inner)

    result = generate(trace, extents, reduced_kind(reduction, kind) if ranges else kind, element, weight=1)
    return settled(result) if ranges else result


def reduce(reduction: Reduction, a: Any, axis: Any = None, keepdims: bool = False, where: Any = True) -> Tracer:
    x, mask = broadcast_all([traced(a), traced(where)])
    if reduction in POSITIONS and axis is None and x.ndim != 1:
        flat = reduce(reduction, np.ravel(x), where=np.ravel(mask))
        return flat[(None,) * x.ndim] if keepdims else flat
    gone = tuple(range(x.ndim)) if axis is None else tuple(sorted(normalize_axis_tuple(axis, x.ndim)))
    if not gone and (where is not True or x.kind < reduced_kind(reduction, x.kind)):
        return reduce(reduction, x[None], 0, where=mask[None])
    kept = [position for position in range(x.ndim) if position not in gone]

    def at_point(value: Tracer) -> Callable[[Sequence[Term], Sequence[Term]], Term]:
        return lambda at, inner: value.element(*(k for _, k in sorted(zip((*kept, *gone), (*at, *inner), strict=True))))

    extents, over = ([x.extents[position] for position in group] for group in (kept, gone))
    result = reduce_over(x.owner, reduction, extents, over, x.kind, at_point(x), at_point(mask))
    return expand_dims(result, gone) if keepdims else result


def _accumulating(reduction: Reduction, join: str) -> Callable[..., Tracer]:
    def function(
        a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Tracer:
        result = reduce(reduction, a if dtype is None else astype(a, dtype), axis, keepdims, where)
        if join in ("max", "min") and are_masks(a):
            result = result > 0
        return result if initial is None else apply(join, result, initial)

    return function


def _plain(reduction: Reduction) -> Callable[..., Tracer]:
    return lambda a, axis=None, *, keepdims=False: reduce(reduction, a, axis, keepdims)


def _squared_modulus(x: Any) -> Any:
    return x.real**2 + x.imag**2 if x.kind is Kind.COMPLEX else x**2


@implements(np.var)
def _variance(a: Tracer, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    squares = _squared_modulus(a.shareable() - np.mean(a, axis, keepdims=True))
    count = math.prod(a.shape[at] for at in (range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim)))
    return np.sum(squares, axis, keepdims=keepdims) / np.maximum(count - ddof, 0)


@implements(np.average)
def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    x = traced(a)
    if weights is None:
        return np.mean(x, axis, keepdims=keepdims)
    w = traced(weights)
    if axis is not None and w.ndim < x.ndim:  # the weights have just the axes that are averaged, in that order
        w = moveaxis(w[(..., *[None] * (x.ndim - w.ndim))], range(w.ndim), axis)
    return np.sum(x * w, axis, keepdims=keepdims) / np.sum(w, axis, keepdims=keepdims)


@implements(np.linalg.norm)
def _norm(x: Tracer, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    ord = float(ord) if isinstance(ord, Tracer) else ord
    is_matrix = len(axis) == 2 if isinstance(axis, tuple) else axis is None and x.ndim == 2
    if ord in (None, "fro") or (ord == 2 and not is_matrix):
        return np.sqrt(np.sum(_squared_modulus(x), axis, keepdims=keepdims))
    if is_matrix:
        if ord not in (1, math.inf):
            raise refusal(f"the matrix norm {ord!r} cannot be traced", "those of order 'fro', 1 and inf can")
        both = axis or (0, 1)
        return np.max(np.sum(abs(x), both[ord != 1], keepdims=True), both, keepdims=keepdims)
    if ord in (math.inf, -math.inf):
        return (np.max if ord > 0 else np.min)(abs(x), axis, keepdims=keepdims)
    total = np.sum(abs(x) ** ord if ord else x != 0, axis, keepdims=keepdims)
    return total ** (1 / ord) if ord else total


@implements(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    values, axis = on_axis(y, axis)
    if x is not None:
        dx = (
            np.diff(traced(x), axis=axis)
            if np.ndim(x) > 1
            else np.diff(traced(x))[(..., *[None] * (values.ndim - 1 - axis))]
        )
    return np.sum(dx * (on_slice(values, axis, 1, None) + on_slice(values, axis, None, -1)), axis) / 2


def _running(reduction: Reduction, join: str, identity: Any) -> Callable[..., Tracer]:
    """Totals so far, as the recurrence `c[k] = join(c[k-1], x[k])`."""

    def function(a: Any, axis: int | None = None) -> Tracer:
        x, axis = on_axis(a, axis)
        trace = x.owner
        if x.indices or trace.declared:  # where a new recurrence has no place, each total is a reduction
            return reduce_over(
                trace,
                reduction,
                x.extents,
                [x.extents[axis]],
                x.kind,
                lambda at, inner: x.element(*replaced(at, axis, *inner)),
                lambda at, inner: op("le", *inner, at[axis]),
            )
        name, at = trace.reserve(assigned_name("total")), terms.named_indices(x.ndim)
        before, own = Element(name, replaced(at, axis, op("sub", at[axis], 1))), x.element(*at)
        body = (
            op("if", op("eq", at[axis], 0), own, op(join, before, own))
            if identity is None
            else op(join, Pad(before, identity), own)
        )
        tensor = trace.define(name, [Range(var, [e]) for var, e in zip(at, x.extents, strict=True)], body, False)
        assert tensor is not None
        return from_tensor(trace, dataclasses.replace(tensor, shape=x.extents))

    return function


def logsumexp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    return reduce(Reduction.LOGSUMEXP, a, axis, keepdims)


def log_softmax(x: Any, axis: Any = None) -> Any:
    shifted = _less_maximum(traced(x), axis)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


def softmax(x: Any, axis: Any = None) -> Any:
    weights = np.exp(_less_maximum(traced(x), axis)).shareable()
    return weights / np.sum(weights, axis, keepdims=True)


def _less_maximum(x: Tracer, axis: Any) -> Any:
    return x.shareable() - apply("stop_gradient", np.max(x, axis, keepdims=True))


def _register_ufunc(name: str, reduction: Reduction, join: str, identity: Any, *functions: Any) -> None:
    total, running = _accumulating(reduction, join), _running(reduction, join, identity)
    register(dict.fromkeys(functions, total))
    register({f"{name}.reduce": _first_axis(total), f"{name}.accumulate": _first_axis(running)})


def _first_axis(function: Callable[..., Tracer]) -> Callable[..., Tracer]:
    return functools.partial(function, axis=0)


_register_ufunc("add", Reduction.SUM, "add", 0, np.sum)
_register_ufunc("multiply", Reduction.PROD, "mul", 1, np.prod)
_register_ufunc("maximum", Reduction.MAX, "max", None, np.max, np.amax)
_register_ufunc("minimum", Reduction.MIN, "min", None, np.min, np.amin)
_register_ufunc("logaddexp", Reduction.LOGSUMEXP, "logaddexp", None)
register(
    {
        np.mean: _accumulating(Reduction.MEAN, ""),
        np.argmax: _plain(Reduction.ARGMAX),
        np.argmin: _plain(Reduction.ARGMIN),
        np.cumsum: _running(Reduction.SUM, "add", 0),
        np.cumprod: _running(Reduction.PROD, "mul", 1),
        np.std: lambda a, *args, **options: np.sqrt(_variance(a, *args, **options)),
        np.count_nonzero: lambda a, axis=None, *, keepdims=False: np.sum(astype(a, bool), axis, keepdims=keepdims),
        np.any: lambda a, axis=None, *, keepdims=False: np.count_nonzero(a, axis, keepdims=keepdims) > 0,
        np.all: lambda a, axis=None, *, keepdims=False: ~np.any(~astype(a, bool), axis, keepdims=keepdims),
        np.nansum: lambda a, axis=None, *, keepdims=False: np.sum(a, axis, keepdims=keepdims, where=~np.isnan(a)),
        np.nanmean: lambda a, axis=None, *, keepdims=False: np.mean(a, axis, keepdims=keepdims, where=~np.isnan(a)),
        np.ptp: lambda a, axis=None: np.max(a, axis) - np.min(a, axis),
        np.trace: lambda a, offset=0, axis1=0, axis2=1: np.sum(diagonal(a, offset, axis1, axis2), -1),
        # Not NumPy's, and not ufuncs: `proxies` sends these functions of scipy.special here.
        **{function.__name__: function for function in (logsumexp, log_softmax, softmax)},
    }
)
