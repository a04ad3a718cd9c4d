"""The module around the emitted functions: its imports, and the helpers that they use."""

from __future__ import annotations

import ast
import builtins
import functools
import re
from collections.abc import Mapping

from tensorad.templating import render, template
from tensorad.version import __version__

_STANDARD_MODULES = ("functools", "itertools", "math")
_USED_BY_FUNCTIONS = ("np", "special", "dtype", "cdtype", "range", "slice", "min", "max", "complex")


@functools.cache
def helpers() -> dict[str, str]:
    """The source of each helper, by name."""
    text = template("numpy_helpers.py")
    lines = text.splitlines()
    functions = (node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef))
    return {node.name: "\n".join(lines[node.lineno - 1 : node.end_lineno]) for node in functions}


@functools.cache
def reserved_names() -> frozenset[str]:
    """What a user's name must not hide."""
    nodes = ast.walk(ast.parse(template("numpy_helpers.py")))
    built_in = {node.id for node in nodes if isinstance(node, ast.Name) and hasattr(builtins, node.id)}
    return frozenset({*built_in, *helpers(), *_STANDARD_MODULES, *_USED_BY_FUNCTIONS, "__all__", "__debug__"})


def module_text(functions: Mapping[str, str]) -> str:
    """The module that defines these functions, given by name."""
    used: set[str] = set()
    pending = list(functions.values())
    while pending:
        found = set(re.findall(r"\b_\w+", pending.pop())).intersection(helpers()) - used
        used |= found
        pending += (helpers()[name] for name in found)
    definitions = [*functions.values(), *(text for name, text in helpers().items() if name in used)]
    code = "\n".join(definitions)
    return render(
        "module.py.j2",
        version=__version__,
        modules=[name for name in _STANDARD_MODULES if re.search(rf"\b{name}\.\w", code)],
        needs_scipy=re.search(r"\bspecial\.\w+\(", code),
        exported=list(functions),
        definitions=definitions,
    )
