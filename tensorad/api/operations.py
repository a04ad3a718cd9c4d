"""What traced functions are written with, besides NumPy. Outside a trace, an operation computes its result at once."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorad.api.traced import TracedKernel
from tensorad.errors import ArgumentError
from tensorad.frontend.tracer import elementwise, notation, reductions
from tensorad.frontend.tracer.custom import ScalarFunction
from tensorad.frontend.tracer.locations import refusal
from tensorad.frontend.tracer.trace import active
from tensorad.ir.functions import FUNCTIONS, OPERATORS, on_arrays
from tensorad.ir.program import Reduction

Formula = Callable[..., Any]


def _evaluate(operation: Formula, *args: Any, **options: Any) -> Any:
    if active.get() is not None:
        return operation(*args, **options)
    return TracedKernel(functools.partial(operation, *args, **options), "numpy")()


def _require_trace(name: str) -> None:
    if active.get() is None:
        raise refusal(f"ta.{name} works only inside a traced function", "decorate the function with @ta.kernel")


def tensor(formula: Formula, shape: Any = None) -> Any:
    """The tensor whose element at `i, j, ...` is `formula(i, j, ...)`.

    `shape` has an extent for each index, or None to infer it from the subscripts as the language does.
    """
    return _evaluate(notation.tensor, formula, shape)


def declare(shape: Any, dtype: Any = float) -> notation.Declared:
    """A tensor to be defined by a recurrence: `h = ta.declare(n)`, then `h.define(lambda t: x[t] + ta.pad(h[t-1]))`.

    Tensors that read each other are all declared first.
    """
    _require_trace("declare")
    return notation.declare(shape, dtype)


def pad(element: Any, fill: Any = 0) -> Any:
    """`ta.pad(x[i-1])` is the element, or `fill` where a subscript is out of bounds."""
    _require_trace("pad")
    return notation.pad(element, fill)


def diff(of: Any, by: Any) -> Any:
    """The derivative of one element by another, as in `ta.diff(energy, R[i, d])`."""
    _require_trace("diff")
    return notation.diff(of, by)


def where(condition: Any, a: Any, b: Any) -> Any:
    """`a` where the condition holds, else `b`. The branch not taken reads nothing and leaks no NaN."""
    return np.where(condition, a, b)[()] if active.get() is None else elementwise.where(condition, a, b)


def asarray(value: Any, dtype: Any = None) -> Any:
    """`np.asarray`, which also takes traced values, and gives an array that traced indices can subscript."""
    return np.asarray(value, dtype) if active.get() is None else elementwise.asarray(value, dtype)


def function(body: Formula) -> ScalarFunction:
    """A decorator for a scalar function whose partial derivatives can be replaced, with `@f.derivative("x")`."""
    return ScalarFunction(body)


def _reduction(reduction: Reduction) -> Formula:
    def reduce(x: Any, axis: Any = None, *, keepdims: bool = False, shape: Any = None, where: Any = None) -> Any:
        if callable(x):
            if axis is not None or keepdims:
                raise ArgumentError(f"ta.{reduction.value} of a lambda takes its bounds as shape=, and has no axis")
            return _evaluate(notation.reduction, reduction, x, shape, where)
        if shape is not None or callable(where):
            raise ArgumentError(f"ta.{reduction.value} takes shape=, or a lambda for where=, only with a lambda")
        is_axis = isinstance(axis, int | np.integer | tuple) and np.ndim(x) > 0
        if reduction in (Reduction.MAX, Reduction.MIN) and axis is not None and not is_axis:
            return (maximum if reduction is Reduction.MAX else minimum)(x, axis)  # the language's max(a, b)
        return _evaluate(reductions.reduce, reduction, x, axis, keepdims, True if where is None else where)

    reduce.__name__ = reduce.__qualname__ = reduction.value
    reduce.__doc__ = f"""The {reduction.value} of a lambda over its indices, or of an array over `axis`.

    With a lambda, `shape` has for each index an end, a `slice(start, end)` or None, and `where` is a second lambda
    that selects terms.
    """
    return reduce


def _scalar_function(name: str, spelling: str, arity: int) -> Formula:
    def apply(*operands: Any) -> Any:
        if len(operands) != arity:
            raise ArgumentError(f"ta.{name} takes {arity} argument{'s' * (arity > 1)}, not {len(operands)}")
        return on_arrays(spelling, arity)(*operands) if active.get() is None else elementwise.apply(name, *operands)

    apply.__name__ = apply.__qualname__ = name
    apply.__doc__ = f"The language's `{name}`, on each element."
    return apply


sum, prod, mean = map(_reduction, (Reduction.SUM, Reduction.PROD, Reduction.MEAN))
max, min, logsumexp = map(_reduction, (Reduction.MAX, Reduction.MIN, Reduction.LOGSUMEXP))
argmax, argmin = map(_reduction, (Reduction.ARGMAX, Reduction.ARGMIN))

clamp = _scalar_function("clamp", "np.clip({0}, {1}, {2})", 3)
_FUNCTIONS = {
    name: _scalar_function(name, row.numpy, row.arity) for name, row in FUNCTIONS.items() if name not in OPERATORS
}
minimum, maximum = _FUNCTIONS.pop("min"), _FUNCTIONS.pop("max")
globals().update(_FUNCTIONS)
