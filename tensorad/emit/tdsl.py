"""A program as `.tdsl` text, which compiles back to a kernel with the same arguments and results."""

from __future__ import annotations

from tensorad.emit.notation import tree
from tensorad.emit.notation.equations import document
from tensorad.emit.notation.text import Group, Writer, listed, wrapped
from tensorad.ir.expr import Kind
from tensorad.ir.program import Program


def emit_tdsl(program: Program) -> str:
    content = document(program)
    writer = Writer(hidden=content.names)

    def declared(tensor: tree.Name) -> Group:
        return Group(writer.group(tensor), "" if tensor.kind is Kind.REAL else f": {tensor.kind.name.lower()}")

    statements = [Group("input ", listed(map(declared, content.inputs)))] if content.inputs else []
    statements += [Group(f"size {name}", "" if value is None else f" = {value}") for name, value in content.sizes]
    statements += [Group("require ", writer.group(condition)) for condition in content.requirements]
    statements += [Group("def ", writer.equation(function)) for function in content.functions]
    statements += map(writer.equation, content.equations)
    last = tuple(each.target.name for each in content.equations[-1:] if isinstance(each.target, tree.Name))
    if content.outputs != last:
        statements.append(Group("output ", listed(content.outputs)))
    return "".join(f"{wrapped(statement)}\n" for statement in statements)
