"""Terms of a running sum that depend on the reader, but only through a comparison of two numbers.

    Y[i] += w[k]*exp(a[k] + b[i]) for k <= i        Y[i] += w[k] for k <= i, if a[k] == b[i]

The first is a running logsumexp, and the second counts the ties of a running maximum; their adjoints are alike.
Either total can be kept relative to the extreme of the keys `a` so far, and be moved when that changes.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf

from tensorad.ir.build import all_of, call, equal, select, split_coefficient
from tensorad.ir.domain import implies
from tensorad.ir.expr import Apply, Expr, Index, Kind, Read, substitute
from tensorad.ir.program import Program, Reduction, Statement
from tensorad.optimize.factor import factors_of, product_of
from tensorad.optimize.softmax import matched

_OPPOSITE = {Reduction.MAX: Reduction.MIN, Reduction.MIN: Reduction.MAX}


@dataclass(frozen=True)
class Key:
    """`value` belongs to the term and `target` to the reader. `extreme` says which key a total is relative to."""

    value: Expr
    target: Expr
    extreme: Reduction
    is_tie: bool

    @property
    def ranked(self) -> Expr:
        """What the extreme is taken of. A NaN equals nothing, and must not hide the keys that do."""
        neutral = -inf if self.extreme is Reduction.MAX else inf
        return select(equal(self.value, self.value), self.value, neutral) if self.is_tie else self.value

    def moved(self, total: Expr, old: Expr, new: Expr) -> Expr:
        """A total that is relative to one key, as relative to a more extreme one."""
        if self.is_tie:
            return select(equal(old, new), total, 0.0)
        return total * call("exp", select(equal(old, new), 0.0, old - new))  # both may be infinite

    def read(self, reader: Statement, extreme: Expr) -> Statement:
        """A statement whose body is a multiple of a total, with the meaning of the terms themselves."""
        if self.is_tie:
            return reader.where(equal(extreme, self.target))
        return replace(reader, body=reader.body * call("exp", extreme + self.target))


def keys(program: Program, statement: Statement, index: Index) -> Iterator[tuple[Key, Statement]]:
    """Each key of a sum over the index, with what is left of the statement without it."""
    coefficient, product = split_coefficient(statement.body)
    factors = factors_of(product)
    for n, (factor, divides) in enumerate(factors):
        if not divides and isinstance(factor, Apply) and factor.op == "exp":
            for value, target in _separated(_summands(factor.args[0]), index):
                rest = coefficient * product_of([*factors[:n], *factors[n + 1 :]])
                yield Key(value, target, Reduction.MAX, is_tie=False), replace(statement, body=rest)
    for condition in statement.conditions:
        if isinstance(condition, Apply) and condition.op == "eq":
            others = replace(statement, conditions=tuple(c for c in statement.conditions if c is not condition))
            for value, target in _separated(condition.args, index):
                if extreme := _extremum_over(program, target, value, others):
                    yield Key(value, target, extreme, is_tie=True), others
                elif extreme := _extremum_over(program, value, target, others):
                    yield Key(value, target, _OPPOSITE[extreme], is_tie=True), others


def _summands(exponent: Expr) -> tuple[Expr, ...]:
    """Only the outermost two: regrouping more could cancel digits that the formula keeps."""
    match exponent:
        case Apply("add", (a, b)):
            return a, b
        case Apply("sub", (a, b)):
            return a, -b
    return ()


def _separated(sides: tuple[Expr, ...], index: Index) -> Iterator[tuple[Expr, Expr]]:
    for own, other in zip(sides, sides[::-1], strict=True):
        if index in own.indices and index not in other.indices and own.kind is other.kind is Kind.REAL:
            yield own, other


def _extremum_over(program: Program, extremum: Expr, term: Expr, statement: Statement) -> Reduction | None:
    """MAX or MIN, if at every point of the statement the first value is that of some terms, and the second is one."""
    if not isinstance(extremum, Read) or not isinstance(term, Read):
        return None
    tensor = program.tensors[extremum.tensor]
    for own in tensor.statements if tensor.reduction in _OPPOSITE else ():
        names = matched(own.body - tensor.read(own.subscripts), term - extremum)
        known = (*program.facts, *statement.conditions)
        if names.keys() == set(own.indices) and implies(known, substitute(all_of(*own.conditions), names)):
            return tensor.reduction
    return None
