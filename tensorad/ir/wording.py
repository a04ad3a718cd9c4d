"""Sizes, subscripts and conditions as messages spell them."""

from __future__ import annotations

from tensorad.ir.build import linear_form
from tensorad.ir.expr import Apply, Expr, postorder


def describe(expr: Expr) -> str:
    """An expression in sizes and indices, as one would write it."""
    texts: dict[Expr, str] = {}

    def operand(node: Expr) -> str:
        return f"({texts[node]})" if node.args and not texts[node].startswith(("min(", "max(")) else texts[node]

    for node in postorder(expr):
        match node:
            case Apply("imul" | "floordiv" | "mod" as op, (a, b)):
                text = operand(a) + {"imul": "*", "floordiv": "//", "mod": "%"}[op] + operand(b)
            case Apply("ge0" | "eq0" as op, (value,)):
                terms, constant = linear_form(value)
                left = _sum_text({t: c for t, c in terms.items() if c > 0}, 0, texts)
                right = _sum_text({t: -c for t, c in terms.items() if c < 0}, -constant, texts)
                flipped = f"{_sum_text({t: -c for t, c in terms.items()}, 0, texts)} <= {constant}"
                text = flipped if max(terms.values()) < 0 else f"{left} {'>=' if op == 'ge0' else '=='} {right}"
            case Apply("and" | "or" as op, args):
                text = f" {op} ".join(f"({texts[a]})" if " or " in texts[a] else texts[a] for a in args)
            case Apply(op, args):
                name = {"imin": "min", "imax": "max"}.get(op, op)
                text = f"{name}({', '.join(texts[arg] for arg in args)})"
            case _:
                text = _sum_text(*linear_form(node), texts) if node.args and not node.has_reads else repr(node)
        texts[node] = text if len(text) < 400 else "..."
    return texts[expr]


def _sum_text(terms: dict[Expr, int], constant: int, texts: dict[Expr, str]) -> str:
    parts = []
    for term, c in sorted(terms.items(), key=lambda pair: pair[1] < 0):
        text = (
            f"({texts[term]})" if c != 1 and isinstance(term, Apply) and term.op in ("floordiv", "mod") else texts[term]
        )
        parts.append({1: "+", -1: "-"}.get(c, f"{c:+}*") + text)
    return ("".join(parts) + (f"{constant:+}" if constant or not parts else "")).removeprefix("+")
