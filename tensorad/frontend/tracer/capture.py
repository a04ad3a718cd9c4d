"""Anything that a traced function computes with, as a traced value: numbers, closed-over arrays, outer traces."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from tensorad.frontend.surface import Value
from tensorad.frontend.symbolic import Example, example_of
from tensorad.frontend.tracer.locations import refusal
from tensorad.frontend.tracer.proxies import ArrayProxy, holds_tracer
from tensorad.frontend.tracer.trace import Trace, current, escaped
from tensorad.frontend.tracer.value import IMPLEMENTATIONS, Tracer, from_integer, from_tensor
from tensorad.frontend.tracer.watch import snapshot
from tensorad.ir.expr import Const, Expr, Kind
from tensorad.ir.program import fresh_name


def traced(value: Any, may_change: bool = False) -> Tracer:
    """A value of the active trace. A number that `may_change` becomes an input once it has been seen to."""
    trace = current()
    if isinstance(value, Tracer):
        return value if value.owner is trace else _from_outer_trace(trace, value)
    if (number := as_number(value)) is not None:
        if may_change and not isinstance(number, bool) and trace.is_changing(number):
            return hidden_input(trace, "c", number, Example((), np.asarray(number).dtype))
        constant = Const(number)
        return Tracer(trace, Value(constant), (), constant.kind, known=constant if constant.kind <= Kind.REAL else None)
    if isinstance(value, list | tuple) and holds_tracer(value):
        stacked: Tracer = IMPLEMENTATIONS[np.stack](value)
        return stacked
    return _from_array(trace, value)


def as_number(value: Any) -> bool | int | float | complex | None:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if not isinstance(value, numbers.Number):
        return None
    if isinstance(value, numbers.Integral) and abs(int(value)) < 2**63:
        return int(value)
    return complex(value) if isinstance(value, complex | np.complexfloating) else float(value)  # type: ignore[arg-type]


def as_extent(value: Any) -> Expr:
    """An int or a size, as an expression in sizes. An int that has been seen to change becomes a size."""
    value = value[()] if isinstance(value, np.ndarray) else value
    number, trace = as_number(value), current()
    if type(number) is int and trace.is_changing(number):
        return _hidden_size(trace, abs(number), abs(number)) * (-1 if number < 0 else 1)
    given = traced(value)
    if given.static is None or given.kind is not Kind.INT:
        raise refusal(f"an extent must be made of ints and sizes, not {value!r}", "use x.shape, or a size by keyword")
    return given.owner.in_sizes(given.static)


def as_extents(shape: Any) -> list[Expr]:
    return [as_extent(each) for each in listed(shape)]


def listed(given: Any) -> list[Any]:
    """The items of a sequence or an array, or a scalar by itself."""
    return list(given) if is_sequence(given) else [given]


def is_sequence(given: Any) -> bool:
    return isinstance(given, tuple | list) or np.ndim(given) > 0


def hidden_input(trace: Trace, name: str, value: Any, example: Example) -> Tracer:
    tensor = trace.input(name, example)
    trace.hidden[tensor.name] = value
    return from_tensor(trace, tensor)


def _hidden_size(trace: Trace, given: Any, value: int) -> Expr:
    size = trace.size(fresh_name("n", trace.values), value)
    trace.hidden_sizes[size.name] = given
    return size


def _from_outer_trace(trace: Trace, value: Tracer) -> Tracer:
    """A constant of the inner function, so that derivatives of the two levels are never confused."""
    if not value.owner.encloses(trace):
        raise escaped()
    if id(value) not in trace.captures:
        if value.static is not None and value.kind is Kind.INT and (now := value.owner.value(value.static)) >= 0:
            inner = from_integer(trace, _hidden_size(trace, value, now))
        else:
            inner = hidden_input(trace, "outer", value, value.example())
        trace.captures[id(value)] = value, inner
    return trace.captures[id(value)][1]


def _from_array(trace: Trace, value: Any) -> Tracer:
    array = value if type(value) is ArrayProxy else np.asarray(value)
    if array.dtype == object and array.ndim and holds_tracer(items := array.tolist()):
        return traced(items)
    if array.dtype.kind not in "biufc":
        raise refusal(
            f"a value of type {type(value).__name__} cannot be traced",
            "use arrays and numbers, in lists, tuples and dicts",
        )
    if type(array) is ArrayProxy:
        if array.transposed is not None:
            flipped: Tracer = _from_array(trace, array.transposed).T
            return flipped
        name, now = array.name, array.array
    else:
        name, now = trace.closed_over.get(id(array), ""), array
    if id(array) in trace.captures:
        (_, kept), captured = trace.captures[id(array)]
        then = kept.held if type(kept) is ArrayProxy else kept
        if then is now or (then.shape, then.tobytes()) == (now.shape, now.tobytes()):
            return captured
    # The function may yet write to the array, as to a buffer that a loop fills again. A proxy sees that coming.
    kept = array if type(array) is ArrayProxy and array.held is now else snapshot(now) if name else now.copy()
    captured = hidden_input(trace, name or "c", kept, example_of(array))
    trace.captures[id(array)] = (array, kept), captured
    return captured
