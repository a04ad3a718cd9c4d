"""Imports point one way."""

import ast
from pathlib import Path

import tensorad

# A module may import from its own layer's own package, and from any layer before it.
LAYERS = [
    {"version", "errors", "locks"},
    {"stages", "templating"},
    {"integer", "runtime"},
    {"ir"},
    {"optimize"},
    {"autodiff", "schedule"},
    {"frontend"},
    {"emit"},
    {"pipeline"},
    {"execution"},
    {"api"},
    {"sparse", "interop"},
    {"cli"},
    {"__init__", "__main__"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}
ROOT = Path(tensorad.__file__).parent


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.split(".")[1] for name in names if name.startswith("tensorad."))


def test_each_package_imports_only_from_earlier_layers():
    upward = []
    for path in ROOT.rglob("*.py"):
        own = path.relative_to(ROOT).parts[0].removesuffix(".py")
        upward += [(path, other) for other in imported_packages(path) if other != own and DEPTH[other] >= DEPTH[own]]
    assert [pair for pair in upward if pair[0].parent != ROOT or not pair[0].name.startswith("__")] == []


def test_the_runtime_knows_nothing_of_the_ir():
    used = {package for path in (ROOT / "runtime").glob("*.py") for package in imported_packages(path)}
    assert used <= {"runtime", *LAYERS[0], *LAYERS[1]}
