"""The loop IR: what one nest becomes, with nothing left to decide but its spelling.

Every read in it is safe to evaluate: either it is known to be in bounds, or it stands as `select(in bounds, read, 0)`.
An expression that mentions its block's vector index is a vector, whose lanes are that index plus 0, 1, 2, ...
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tensorad.ir.build import TRUE
from tensorad.ir.expr import Expr, Index, Read
from tensorad.ir.program import Reduction
from tensorad.schedule.storage import Buffer


@dataclass(frozen=True)
class For:
    index: Index
    lower: Expr
    upper: Expr
    step: Expr
    body: list[Code]


@dataclass(frozen=True)
class Split:
    """The loop `edge`, which runs `interior` in its place wherever its index is within that loop's bounds."""

    edge: For
    interior: For


@dataclass(frozen=True)
class If:
    condition: Expr
    body: list[Code]


@dataclass(frozen=True)
class Declare:
    """A variable, which is read as `register`: a vector if that has a subscript. A `wide` one is always a double."""

    register: Read
    value: Expr
    wide: bool = False


@dataclass(frozen=True)
class Scratch:
    """A small array on the stack."""

    buffer: Buffer


@dataclass(frozen=True)
class Update:
    """Where `mask` holds, combines the terms, each where its own condition holds, into a register or an element.

    With `assign`, the old value is left out. Vector terms that go into one element are combined across their lanes.
    """

    target: Read
    reduction: Reduction
    identity: Expr
    terms: Sequence[tuple[Expr, Expr]]
    assign: bool = False
    mask: Expr = TRUE


@dataclass(frozen=True)
class Block:
    vector: Index | None
    updates: list[Update]
    innermost: Index | None = None  # the loop of which this is the whole body
    prefetches: Sequence[Read] = ()  # of any address, even one that is out of bounds


@dataclass(frozen=True)
class Transpose:
    """Copies a matrix that starts at `source` to one that starts at `target`, where its rows lie as columns."""

    target: Read
    source: Read
    row_axis: int
    column_axis: int
    rows: Expr
    columns: Expr


Code: TypeAlias = For | Split | If | Declare | Scratch | Block | Transpose
