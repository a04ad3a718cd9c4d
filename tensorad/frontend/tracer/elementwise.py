"""Operations on each element, with NumPy's broadcasting. A chain of them stays one formula."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorad.frontend import lowering
from tensorad.frontend.surface import Operation, Term, Value
from tensorad.frontend.tracer import terms
from tensorad.frontend.tracer.capture import as_number, traced
from tensorad.frontend.tracer.locations import here, mismatch, refusal
from tensorad.frontend.tracer.trace import Trace, current
from tensorad.frontend.tracer.value import ONE, Tracer, generate, implements, register
from tensorad.ir import build
from tensorad.ir.expr import DTYPE_KINDS, Expr, Kind
from tensorad.ir.functions import FUNCTIONS

_HEAVIEST = 64  # operations in a formula that is not stored, which bounds what its uses can repeat

_CONDITIONS = frozenset({"lt", "le", "gt", "ge", "eq", "ne", "and", "or", "not"})
_KEEP_INTEGERS = frozenset(
    {"add", "sub", "mul", "neg", "floordiv", "mod", "min", "max", "abs", "clamp", "floor", "ceil"}
)


def broadcast_extents(trace: Trace, shapes: Sequence[Sequence[Expr]]) -> list[Expr]:
    result: list[Expr] = [ONE] * max(map(len, shapes), default=0)
    for shape in shapes:
        for position, extent in enumerate(shape, len(result) - len(shape)):
            common = extent if result[position] is ONE else result[position]
            if extent is not ONE and (agreed := trace.agree(common, extent)) is not None:
                result[position] = agreed
            elif not is_one(trace, extent):
                if not is_one(trace, common):
                    listed = " and ".join(str(trace.shape(each)) for each in shapes)
                    raise mismatch(f"shapes {listed} cannot be broadcast together")
                result[position] = extent
    return result


def is_one(trace: Trace, extent: Expr) -> bool:
    return trace.value(extent) == 1 and trace.decide(build.equal(extent, 1))


def broadcast(value: Tracer, extents: Sequence[Expr]) -> Tracer:
    """The value at a shape that `broadcast_extents` gave."""
    if not value.extents or value.extents == tuple(extents):
        return (
            value if value.ndim == len(extents) else Tracer(value.owner, value.term, extents, value.kind, value.weight)
        )
    trace, target = value.owner, extents[len(extents) - value.ndim :]
    spread = [
        a is not b and (b is ONE or trace.value(a) != trace.value(b))
        for a, b in zip(value.extents, target, strict=True)
    ]
    if any(spread) or value.ndim < len(extents):
        value = value.shareable()
    axes = [
        terms.ZERO if fixed or own is ONE else axis
        for fixed, own, axis in zip(spread, value.extents, terms.axes(value.ndim), strict=True)
    ]
    return Tracer(trace, value.element(*axes), extents, value.kind, value.weight)


def broadcast_all(values: Sequence[Tracer]) -> list[Tracer]:
    if all(value.extents == values[0].extents for value in values):
        return list(values)
    extents = broadcast_extents(values[0].owner, [value.extents for value in values])
    return [broadcast(value, extents) for value in values]


def combine(values: Sequence[Tracer], kind: Kind, formula: Callable[[list[Term]], Term]) -> Tracer:
    """One operation on the elements of these values."""
    values = broadcast_all(values)
    weight = 1 + sum(value.weight for value in values)
    result = Tracer(values[0].owner, formula([value.term for value in values]), values[0].extents, kind, weight)
    return result.shareable() if weight > _HEAVIEST and not result.owner.defining_function else result


def apply(name: str, *operands: Any) -> Tracer:
    """An `Operation` of the surface language."""
    values = operands_of(name, operands)
    kind, trace = _kind(name, [value.kind for value in values]), values[0].owner
    result = combine(values, kind, lambda args: Operation(name, args, here()))
    known = {value.term: value.known for value in values if value.known is not None}
    if isinstance(result.term, Operation) and not result.ndim and all(value.known is not None for value in values):
        result.known = lowering.apply(result.term, known)
        if not (result.known.indices or result.known.has_reads):
            return Tracer(trace, Value(result.known), (), kind, known=result.known)
    return result


def operands_of(name: str, operands: Sequence[Any]) -> list[Tracer]:
    """Numbers may become inputs, unless they are part of a subscript or an exponent that products can replace."""
    arrays = {position: traced(each) for position, each in enumerate(operands) if as_number(each) is None}
    on_data = any(value.known is None and (value.kind >= Kind.REAL or name in _CONDITIONS) for value in arrays.values())

    def may_change(position: int, number: Any) -> bool:
        if (name, position) in (("pow", 1), ("polygamma", 0)) and 2 * number in range(-8, 17):
            return False
        return on_data or not isinstance(number, int)

    return [
        arrays[position] if position in arrays else traced(each, may_change(position, as_number(each)))
        for position, each in enumerate(operands)
    ]


def _kind(name: str, kinds: Sequence[Kind]) -> Kind:
    if name in _CONDITIONS:
        return Kind.BOOL
    if name == "if":
        return max(kinds[1:])
    if name in ("abs", "real", "imag") and kinds[0] is Kind.COMPLEX:
        return Kind.REAL
    return max(*kinds, Kind.INT if name in _KEEP_INTEGERS else Kind.REAL)


@implements(np.where)
def where(condition: Any, a: Any, b: Any) -> Tracer:
    """`a` where the condition holds, else `b`. The branch not taken contributes nothing, not even to derivatives."""
    return apply("if", condition, a, b)


@implements("power", "float_power")
def power(base: Any, exponent: Any) -> Tracer:
    whole = as_number(exponent)
    if isinstance(base, Tracer) and base.kind is Kind.INT and type(whole) is int and 1 <= whole <= 8:
        return functools.reduce(functools.partial(apply, "mul"), [base] * whole)
    return apply("pow", base, exponent)


@implements(np.astype)
def astype(x: Any, dtype: Any, copy: bool = True) -> Tracer:
    """A change of kind. The precision is the call's."""
    value, kind = traced(x), DTYPE_KINDS.get(np.dtype(dtype).kind)
    if kind is None:
        raise refusal(f"a traced value cannot have the dtype {np.dtype(dtype)}")
    if kind is value.kind:
        return value
    if kind is Kind.BOOL:
        return apply("ne", value, 0)
    if value.kind is Kind.COMPLEX:
        value = apply("real", value)
    if kind is Kind.INT and value.kind is Kind.REAL:
        is_whole = isinstance(value.term, Operation) and value.term.op in ("floor", "ceil")
        return combine([value if is_whole else _truncate(value)], kind, lambda args: Operation("int", args, here()))
    if value.kind is Kind.BOOL:  # a selection, since a condition would go on guarding what it multiplies
        value = where(value, 1, 0)
    return value if kind is value.kind else apply("mul", value, 1.0) if kind is Kind.REAL else apply("add", value, 0j)


@implements(np.asarray)
def asarray(a: Any, dtype: Any = None, *, ndmin: int = 0, **layout: Any) -> Tracer:
    x = traced(a) if dtype is None else astype(a, dtype)
    return x if x.ndim >= ndmin else x[(*[None] * (ndmin - x.ndim), ...)]


def _truncate(x: Any) -> Tracer:
    return where(apply("lt", x, 0), apply("ceil", x), apply("floor", x))


def _round_to_even(x: Any) -> Any:
    below = apply("floor", x)
    return below + ((x - below > 0.5) | ((x - below == 0.5) & (below % 2 == 1))).astype(int)


@implements(np.round, np.around)
def _round(a: Any, decimals: int = 0) -> Any:
    return _round_to_even(a * 10.0**decimals) / 10.0**decimals if decimals else _round_to_even(a)


@implements(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, min: Any = None, max: Any = None) -> Tracer:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if low is not None and high is not None:
        return apply("clamp", a, low, high)
    return apply("max", a, low) if low is not None else traced(a) if high is None else apply("min", a, high)


def _logical(name: str) -> Callable[..., Tracer]:
    def on_conditions(*operands: Any) -> Tracer:
        values = list(map(traced, operands))
        if any(value.kind is not Kind.BOOL for value in values):
            raise refusal("& | ^ ~ work on conditions only", "put brackets around comparisons: (i > 0) & (i < n)")
        return apply(name, *values)

    return on_conditions


def are_masks(*operands: Any) -> bool:
    """Whether NumPy would combine these by logic. Python's bools and the conditions of index notation count."""
    if not all(isinstance(each, bool) or getattr(each, "dtype", None) == np.bool_ for each in operands):
        return False
    values = list(map(traced, operands))
    return any(value.known is None for value in values) and not any(value.indices for value in values)


def _arithmetic(name: str, on_masks: str) -> Callable[[Any, Any], Tracer]:
    return lambda a, b: apply(on_masks if are_masks(a, b) else name, a, b)


def _only_complex(name: str) -> Callable[[Any], Tracer]:
    return lambda val: val if val.kind is Kind.INT and name != "imag" else apply(name, val)


def _is_nan(x: Any) -> Any:
    return x != x


def _ignoring_nan(name: str) -> Callable[[Any, Any], Tracer]:
    return lambda a, b: where(_is_nan(a), b, where(_is_nan(b), a, apply(name, a, b)))


def _times_log(name: str) -> Callable[[Any, Any], Tracer]:
    def product(x: Any, y: Any) -> Tracer:
        logarithm: Any = apply(name, y)
        return where((traced(x) == 0) & ~np.isfinite(logarithm) & ~_is_nan(traced(y)), 0.0, x * logarithm)

    return product


def _sinc(x: Any) -> Any:
    """With a series near 0, where the quotient's derivatives cancel."""
    t = math.pi * x
    return where(abs(t) < 1e-2, 1 - t**2 / 6 + t**4 / 120 - t**6 / 5040, np.sin(t) / t)


def _filled(value: Any) -> Callable[..., Tracer]:
    return lambda a, dtype=None: _full_like(a, value, dtype)


@implements(np.full_like)
def _full_like(a: Any, fill_value: Any, dtype: Any = None) -> Tracer:
    like = traced(a)
    fill = astype(traced(fill_value, may_change=True), dtype or like.dtype)
    return broadcast(fill, broadcast_extents(like.owner, [like.extents, fill.extents]))


@implements(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    return functools.reduce(lambda total, coefficient: total * x + coefficient, traced(p), np.zeros_like(traced(x)))


@implements(np.select)
def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = where(condition, choice, default)
    return default


@implements("outer")
def _ufunc_outer(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    return ufunc(traced(a)[(..., *[None] * np.ndim(b))], b)


def iota(extent: Expr) -> Tracer:
    """0, 1, ... up to the extent."""
    return generate(current(), [extent], Kind.INT, lambda i: i)


_UFUNC_NAMES = {
    "subtract": "sub", "divide": "div", "negative": "neg", "floor_divide": "floordiv",
    "remainder": "mod", "absolute": "abs", "fabs": "abs", "clip": "clamp",
    "less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge", "equal": "eq", "not_equal": "ne",
    "logical_and": "and", "logical_or": "or", "logical_not": "not",
    "arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2",
    "arcsinh": "asinh", "arccosh": "acosh", "arctanh": "atanh",
    "expit": "sigmoid", "gammaln": "lgamma", "psi": "digamma",
}  # fmt: skip
register({name: functools.partial(apply, name) for name in FUNCTIONS})
register({ufunc: functools.partial(apply, name) for ufunc, name in _UFUNC_NAMES.items()})
register(
    {
        "add": _arithmetic("add", "or"),
        "multiply": _arithmetic("mul", "and"),
        "maximum": _arithmetic("max", "or"),
        "minimum": _arithmetic("min", "and"),
        "positive": traced,
        "sign": lambda x: astype(apply("sign", x), int) if x.kind is Kind.INT else apply("sign", x),
        "square": lambda x: power(x, 2),
        "reciprocal": lambda x: 1 / x,
        "divmod": lambda a, b: (apply("floordiv", a, b), apply("mod", a, b)),
        "fmod": lambda a, b: where(a < 0, -apply("mod", -a, abs(b)), apply("mod", a, abs(b))),
        "exp2": lambda x: 2.0**x,
        "exp10": lambda x: 10.0**x,
        "log10": lambda x: np.log(x) / math.log(10),
        "logaddexp2": lambda a, b: apply("logaddexp", a * math.log(2), b * math.log(2)) / math.log(2),
        "trunc": _truncate,
        "rint": _round_to_even,
        "copysign": lambda a, b: where((traced(b) < 0) | (apply("div", 1, b) < 0), -1.0, 1.0) * abs(a),
        "heaviside": lambda x, middle: where(x == 0, middle, (apply("sign", x) + 1) / 2),
        "fmax": _ignoring_nan("max"),
        "fmin": _ignoring_nan("min"),
        "isnan": _is_nan,
        "isinf": lambda x: abs(x) == math.inf,
        "isfinite": lambda x: abs(x) < math.inf,
        "bitwise_and": _logical("and"),
        "bitwise_or": _logical("or"),
        "bitwise_xor": _logical("ne"),
        "invert": _logical("not"),
        "logical_xor": lambda a, b: astype(a, bool) != astype(b, bool),
        "conjugate": _only_complex("conj"),
        **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
        **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
        # scipy.special
        "logit": lambda p: np.log(p) - np.log1p(-p),
        "log_expit": lambda x: -apply("softplus", -x),
        "ndtr": lambda x: apply("erfc", x * -math.sqrt(0.5)) / 2,
        "gamma": lambda x: np.exp(apply("lgamma", x)) * where((x < 0) & (np.floor(x) % 2 == 1), -1.0, 1.0),
        "betaln": lambda a, b: apply("lgamma", a) + apply("lgamma", b) - apply("lgamma", a + b),
        "xlogy": _times_log("log"),
        "xlog1py": _times_log("log1p"),
        "entr": lambda x: where(x < 0, -math.inf, -_times_log("log")(x, x)),
        # Functions that are not ufuncs
        np.real: _only_complex("real"),
        np.imag: _only_complex("imag"),
        np.angle: lambda z: apply("atan2", z.imag, z.real),
        np.sinc: _sinc,
        np.copy: traced,
        np.zeros_like: _filled(0),
        np.empty_like: _filled(0),
        np.ones_like: _filled(1),
        np.shape: lambda a: a.shape,
        np.ndim: lambda a: a.ndim,
        np.size: lambda a, axis=None: a.size if axis is None else a.shape[axis],
        np.iscomplexobj: lambda x: x.kind is Kind.COMPLEX,
        np.isrealobj: lambda x: x.kind is not Kind.COMPLEX,
        np.result_type: lambda *args: np.result_type(*(a.dtype if isinstance(a, Tracer) else a for a in args)),
    }
)
