"""How far an integer expression reaches as its indices run. Unlike isl, this sees through symbolic strides."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

from tensorad.ir.build import affine, floordiv, linear_form, maximum, minimum, never_negative
from tensorad.ir.expr import Affine, Apply, Const, Expr, Index, Kind, Read, postorder, substitute


class Limits(NamedTuple):
    """The first and the last value of an index, where they are known. They may depend on outer indices."""

    index_: Index
    first: Expr | None
    last: Expr | None


def is_analysable(expr: Expr) -> bool:
    """Whether it is affine in the indices, allowing `//`, `%`, `min`, `max`, and sizes as factors and divisors."""
    for node in postorder(expr, enter=lambda node: bool(node.indices)):
        if isinstance(node, Apply) and node.indices:
            varying = [bool(arg.indices) for arg in node.args]
            scaled = (node.op == "imul" and not all(varying)) or (node.op in ("floordiv", "mod") and not varying[1])
            if not (scaled or node.op in ("imin", "imax")):
                return False
    return not expr.has_reads


def direction(expr: Expr, index: Index) -> int | None:
    """1 if the expression never falls as the index rises, -1 if it never rises, 0 if it is constant, else None."""
    found: dict[Expr, int | None] = {}
    for node in postorder(expr, enter=lambda node: index in node.indices):
        signs: set[int | None] = {None}
        match node:
            case _ if index not in node.indices or node is index:
                signs = {int(node is index)}
            case Affine():
                pairs = zip(map(found.get, node.args), node.coefficients, strict=True)
                signs = {sign and (sign if coefficient > 0 else -sign) for sign, coefficient in pairs}
            case Apply("imin" | "imax", args):
                signs = {found[arg] for arg in args}
            case Apply("imul" | "floordiv", (a, b)) if never_negative(b) and not b.indices:
                signs = {found[a]}
            case Apply("imul", (a, b)) if never_negative(a) and not a.indices:
                signs = {found[b]}
        moving = signs - {0}
        found[node] = None if len(moving) > 1 else next(iter(moving), 0)
    return found[expr]


def extreme(expr: Expr | None, limits: Iterable[Limits], sign: int) -> Expr | None:
    """A bound from above (`sign` 1) or below (-1), free of these indices, which are listed outermost first.

    It is attained if the expression has a `direction` in each of them and no range is empty.
    """
    for each in reversed(list(limits)):
        expr = None if expr is None else _eliminate(expr, each, sign)
    return expr


def despite_data(expr: Expr, sign: int) -> Expr | None:
    """A bound that holds whatever the tensors hold: N from above, for `min(length[b], N)`."""
    if not expr.has_reads:
        return expr
    data = (
        node for node in postorder(expr) if isinstance(node, Read) or (isinstance(node, Apply) and node.op == "int")
    )
    unknowns = {node: Index(f"?{number}") for number, node in enumerate(data) if node.kind is Kind.INT}
    bound = extreme(substitute(expr, unknowns), [Limits(index, None, None) for index in unknowns.values()], sign)
    return None if bound is None or bound.has_reads else bound


def _eliminate(expr: Expr, limits: Limits, sign: int) -> Expr | None:
    slope = direction(expr, limits.index_)
    if slope == 0:
        return expr
    if slope is not None and (end := limits.last if slope == sign else limits.first) is not None:
        return substitute(expr, {limits.index_: end})
    outermost = maximum if sign > 0 else minimum
    match expr:
        case Affine():
            parts = _all_known(
                _eliminate(term, limits, sign if c > 0 else -sign) for term, c in linear_form(expr)[0].items()
            )
            return None if parts is None else expr.with_args(parts)
        case Apply("mod", (_, divisor)) if never_negative(divisor):
            return divisor - 1 if sign > 0 else Const(0)
        case Apply("floordiv", (dividend, divisor)) if never_negative(divisor):
            part = _eliminate(dividend, limits, sign)
            return None if part is None else floordiv(part, divisor)
        case Apply("imin" | "imax" as op, args):
            parts = [part for arg in args if (part := _eliminate(arg, limits, sign)) is not None]
            if len(parts) == 2:
                return expr.with_args(parts)
            return parts[0] if parts and (op == "imin") == (sign > 0) else None
        case Apply("select" | "when", (_, *choices)):
            parts = _all_known(_eliminate(choice, limits, sign) for choice in (*choices, Const(0))[:2])
            return None if parts is None else outermost(*parts)
        case Apply("imul", (a, b)) if not (a.indices and b.indices) and never_negative(b if a.indices else a):
            part = _eliminate(a if a.indices else b, limits, sign)
            return None if part is None else part * (b if a.indices else a)
        case Apply("imul", args):
            ends = _all_known(_eliminate(arg, limits, side) for arg in args for side in (-1, 1))
            return None if ends is None else reduce(outermost, (a * b for a in ends[:2] for b in ends[2:]))
    return None


def _all_known(parts: Iterable[Expr | None]) -> list[Expr] | None:
    known = []
    for part in parts:
        if part is None:
            return None
        known.append(part)
    return known


def stride(expr: Expr, index: Index) -> Expr | None:
    """What each step of the index adds, if that is always the same."""
    step = substitute(expr, {index: index + 1}) - expr
    return None if step.indices else step


def first_reaching(expr: Expr, index: Index, limit: Expr) -> Expr | None:
    """The least index at which a rising expression reaches `limit`: for N, (N+1)//2 for `2*i`, and 2*N for `i//2`."""
    while (step := stride(expr, index)) is None:
        varying = [(term, c) for term, c in linear_form(expr)[0].items() if index in term.indices]
        if len(varying) != 1:
            return None
        term, coefficient = varying[0]
        gap = limit - (expr - affine(varying))
        if coefficient < 0:  # -c*t >= gap means t < -gap//c + 1
            match term:
                case Apply("floordiv", (inner, divisor)):
                    expr, limit = -inner, 1 - (floordiv(gap, coefficient) + 1) * divisor
                    continue
            return None
        limit = floordiv(gap + coefficient - 1, coefficient)
        match term:
            case Apply("floordiv", (inner, divisor)):
                expr, limit = inner, limit * divisor
            case Apply("imul" | "imax" as op, args) if not all(arg.indices for arg in args):
                other, expr = sorted(args, key=lambda arg: bool(arg.indices))
                limit = floordiv(limit + other - 1, other) if op == "imul" else limit
            case _:
                return None
    return _quotient(limit - substitute(expr, {index: Const(0)}) + step - 1, step)


def _quotient(dividend: Expr, divisor: Expr) -> Expr:
    """(a//c + k)//d = (a + k*c)//(c*d), which keeps the extents of repeated pooling flat."""
    terms, constant = linear_form(dividend)
    match list(terms.items()), divisor:
        case [(Apply("floordiv", (a, Const(c))), 1)], Const(d):
            return floordiv(a + constant * c, c * d)
    return floordiv(dividend, divisor)
