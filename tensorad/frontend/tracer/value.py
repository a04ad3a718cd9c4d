"""Traced values: a shape, and a formula for one element that is stored as a tensor only when it has to be."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tensorad.frontend.surface import Element, Range, Term, TermLike, Value, Var, term
from tensorad.frontend.symbolic import Example, Symbolic
from tensorad.frontend.tracer import terms
from tensorad.frontend.tracer.locations import ConversionError, assigned_name, here, refusal
from tensorad.frontend.tracer.trace import Trace
from tensorad.ir.expr import Const, Expr, Kind, postorder
from tensorad.ir.program import Tensor

_F = TypeVar("_F", bound=Callable[..., Any])

ONE: Expr = Const(1)

# By NumPy function, by the name of a ufunc or of its method, and for `[]` and `.at`.
IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {}

_INDEX_NOTATION = "write it in index notation, with ta.tensor and ta.sum, or compute it outside the traced function"
_IN_PLACE = "traced values cannot be changed: build a new one, as in `y = y + 1` or `y = y.at[k].set(v)`"


def register(implementations: Mapping[Any, Callable[..., Any]]) -> None:
    IMPLEMENTATIONS.update(implementations)


def implements(*keys: Any) -> Callable[[_F], _F]:
    def decorate(function: _F) -> _F:
        register(dict.fromkeys(keys, function))
        return function

    return decorate


class Source(NamedTuple):
    """Whole axes of a tensor: its subscripts, with None for each axis of the value."""

    tensor: str
    subscripts: tuple[Term | None, ...]

    def filled(self, subscripts: Sequence[Term | None]) -> Source:
        remaining = iter(subscripts)
        return Source(self.tensor, tuple([next(remaining) if s is None else s for s in self.subscripts]))


def _method(function: Any) -> Callable[..., Any]:
    return lambda self, *args, **options: function(self, *args, **options)


class Tracer(NDArrayOperatorsMixin, Symbolic):
    """An array inside a traced function.

    `term` is the element at `terms.axes(rank)`; it never mentions an axis whose extent is the constant 1. `weight`
    counts its operations. `known` is the value as an expression, if it is made of sizes, indices and int arguments.
    """

    def __init__(
        self,
        trace: Trace,
        formula: Term,
        extents: Sequence[Expr],
        kind: Kind,
        weight: int = 0,
        source: Source | None = None,
        known: Expr | None = None,
    ) -> None:
        self.owner, self.term, self.extents, self.kind = trace, formula, tuple(extents), kind
        self.weight, self.source, self.known = weight, source, known

    @property
    def indices(self) -> list[Var]:
        """The indices of enclosing lambdas that it depends on, outermost first."""
        free = self.term.free - terms.AXES
        if not free <= self.owner.scope.keys():
            raise refusal("an index was used outside its lambda", "return what depends on it from the lambda")
        return [var for var in self.owner.scope if var in free] if free else []

    @property
    def static(self) -> Expr | None:
        """The value as an expression, if it is known without running the kernel."""
        return None if self.known is None or self.known.indices else self.known

    def element(self, *subscripts: TermLike) -> Term:
        if self.source is not None:
            return Element(self.source.tensor, self.source.filled(list(map(term, subscripts))).subscripts, here())  # type: ignore[arg-type]
        pairs = zip(terms.axes(self.ndim), map(term, subscripts), strict=True)
        replacements = {axis: subscript for axis, subscript in pairs if axis is not subscript}
        return terms.substitute(self.term, replacements) if replacements else self.term

    def stored(self) -> Tracer:
        """Turns into whole axes of a tensor, which has one more axis for each enclosing index."""
        if self.source is None:
            held = store(self.owner, self, "t", generated=True)
            self.term, self.weight, self.source = held.term, 0, held.source
            self.owner.copies.add(self.source.tensor)  # type: ignore[union-attr]
        return self

    def shareable(self) -> Tracer:
        """Stored, if reading each element many times would repeat work and there is no enclosing index."""
        return self.stored() if self.weight and self.term.free <= terms.AXES else self

    def example(self) -> Example:
        return Example(self.owner.shape(self.extents), self.dtype)

    # What arrays say of themselves

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple([from_integer(self.owner, extent) for extent in self.extents])

    @property
    def ndim(self) -> int:
        return len(self.extents)

    @property
    def size(self) -> Any:
        return from_integer(self.owner, math.prod(self.extents, start=ONE))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.owner.dtype(self.kind)

    def __len__(self) -> int:
        if not self.extents:
            raise TypeError("len() of a traced scalar")
        return int(self.owner.pin(self.extents[0]))

    def __iter__(self) -> Iterator[Tracer]:
        return (self[position] for position in range(len(self)))

    def __repr__(self) -> str:
        if self.static is not None:
            return f"<traced {self.static} = {self.owner.value(self.static)}>"
        return f"<traced {self.dtype}{list(self.example().shape)}>"

    # Conversions, which only sizes allow

    def _concrete(self, message: str, hint: str) -> Any:
        if self.static is None:
            raise ConversionError(message, here(), hint)
        return self.owner.pin(self.static)

    def __bool__(self) -> bool:
        if (
            self.static is not None
            and max(node.kind for node in postorder(self.static)) <= Kind.INT
            and self.kind is Kind.BOOL
        ):
            return self.owner.decide(self.static)
        return bool(
            self._concrete(
                "a traced value has no truth value for Python's `if`, `while`, `and`, `or`, `min` or `max`",
                "select with ta.where(condition, a, b) or np.maximum, and combine conditions with & | ~",
            )
        )

    def __index__(self) -> int:
        hint = "loop with ta.tensor or ta.sum; to subscript a NumPy array with it, write ta.asarray(W)[i]"
        return int(self._concrete("a traced value cannot become a Python int", hint))

    __int__ = __index__

    def __float__(self) -> float:
        hint = "use np.exp, not math.exp; to fill an array, use np.stack, ta.tensor or ta.asarray(y).at[k].set(v)"
        return float(self._concrete("a traced value cannot become a Python number", hint))

    item = __float__

    def __round__(self, ndigits: int | None = None) -> Any:
        if self.static is not None:
            return round(self.owner.pin(self.static), ndigits)
        return np.round(self).astype(int) if ndigits is None else np.round(self, ndigits)

    def __mul__(self, other: Any) -> Any:
        """A size is a Python int, so `[0] * n` repeats the list."""
        if isinstance(other, list | tuple) and self.static is not None and self.kind <= Kind.INT:
            return other * int(self)
        return super().__mul__(other)

    def __rmul__(self, other: Any) -> Any:
        return self * other if isinstance(other, list | tuple) else super().__rmul__(other)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        hint = "use ta.asarray in place of np.asarray and np.array, and ta.asarray(W)[i] to subscript a NumPy array; "
        hint += f"for a function that tensorad does not know, {_INDEX_NOTATION}"
        return np.array(self._concrete("a traced value cannot become a NumPy array", hint), dtype)

    def __hash__(self) -> int:
        return id(self) if self.static is None else hash(self.owner.pin(self.static))

    def __format__(self, specification: str) -> str:
        return repr(self) if self.static is None else format(self.owner.pin(self.static), specification)

    def __str__(self) -> str:
        return format(self)

    def __copy__(self) -> Tracer:
        return self

    def __deepcopy__(self, memo: Any) -> Tracer:
        return self

    # NumPy's protocols

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if "out" in options:
            raise refusal("a traced result cannot be written into an array", _IN_PLACE)
        operands = tuple([IMPLEMENTATIONS[np.asarray](x) if isinstance(x, list | tuple) else x for x in operands])
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        if method == "outer" and ufunc.__name__ in IMPLEMENTATIONS:
            return IMPLEMENTATIONS[method](ufunc, *operands)
        return dispatch(name, name, operands, options)

    def __array_function__(self, function: Any, types: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
        return dispatch(function, f"{function.__module__}.{function.__name__}", args, options)

    def __getitem__(self, key: Any) -> Tracer:
        found: Tracer = IMPLEMENTATIONS[operator.getitem](self, key)
        return found

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise refusal("a traced value cannot be assigned to", _IN_PLACE)

    def _rebind(self, other: Any) -> Any:
        return NotImplemented  # so that `y += x` means `y = y + x`

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ifloordiv__ = __imod__ = __ipow__ = __imatmul__ = _rebind
    __iand__ = __ior__ = __ixor__ = _rebind

    @property
    def at(self) -> Any:
        """`x.at[key].set(v)` and `x.at[key].add(v)` give changed copies."""
        return IMPLEMENTATIONS["at"](self)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *order: Any) -> Any:
        return np.transpose(self, order[0] if len(order) == 1 and not isinstance(order[0], int) else order or None)

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        return IMPLEMENTATIONS[np.astype](self, dtype)

    T, mT = property(np.transpose), property(np.matrix_transpose)
    real, imag = property(np.real), property(np.imag)
    conj = conjugate = _method(np.conj)
    ravel = flatten = _method(np.ravel)
    sum, prod, mean, max, min = map(_method, (np.sum, np.prod, np.mean, np.max, np.min))
    var, std, argmax, argmin, any, all = map(_method, (np.var, np.std, np.argmax, np.argmin, np.any, np.all))
    cumsum, cumprod, dot, clip, round = map(_method, (np.cumsum, np.cumprod, np.dot, np.clip, np.round))
    squeeze, swapaxes, diagonal, take = map(_method, (np.squeeze, np.swapaxes, np.diagonal, np.take))
    repeat, copy, trace = map(_method, (np.repeat, np.copy, np.trace))

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"traced values have no attribute {name!r}: {_INDEX_NOTATION}")


def dispatch(key: Any, name: str, args: Sequence[Any], options: dict[str, Any]) -> Any:
    function = IMPLEMENTATIONS.get(key)
    if function is None:
        raise refusal(f"{name} cannot be traced", _INDEX_NOTATION)
    options = {k: v for k, v in options.items() if v is not None or k not in ("out", "dtype")}
    try:
        return function(*args, **options)
    except TypeError as error:
        if error.__traceback__ is not None and error.__traceback__.tb_next is None:  # the call itself did not fit
            problem = str(error).partition("() ")[2]
            raise refusal(f"the traced {name} {problem}", f"leave that option out, or {_INDEX_NOTATION}") from None
        raise


def from_integer(trace: Trace, expr: Expr) -> Any:
    """An expression in sizes, as a Python int if it is constant."""
    return expr.value if isinstance(expr, Const) else Tracer(trace, Value(expr), (), expr.kind, known=expr)


def own_axes(extents: Sequence[Expr]) -> list[Term]:
    return [terms.ZERO if e is ONE else axis for e, axis in zip(extents, terms.axes(len(extents)), strict=True)]


def from_source(trace: Trace, source: Source, extents: Sequence[Expr], kind: Kind, text: str = "") -> Tracer:
    element = Element(source.tensor, source.filled(own_axes(extents)).subscripts, here(), text)  # type: ignore[arg-type]
    return Tracer(trace, element, extents, kind, source=source)


def from_tensor(trace: Trace, tensor: Tensor, leading: Sequence[Term] = ()) -> Tracer:
    extents = tensor.shape[len(leading) :]
    return from_source(trace, Source(tensor.name, (*leading, *[None] * len(extents))), extents, tensor.kind)


def generate(
    trace: Trace, extents: Sequence[Expr], kind: Kind, element: Callable[..., TermLike], weight: int = 0
) -> Tracer:
    """The value whose element at some subscripts is `element(*subscripts)`."""
    return Tracer(trace, term(element(*own_axes(extents))), extents, kind, weight)


def store(trace: Trace, value: Tracer, default_name: str, generated: bool, own: Sequence[Var] = ()) -> Tracer:
    """Defines a tensor with an axis for each enclosing index, each of `own`, and each axis of the value."""
    outer = [var for var in value.indices if var not in own]
    ranges = [Range(var, trace.scope[var][:1]) for var in (*outer, *own)]
    ranges += [Range(axis, [extent]) for axis, extent in zip(terms.axes(value.ndim), value.extents, strict=True)]
    name = trace.reserve(default_name if generated else assigned_name(default_name))
    tensor = trace.define(name, ranges, value.term, generated)
    if tensor is None:
        if not all(trace.scope[var] for var in own):
            raise refusal("a tensor that reads an unfinished recurrence has no known shape", "give it shape=")
        extents = (*[trace.scope[var][0] for var in own], *value.extents)
        return from_source(trace, Source(name, (*outer, *[None] * len(extents))), extents, value.kind)
    # The builder clamps stated extents at 0, which those of traced values have no need of.
    inferred = tensor.shape[len(outer) : tensor.rank - value.ndim]
    source = Source(name, (*outer, *[None] * (len(own) + value.ndim)))
    return from_source(trace, source, (*inferred, *value.extents), tensor.kind)


def tensor_of(value: Tracer, default_name: str, generated: bool) -> str:
    """The name of a tensor that holds just this value, after one axis for each enclosing index."""
    if value.source is None or any(subscript is not None for subscript in value.source.subscripts):
        value = store(value.owner, value, default_name, generated)
    assert value.source is not None
    return value.source.tensor
