"""A program as mathematics: one `aligned` environment, for LaTeX with amsmath, MathJax or KaTeX."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable

from tensorad.emit.notation import tree
from tensorad.emit.notation.equations import document
from tensorad.emit.notation.text import one_line
from tensorad.emit.notation.tree import Level
from tensorad.ir.expr import Kind
from tensorad.ir.functions import FUNCTIONS
from tensorad.ir.program import Program

_LINE_LENGTH = 90  # of a row of terms, in characters of their plain text
_CAPITALS = ("Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Upsilon", "Phi", "Psi", "Omega")
_ONLY_SMALL = ("alpha", "beta", "epsilon", "zeta", "eta", "iota", "kappa", "mu", "nu", "rho", "tau", "chi")
_GREEK = frozenset((*_CAPITALS, *map(str.lower, _CAPITALS), *_ONLY_SMALL))
_CONSTANTS = {"pi": r"\pi", "inf": r"\infty", "nan": r"\mathrm{NaN}"}
_RELATIONS = {"<": "<", ">": ">", "<=": r"\le", ">=": r"\ge", "==": "=", "!=": r"\ne"}
_ACCENTS = {"\u0302": "hat", "\u0303": "tilde", "\u0304": "bar", "\u0307": "dot", "\u0308": "ddot", "\u20d7": "vec"}
_BIG_OPERATORS = {"sum": r"\sum", "prod": r"\prod", "max": r"\max", "min": r"\min"}


def emit_latex(program: Program) -> str:
    """Without the `$$` around it."""
    content = document(program)
    rows = [_row(equation) for equation in (*content.functions, *content.equations)]
    return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}\n"


def _row(equation: tree.Equation) -> str:
    """The bounds of the indices on the left follow the formula."""
    value = equation.value
    row = f"{_math(equation.target)} &= {_sum(value, _LINE_LENGTH) if isinstance(value, tree.Sum) else _math(value)}"
    left = equation.target.subscripts if isinstance(equation.target, tree.Name) else ()
    bounds = [each.bounds for each in left if isinstance(each, tree.Binding) and each.bounds]
    return rf"{row} \qquad ({_listed(bounds)})" if bounds else row


def _math(node: tree.Node, level: Level = Level.CASES) -> str:
    """In brackets if it binds less tightly than `level`."""
    if level > Level.COMPARISON and Level.OR <= node.level <= Level.COMPARISON:
        return rf"\left[{_unbracketed(node)}\right]"  # a condition as a number, in Iverson's notation
    is_fraction = isinstance(node, tree.Product) and node.operators[-1] in ("/", "//")
    is_closed = node.level >= level or (is_fraction and level <= Level.POWER)
    return _unbracketed(node) if is_closed else rf"\left({_unbracketed(node)}\right)"


def _unbracketed(node: tree.Node) -> str:
    match node:
        case tree.Number(value):
            return _number(value)
        case tree.Constant(name):
            return _CONSTANTS[name]
        case tree.Binding(name) | tree.Name(name, ()):
            return _symbol(name)
        case tree.Name(name, subscripts):
            return f"{_symbol(name, is_subscripted=True)}_{{{','.join(map(_math, subscripts))}}}"
        case tree.Applied():
            return _applied(node)
        case tree.Power(base, exponent):
            is_plain = not isinstance(base, tree.Number) or _number(base.value).replace(".", "").isdigit()
            text = _math(base, Level.ATOM) if is_plain else rf"\left({_math(base)}\right)"
            return f"{{{text}}}^{{{_math(exponent, Level.SUM)}}}"
        case tree.Product():
            return _product(node)
        case tree.Negative(operand):
            return f"-{_term(operand)}"
        case tree.Sum():
            return _sum(node)
        case tree.Comparison(operands, operators):
            steps = (f" {_RELATIONS[op]} {_math(x, Level.SUM)}" for op, x in zip(operators, operands[1:], strict=True))
            return _math(operands[0], Level.SUM) + "".join(steps)
        case tree.Not(operand):
            return rf"\lnot {_math(operand)}" if operand.level is Level.ATOM else rf"\lnot\left({_math(operand)}\right)"
        case tree.And(operands) | tree.Or(operands):
            word = r" \land " if isinstance(node, tree.And) else r" \lor "
            return word.join(_math(operand, Level.NOT) for operand in operands)
        case tree.Cases(branches, otherwise):
            rows = [rf"{_math(result)} & \text{{if }} {_math(test)}" for result, test in branches]
            rows.append(rf"{_math(otherwise)} & \text{{otherwise}}")
            return r"\begin{cases} " + r" \\ ".join(f"{{}}{row}" for row in rows) + r" \end{cases}"
    assert isinstance(node, tree.Reduce)
    return _reduce(node)


def _listed(nodes: Iterable[tree.Node]) -> str:
    return r",\ ".join(map(_math, nodes))


def _term(node: tree.Node) -> str:
    """What follows a sign."""
    is_remainder = isinstance(node, tree.Product) and node.operators == ("%",)
    return _math(node, Level.ATOM if is_remainder else Level.PRODUCT)


def _sum(node: tree.Sum, line_length: int | None = None) -> str:
    parts: list[str] = []
    length = 0
    for term in node.terms:
        width = len(one_line(term)) if line_length else 0
        if line_length and parts and length + width > line_length:
            parts.append("\\\\\n&\\quad")
            length = 0
        length += width
        sign, term = ("- ", term.operand) if isinstance(term, tree.Negative) else ("+ ", term)
        parts.append((sign if parts else sign.strip("+ ")) + _term(term))
    return " ".join(parts)


def _product(node: tree.Product) -> str:
    first, *others = node.operands
    if node.operators == ("//",):
        return rf"\left\lfloor \frac{{{_math(first, Level.SUM)}}}{{{_math(others[0], Level.SUM)}}} \right\rfloor"
    if node.operators == ("%",):
        return rf"{_math(first, Level.POWER)} \bmod {_math(others[0], Level.POWER)}"
    if node.operators[-1] == "/":
        above = _math(_without_last(node), Level.SUM)
        return rf"\frac{{{above}}}{{{_math(others[-1], Level.SUM)}}}"
    start = max((n + 1 for n, operator in enumerate(node.operators) if operator == "/"), default=0)
    head = tree.Product(node.operands[: start + 1], node.operators[:start]) if start else first
    text = _math(head, Level.POWER)
    for position, factor in enumerate(node.operands[start + 1 :], start + 2):
        is_open = isinstance(factor, tree.Reduce) and position == len(node.operands)
        written = _math(factor, Level.PRODUCT if is_open else Level.POWER)
        text += (r" \cdot " if written.lstrip("{")[0].isdigit() else r"\,") + written
    return text


def _without_last(node: tree.Product) -> tree.Node:
    return tree.Product(node.operands[:-1], node.operators[:-1]) if len(node.operands) > 2 else node.operands[0]


def _reduce(node: tree.Reduce) -> str:
    ranges = _listed(each.bounds or each for each in node.bindings)
    limits = ranges if node.condition is None else rf"\substack{{{ranges} \\ {{}}{_math(node.condition)}}}"
    operator = _BIG_OPERATORS.get(node.name, rf"\operatorname*{{{node.name}}}")
    body = _math(node.body, Level.POWER if isinstance(node.body, tree.Negative) else Level.PRODUCT)
    return f"{operator}_{{{limits}}} {body}"


def _applied(node: tree.Applied) -> str:
    args = [_math(arg, Level.SUM if tree.kind_of(arg) is Kind.BOOL else Level.CASES) for arg in node.args]
    if node.built_in and node.name == "diff":
        return rf"\frac{{\partial {args[0]}}}{{\partial {args[1]}}}"
    if node.built_in and node.name in FUNCTIONS:
        return FUNCTIONS[node.name].latex.format(*args)
    return rf"{_symbol(node.name)}\left({', '.join(args)}\right)"


def _number(value: int | float | complex) -> str:
    if isinstance(value, complex):
        return (_number(value.imag) if value.imag != 1 else "") + r"\mathrm{i}"
    mantissa, _, exponent = repr(value).removesuffix(".0").partition("e")
    if not exponent:
        return mantissa
    return ("" if mantissa == "1" else rf"{mantissa} \cdot ") + f"10^{{{int(exponent)}}}"


def _symbol(name: str, is_subscripted: bool = False) -> str:
    """`alpha` and `α` are α, `dX` is a d before X, `X_0` has a subscript, and a longer name is upright."""
    numbered = re.fullmatch(r"(.*[^\d_])_?([0-9]+)", name)
    if numbered and (stem := _letters(numbered[1])):
        if not is_subscripted:
            return f"{stem}_{{{numbered[2]}}}"
        return f"{stem}^{{({numbered[2]})}}"
    if letters := _letters(name):
        return letters
    return rf"\mathrm{{{''.join(map(_escaped, name))}}}"


def _letters(name: str) -> str | None:
    """A name that is one letter, or the adjoint or tangent of one."""
    if name in _GREEK:
        return f"\\{name}"
    if len(parts := unicodedata.normalize("NFD", name)) == 2 and parts[1] in _ACCENTS:
        return rf"\{_ACCENTS[parts[1]]}{{{_escaped(parts[0])}}}"
    if len(name) == 1 and name.isalpha():
        return _escaped(name)
    is_differential = name[0] == "d" and len(name) <= 12 and (inner := _letters(name[1:] or "_"))
    return rf"\mathrm{{d}}{inner}" if is_differential else None


def _escaped(character: str) -> str:
    """Plain ASCII, which every engine takes."""
    if character.isascii():
        return r"\_" if character == "_" else character
    words = unicodedata.name(character, "").replace("LAMDA", "LAMBDA").split()
    letter = words[-1].capitalize() if "CAPITAL" in words else "".join(words[-1:]).lower()
    if "GREEK" in words and letter in _GREEK:
        return f"{{\\{letter}}}"
    base = unicodedata.normalize("NFKD", character)[0]
    return base if base.isascii() and base.isalnum() else rf"\langle\mathrm{{U{ord(character):04X}}}\rangle{{}}"
