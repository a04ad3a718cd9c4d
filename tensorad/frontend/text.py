"""The text front end: from a `.tdsl` source to a `Program`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import PurePath

from tensorad.errors import CompileError, refusing_deep_nesting
from tensorad.frontend import lowering
from tensorad.frontend.builder import Builder
from tensorad.frontend.declarations import Declarations, bare_names
from tensorad.frontend.mistakes import suggestion
from tensorad.frontend.ranges import InferredRange
from tensorad.frontend.resolve import Context, Resolver
from tensorad.frontend.sizes import can_divide
from tensorad.frontend.source import Source
from tensorad.frontend.surface import Definition, Element, Operation, Pad, Reduce, Term
from tensorad.frontend.syntax import Node, parse_statements, text_of
from tensorad.ir.build import nonnegative
from tensorad.ir.expr import Apply, Const, Expr, Kind, postorder
from tensorad.ir.order import components
from tensorad.ir.program import Program, Reduction, fresh_name

_KEEP_INTEGERS = frozenset({"add", "neg", "mul", "pow", "floordiv", "mod", "min", "max", "clamp", "abs", "int"})


def parse(text: str, file: str = "<string>") -> Program:
    """The kernel that the text defines, named after the file. Any mistake is a `CompileError`."""
    return explain(text, file)[0]


def explain(text: str, file: str = "<string>") -> tuple[Program, list[InferredRange]]:
    """The kernel, and the end of each of its indices with the reason for it."""
    source = Source(text, file)
    builder = Builder("kernel" if file.startswith("<") else PurePath(file).stem or "kernel")
    with refusing_deep_nesting():
        program = _Kernel(Declarations(source, parse_statements(source)), builder).build()
    return program, builder.inferred_ranges()


class _Kernel:
    """Hands the declarations of one file to a builder."""

    def __init__(self, file: Declarations, builder: Builder) -> None:
        self.file, self.builder, self.resolver = file, builder, Resolver(file)

    def build(self) -> Program:
        file, builder = self.file, self.builder
        if not file.definitions and not file.outputs:
            raise CompileError(f"{file.source.file} defines nothing", hint="write a formula, such as y[i] = 2*x[i]")
        builder.reserve([*file.inputs, *file.definitions, *file.sizes, *file.functions])
        axes = {} if file.inputs else self._axis_names()
        self.resolver.axis_sizes = axes.get
        self._declare_sizes()
        for name, declared in file.inputs.items():
            shape = [self._integer(extent, "an extent") for extent in declared.extents]
            builder.input(name, shape, declared.kind, file.span(declared.node))
        for name in file.functions:
            self.resolver.check_function(name)
        definitions = [self.resolver.definition(statement) for statement in file.definitions.values()]
        self._declare_undeclared_inputs(definitions, axes)
        on_data = []
        for statement in file.requirements:
            term = self.resolver.term(statement.children[0], Context(position="bound"))
            if any(isinstance(node, Element | Reduce) for node in postorder(term)):
                on_data.append((statement.children[0], term))
            else:
                self._require(statement)
        builder.define(*definitions)
        for node, term in on_data:
            definition = Definition(builder.fresh("required"), [], term, file.span(node), generated=True)
            builder.require_of_data(definition, f"the data in `require {text_of(file.source, node)}`")
        return builder.finish(self._outputs())

    def _in_sizes(self, node: Node) -> Expr:
        return lowering.evaluate(self.resolver.term(node, Context(position="bound")), {})

    def _integer(self, node: Node, what: str) -> Expr:
        value = lowering.whole(self._in_sizes(node), what, self.file.span(node))
        for part in postorder(value):
            if isinstance(part, Apply) and part.op in ("floordiv", "mod"):
                message = f"{text_of(self.file.source, node)} divides by zero"
                self.builder.require(can_divide(part.args[1]), message, self.file.span(node))
        return value

    def _declare_sizes(self) -> None:
        file, sizes = self.file, self.resolver.sizes
        for name in file.sizes:
            if name not in file.derived:
                sizes[name] = self.builder.size(name, file.keywords.get(name), name in file.keywords)
        needs = {name: [node.name for node in bare_names(value)] for name, value in file.derived.items()}
        for name, *others in components(needs, needs.__getitem__):
            node = file.derived[name]
            if others or name in needs[name]:
                raise file.error(f"the size {name} is derived from itself", node)
            sizes[name] = self._integer(node, "a size")
            message = f"the size {name} = {text_of(file.source, node)} must not be negative"
            self.builder.require(nonnegative(sizes[name]), message, file.span(node))

    def _require(self, statement: Node) -> None:
        condition = lowering.condition(self._in_sizes(statement.children[0]))
        stated = statement.last[1:-1] if statement.last.type == "STRING" else ""
        message = (
            stated
            if stated.isprintable() and stated
            else f"the sizes must satisfy {text_of(self.file.source, statement.children[0])}"
        )
        self.builder.require(condition, message, self.file.span(statement.children[0]))

    def _outputs(self) -> list[str]:
        file = self.file
        known = {*file.definitions, *file.inputs, *(element.tensor for _, element in self.resolver.undeclared)}
        for node in file.outputs:
            if node.name not in known:
                hint = suggestion(node.name, sorted(known)) or "an output is a tensor or a scalar that the file defines"
                raise file.error(f"the output {node.name} is not defined", node, hint)
        return [node.name for node in file.outputs] or [next(reversed(file.definitions))]

    # With no `input` line

    def _axis_names(self) -> dict[str, Expr]:
        """`X_0` and so on, for each tensor that is read but not defined. Subscripts and bounds may use these sizes."""
        roots = [*self.file.definitions.values(), *(function.formula.body for function in self.file.functions.values())]
        nodes = sorted((node for root in roots for node in root.descendants()), key=_position)
        taken = {*self.file.sizes, *self.file.definitions, *(n.name for n in nodes if n.kind in ("element", "call"))}
        values = {node.name for root in roots for node in _value_names(root)}
        axes: dict[str, Expr] = {}
        for node in nodes:
            if node.kind == "element" and node.name not in self.file.definitions:
                for name in (f"{node.name}_{axis}" for axis in range(len(node.children) - 1)):
                    if name not in axes:
                        unused = fresh_name(name, taken | values) if name in taken or name in values else name
                        axes[name] = self.builder.anonymous_size(unused)
        return axes

    def _declare_undeclared_inputs(self, definitions: Sequence[Definition], axes: dict[str, Expr]) -> None:
        integers = _integer_tensors(definitions) if self.resolver.undeclared else set()
        declared: set[str] = set()
        for node, element in sorted(self.resolver.undeclared, key=lambda pair: _position(pair[0])):
            name = element.tensor
            if name not in declared:
                if name in self.file.keywords:
                    raise self.file.error(
                        f"{name} is both an input and a keyword of the call", node, "rename one of them"
                    )
                declared.add(name)
                shape = [axes.get(f"{name}_{axis}", Const(0)) for axis in range(len(element.args))]
                self.builder.input(name, shape, Kind.INT if name in integers else Kind.REAL)


def _position(node: Node) -> int:
    return node.first.start_pos or 0


def _value_names(root: Node) -> Iterable[Node]:
    """The bare names outside subscripts and braces, which may be scalar inputs."""
    pending = [root]
    while pending:
        node = pending.pop()
        if node.kind == "name":
            yield node
        elif node.kind == "braces":
            pending += [child for child in node.children if child.kind == "filter"]
        elif node.kind != "element":
            pending += node.children


def _integer_tensors(definitions: Sequence[Definition]) -> set[str]:
    """The tensors whose values reach a subscript or a bound with no rounding on the way."""
    bodies = {definition.name: definition.body for definition in definitions}
    pending: list[Term] = []
    for node in postorder(*bodies.values()):
        if isinstance(node, Element):
            pending += node.args
        elif isinstance(node, Reduce):
            pending += [bound for each in node.ranges for bound in (*each.lower, *each.upper)]
    seen: set[Term] = set()
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            if isinstance(node, Element) and node.tensor in bodies:
                pending.append(bodies[node.tensor])
            elif isinstance(node, Pad) or (isinstance(node, Operation) and node.op in _KEEP_INTEGERS):
                pending += node.args
            elif isinstance(node, Operation) and node.op == "if":
                pending += node.args[1:]
            elif isinstance(node, Reduce) and node.reduction in (Reduction.SUM, Reduction.MAX, Reduction.MIN):
                pending.append(node.body)
    return {node.tensor for node in seen if isinstance(node, Element)}
