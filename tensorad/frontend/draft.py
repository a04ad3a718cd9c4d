"""A first reading of a definition, before its ranges are known: kinds, subscripts and scopes."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass

from tensorad.errors import CompileError, Span
from tensorad.frontend import lowering
from tensorad.frontend.scopes import Scope, find_scopes
from tensorad.frontend.sizes import SizeTable
from tensorad.frontend.surface import (
    Definition,
    Derivative,
    Element,
    Invoke,
    Operation,
    Pad,
    Range,
    Reduce,
    Term,
    Value,
    Var,
)
from tensorad.ir.build import call, select, to_int
from tensorad.ir.expr import Apply, Expr, Index, Kind, Read, ordered, postorder, rewrite
from tensorad.ir.program import Reduction, Tensor, fresh_name
from tensorad.locks import cached_property

MAX_INDICES = 32
"""How many indices may be in scope at once."""

_EXACT_ON_INTEGERS = frozenset({"eq", "ne", "floordiv", "mod", "int"})
_KEEP_WHOLE = (Reduction.SUM, Reduction.MAX, Reduction.MIN)

Composite = Pad | Reduce | Derivative


@dataclass(frozen=True, eq=False)
class Access:
    """One subscript of one read, in one of its scopes."""

    element: Element
    axis: int
    scope: Scope


class Draft:
    """`values` has each term's expression, with stand-ins for what needs shapes until `Flattening` has run.

    `rounded` names the real tensors that hold whole numbers, as `cell[n] = floor(x[n])` does. They serve as integers.
    """

    def __init__(self, definition: Definition, sizes: SizeTable, rounded: Container[str]) -> None:
        self.definition, self.sizes, self._rounded = definition, sizes, rounded
        self._rounded_reads: set[Expr] = set()
        roots = (*(bound for each in definition.ranges for bound in each.upper), definition.body)
        self.terms = list(postorder(*roots))
        self.elements = [node for node in self.terms if isinstance(node, Element)]
        self.values: dict[Term, Expr] = {}
        self.ranges: dict[Var, Range] = {}
        self.index: dict[Var, Index] = {}
        self._name_indices()

    @property
    def kind(self) -> Kind:
        return self.values[self.definition.body].kind

    def span(self, node: Term) -> Span | None:
        return node.span or self.definition.span

    def _name_indices(self) -> None:
        """Each index gets the name that it wishes for, unless that would shadow another."""
        definition = self.definition
        if escaped := definition.body.free - {each.var for each in definition.ranges}:
            var = min(escaped, key=lambda var: var.name)
            raise CompileError(f"the index {var.name} is used outside its range", self.span(var))
        for each in definition.ranges:
            if any(bound.free for bound in each.upper):
                hint = "give the full extent, and say where it is zero: `... if j < i else 0`"
                raise CompileError("an extent on the left cannot depend on an index", self.span(each.var), hint)
        outside = {definition.body: self._bind(tuple(definition.ranges), frozenset())}
        for node in reversed(self.terms):
            names = outside.get(node, frozenset())
            if isinstance(node, Reduce):
                names = self._bind(node.ranges, names)
            for arg in node.args:
                outside[arg] = outside[arg] | names if arg in outside else names

    def _bind(self, ranges: tuple[Range, ...], names: frozenset[str]) -> frozenset[str]:
        for each in ranges:
            if len(names) == MAX_INDICES:
                message = f"more than {MAX_INDICES} indices are in use at once"
                raise CompileError(message, self.span(each.var), "give an inner reduction a statement of its own")
            self.index[each.var] = Index(fresh_name(each.var.name, names))
            self.ranges[each.var] = each
            names |= {self.index[each.var].name}
        return names

    def sketch(self, tensors: Mapping[str, Tensor]) -> None:
        """Lowers the terms, knowing only the rank and the kind of each tensor."""
        self.lower(tensors, self._stand_in)

    def lower(self, tensors: Mapping[str, Tensor], composite: Callable[[Composite], Expr]) -> None:
        values = self.values
        for node in self.terms:
            if isinstance(node, Operation) and node.op in _EXACT_ON_INTEGERS:
                values[node] = lowering.apply(node, self._integral_args(node))
            elif isinstance(node, Operation | Invoke):
                values[node] = lowering.apply(node, values)
            elif isinstance(node, Value):
                values[node] = self.sizes.current(node.expr)
            elif isinstance(node, Var):
                values[node] = self.index[node]
            elif isinstance(node, Element):
                values[node] = self._read(node, tensors[node.tensor])
            else:
                assert isinstance(node, Composite)
                values[node] = composite(node)
            if self._reads_whole_reals(node):
                self._rounded_reads.add(values[node])

    def integral(self, node: Term) -> Expr:
        """The term's value, in a form that shows it to be whole if the rounded tensors that it reads make it so."""
        value = self.values[node]
        if value.kind is not Kind.REAL or not self._rounded_reads:
            return value
        shown = rewrite(value, lambda part: call("floor", part) if part in self._rounded_reads else None)
        return value if to_int(shown) is None else shown

    def is_rounded(self, node: Term) -> bool:
        """Whether the term is a real that rounding has made whole."""
        whole = to_int(self.integral(node)) if self.values[node].kind is Kind.REAL else None
        return whole is not None and any(isinstance(part, Apply) and part.op == "int" for part in postorder(whole))

    def _reads_whole_reals(self, node: Term) -> bool:
        if isinstance(node, Reduce) and node.reduction in _KEEP_WHOLE and self.values[node].kind is Kind.REAL:
            return self.values[node.body].kind <= Kind.INT or self.is_rounded(node.body)
        return isinstance(node, Element) and node.tensor in self._rounded

    def _integral_args(self, node: Term) -> dict[Term, Expr]:
        return {arg: self.integral(arg) for arg in node.args}

    def _read(self, element: Element, tensor: Tensor) -> Read:
        if len(element.args) != tensor.rank:
            takes = f"{tensor.rank or 'no'} subscript{'s' * (tensor.rank != 1)}"
            message = f"{tensor.name} takes {takes}, but has {len(element.args) or 'none'} here"
            example = f"{tensor.name}[{','.join('ijklmnpq'[: tensor.rank])}]" if tensor.rank else tensor.name
            raise CompileError(message, self.span(element), f"write {example}" if tensor.rank <= 8 else "")
        return tensor.read(lowering.subscripts(element, self._integral_args(element)))

    def _stand_in(self, node: Composite) -> Expr:
        name, indices = f"?{id(node)}", ordered(self.index[var] for var in node.free)
        if isinstance(node, Pad):
            return select(Read(name, indices, Kind.BOOL), self.values[node.element], self.values[node.fill])
        return Read(name, indices, self.kind_of(node))

    def kind_of(self, node: Reduce | Derivative) -> Kind:
        if isinstance(node, Derivative):
            return max(self.values[node.of].kind, self.values[node.by].kind, Kind.REAL)
        body, reduction = self.values[node.body], node.reduction
        if reduction not in (Reduction.SUM, Reduction.PROD, Reduction.MEAN):
            lowering.require_real(f"{reduction.value}_", [body], self.span(node))
        if reduction in (Reduction.ARGMAX, Reduction.ARGMIN):
            if len(node.ranges) != 1:
                raise CompileError(f"{reduction.value}_ takes one index", self.span(node))
            return Kind.INT
        return max(body.kind, node.least_kind)

    @cached_property
    def scopes(self) -> dict[Term, list[Scope]]:
        return find_scopes(self.definition, self.terms, self.values)

    @cached_property
    def padded(self) -> set[Element]:
        """The reads that occur only inside `pad`."""
        bare = {arg for node in self.terms for arg in (node.args[1:] if isinstance(node, Pad) else node.args)}
        return {element for element in self.elements if element not in bare and element is not self.definition.body}

    def is_ordinary(self, element: Element, axis: int) -> bool:
        """Whether a subscript must be in bounds. Within `pad`, only a bare index with no stated bound must."""
        arg = element.args[axis]
        return element not in self.padded or (
            isinstance(arg, Var) and not (self.ranges[arg].upper or self.ranges[arg].lower)
        )

    @cached_property
    def accesses(self) -> list[Access]:
        places = ((element, scope) for element in self.elements for scope in self.scopes[element])
        return [Access(element, axis, scope) for element, scope in places for axis in range(len(element.args))]

    def subscript(self, access: Access) -> Expr:
        return self.values[access.element].args[access.axis]

    def spelling(self, element: Element) -> str:
        return element.text or repr(self.values[element])
