"""Errors for names that stand for nothing, each with the likeliest cause as its hint."""

from __future__ import annotations

import re
from collections.abc import Collection

from tensorad.errors import CompileError
from tensorad.frontend.declarations import Declarations
from tensorad.frontend.mistakes import suggestion
from tensorad.frontend.syntax import Node
from tensorad.frontend.vocabulary import REDUCTIONS

_FOREIGN_FUNCTIONS = {
    "ln": "log(x)", "pow": "x^y", "power": "x^y", "square": "x^2", "log10": "log(x)/log(10)", "exp2": "2^x",
    "maximum": "max(a, b)", "minimum": "min(a, b)", "clip": "clamp(x, low, high)", "fabs": "abs(x)", "mod": "a % b",
    "where": "a if condition else b", "select": "a if condition else b", "round": "floor(x + 0.5)",
    "gammaln": "lgamma(x)", "gamma": "exp(lgamma(x))", "expit": "sigmoid(x)", "grad": "diff(y, x[i])",
    "dot": "sum_i a[i]*b[i]", "norm": "sqrt(sum_i x[i]^2)", "softmax": "exp(x[i] - logsumexp_j x[j])",
    "len": "the size that `input x[N]` names", "delta": "(i == j)", "detach": "stop_gradient(x)",
}  # fmt: skip


def unknown_function(file: Declarations, call: Node, local: Collection[str], built_in: Collection[str]) -> CompileError:
    """`local` has the indices and parameters in scope, here and below."""
    name = call.name
    has_only_indices = all(arg.kind == "name" and arg.name in local for arg in call.children[1:])
    as_tensor = f"subscripts go in square brackets, {name}[i], and a product needs `*`"
    if file.rank(name) is not None or name in local:
        hint = as_tensor
    elif (word := name.rstrip("_")) in REDUCTIONS:
        hint = f"a reduction names its index: {word}_i x[i], or {word}_{{i,j}} A[i,j]"
    elif name in _FOREIGN_FUNCTIONS:
        hint = f"write {_FOREIGN_FUNCTIONS[name]}"
    else:
        otherwise = as_tensor if has_only_indices else f"define it with `def {name}(...) = ...`; a product needs `*`"
        hint = suggestion(name, [*file.functions, *built_in]) or otherwise
    return file.error(f"{name} is not a function", call.children[0], hint)


def unknown_tensor(file: Declarations, node: Node, local: Collection[str], built_in: Collection[str]) -> CompileError:
    name = node.name
    known = [*file.inputs, *file.definitions, *((*local, *file.sizes) if node.kind == "name" else ())]
    if close := suggestion(name, known):
        hint = close
    elif name in file.functions or name in built_in:
        hint = f"a function is called with round brackets: {name}(x)"
    elif name in local or name in file.sizes:
        hint = f"{name} is a number here, and takes no subscripts"
    elif name.partition("_")[0] in REDUCTIONS:
        hint = "a reduction is followed by its body, as in sum_k x[k]"
    elif name == "e":
        hint = "write exp(x) for a power of e"
    else:
        hint = "declare it on an `input` line, or define it"
    return file.error(f"{name} is not defined", node.children[0] if node.children else node, hint)


def unknown_index(file: Declarations, node: Node, local: Collection[str], is_bound: bool) -> CompileError:
    """For a bare name in a subscript or a bound."""
    name = node.name
    close = suggestion(name, [*local, *file.sizes])
    if is_bound or name[0].isupper():
        hint = f"name the extents on an `input` line, or declare `size {name}`"
        if name.islower():
            hint = f"list an index before a bound uses it, as in sum_{{{name}, k < {name}}}; or declare `size {name}`"
        return file.error(f"{name} is not a size or an index", node, close or hint)
    if glued := next((other for other in local if 1 < len(other) <= 6 and name in list(other)), None):
        hint = f"`{glued}` is one index; several go in braces: sum_{{{','.join(glued.replace('_', ''))}}}"
    elif len(name) > 1 and set(name) <= set(local):
        hint = f"put commas between subscripts: [{','.join(name)}]"
    elif re.search(rf"\b(?:{'|'.join(REDUCTIONS)})_{name} *\[", file.source.plain):
        hint = f"square brackets hold subscripts; to group, use round ones: sum_{name} (...)"
    elif file.rank(name):
        hint = f"to look up by the tensor {name}, write {name}[i]; to sum over an index {name}, write sum_{name}"
    elif close and len(name) > 2:
        hint = close
    else:
        hint = f"there is no implicit summation: write sum_{name} before the product, which ends at the next + or -"
    return file.error(f"the index {name} is neither on the left nor reduced", node, hint)
