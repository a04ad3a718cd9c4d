"""A program's computation graph, for Graphviz.

Tensors are boxes and operations are ovals. Expressions are interned, so one that several statements, or several orders
of a derivative, have in common is one node. Dashed edges carry data that only picks elements.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from tensorad.emit.formula import expression_text, statement_text
from tensorad.ir.expr import Expr, Kind, Read, postorder, reads
from tensorad.ir.program import Program, Statement, Tensor
from tensorad.optimize.simplify import simplify

_INPUT = {"shape": "box", "style": "filled", "fillcolor": "#dbe9f6"}
_OUTPUT = {"shape": "box", "style": "filled,bold", "fillcolor": "#fde9c9"}


def emit_dot(program: Program) -> str:
    graph = _Graph(simplify(program).without_checks())
    lines = ["rankdir=LR", 'node [fontname="Helvetica"]', 'edge [fontname="Helvetica", fontsize=10]', *graph.lines()]
    return f"digraph {_quoted(program.name)} {{\n" + "".join(f"    {line};\n" for line in lines) + "}\n"


class _Graph:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.tensors = {name: f"t{n}" for n, name in enumerate(program.tensors)}
        bodies = (statement.body for _, statement in program.statements())
        nodes = postorder(*bodies, enter=_is_operation)
        self.operations = {expr: f"e{n}" for n, expr in enumerate(filter(_is_operation, nodes))}

    def lines(self) -> Iterator[str]:
        inputs, outputs = set(self.program.inputs), set(self.program.outputs)
        for name, tensor in self.program.tensors.items():
            look = _INPUT if name in inputs else _OUTPUT if name in outputs else {"shape": "box"}
            yield self.tensors[name] + _attributes(label=expression_text(tensor.read(tensor.shape)), **look)
        for expr in self.operations:
            yield from self._operation(expr)
        for tensor in self.program.defined:
            for source, label in zip(tensor.derivative or (), ("derivative of", "by"), strict=False):
                yield f"{self.tensors[source]} -> {self.tensors[tensor.name]}{_attributes(label=label)}"
            for statement in tensor.statements:
                yield from self._statement(tensor, statement)

    def _operation(self, expr: Expr) -> Iterator[str]:
        """The label is the operation on letters, which the edges that come in carry."""
        operands = {
            arg: _letter(n, arg.kind) for n, arg in enumerate(a for a in dict.fromkeys(expr.args) if a.has_reads)
        }
        shown = expr.with_args([operands.get(arg, arg) for arg in expr.args])
        yield self.operations[expr] + _attributes(label=expression_text(shown))
        for arg, letter in operands.items():
            label = f"{letter.tensor} = {expression_text(arg)}" if isinstance(arg, Read) else letter.tensor
            yield from self._edge(arg, self.operations[expr], label)

    def _statement(self, tensor: Tensor, statement: Statement) -> Iterator[str]:
        target, body = self.tensors[tensor.name], statement.body
        shown = _letter(0, body.kind) if body in self.operations else body
        label = statement_text(tensor, Statement(statement.subscripts, statement.indices, statement.conditions, shown))
        if body.has_reads:
            yield from self._edge(body, target, label)
        else:
            node = f"{target}_{tensor.statements.index(statement)}"
            yield from (node + _attributes(label=label, shape="plaintext"), f"{node} -> {target}")
        yield from self._picks((*statement.subscripts, *statement.conditions), target)

    def _edge(self, source: Expr, target: str, label: str) -> Iterator[str]:
        start = self.tensors[source.tensor] if isinstance(source, Read) else self.operations[source]
        yield f"{start} -> {target}{_attributes(label=label)}"
        if isinstance(source, Read):
            yield from self._picks(source.args, target)

    def _picks(self, exprs: Iterable[Expr], target: str) -> Iterator[str]:
        for name in dict.fromkeys(read.tensor for read in reads(*exprs)):
            yield f"{self.tensors[name]} -> {target}{_attributes(style='dashed')}"


def _is_operation(expr: Expr) -> bool:
    return expr.has_reads and not isinstance(expr, Read)


def _letter(position: int, kind: Kind) -> Read:
    return Read("abc"[position] if position < 3 else f"a{position}", (), kind)


def _attributes(**values: str) -> str:
    return f" [{', '.join(f'{key}={_quoted(value)}' for key, value in values.items())}]"


def _quoted(text: str) -> str:
    printable = "".join(c if c.isprintable() else " " for c in text)
    return '"' + printable.replace("\\", "\\\\").replace('"', '\\"') + '"'
