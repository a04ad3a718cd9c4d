"""Constructors that keep expressions in normal form.

They fold constants, convert kinds, move signs and constant factors outward and lift guards out of products. They never
lose an inf or a NaN: `0*x` and `x-x` stay as they are. The one zero that annihilates is `NOTHING`, a guard that never
holds.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import lru_cache

from tensorad.ir.expr import Affine, Apply, Const, Expr, Index, Kind, Operand, Size, ordered, postorder

TRUE, FALSE = Const(True), Const(False)
NOTHING = Apply("when", (FALSE, Const(0.0)), Kind.REAL)


_SMALL = [Const(value) for value in range(-1, 65)]


def lift(value: Operand) -> Expr:
    if isinstance(value, Expr):
        return value
    return _SMALL[value + 1] if type(value) is int and -1 <= value <= 64 else Const(value)


def number(value: Operand) -> Expr:
    """A condition as 1 or 0, which guards a product that it is a factor of; anything else as it is."""
    value = lift(value)
    return when(value, 1) if value.kind is Kind.BOOL else value


def to_float(value: Operand) -> Expr:
    value = number(value)
    if value.kind >= Kind.REAL:
        return value
    match value:
        case Const(integer):
            return Const(float(integer))
        case Apply("when", (guard, inner)):
            return when(guard, to_float(inner))
    return Apply("float", (value,), Kind.REAL)


def to_int(value: Expr) -> Expr | None:
    """The same value as an INT, if its form shows that it is whole: `floor(x) + 1`, but not `x`."""
    value = number(value)
    whole: dict[Expr, Expr] = {}
    for node in postorder(value, enter=_keeps_whole):
        match node:
            case Expr(kind=Kind.INT | Kind.BOOL):
                whole[node] = node
            case Const(float(real)) if real.is_integer() and abs(real) < 2**53:
                whole[node] = Const(int(real))
            case Apply("float", (inner,)):
                whole[node] = inner
            case Apply("floor" | "ceil" | "sign" | "floor_divide"):
                whole[node] = Apply("int", (node,), Kind.INT)
            case Apply(op, args) if _keeps_whole(node):
                whole[node] = apply(op, *(whole[arg] for arg in args))
            case _:
                return None
    return whole[value]


def _keeps_whole(node: Expr) -> bool:
    operations = ("add", "sub", "mul", "neg", "min", "max", "abs", "remainder", "select", "when")
    return node.kind >= Kind.REAL and isinstance(node, Apply) and node.op in operations


def _truncate(value: Expr) -> Expr:
    if value.kind is Kind.INT:
        return value
    return Apply("int", (value,), Kind.INT) if (whole := to_int(value)) is None else whole


def _promote(*operands: Operand) -> list[Expr]:
    values = [number(operand) for operand in operands]
    return values if all(value.kind is Kind.INT for value in values) else [to_float(value) for value in values]


def _floating(op: str, *args: Expr) -> Expr:
    return Apply(op, args, max(arg.kind for arg in args))


# Integers


def linear_form(value: Expr) -> tuple[dict[Expr, int], int]:
    """An integer expression as its terms with their coefficients, and its constant."""
    if isinstance(value, Affine):
        return dict(zip(value.args, value.coefficients, strict=True)), value.constant
    return ({}, value.value) if isinstance(value, Const) else ({value: 1}, 0)


def affine(terms: Iterable[tuple[Expr, int]], constant: int = 0) -> Expr:
    collected: dict[Expr, int] = {}
    for term, factor in terms:
        inner, offset = linear_form(Const(0) if split_guard(term)[0] is FALSE else _truncate(term))
        constant += factor * offset
        for atom, coefficient in inner.items():
            collected[atom] = collected.get(atom, 0) + factor * coefficient
    atoms = tuple(ordered(atom for atom, coefficient in collected.items() if coefficient))
    if not atoms:
        return Const(constant)
    if len(atoms) == 1 and collected[atoms[0]] == 1 and not constant:
        return atoms[0]
    return Affine(atoms, tuple(collected[atom] for atom in atoms), constant)


@lru_cache(maxsize=1 << 14)
def _integer_sum(a: Expr, b: Expr, sign: int) -> Expr:
    return affine([(a, 1), (b, sign)])


@lru_cache(maxsize=1 << 12)
def _integer_product(a: Expr, b: Expr) -> Expr:
    (left, left_constant), (right, right_constant) = linear_form(a), linear_form(b)
    if len(left) * len(right) > 16:
        return Apply("imul", tuple(ordered((a, b))), Kind.INT)
    terms = [
        (Apply("imul", tuple(ordered((x, y))), Kind.INT), c * d) for x, c in left.items() for y, d in right.items()
    ]
    own = [(x, c * right_constant) for x, c in left.items()] + [(y, d * left_constant) for y, d in right.items()]
    return affine([*terms, *own], left_constant * right_constant)


def _split_multiples(value: Expr, divisor: int) -> tuple[Expr, Expr]:
    """value = divisor*quotient + rest, moving only whole multiples."""
    terms, constant = linear_form(value)
    whole = constant // divisor if constant % divisor == 0 or all(c % divisor == 0 for c in terms.values()) else 0
    quotient = affine([(term, c // divisor) for term, c in terms.items() if c % divisor == 0], whole)
    return quotient, value - divisor * quotient


def _modulus(value: Expr) -> int:
    """c for `a % c` with a constant c, else 0."""
    match value:
        case Apply("mod", (_, Const(modulus))):
            return int(modulus)
    return 0


def _divided(op: str, a: Expr, b: Expr) -> Expr:
    """`//` or `%` of reals, which are exact: 1 // 0.1 is 9, though 1/0.1 rounds to 10."""
    if isinstance(a, Const) and isinstance(b, Const) and b.value and math.isfinite(a.value):
        return Const(a.value % b.value if op == "remainder" else a.value // b.value)
    return _floating(op, a, b)


def floordiv(x: Operand, y: Operand) -> Expr:
    a, b = _promote(x, y)
    if a.kind is not Kind.INT:
        return _divided("floor_divide", a, b)
    if not isinstance(b, Const):
        return Apply("floordiv", (a, b), Kind.INT)
    if b.value <= 0:
        return floordiv(-a, -b) if b.value else b
    quotient, rest = _split_multiples(a, b.value)
    return (
        quotient
        if isinstance(rest, Const) or 0 < _modulus(rest) <= b.value
        else quotient + Apply("floordiv", (rest, b), Kind.INT)
    )


def ceildiv(x: Operand, y: Operand) -> Expr:
    """For a positive divisor."""
    return floordiv(sub(add(x, y), 1), y)


def mod(x: Operand, y: Operand) -> Expr:
    a, b = _promote(x, y)
    if a.kind is not Kind.INT:
        return _divided("remainder", a, b)
    if not isinstance(b, Const):
        return Apply("mod", (a, b), Kind.INT)
    if b.value <= 0:
        return -mod(-a, -b) if b.value else b
    rest = _split_multiples(a, b.value)[1]
    if (inner := _modulus(rest)) and inner % b.value == 0:
        return mod(rest.args[0], b)
    return rest if isinstance(rest, Const) else Apply("mod", (rest, b), Kind.INT)


def computed(value: Expr) -> Expr:
    """The integer as the machine computes it, wrap-around and all. No proof sees into it."""
    return Apply("computed", (value,), Kind.INT)


def never_negative(value: Expr) -> bool:
    """Whether the form alone shows that an integer expression is at least 0."""
    match value:
        case Const(constant):
            return bool(constant >= 0)
        case Affine():
            return min(value.constant, *value.coefficients) >= 0 and all(map(never_negative, value.args))
        case Apply("imul" | "floordiv" | "imin", args):
            return all(map(never_negative, args))
        case Apply("imax", args):
            return any(map(never_negative, args))
        case Apply("mod", (_, divisor)):
            return never_negative(divisor)
    return isinstance(value, Size)


def _extremum(op: str, x: Operand, y: Operand) -> Expr:
    a, b = _promote(x, y)
    if a.kind is not Kind.INT:
        if isinstance(a, Const) and isinstance(b, Const) and not math.isnan(a.value + b.value):
            return a if (a.value < b.value) == (op == "min") else b
        return a if a is b else _floating(op, a, b)
    for low, high in ((a, b), (b, a)):
        if never_negative(high - low):
            return low if op == "min" else high
        if isinstance(low, Apply) and low.op == f"i{op}" and high in low.args:
            return low
    return Apply(f"i{op}", (a, b), Kind.INT)


def minimum(x: Operand, y: Operand) -> Expr:
    return _extremum("min", x, y)


def maximum(x: Operand, y: Operand) -> Expr:
    return _extremum("max", x, y)


def unclamped(extent: Expr) -> Expr:
    """`e` for `max(0, e)`. As the end of a range that starts at 0, it means the same."""
    match extent:
        case Apply("imax", (Const(0), inner) | (inner, Const(0))):
            return inner
    return extent


def is_shift(subscript: Expr) -> bool:
    """Whether it is linear in one index at most, and so meets no element twice."""
    return len(subscript.indices) <= 1 and all(isinstance(t, Index) or not t.indices for t in linear_form(subscript)[0])


# Arithmetic


def split_coefficient(value: Expr) -> tuple[float, Expr]:
    """A floating expression as a real constant times the rest."""
    match value:
        case Apply("neg", (inner,)):
            coefficient, rest = split_coefficient(inner)
            return -coefficient, rest
        case Apply("mul", (Const(float(coefficient)), rest)) if math.isfinite(coefficient) and coefficient:
            return coefficient, rest
    return 1.0, value


def _scale(coefficient: float, value: Expr) -> Expr:
    if coefficient < 0:
        return _floating("neg", _scale(-coefficient, value))
    return value if coefficient == 1 else _floating("mul", Const(coefficient), value)


def _is_tame(coefficient: float) -> bool:
    """Whether a folded factor is safely within the range of float32."""
    return 1e-30 < abs(coefficient) < 1e30


def neg(x: Operand) -> Expr:
    value = number(x)
    match value:
        case Apply("when", (guard, inner)):
            return when(guard, -inner)
        case Expr(kind=Kind.INT):
            return affine([(value, -1)])
        case Const(constant):
            return Const(-constant)
        case Apply("neg", (inner,)):
            return inner
    return _floating("neg", value)


def add(x: Operand, y: Operand) -> Expr:
    a, b = _promote(x, y)
    if a.kind is Kind.INT:
        return _integer_sum(a, b, 1)
    if a is NOTHING or b is NOTHING:
        return b if a is NOTHING else a
    match a, b:
        case Const(p), Const(q):
            return Const(p + q)
        case (Const(float(0.0)), other) | (other, Const(float(0.0))):
            return other
        case Apply("when", (guard, p)), Apply("when", (same, q)) if guard is same:
            return when(guard, p + q)
    (c, p), (d, q) = split_coefficient(a), split_coefficient(b)
    if p is q and c * d > 0:
        return _scale(c + d, p)
    if d < 0 or (isinstance(b, Const) and b.kind is Kind.REAL and b.value < 0):
        return _floating("sub", a, -b)
    return _floating("sub", b, -a) if c < 0 else _floating("add", a, b)


def sub(x: Operand, y: Operand) -> Expr:
    a, b = number(x), number(y)
    return _integer_sum(a, b, -1) if a.kind is b.kind is Kind.INT else add(a, neg(b))


def total(terms: Iterable[Expr]) -> Expr:
    """The sum, from left to right; `NOTHING` if there are no terms."""
    result: Expr | None = None
    for term in terms:
        result = term if result is None else result + term
    return NOTHING if result is None else result


def mul(x: Operand, y: Operand) -> Expr:
    a, b = _promote(x, y)
    (left_guard, a), (right_guard, b) = split_guard(a), split_guard(b)
    if left_guard is not TRUE or right_guard is not TRUE:
        return when(all_of(left_guard, right_guard), a * b)
    if a.kind is Kind.INT:
        return _integer_product(a, b)
    if isinstance(b, Const):
        a, b = b, a
    (c, p), (d, q) = split_coefficient(a), split_coefficient(b)
    match a, b:
        case Const(first), Const(second):
            return Const(first * second)
        case Const(float(factor)), _ if _is_tame(factor * d):
            return _scale(factor * d, q)
    if not _is_tame(c * d) or isinstance(a, Const):
        return _floating("mul", a, b)
    return _scale(c * d, _floating("mul", p, q))


def div(x: Operand, y: Operand) -> Expr:
    a, b = to_float(x), to_float(y)
    match a, b:
        case Apply("when", (guard, inner)), _:
            return when(guard, inner / b)
        case Const(p), Const(q) if q:
            return Const(p / q)
        case _, Const(float(1.0)):
            return a
        case Apply("neg", (inner,)), _:
            return -(inner / b)
        case Apply("mul", (Const(float(p)), inner)), Const(float(q)) if q and (p / q).is_integer():
            return (p / q) * inner
    return _floating("div", a, b)


def power(x: Operand, y: Operand) -> Expr:
    a, b = _promote(x, y)
    if a.kind is Kind.INT and isinstance(b, Const) and 1 <= b.value <= 3 and not a.has_reads:
        return a * power(a, b.value - 1) if b.value > 1 else a
    a, b = to_float(a), to_float(b)
    match a, b:
        case _, Const(float(1.0)):
            return a
        case Const(float(base)), Const(float(exponent)) if base > 0 and abs(exponent * math.log(base)) < 700:
            return Const(base**exponent)
    return _floating("pow", a, b)


def call(name: str, *operands: Operand) -> Expr:
    """A named row of `functions.FUNCTIONS`."""
    args = [number(operand) for operand in operands]
    if name in ("min", "max"):
        return _extremum(name, *args)
    if args[0].kind is Kind.INT and name in ("abs", "floor", "ceil"):
        return maximum(args[0], -args[0]) if name == "abs" else args[0]
    args = [to_float(arg) for arg in args]
    if name in ("real", "imag", "conj"):
        guard, inner = split_guard(args[0])
        if guard is not TRUE:
            return when(guard, call(name, inner))
        if inner.kind is Kind.REAL:
            return Const(0.0) if name == "imag" else inner
    if name in ("floor", "ceil") and isinstance(args[0], Const) and abs(args[0].value) < math.inf:
        return Const(float(getattr(math, name)(args[0].value.real)))
    if name == "stop_gradient" and not args[0].has_reads:
        return args[0]
    return Apply(name, tuple(args), Kind.REAL if name in ("abs", "real", "imag") else max(arg.kind for arg in args))


# Conditions


@lru_cache(maxsize=1 << 14)
def nonnegative(value: Expr) -> Expr:
    terms, constant = linear_form(value)
    if never_negative(value) or never_negative(-1 - value):
        return Const(never_negative(value))
    divisor = math.gcd(*terms.values())
    return Apply("ge0", (affine([(t, c // divisor) for t, c in terms.items()], constant // divisor),), Kind.BOOL)


def is_zero(value: Expr) -> Expr:
    terms, constant = linear_form(value)
    if not terms:
        return Const(constant == 0)
    divisor = math.gcd(*terms.values()) * (1 if next(iter(terms.values())) > 0 else -1)
    if constant % divisor:
        return FALSE
    return Apply("eq0", (affine([(t, c // divisor) for t, c in terms.items()], constant // divisor),), Kind.BOOL)


def _compare(op: str, x: Operand, y: Operand) -> Expr:
    a, b = _promote(x, y)
    # `floor(x[n]) == b` is an equation for the index b. Only equality converts, since NaN fails both `<` and `>=`.
    whole = (a, b) if a.kind is Kind.INT else (to_int(a), to_int(b)) if op == "eq" else (None, None)
    if whole[0] is not None and whole[1] is not None:
        gap = whole[1] - whole[0]
        return is_zero(gap) if op == "eq" else nonnegative(gap - 1 if op == "lt" else gap)
    if isinstance(a, Const) and isinstance(b, Const):
        return Const(a.value == b.value if op == "eq" else a.value < b.value if op == "lt" else a.value <= b.value)
    return Apply(op, (a, b), Kind.BOOL)


def less(x: Operand, y: Operand) -> Expr:
    return _compare("lt", x, y)


def at_most(x: Operand, y: Operand) -> Expr:
    return _compare("le", x, y)


def equal(x: Operand, y: Operand) -> Expr:
    return _compare("eq", x, y)


@lru_cache(maxsize=1 << 12)
def in_range(subscript: Expr, extent: Expr) -> Expr:
    """0 <= subscript < extent."""
    return all_of(nonnegative(subscript), less(subscript, unclamped(extent)))


@lru_cache(maxsize=1 << 12)
def negate(condition: Expr) -> Expr:
    match condition:
        case Const(value):
            return Const(not value)
        case Apply("not", (inner,)):
            return inner
        case Apply("ge0", (value,)):
            return nonnegative(-1 - value)
        case Apply("and", args):
            return any_of(*map(negate, args))
        case Apply("or", args):
            return all_of(*map(negate, args))
    return Apply("not", (condition,), Kind.BOOL)


def _operands(op: str, neutral: Expr, conditions: Iterable[Expr]) -> tuple[Expr, ...]:
    parts = (part for c in conditions for part in (c.args if isinstance(c, Apply) and c.op == op else (c,)))
    return tuple(dict.fromkeys(part for part in parts if part is not neutral))


def _connect(op: str, neutral: Expr, conditions: Iterable[Expr]) -> Expr:
    parts = _operands(op, neutral, conditions)
    absorbing, present = negate(neutral), set(parts)
    if absorbing in present or any(isinstance(p, Apply) and p.op == "not" and p.args[0] in present for p in parts):
        return absorbing
    return Apply(op, parts, Kind.BOOL) if len(parts) > 1 else parts[0] if parts else neutral


def conjuncts(*conditions: Expr) -> tuple[Expr, ...]:
    """The distinct parts of a conjunction; none for TRUE."""
    return _operands("and", TRUE, conditions)


def all_of(*conditions: Expr) -> Expr:
    return _connect("and", TRUE, conditions)


def any_of(*conditions: Expr) -> Expr:
    return _connect("or", FALSE, conditions)


def select(condition: Expr, x: Operand, y: Operand) -> Expr:
    a, b = lift(x), lift(y)
    if a.kind is b.kind is Kind.BOOL:
        return any_of(all_of(condition, a), all_of(negate(condition), b))
    a, b = _promote(a, b)
    if isinstance(condition, Const) or a is b:
        return b if condition is FALSE else a
    return Apply("select", (condition, a, b), max(a.kind, b.kind))


def when(condition: Expr, x: Operand) -> Expr:
    inner_guard, value = split_guard(number(x))
    guard = all_of(condition, inner_guard)
    if guard is TRUE:
        return value
    if guard is FALSE:
        return Apply("when", (FALSE, Const(0)), Kind.INT) if value.kind is Kind.INT else NOTHING
    return Apply("when", (guard, value), value.kind)


def split_guard(value: Expr) -> tuple[Expr, Expr]:
    """The condition outside which a value is structurally zero, and the value where it holds."""
    return (value.args[0], value.args[1]) if isinstance(value, Apply) and value.op == "when" else (TRUE, value)


_CONSTRUCTORS: dict[str, Callable[..., Expr]] = {
    "add": add, "sub": sub, "mul": mul, "div": div, "neg": neg, "pow": power,
    "imul": mul, "floordiv": floordiv, "mod": mod, "imin": minimum, "imax": maximum,
    "floor_divide": floordiv, "remainder": mod,
    "float": to_float, "int": _truncate, "computed": computed,
    "ge0": nonnegative, "eq0": is_zero, "lt": less, "le": at_most, "eq": equal,
    "not": negate, "and": all_of, "or": any_of, "select": select, "when": when,
}  # fmt: skip


def apply(op: str, *args: Expr) -> Expr:
    """Any built-in operation, by its name."""
    return _CONSTRUCTORS[op](*args) if op in _CONSTRUCTORS else call(op, *args)
