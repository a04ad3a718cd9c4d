"""Writes the presentation tree in the language, with the fewest brackets that keep its meaning, in lines that fit."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from tensorad.emit.notation import tree
from tensorad.emit.notation.tree import Level

WIDTH = 100
_INDENT = 4


class Break(str):
    """Text that a line break may replace."""

    __slots__ = ()


SPACE, JOINT = Break(" "), Break("")


class Group:
    """Text that stays on one line if it can, and otherwise breaks at its own `Break`s before those of its parts."""

    def __init__(self, *parts: Group | str) -> None:
        self.parts = parts
        self.width: int = sum(part.width if isinstance(part, Group) else len(part) for part in parts)

    def __str__(self) -> str:
        return "".join(map(str, self.parts))


def one_line(node: tree.Node) -> str:
    return str(Writer().group(node))


def wrapped(group: Group) -> str:
    """Every further line is indented, which continues a statement."""
    lines = [""]
    _fill(lines, group, tail=0)
    return "\n".join(lines)


def _fill(lines: list[str], group: Group, tail: int) -> None:
    """Appends the group, leaving room after it for `tail` characters that cannot move to a line of their own."""
    line = lines[-1]
    is_in_brackets = line.count("(") + line.count("{") > line.count(")") + line.count("}")
    indent = min(len(line) - len(line.lstrip()) + _INDENT * (1 + is_in_brackets), WIDTH // 3)
    runs: list[tuple[str, list[Group | str]]] = [("", [])]
    for part in group.parts:
        if isinstance(part, Break):
            runs.append((part, []))
        else:
            runs[-1][1].append(part)
    was_split = False
    for position, (gap, parts) in enumerate(runs, 1):
        after = tail if position == len(runs) else 0
        width, used, count = Group(*parts).width + after, len(lines[-1]), len(lines)
        gains = indent + width <= WIDTH or used > WIDTH // 2  # else the run will be split wherever it starts
        if position > 1 and (was_split or (used + len(gap) + width > WIDTH and gains)):
            lines.append(" " * indent)
            count += 1
        else:
            lines[-1] += gap
        for following, part in enumerate(parts, 1):
            rest = sum(len(text) for text in parts[following:] if isinstance(text, str)) + after
            if isinstance(part, Group) and len(lines[-1]) + part.width + rest > WIDTH:
                _fill(lines, part, rest)
            else:
                lines[-1] += str(part)
        was_split = len(lines) > count


def listed(items: Iterable[Group | str], separator: str = ",") -> Group:
    parts = [part for item in items for part in (separator, SPACE, item)]
    return Group(*parts[2:])


class Writer:
    """`hidden` are the names that a program defines, which win over a reduction that is spelt the same."""

    def __init__(self, hidden: Iterable[str] = ()) -> None:
        self.hidden = frozenset(hidden)

    def equation(self, equation: tree.Equation) -> Group:
        return Group(self.group(equation.target), " = ", self.group(equation.value))

    def group(self, node: tree.Node, level: int = Level.CASES) -> Group:
        """In brackets if it binds less tightly than `level`."""
        inner = Group(*self._parts(node))
        return Group("(", inner, ")") if node.level < level else inner

    def _parts(self, node: tree.Node) -> Iterator[Group | str]:
        match node:
            case tree.Number(value):
                yield repr(value)
            case tree.Constant(name) | tree.Name(name, ()) | tree.Binding(name, None):
                yield name
            case tree.Binding(_, tree.Comparison() as bounds):
                yield self.group(bounds)
            case tree.Name(name, subscripts):
                yield from (f"{name}[", self._subscripts(subscripts), "]")
            case tree.Applied(name, args):
                yield from (f"{name}(", listed(map(self.group, args)), ")")
            case tree.Power(base, exponent):
                yield from (self.group(base, Level.ATOM), "^", self.group(exponent, Level.POWER))
            case tree.Product():
                yield from self._product(node)
            case tree.Negative(operand):
                rounds = isinstance(operand, tree.Product) and operand.rounds  # `-i//2` is `(-i)//2`
                yield from ("-", self.group(operand, Level.POWER if rounds else Level.PRODUCT))
            case tree.Sum(terms, tight):
                yield self.group(terms[0], Level.SUM)
                for term in terms[1:]:
                    sign, term = ("-", term.operand) if isinstance(term, tree.Negative) else ("+", term)
                    yield from ((JOINT, sign) if tight else (SPACE, f"{sign} "))
                    yield self.group(term, Level.PRODUCT)
            case tree.Comparison(operands, operators):
                yield self.group(operands[0], Level.SUM)
                for operator, operand in zip(operators, operands[1:], strict=True):
                    yield from (SPACE, f"{operator} ", self.group(operand, Level.SUM))
            case tree.Not(operand):
                yield from ("not ", self.group(operand, Level.SUM))
            case tree.And(operands) | tree.Or(operands):
                word = "and " if isinstance(node, tree.And) else "or "
                yield from [part for x in operands for part in (SPACE, word, self.group(x, Level.NOT))][2:]
            case tree.Cases(((result, condition),), tree.ZERO):
                yield from (self.group(result, Level.OR), SPACE, "if ", self.group(condition, Level.OR), " else 0")
            case tree.Cases(branches, otherwise):
                for result, condition in branches:
                    yield Group(self.group(result, Level.OR), SPACE, "if ", self.group(condition, Level.OR))
                    yield from (SPACE, "else ")
                yield self.group(otherwise)
            case tree.Reduce(name, _, _, body):
                ambiguous = name not in ("sum", "mean") and _has_trailing_constant(node)
                is_closed = ambiguous or isinstance(body, tree.Negative) or _starts_with_sign(body)
                yield from (self._head(node), SPACE, self.group(body, Level.POWER if is_closed else Level.PRODUCT))

    def _subscripts(self, subscripts: tuple[tree.Node, ...]) -> Group:
        groups = [self.group(subscript) for subscript in subscripts]
        is_spaced = any(isinstance(each, tree.Binding) and each.bounds for each in subscripts)
        return listed(groups) if is_spaced else Group(*[part for group in groups for part in (",", group)][1:])

    def _head(self, node: tree.Reduce) -> Group:
        first = node.bindings[0]
        short = f"{node.name}_{first.index}"
        if len(node.bindings) == 1 and not first.bounds and node.condition is None and short not in self.hidden:
            return Group(short)
        condition = () if node.condition is None else (SPACE, "| ", self.group(node.condition, Level.OR))
        return Group(f"{node.name}_{{", Group(self._subscripts(node.bindings), *condition), "}")

    def _product(self, node: tree.Product) -> Iterator[Group | str]:
        first, *middle, last = node.operands
        groups = [self.group(operand, Level.POWER) for operand in (first, *middle)]
        if isinstance(first, tree.Negative) and first.operand.level >= Level.POWER and not node.rounds:
            groups[0] = self.group(first)
        # A reduction needs no brackets at the end of a product, unless it divides and has several factors itself.
        is_open = isinstance(last, tree.Reduce) and (node.operators[-1] == "*" or last.body.level >= Level.POWER)
        groups.append(self.group(last, Level.PRODUCT if is_open and not node.rounds else Level.POWER))
        ends_in_divisions = "/*" not in "".join(node.operators) and sum(group.width for group in groups) > 24
        yield groups[0]
        for operator, group in zip(node.operators, groups[1:], strict=True):
            is_spaced = (is_open and group is groups[-1]) or (operator == "/" and ends_in_divisions)
            yield from ((SPACE, f"{operator} ") if is_spaced else (JOINT, operator))
            yield group


def _starts_with_sign(node: tree.Node) -> bool:
    return isinstance(node, tree.Product) and isinstance(node.operands[0], tree.Negative)


def _has_trailing_constant(node: tree.Reduce) -> bool:
    """Whether a factor without the reduction's indices follows, as in `prod_k x[k]*c`."""
    indices = [tree.Name(binding.index) for binding in node.bindings]
    body = node.body
    while isinstance(body, tree.Product | tree.Reduce):
        factors = body.operands if isinstance(body, tree.Product) else (body.body,)
        if not all(any(part in indices for part in factor.walk()) for factor in factors):
            return True
        body = factors[-1]
    return False
