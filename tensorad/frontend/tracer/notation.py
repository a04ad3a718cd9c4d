"""Index notation: each construct of the language, with lambdas to bind its indices."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import numpy as np

from tensorad.frontend.surface import Derivative, Element, Pad, Range, Reduce, Term, Value, Var
from tensorad.frontend.tracer import terms
from tensorad.frontend.tracer.capture import as_extent, as_extents, traced
from tensorad.frontend.tracer.elementwise import broadcast, broadcast_all, broadcast_extents, combine
from tensorad.frontend.tracer.locations import assigned_name, here, mismatch, refusal
from tensorad.frontend.tracer.reductions import POSITIONS, reduced_kind
from tensorad.frontend.tracer.trace import Trace, current
from tensorad.frontend.tracer.value import Source, Tracer, from_source, own_axes, store
from tensorad.ir import build
from tensorad.ir.expr import DTYPE_KINDS, Expr, Index, Kind
from tensorad.ir.program import Reduction

Formula = Callable[..., Any]


def _index_names(formula: Formula, at_least: int) -> list[str]:
    """One name for each parameter that has no default."""
    if type(formula) is FunctionType and not formula.__code__.co_flags & inspect.CO_VARARGS:
        code = formula.__code__
        return list(code.co_varnames[: code.co_argcount - len(formula.__defaults__ or ())])
    parameters = inspect.signature(formula).parameters.values()
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD and p.default is p.empty]
    if any(p.kind is p.VAR_POSITIONAL for p in parameters):
        names += [var.name for var in terms.named_indices(at_least)][len(names) :]
    return names


def _per_index(formula: Formula, shape: Any) -> list[tuple[str, Any]]:
    """Each index's name and its entry of `shape`."""
    entries = None if shape is None else list(shape) if isinstance(shape, tuple | list) else [shape]
    names = _index_names(formula, len(entries or ()))
    if entries is not None and len(entries) != len(names):
        raise refusal(
            f"shape= has {len(entries)} entries for {len(names)} indices", "None leaves an extent to be inferred"
        )
    return list(zip(names, entries or [None] * len(names), strict=True))


@contextmanager
def _opened(trace: Trace, names: Sequence[str]) -> Iterator[tuple[list[Var], list[Tracer]]]:
    span = here()
    variables = [Var(name, span) for name in names]
    integers = [Index(f"{name}{len(trace.scope) + at}") for at, name in enumerate(names)]
    trace.scope.update({var: [] for var in variables})
    try:
        yield variables, [Tracer(trace, v, (), Kind.INT, known=i) for v, i in zip(variables, integers, strict=True)]
        for var in variables:
            _check_end(trace, var)
    finally:
        for var in variables:
            del trace.scope[var]


def _check_end(trace: Trace, var: Var) -> None:
    """The builder takes an end that came from a computed row for a stated one, which may cut other axes short."""
    noted = trace.subscripted.get(var, [])
    bare = [extent for extent in noted if extent is not None]
    if trace.scope[var] and var not in trace.stated and len(bare) == len(noted):
        for extent in bare:
            if not trace.decide(build.at_most(extent, end := trace.scope[var][0])):
                raise mismatch(f"{var.name} runs over axes of extents {trace.shape((end, extent))}: give it shape=")


def _state(trace: Trace, var: Var, extent: Expr) -> None:
    trace.scope[var].append(extent)
    trace.stated.add(var)


def tensor(formula: Formula, shape: Any = None) -> Tracer:
    trace, entries = current(), _per_index(formula, shape)
    with _opened(trace, [name for name, _ in entries]) as (variables, indices):
        for var, (_, entry) in zip(variables, entries, strict=True):
            if entry is not None:
                _state(trace, var, as_extent(entry))
        body = traced(formula(*indices), may_change=True)
        ends = [trace.scope[var] for var in variables]
        if all(ends) and set(body.indices) - set(variables):  # inside another formula, and with nothing to infer
            extents = [*(trace.at_least_zero(end[0]) for end in ends), *body.extents]
            own = dict(zip(variables, own_axes(extents), strict=False))
            return Tracer(trace, terms.substitute(body.term, own), extents, body.kind, body.weight)
        return store(trace, body, "T", generated=False, own=variables)


def reduction(kind: Reduction, formula: Formula, shape: Any = None, where: Any = None) -> Tracer:
    trace, entries = current(), _per_index(formula, shape)
    if not entries or (kind in POSITIONS and len(entries) > 1):
        raise refusal(f"ta.{kind.value} takes a lambda with {'one index' if entries else 'an index'}")
    with _opened(trace, [name for name, _ in entries]) as (variables, indices):
        bounds = [_bounds(trace, var, entry) for var, (_, entry) in zip(variables, entries, strict=True)]
        passes = traced(True if where is None else where(*indices) if callable(where) else where)
        body, passes = broadcast_all([traced(formula(*indices), may_change=True), passes])
        ranges = [
            Range(var, upper or trace.scope[var][:1], lower)
            for var, (lower, upper) in zip(variables, bounds, strict=True)
        ]
    reduced = Reduce(kind, ranges, body.term, passes.term, here())
    result = Tracer(trace, reduced, body.extents, reduced_kind(kind, body.kind), body.weight + 1)
    return result if result.indices else store(trace, result, "s", generated=False)


def _bounds(trace: Trace, var: Var, entry: Any) -> tuple[list[Term], list[Term]]:
    """The lower and the upper bound in an entry of `shape`: None, an end, or a slice or range."""
    start, stop = (entry.start, entry.stop) if isinstance(entry, slice | range) else (None, entry)
    if isinstance(entry, slice | range) and entry.step not in (None, 1):
        raise refusal("the range of an index cannot have a step", "scale the index instead: x[2*k]")
    found: list[list[Term]] = []
    for given, is_end in ((start, False), (stop, True)):
        bound = None if given is None else traced(given)
        if bound is not None and bound.ndim:
            raise mismatch(f"a bound must be a scalar, but has shape {bound.example().shape}")
        if bound is not None and bound.static is not None and bound.kind is Kind.INT:
            found.append([Value(static := trace.in_sizes(bound.static))])
            if is_end:
                _state(trace, var, static)
        else:
            found.append([] if bound is None else [bound.term])
    if entry is not None:
        trace.stated.add(var)
    return found[0], found[1]


def pad(element: Any, fill: Any = 0) -> Tracer:
    def formula(args: list[Term]) -> Term:
        if not isinstance(args[0], Element):
            raise refusal("ta.pad takes a subscripted tensor", "write ta.pad(x[i-1]); to pad a whole array, use np.pad")
        return Pad(args[0], args[1], here())

    values = [traced(element), traced(fill, may_change=not isinstance(fill, int))]
    return combine(values, max(value.kind for value in values), formula)


def diff(of: Any, by: Any) -> Tracer:
    trace, result, variable = current(), traced(of), traced(by)
    if result.ndim or variable.ndim:
        raise refusal("ta.diff takes single elements", "write ta.diff(y[i], x[j]), or use ta.grad or ta.jacobian")
    if not isinstance(variable.term, Element) or variable.term.tensor in trace.copies:
        raise refusal(
            "ta.diff differentiates by an element of an argument or of a ta.tensor",
            "define the tensor with ta.tensor, and compute the result from it",
        )
    derivative = Derivative(result.term, variable.term, here())
    return Tracer(trace, derivative, (), max(result.kind, variable.kind, Kind.REAL), 1)


class Declared(Tracer):
    """A tensor that may be read before it is defined, by its own formula too."""

    def define(self, formula: Formula) -> Declared:
        """Gives the formula. With fewer indices than the tensor has axes, it returns a whole row."""
        trace, name = self.owner, self.source.tensor  # type: ignore[union-attr]
        if name not in trace.declared or name in trace.postponed:
            raise refusal(f"{name} is already defined")
        names = _index_names(formula, self.ndim)
        if len(names) > self.ndim:
            raise mismatch(f"{name} has {self.ndim} axes, but its formula has {len(names)} indices")
        with _opened(trace, names) as (variables, indices):
            for var, extent in zip(variables, self.extents, strict=False):
                _state(trace, var, extent)
            body, row = traced(formula(*indices), may_change=True), self.extents[len(names) :]
            if trace.shape(broadcast_extents(trace, [row, body.extents])) != trace.shape(row):
                raise mismatch(
                    f"the formula has shape {body.example().shape}, but a row of {name} has {trace.shape(row)}"
                )
            formula_of_row = broadcast(body, row).term
        every = (*variables, *terms.axes(len(row)))
        trace.define(name, [Range(var, [e]) for var, e in zip(every, self.extents, strict=True)], formula_of_row, False)
        return self


def declare(shape: Any, dtype: Any = float) -> Declared:
    trace = current()
    if trace.scope:
        raise refusal("a recurrence cannot be declared inside a lambda", "declare it outside, with one more axis")
    extents = [trace.at_least_zero(extent) for extent in as_extents(shape)]
    name = trace.reserve(assigned_name("R"))
    plain = from_source(trace, Source(name, (None,) * len(extents)), extents, DTYPE_KINDS[np.dtype(dtype).kind])
    declared = trace.declared[name] = Declared(trace, plain.term, extents, plain.kind, source=plain.source)
    return declared
