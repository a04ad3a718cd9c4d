"""Name resolution: from syntax trees to surface terms, with plain functions inlined.

Each method that resolves is a generator, which yields a request for each part and is sent its term. `Resolver.term`
runs them on a stack of its own, so no chain of functions is too long.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias, TypeVar

from tensorad.frontend.declarations import Declarations, Formula, bare_names
from tensorad.frontend.lowering import MAX_INTEGER
from tensorad.frontend.surface import (
    Custom,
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
from tensorad.frontend.syntax import Node, span_of, text_of
from tensorad.frontend.unknown_names import unknown_function, unknown_index, unknown_tensor
from tensorad.frontend.vocabulary import ARITIES, CONSTANTS, MANY, REDUCTIONS
from tensorad.ir.expr import Expr, Number
from tensorad.ir.program import Reduction

MAX_INLINED = 300_000
"""How many terms the inlining of functions may add to one kernel."""

_SYMBOLS = {
    "*": "mul", "/": "div", "//": "floordiv", "%": "mod",
    "<": "lt", "<=": "le", "≤": "le", ">": "gt", ">=": "ge", "≥": "ge", "==": "eq", "!=": "ne", "≠": "ne",
}  # fmt: skip


@dataclass(frozen=True)
class Context:
    """Where a piece of syntax stands."""

    names: Mapping[str, Term] = field(default_factory=dict)  # indices and parameters
    captured: Mapping[str, Term] = field(default_factory=dict)  # what a function with derivatives uses of the file
    position: str = ""  # "subscript" or "bound", where an unknown name is never an input
    is_divisor: bool = False
    is_inlined: bool = False
    is_shallow: bool = False  # only names are checked, so functions are not inlined


_T = TypeVar("_T")
Steps: TypeAlias = Generator[tuple[Node, Context], Term, _T]


class Resolver:
    """`undeclared` collects the reads of tensors that a file with no `input` line takes as its inputs."""

    def __init__(self, declarations: Declarations) -> None:
        self.file, self.span, self.error = declarations, declarations.span, declarations.error
        self.sizes: dict[str, Expr] = {}
        self.axis_sizes: Callable[[str], Expr | None] = lambda name: None
        self.undeclared: list[tuple[Node, Element]] = []
        self._customs: dict[str, tuple[Custom, list[Node]]] = {}
        self._shared: dict[Hashable, Term] = {}
        self._inlined = 0

    def term(self, node: Node, context: Context | None = None) -> Term:
        self._shared = {}
        stack = [self._resolve(node, context or Context())]
        result: Term | None = None
        while stack:
            try:
                request = next(stack[-1]) if result is None else stack[-1].send(result)
            except StopIteration as finished:
                stack.pop()
                result = finished.value
            else:
                stack.append(self._resolve(*request))
                result = None
        assert result is not None
        return result

    def definition(self, statement: Node) -> Definition:
        target, body = statement.children
        ranges: dict[str, Range] = {}
        for node in target.children[1:]:
            index, *bound = node.children if node.kind == "comparison" and node.tokens == ["<"] else [node]
            if index.kind != "name":
                hint = "for cases, write `a if i == 0 else b`; to scatter, write `sum_{n | id[n] == i} x[n]`"
                raise self.error("on the left, a subscript is `i` or `i < extent`", node, hint)
            if index.name in ranges:
                hint = f"for a diagonal, write {target.name}[i < N, j < N] = x[i]*(i == j)"
                raise self.error(f"the index {index.name} is repeated on the left", index, hint)
            context = Context(
                {name: each.var for name, each in ranges.items() if name not in self.sizes}, position="bound"
            )
            ranges[index.name] = Range(Var(index.name, self.span(index)), [self.term(each, context) for each in bound])
        term = self.term(body, Context({name: each.var for name, each in ranges.items()}))
        return Definition(target.name, list(ranges.values()), term, self.span(target))

    def check_function(self, name: str) -> None:
        """Finds the mistakes in a function, whether or not anything calls it."""
        function = self.file.functions[name]
        for formula in (function.formula, *function.partials.values()):
            self.term(formula.body, Context(dict.fromkeys(formula.parameters, Value(0)), is_shallow=True))

    def _resolve(self, node: Node, context: Context) -> Steps[Term]:
        self._inlined += context.is_inlined
        if self._inlined > MAX_INLINED:
            message = f"the functions expand to more than {MAX_INLINED:,} terms"
            raise self.error(message, node, "store intermediate values in tensors")
        plain = replace(context, is_divisor=False) if context.is_divisor else context
        match node.kind:
            case "name":
                return self._name(node, context)
            case "number":
                return self._value(_number(node.name), node, context)
            case "group":
                return (yield node.children[0], plain)
            case "element":
                return (yield from self._element(node, plain))
            case "call":
                return (yield from self._call(node, plain))
            case "reduction":
                return (yield from self._reduction(node, plain, context.is_divisor))
            case "product":
                return (yield from self._product(node, plain))[0]
            case "signed":
                operand = yield node.children[0], context
                return self._operation("neg", [operand], node, context) if node.first == "-" else operand
            case "power":
                args = [(yield node.children[0], plain), (yield node.children[1], replace(plain, is_divisor=True))]
                return self._operation("pow", args, node, context)
        return self._combine(node, (yield from self._all(node.children, plain)), context)

    def _all(self, nodes: Sequence[Node], context: Context) -> Steps[list[Term]]:
        terms = []
        for node in nodes:
            terms.append((yield node, context))
        return terms

    def _share(self, key: Hashable, term: Term, context: Context) -> Term:
        """Equal terms within functions are one, so that inlining does not double with each level."""
        return self._shared.setdefault(key, term) if context.is_inlined else term

    def _value(self, value: Expr | Number, node: Node, context: Context) -> Term:
        term = Value(value, self.span(node))
        return self._share(term.expr, term, context)

    def _operation(self, op: str, args: Sequence[Term], node: Node, context: Context) -> Term:
        return self._share((op, *args), Operation(op, args, self.span(node)), context)

    def _combine(self, node: Node, args: list[Term], context: Context) -> Term:
        def operation(op: str, *operands: Term) -> Term:
            return self._operation(op, operands, node, context)

        match node.kind:
            case "sum":
                signed = zip(node.tokens, args[1:], strict=True)
                return operation(
                    "add", args[0], *(operation("neg", arg) if sign == "-" else arg for sign, arg in signed)
                )
            case "comparison":
                tests = [operation(_SYMBOLS[symbol], *args[n : n + 2]) for n, symbol in enumerate(node.tokens)]
                return operation("and", *tests) if len(tests) > 1 else tests[0]
            case "choice":
                return operation("if", args[1], args[0], args[2])
            case "superscript":
                digits = unicodedata.normalize("NFKC", node.last).replace("−", "-")
                return operation("pow", args[0], self._value(_number(digits), node, context))
        return operation(str(node.tokens[0]), *args)  # and, or, not

    def _product(self, node: Node, context: Context) -> Steps[tuple[Term, Term]]:
        """The product, and its last factor."""
        result = factor = yield node.children[0], context
        for symbol, child in zip(node.tokens, node.children[1:], strict=True):
            factor = yield child, context if symbol == "*" else replace(context, is_divisor=True)
            result = self._operation(_SYMBOLS[symbol], [result, factor], node, context)
        return result, factor

    # Names

    def _is_known(self, name: str, context: Context) -> bool:
        return name in context.names or name in self.file.sizes or self.file.rank(name) == 0 or name in CONSTANTS

    def _is_constant(self, name: str) -> bool:
        return name in CONSTANTS and name not in self.file.sizes and self.file.rank(name) is None

    def _name(self, node: Node, context: Context) -> Term:
        name, rank = node.name, self.file.rank(node.name)
        for known in (context.names, context.captured):
            if name in known:
                return known[name]
        if name in self.sizes:
            return self._value(self.sizes[name], node, context)
        if self._is_constant(name):
            return self._value(CONSTANTS[name], node, context)
        if context.position and rank != 0:
            if (size := self.axis_sizes(name)) is None:
                raise unknown_index(self.file, node, context.names, context.position == "bound")
            return self._value(size, node, context)
        return self._read(node, [], context)

    def _read(self, node: Node, subscripts: Sequence[Term], context: Context) -> Term:
        element = Element(node.name, subscripts, self.span(node), text_of(self.file.source, node))
        if self.file.rank(node.name) is None:
            if self.file.inputs:
                raise unknown_tensor(self.file, node, context.names, ARITIES)
            self.undeclared.append((node, element))
        return self._share((node.name, "[", *subscripts), element, context)

    def _element(self, node: Node, context: Context) -> Steps[Term]:
        subscripts = yield from self._all(node.children[1:], replace(context, position="subscript"))
        return self._read(node, subscripts, context)

    # Reductions

    def _reduction(self, node: Node, context: Context, is_divisor: bool) -> Steps[Term]:
        word, _, index = node.name.partition("_")
        ranges: dict[str, Range] = {}
        where: Term = Value(True)
        if index:
            ranges[index] = Range(Var(index, span_of(self.file.source, node.first)))
            context = replace(context, names={**context.names, index: ranges[index].var})
        for part in [] if index else node.children[0].children:
            if part.kind == "filter":
                where = yield part.children[0], context
                continue
            each = yield from self._range(part, replace(context, position="bound"))
            if ranges.setdefault(each.var.name, each) is not each:
                raise self.error(
                    f"the index {each.var.name} is listed twice", part, "bound it on both sides: 0 <= k < N"
                )
            context = replace(context, names={**context.names, each.var.name: each.var})
        reduction, body_node = REDUCTIONS[word], node.children[-1]
        if body_node.kind == "product":
            body, last = yield from self._product(body_node, context)
            if is_divisor or reduction not in (Reduction.SUM, Reduction.MEAN):
                self._demand_brackets(node, last, {each.var for each in ranges.values()})
        else:
            body = yield body_node, replace(context, is_divisor=is_divisor)
        return Reduce(reduction, ranges.values(), body, where, self.span(node))

    def _demand_brackets(self, node: Node, last: Term, own: set[Var]) -> None:
        if own.isdisjoint(last.free):
            product, source = node.children[-1], self.file.source
            head = node.name + (text_of(source, node.children[0]) if len(node.children) > 1 else "")
            rest = text_of(source, Node("product", product.children[:-1]))
            tail = f"{product.tokens[-1]} {text_of(source, product.children[-1])}"
            message = f"it is not clear whether this factor belongs to the body of {head}"
            raise self.error(message, product.children[-1], f"write ({head} {rest}) {tail}, or {head} ({rest} {tail})")

    def _range(self, node: Node, context: Context) -> Steps[Range]:
        """`k`, `k < N`, `0 <= k`, `a <= k < b`, or any of these written from right to left."""
        parts, symbols = (
            (node.children, [_SYMBOLS[t] for t in node.tokens]) if node.kind == "comparison" else ([node], [])
        )
        position = len(parts) // 3
        if len(parts) == 2 and parts[1].kind == "name":
            left_is_taken = parts[0].kind != "name" or self._is_known(parts[0].name, context)
            position = int(left_is_taken and (parts[0].kind != "name" or not self._is_known(parts[1].name, context)))
        if len(parts) > 3 or parts[position].kind != "name" or {"eq", "ne"} & set(symbols):
            hint = "indices and their bounds come first, and any other condition after `|`: sum_{j < N | j != i}"
            raise self.error("expected an index, with bounds such as `k < N` or `-1 <= d <= 1`", node, hint)
        lower: list[Term] = []
        upper: list[Term] = []
        for side, symbol in enumerate(symbols):
            bound_is_left = side < position
            bound = yield parts[side if bound_is_left else side + 1], context
            is_lower, is_strict = (symbol in ("lt", "le")) == bound_is_left, symbol in ("lt", "gt")
            (lower if is_lower else upper).append(
                Operation("add", [bound, 1], bound.span) if is_lower == is_strict else bound
            )
        return Range(Var(parts[position].name, self.span(parts[position])), upper, lower)

    # Functions

    def _call(self, node: Node, context: Context) -> Steps[Term]:
        name, function = node.name, self.file.functions.get(node.name)
        if function is None and name not in ARITIES:
            raise unknown_function(self.file, node, context.names, ARITIES)
        least, most = (len(function.formula.parameters),) * 2 if function else ARITIES[name]
        if not least <= (count := len(node.children) - 1) <= most:
            takes = (
                f"{least}{' or more' if most == MANY else f' or {most}' * (most > least)} argument{'s' * (most != 1)}"
            )
            hint = f"over an index, write {name}_i x[i]" if most == MANY else ""
            raise self.error(f"{name} takes {takes}, but is given {count}", node, hint)
        args = yield from self._all(node.children[1:], context)
        if context.is_shallow:
            return Term(args)
        if function is not None:
            return (yield from (self._invoke if function.partials else self._inline)(node, args, context))
        if name not in ("pad", "diff"):
            return self._operation(name, args, node, context)
        if name == "pad" and isinstance(args[0], Element):
            return Pad(args[0], args[1] if args[1:] else 0, self.span(node))
        if name == "diff" and isinstance(args[1], Element):
            return Derivative(args[0], args[1], self.span(node))
        what, example = ("pad applies to", "pad(X[i-1])") if name == "pad" else ("diff is taken by", "diff(E, X[i])")
        hint = f"give the expression a name in a statement of its own, and write {example}"
        raise self.error(f"{what} elements of tensors, not expressions", node, hint)

    def _body(self, formula: Formula, args: Sequence[Term], captured: Mapping[str, Term]) -> Steps[Term]:
        return (
            yield formula.body, Context(dict(zip(formula.parameters, args, strict=True)), captured, is_inlined=True)
        )

    def _inline(self, node: Node, args: list[Term], context: Context) -> Steps[Term]:
        key = (node.name, "(", *args, *context.captured.values())
        if key not in self._shared:
            self._shared[key] = yield from self._body(self.file.functions[node.name].formula, args, context.captured)
        return self._shared[key]

    def _invoke(self, node: Node, args: list[Term], context: Context) -> Steps[Term]:
        """The scalars and sizes that the function uses of the file become further arguments."""
        if node.name not in self._customs:
            function, outer = self.file.functions[node.name], self._outer_names(node.name)
            own = [Element(name) for name in function.formula.parameters]
            captured = {each.name: Element(f"outer {each.name}") for each in outer}
            parameters = tuple(element.tensor for element in (*own, *captured.values()))
            custom = Custom(node.name, parameters, (yield from self._body(function.formula, own, captured)))
            self._customs[node.name] = custom, outer
            for position, partial in function.partials.items():
                custom.partials[position] = yield from self._body(partial, own, captured)
        custom, outer = self._customs[node.name]
        args += [self._name(each, Context(captured=context.captured, is_inlined=True)) for each in outer]
        return self._share((node.name, "(", *args), Invoke(custom, args, self.span(node)), context)

    def _outer_names(self, name: str) -> list[Node]:
        """The bare names that a function, its derivatives and all that they call take from the file."""
        found: dict[str, Node] = {}
        reached = [name]
        for function in (self.file.functions[each] for each in reached):
            for formula in (function.formula, *function.partials.values()):
                reached += dict.fromkeys(call.name for call in self.file.calls(formula) if call.name not in reached)
                if node := next((n for n in formula.body.descendants() if n.kind in ("element", "reduction")), None):
                    message = f"{name} has a derivative of its own, so it cannot use tensors or reductions"
                    raise self.error(message, node, "pass the value as an argument")
                for node in bare_names(formula.body):
                    if node.name not in formula.parameters and not self._is_constant(node.name):
                        found.setdefault(node.name, node)
        return list(found.values())


def _number(text: str) -> Number:
    if text.endswith("j"):
        return complex(0, float(text[:-1]))
    is_integer = text.lstrip("+-").replace("_", "").isdigit() and len(text) < 40
    return int(text) if is_integer and abs(int(text)) <= MAX_INTEGER else float(text)
