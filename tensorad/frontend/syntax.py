"""From source text to syntax trees, one per statement, by the grammar in `tdsl.lark`."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import resources
from typing import Any

from lark import Lark, Token, Transformer, Tree, UnexpectedCharacters, UnexpectedToken

from tensorad.errors import CompileError, Span
from tensorad.frontend import mistakes
from tensorad.frontend.source import Source
from tensorad.frontend.vocabulary import REDUCTION_WORD

MAX_NESTING = 400
"""How deeply the operations of one statement may be nested. A long sum or product counts as one."""

_CLOSING = {"(": ")", "[": "]", "{": "}"}


class Node:
    """A rule of the grammar as it matched: `kind` is the rule's name, and `tokens` are its own, as text."""

    __slots__ = ("children", "depth", "first", "kind", "last", "tokens")

    def __init__(self, kind: str, parts: Sequence[Node | Token]) -> None:
        self.kind = kind
        self.children = [part for part in parts if isinstance(part, Node)]
        self.tokens = [part for part in parts if isinstance(part, Token)]
        self.first: Token = parts[0].first if isinstance(parts[0], Node) else parts[0]
        self.last: Token = parts[-1].last if isinstance(parts[-1], Node) else parts[-1]
        self.depth: int = max((child.depth for child in self.children), default=0) + (kind != "group")

    @property
    def name(self) -> str:
        """The name that it starts with."""
        return str(self.first)

    def descendants(self) -> Iterator[Node]:
        """Itself and all below it, in the order of the text."""
        pending = [self]
        while pending:
            yield (node := pending.pop())
            pending += reversed(node.children)


def span_of(source: Source, first: Token, last: Token | None = None) -> Span:
    """From one token to another, or to the end of the line."""
    line, column, last = first.line or 1, first.column or 1, last or first
    end = last.end_column if last.line == line else len(source.lines[line - 1].rstrip()) + 1
    return source.span(line, column, (end or column) - column)


def text_of(source: Source, node: Node) -> str:
    """As it was written, on one line and of bounded length."""
    start, end = node.first.start_pos or 0, node.last.end_pos or 0
    text = " ".join(re.sub("#.*", "", source.plain[start : min(end, start + 100)]).split())
    return text + "..." * (end > start + 100)


class _Nodes(Transformer[Token, Node]):
    def __default__(self, data: str, children: list[Any], meta: Any) -> Any:
        # Lark splices the children of helper rules, which it expects in its own trees.
        return Tree(data, children) if data.startswith("_") else Node(str(data), children)


@cache
def _parser() -> Lark:
    grammar = resources.files(__package__).joinpath("tdsl.lark").read_text(encoding="utf-8")
    return Lark(grammar, start="statement", parser="lalr", lexer="basic", keep_all_tokens=True, transformer=_Nodes())


def parse_statements(source: Source) -> list[Node]:
    statements = list(_split(source))
    functions = {str(tokens[1]) for tokens in statements if tokens[0] == "def" and len(tokens) > 1}
    declared = {str(t) for tokens in statements for t in (tokens if tokens[0] in ("input", "size") else tokens[:1])}
    for tokens in statements:
        _mark(tokens, declared, functions)
    return [_parse(source, tokens) for tokens in statements]


def _tokens(source: Source) -> Iterator[Token]:
    try:
        for token in _parser().lex(source.plain):
            if token.type == "NAME" and not token.isascii() and token != "∞":
                name = unicodedata.normalize("NFKC", token)  # as Python does, so that it works as a keyword argument
                if trouble := mistakes.bad_name(token, name):
                    raise CompileError(trouble[0], span_of(source, token), trouble[1])
                token = token.update(value=name)
            yield token
    except UnexpectedCharacters as error:
        message, hint = mistakes.bad_character(source.plain, error.pos_in_stream or 0)
        raise CompileError(message, source.span(error.line, error.column, 1), hint) from None


def _split(source: Source) -> Iterator[list[Token]]:
    """A statement goes on while a bracket is open, and over lines that are indented further than its first."""
    tokens: list[Token] = []
    brackets: list[Token] = []
    for token in _tokens(source):
        starts_line = bool(tokens) and token.line != tokens[-1].line
        if starts_line and not brackets and _indent(source, token) <= _indent(source, tokens[0]):
            yield tokens
            tokens = []
        tokens.append(token)
        if token in _CLOSING:
            brackets.append(token)
            if len(brackets) > MAX_NESTING:
                raise _too_deep(span_of(source, token))
        elif token in _CLOSING.values():
            if not brackets:
                raise CompileError(f"this `{token}` closes nothing", span_of(source, token))
            if _CLOSING[opening := brackets.pop()] != token:
                where = f"line {opening.line}, column {opening.column}"
                message = f"expected `{_CLOSING[opening]}` to close the `{opening}` at {where}"
                raise CompileError(message, span_of(source, token))
    if brackets:
        raise CompileError(f"this `{brackets[-1]}` is never closed", span_of(source, brackets[-1]))
    if tokens:
        yield tokens


def _indent(source: Source, token: Token) -> int:
    return len(source.lines[(token.line or 1) - 1][: (token.column or 1) - 1].expandtabs(4))


def _mark(tokens: list[Token], declared: set[str], functions: set[str]) -> None:
    """Tells reductions from names such as `max_val`, by what follows them and by what the file declares."""
    if tokens[0] == "require" and "=" not in tokens:
        tokens[0].type = "REQUIRE"
    start = next((position for position, token in enumerate(tokens) if token == "="), 0)
    own = {str(token) for token in tokens[:start]}
    last_use = {str(token): position for position, token in enumerate(tokens)}
    for position in range(start + 1, len(tokens) - 1):
        token, following = tokens[position], tokens[position + 1]
        if token.type == "NAME" and (match := REDUCTION_WORD.fullmatch(token)):
            if not match[1]:
                is_reduction = following == "{"
            elif following.type == "SIGN":
                is_reduction = token not in declared and token not in own and last_use.get(match[1], 0) > position
            else:
                is_reduction = following.type in ("NAME", "NUMBER") or (following == "(" and token not in functions)
            if is_reduction:
                token.type = "REDUCTION"


def _parse(source: Source, tokens: list[Token]) -> Node:
    parser = _parser().parse_interactive()
    position = 0
    try:
        for position in range(len(tokens)):
            parser.feed_token(tokens[position])
        position += 1
        node: Node = parser.feed_token(Token("$END", ""))
    except UnexpectedToken as error:
        message, hint = mistakes.bad_token(tokens, position, error.expected)
        raise CompileError(message, span_of(source, tokens[min(position, len(tokens) - 1)]), hint) from None
    if node.depth > MAX_NESTING:
        raise _too_deep(span_of(source, node.first))
    return node


def _too_deep(span: Span) -> CompileError:
    return CompileError(f"this is nested more than {MAX_NESTING} deep", span, "give a part of it a name of its own")
