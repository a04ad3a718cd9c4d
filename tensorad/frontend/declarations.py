"""What a file declares and defines, gathered before any expression is read, since order does not matter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from tensorad.errors import CompileError, Span
from tensorad.frontend.mistakes import suggestion
from tensorad.frontend.source import Source
from tensorad.frontend.syntax import Node, span_of
from tensorad.ir.expr import Kind
from tensorad.ir.functions import FUNCTIONS
from tensorad.ir.order import components

_KINDS = {"int": Kind.INT, "bool": Kind.BOOL, "complex": Kind.COMPLEX, "real": Kind.REAL, "float": Kind.REAL}


@dataclass(frozen=True)
class Input:
    node: Node
    extents: Sequence[Node]
    kind: Kind


@dataclass(frozen=True)
class Formula:
    """A body, in terms of parameters."""

    parameters: tuple[str, ...]
    body: Node


@dataclass(frozen=True)
class Function:
    """A `def`, and those of its partial derivatives that the file gives, by position."""

    node: Node
    formula: Formula
    partials: dict[int, Formula] = field(default_factory=dict)


class Declarations:
    """Tensors, sizes and functions, by name, in the order of the file."""

    def __init__(self, source: Source, statements: Sequence[Node]) -> None:
        self.source = source
        self.inputs: dict[str, Input] = {}
        self.definitions: dict[str, Node] = {}
        self.sizes: dict[str, Node] = {}  # each at its first appearance
        self.keywords: dict[str, int | None] = {}  # the sizes that a call gives, with their defaults
        self.derived: dict[str, Node] = {}
        self.functions: dict[str, Function] = {}
        self.outputs: list[Node] = []
        self.requirements: list[Node] = []
        partials = []
        for statement in statements:
            match statement.kind:
                case "input":
                    for declaration in statement.children:
                        self._input(declaration)
                case "sizes":
                    for size in statement.children:
                        self._size(size)
                case "output":
                    self.outputs += statement.children
                case "require":
                    self.requirements.append(statement)
                case "definition":
                    self._claim_tensor(statement.children[0])
                    self.definitions[statement.name] = statement
                case _ if [child.kind for child in statement.children[0].children[1:2]] == ["call"]:
                    partials.append(statement)
                case _:
                    self._function(statement)
        for statement in partials:
            self._partial(statement)
        self._check_sizes()
        self._refuse_recursion()

    def span(self, node: Node) -> Span:
        return span_of(self.source, node.first, node.last)

    def error(self, message: str, node: Node, hint: str = "") -> CompileError:
        return CompileError(message, self.span(node), hint)

    def rank(self, name: str) -> int | None:
        """Of a tensor that the file declares or defines."""
        if name in self.inputs:
            return len(self.inputs[name].extents)
        return len(self.definitions[name].children[0].children[1:]) if name in self.definitions else None

    def calls(self, formula: Formula) -> list[Node]:
        """Its calls of the file's own functions."""
        return [node for node in formula.body.descendants() if node.kind == "call" and node.name in self.functions]

    def _refuse_recursion(self) -> None:
        calls = {name: self.calls(function.formula) for name, function in self.functions.items()}
        for names in components(calls, lambda name: (call.name for call in calls[name])):
            if call := next((call for call in calls[names[0]] if call.name in names), None):
                through = f", through {call.name}" * (call.name != names[0])
                hint = "to repeat a step, write a recurrence: y[t < T] = x if t == 0 else f(y[t-1])"
                if names[0] in FUNCTIONS:
                    hint = f"the file's own {names[0]} hides the built-in one; give it another name"
                raise self.error(f"the function {names[0]} calls itself{through}", call, hint)

    def _claim_tensor(self, node: Node) -> None:
        if node.name in self.inputs:
            message = f"{node.name} is already an input, on line {self.inputs[node.name].node.first.line}"
            raise self.error(message, node, "give it another name")
        if node.name in self.definitions:
            message = f"{node.name} is already defined, on line {self.definitions[node.name].first.line}"
            raise self.error(message, node, "a tensor is defined once; for cases, write `a if i == 0 else b`")

    def _input(self, declaration: Node) -> None:
        target, *kind = declaration.children
        self._claim_tensor(target)
        if kind and kind[0].name not in _KINDS:
            hint = "the types are int, bool and complex; the precision of reals is chosen by the call"
            raise self.error(f"unknown type {kind[0].name}", kind[0], hint)
        self.inputs[target.name] = Input(target, target.children[1:], _KINDS[kind[0].name] if kind else Kind.REAL)
        for extent in target.children[1:]:
            for node in bare_names(extent):
                self.sizes.setdefault(node.name, node)

    def _size(self, size: Node) -> None:
        if size.name in self.keywords or size.name in self.derived:
            raise self.error(f"the size {size.name} is declared twice", size.children[0])
        self.sizes.setdefault(size.name, size.children[0])
        value = size.children[-1]
        if len(size.children) == 1:
            self.keywords[size.name] = None
        elif value.kind == "number" and value.name.replace("_", "").isdigit() and len(value.name) < 19:
            self.keywords[size.name] = int(value.name)
        else:
            self.derived[size.name] = value

    def _check_sizes(self) -> None:
        for name, node in self.sizes.items():
            if self.rank(name) == 0:
                hint = f"to use it in extents, declare it only as a size: `size {name}`"
                raise self.error(f"{name} is both a size and a scalar", node, hint)
            if name in self.keywords and name in self.inputs:
                raise self.error(f"{name} is both an input and a keyword of the call", node, "rename one of them")

    def _parameters(self, head: Node) -> tuple[str, ...]:
        names: dict[str, None] = {}
        for parameter in head.children[1:]:
            if parameter.kind != "name" or parameter.name in names:
                hint = "a function takes scalars: `def f(x, y) = ...`"
                raise self.error("each parameter must be a name of its own", parameter, hint)
            names[parameter.name] = None
        return tuple(names)

    def _function(self, statement: Node) -> None:
        head, body = statement.children
        if head.name in self.functions:
            line = self.functions[head.name].node.first.line
            raise self.error(f"the function {head.name} is already defined, on line {line}", head)
        self.functions[head.name] = Function(head, Formula(self._parameters(head), body))

    def _partial(self, statement: Node) -> None:
        head, body = statement.children
        if head.name != "diff" or len(head.children) != 3 or head.children[2].kind != "name":
            raise self.error("this is not the head of a function", head, "a derivative is `def diff(f(x, y), x) = ...`")
        _, call, by = head.children
        if call.name not in self.functions:
            hint = suggestion(call.name, self.functions) or "only a function that the file defines can have one"
            raise self.error(f"a derivative is given for {call.name}, but there is no `def {call.name}`", call, hint)
        function, parameters = self.functions[call.name], self._parameters(call)
        if len(parameters) != len(function.formula.parameters):
            raise self.error(f"{call.name} has the parameters ({', '.join(function.formula.parameters)})", call)
        if by.name not in parameters:
            raise self.error(f"{by.name} is not a parameter of {call.name}", by, suggestion(by.name, parameters))
        if parameters.index(by.name) in function.partials:
            raise self.error(f"the derivative of {call.name} by {by.name} is given twice", head)
        function.partials[parameters.index(by.name)] = Formula(parameters, body)


def bare_names(root: Node) -> list[Node]:
    """The names in an expression that stand alone: neither `name[` nor `name(`."""
    nodes = list(root.descendants())
    heads = {node.children[0] for node in nodes if node.kind in ("element", "call")}
    return [node for node in nodes if node.kind == "name" and node not in heads]
