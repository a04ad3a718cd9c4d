"""The state of one run of a Python function on traced values.

Extents are symbolic, but each size also has the value that it has in the call at hand. Where the outcome depends on
one (does this axis broadcast? does that slice reach the end?), the trace goes by the value, and the program requires
the same outcome of later calls. Calls that differ get a trace of their own.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorad.errors import CompileError, Span
from tensorad.frontend.surface import Custom, Definition, Range, Term, Var
from tensorad.frontend.symbolic import Example
from tensorad.frontend.tracer import terms
from tensorad.frontend.tracer.locations import here, refusal
from tensorad.frontend.tracer.recorder import Recorder, Step
from tensorad.ir import build
from tensorad.ir.expr import DTYPE_KINDS, Const, Expr, Kind, Read, Size, reads, sizes, substitute
from tensorad.ir.program import Tensor
from tensorad.ir.sizes import evaluate

if TYPE_CHECKING:
    from tensorad.frontend.builder import Builder
    from tensorad.frontend.tracer.value import Tracer


active: ContextVar[Trace | None] = ContextVar("active trace", default=None)


@dataclass
class History:
    """What earlier traces of the same code have shown."""

    requests: Step = field(default_factory=Step)
    numbers: dict[tuple[Span, int], str] = field(default_factory=dict)
    changing: set[tuple[Span, int]] = field(default_factory=set)


class Trace:
    def __init__(self, name: str, history: History, single: bool) -> None:
        self.recorder, self.history = Recorder(name, history.requests), history
        self.outer = active.get()
        self.single = single  # whether the arguments are float32

        self.values: dict[str, int] = {}  # of the sizes, in this call
        self.integers: dict[Expr, Expr] = {}  # likewise of Python ints and bools that are arguments
        self.pinned: set[Expr] = set()  # those of both whose values Python code has seen
        self._decided: dict[Expr, bool] = {}
        self._agreed: dict[tuple[Expr, Expr], Expr] = {}

        self.inputs: list[Tensor] = []
        self.hidden: dict[str, Any] = {}  # inputs that are not arguments
        self.hidden_sizes: dict[str, Any] = {}  # likewise sizes
        self.captures: dict[int, tuple[Any, Tracer]] = {}
        self.closed_over: dict[int, str] = {}  # the names of the arrays that outlive the trace
        self._numbers: Counter[Span] = Counter()

        self.scope: dict[Var, list[Expr]] = {}  # the user's indices that are open, with what is known of their ends
        self.stated: set[Var] = set()  # those of them with a bound of their own
        self.subscripted: dict[Var, list[Expr | None]] = {}  # for each read: the axis's extent, if the index is bare
        self.copies: set[str] = set()  # tensors that hold values which other formulas may have used directly
        self.declared: dict[str, Tracer] = {}  # recurrences that are not complete
        self.postponed: dict[str, Definition] = {}
        self.signatures: dict[Custom, Hashable] = {}
        self.customs: dict[Hashable, tuple[Custom, Kind]] = {}
        self.defining_function = False

    # Inputs

    def input(self, wanted: str, example: Example) -> Tensor:
        rank, kind, wanted = len(example.shape), DTYPE_KINDS[example.dtype.kind], identifier(wanted)
        tensor = self.recorder.ask(("input", wanted, rank, kind), lambda b: b.input(b.fresh(wanted), rank, kind))
        for size, extent in zip(sizes(*tensor.shape), example.shape, strict=True):
            self.values[size.name] = extent
        if example.value is not None:
            self.integers[tensor.read(())] = Const(example.value)
        self.inputs.append(tensor)
        return tensor

    def size(self, name: str, value: int) -> Size:
        size = self.recorder.ask(("size", name), lambda b: b.size(name))
        self.values[size.name] = value
        return size

    def is_changing(self, number: object) -> bool:
        """Whether this use of a number has had another value in an earlier trace."""
        where = here()  # not the instruction, whose offset moves as the interpreter specialises it
        self._numbers[where] += 1
        key = (where, self._numbers[where])
        if self.history.numbers.setdefault(key, repr(number)) != repr(number):
            self.history.changing.add(key)
        return key in self.history.changing and not self.defining_function

    def dtype(self, kind: Kind) -> np.dtype[Any]:
        return np.dtype(("?qfF" if self.single else "?qdD")[kind])

    # Sizes

    def value(self, expr: Expr) -> Any:
        """What an expression in sizes is in this call. The trace must not come to depend on the answer."""
        return evaluate([substitute(expr, self.integers) if expr.has_reads else expr], self.values)[0]

    def shape(self, extents: Iterable[Expr]) -> tuple[int, ...]:
        return tuple(map(self.value, extents))

    def pin(self, expr: Expr) -> Any:
        """The value, for Python code to use. Other values will be traced anew, but may well give the same program."""
        self.pinned.update(sizes(expr), reads(expr))
        return self.value(expr)

    def in_sizes(self, expr: Expr) -> Expr:
        """With integer arguments, which cannot be extents, replaced by their values."""
        found: list[Read] = reads(expr)
        self.pinned.update(found)
        return substitute(expr, self.integers) if found else expr

    def decide(self, condition: Expr) -> bool:
        """Whether a condition on sizes holds in this call. The program then requires the same outcome."""
        condition = self.in_sizes(condition)
        if isinstance(condition, Const):
            return bool(condition.value)
        if condition not in self._decided:
            holds = self._decided[condition] = bool(self.value(condition))
            outcome, span = condition if holds else build.negate(condition), here()
            message = "these sizes need another trace of the Python function"
            self.recorder.ask(("require", outcome), lambda b: b.require(outcome, message, span))
        return self._decided[condition]

    def fixed(self, extent: Expr) -> int:
        """The value of an extent, which the program then requires."""
        value: int = self.value(extent)
        self.decide(build.equal(extent, value))
        return value

    def at_least_zero(self, extent: Expr) -> Expr:
        return extent if self.decide(build.nonnegative(extent)) else Const(0)

    def agree(self, a: Expr, b: Expr) -> Expr | None:
        """One extent for two that are equal in this call, and from now on in every call; otherwise None."""
        if a is b:
            return a
        if (a, b) not in self._agreed:
            if self.value(a) != self.value(b):
                return None
            if self.value(a) == 0:  # the builder takes axes that can agree only when empty for a mistake
                self.decide(build.equal(a, b))
                return a
            span, message = here(), "the axes must have the same extent"
            self._agreed[a, b] = self.recorder.ask(("agree", a, b), lambda builder: builder.agree(a, b, message, span))
        return self._agreed[a, b]

    # Tensors

    def reserve(self, wanted: str) -> str:
        return self.recorder.ask(("name", wanted), lambda b: b.fresh(identifier(wanted)))

    def define(self, name: str, ranges: Sequence[Range], body: Term, generated: bool) -> Tensor | None:
        """The new tensor, or None if it is part of a recurrence whose other parts are still to come."""
        definition = Definition(name, ranges, body, here(), generated)
        unfinished = self.declared.keys() | self.postponed.keys()
        if not unfinished or (name not in unfinished and unfinished.isdisjoint(terms.tensors_read(body))):
            return self._define([definition])[0]
        self.postponed[name] = definition
        if self.declared.keys() <= self.postponed.keys():
            for tensor in self._define(list(self.postponed.values())):
                if tensor.name in self.declared:
                    self.declared[tensor.name].kind = tensor.kind
            self.declared, self.postponed = {}, {}
        return None

    def _define(self, definitions: Sequence[Definition]) -> list[Tensor]:
        def request(builder: Builder) -> list[Tensor]:
            return builder.define(*map(_with_own_indices, definitions))

        key = [(d.name, d.generated, terms.signature(d.ranges, d.body, functions=self.signatures)) for d in definitions]
        try:
            return self.recorder.ask(tuple(key), request)
        except CompileError as error:
            if not re.search(r"bound|pad\(| if ", error.hint):
                raise
            hint = f"{error.hint}; in Python, a bound is shape=, pad is ta.pad, and if is ta.where"
            raise CompileError(error.message, error.span, hint) from None

    def encloses(self, inner: Trace) -> bool:
        trace: Trace | None = inner
        while trace is not None and trace is not self:
            trace = trace.outer
        return trace is self


def current() -> Trace:
    trace = active.get()
    if trace is None:
        raise escaped()
    return trace


def escaped() -> Exception:
    return refusal(
        "a traced value was used after its function had returned",
        "return the value from the function, with has_aux=True if need be, instead of storing it elsewhere",
    )


def identifier(text: str) -> str:
    """A name that every target can print."""
    name = re.sub(r"\W+", "_", text).strip("_")
    return name if name.isidentifier() else "x" + re.sub(r"\W", "", name, flags=re.ASCII)


def _with_own_indices(definition: Definition) -> Definition:
    letters = terms.named_indices(len(definition.ranges))
    own = {
        each.var: letter if each.var in terms.AXES else Var(each.var.name, each.var.span)
        for each, letter in zip(definition.ranges, letters, strict=True)
    }
    ranges = [Range(own[each.var], each.upper) for each in definition.ranges]
    body = terms.substitute(definition.body, own)
    return Definition(definition.name, ranges, body, definition.span, definition.generated)
