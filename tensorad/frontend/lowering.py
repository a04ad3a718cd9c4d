"""From scalar terms to IR expressions: the meaning and the kind rules of each operation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce

from tensorad.errors import CompileError, Span
from tensorad.frontend.surface import Custom, Element, Invoke, Operation, Term, Value
from tensorad.ir import build
from tensorad.ir.expr import Affine, Apply, Call, Const, Expr, Kind, Read, UserFunction, postorder, rewrite
from tensorad.ir.functions import FUNCTIONS

MAX_INTEGER = 2**63 - 1

_ORDERINGS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "floordiv": "//", "mod": "%", "clamp": "clamp"}


def condition(value: Expr) -> Expr:
    """A number counts as true unless it is 0."""
    return value if value.kind is Kind.BOOL else build.negate(build.equal(value, 0))


def whole(value: Expr, what: str, span: Span | None) -> Expr:
    """The value as an INT; `what` names its role, for the error."""
    if (integer := build.to_int(value)) is None and value.kind is Kind.REAL:
        integer = build.to_int(rewrite(value, _round_integer_power))
    if integer is not None:
        return integer
    if value.kind is Kind.COMPLEX:
        hint = "`2j` is an imaginary number; twice the index j is 2*j"
    elif isinstance(value, Read):
        hint = f"declare it as an integer (`input {value.tensor}{'[...]' * bool(value.args)}: int`), or use floor(...)"
    else:
        hint = "`/` is real division: use `//`, or round with floor(...)"
    raise CompileError(f"{what} must be an integer", span, hint)


def _round_integer_power(node: Expr) -> Expr | None:
    """Powers are computed as reals, but `2^k` is a good subscript."""
    if isinstance(node, Apply) and node.op == "pow" and all(build.to_int(arg) is not None for arg in node.args):
        return build.call("floor", node + 0.5)
    return None


def subscripts(element: Element, values: Mapping[Term, Expr]) -> list[Expr]:
    return [whole(values[arg], f"a subscript of {element.tensor}", arg.span or element.span) for arg in element.args]


def require_real(what: str, values: Sequence[Expr], span: Span | None) -> None:
    if any(value.kind is Kind.COMPLEX for value in values):
        raise CompileError(f"{what} is not defined for complex numbers", span, "take real(...), imag(...) or abs(...)")


def _operate(op: str, args: Sequence[Expr]) -> Expr:
    match op:
        case "add" if all(arg.kind <= Kind.INT for arg in args):
            return build.affine((build.number(arg), 1) for arg in args)
        case "add":
            return build.total(args)
        case "min" | "max":
            return reduce(build.minimum if op == "min" else build.maximum, args)
        case "clamp":
            return build.minimum(build.maximum(args[0], args[1]), args[2])
        case "gt" | "ge":
            return build.apply("lt" if op == "gt" else "le", *reversed(args))
        case "ne":
            return build.negate(build.equal(*args))
        case "and" | "or" | "not":
            return build.apply(op, *map(condition, args))
        case "if":
            return build.select(condition(args[0]), args[1], args[2])
    return build.apply(op, *args)


def apply(node: Operation | Invoke, values: Mapping[Term, Expr]) -> Expr:
    """The node's value, given those of its arguments."""
    args = [values[arg] for arg in node.args]
    if isinstance(node, Invoke):
        args = [build.to_float(arg) for arg in args]
        return Call(_instance(node.function, tuple(arg.kind for arg in args)), args)
    if node.op == "int":
        return whole(args[0], "the argument of int", node.span)
    if node.op == "sigmoid" and args[0].kind is Kind.COMPLEX:
        return 0.5 + 0.5 * build.call("tanh", 0.5 * args[0])
    if node.op in _ORDERINGS or (node.op in FUNCTIONS and not FUNCTIONS[node.op].takes_complex):
        require_real(f"`{_ORDERINGS.get(node.op, node.op)}`", args, node.span)
    if node.op in ("floordiv", "mod") and args[1] is Const(0) and args[0].kind <= Kind.INT:
        raise CompileError("integer division by zero", node.span)
    return _representable(_operate(node.op, args), node.span)


def _representable(value: Expr, span: Span | None) -> Expr:
    """Integers have 64 bits. A larger constant goes on as a real."""
    guard, inner = build.split_guard(value)
    if isinstance(inner, Const) and inner.kind is Kind.INT and abs(inner.value) > MAX_INTEGER:
        return build.when(guard, float(inner.value))
    if isinstance(inner, Affine) and max(map(abs, (inner.constant, *inner.coefficients))) > MAX_INTEGER:
        raise CompileError("this integer expression overflows 64 bits", span, "write a factor as a real, such as 1e18")
    return value


def evaluate(root: Term, scalars: Mapping[str, Expr]) -> Expr:
    """A term that has no indices or reductions, and reads only these scalars."""
    values: dict[Term, Expr] = {}
    for node in postorder(root):
        if isinstance(node, Value):
            values[node] = node.expr
        elif isinstance(node, Operation | Invoke):
            values[node] = apply(node, values)
        elif isinstance(node, Element) and node.tensor in scalars and not node.args:
            values[node] = scalars[node.tensor]
        elif scalars:
            message = "a function with its own derivative cannot use tensors, indices or reductions"
            raise CompileError(message, node.span or root.span, "pass the value as an argument")
        else:
            raise CompileError("only sizes and numbers can be used here", node.span or root.span)
    return values[root]


def _instance(function: Custom, kinds: tuple[Kind, ...]) -> UserFunction:
    if kinds not in function.instances:
        parameters = {name: Read(name, (), kind) for name, kind in zip(function.parameters, kinds, strict=True)}
        body = build.to_float(evaluate(function.body, parameters))
        function.instances[kinds] = instance = UserFunction(function.name, tuple(parameters.values()), body)
        for position, partial in function.partials.items():
            instance.partials[position] = build.to_float(evaluate(partial, parameters))
    return function.instances[kinds]
