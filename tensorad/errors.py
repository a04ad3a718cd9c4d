"""The errors that users see. Anything else that escapes tensorad is a fault in tensorad."""

import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Span:
    """A piece of one source line. Lines and columns count from 1."""

    file: str
    line: int
    column: int
    length: int
    text: str

    def excerpt(self) -> tuple[str, str]:
        """The line, cut short if it is long, and carets under the piece."""
        start = self.column - 1
        first = start - 60 if start > 100 else 0
        before = "    " + ("..." * bool(first) + self.text[first:start]).expandtabs(4)
        rest = self.text[start : first + 160].replace("\t", " ")
        carets = "^" * max(_width(rest[: self.length]), 1)
        return before + rest + "..." * (len(self.text) > first + 160), " " * _width(before) + carets


def _width(text: str) -> int:
    """How many columns of a terminal it takes."""
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


class TensorADError(Exception):
    """The base of every error that tensorad raises."""


class CompileError(TensorADError):
    """A mistake in a formula: where it is, what is wrong, and a way out."""

    def __init__(self, message: str, span: Span | None = None, hint: str = "") -> None:
        super().__init__(message, span, hint)
        self.message, self.span, self.hint = message, span, hint
        self.file = span.file if span else None
        self.line = span.line if span else None
        self.column = span.column if span else None

    def __str__(self) -> str:
        lines = [self.message]
        if span := self.span:
            lines = [f"{span.file}:{span.line}:{span.column}: {self.message}", *span.excerpt()]
        return "\n".join([*lines, f"hint: {self.hint}"] if self.hint else lines)


class ShapeError(TensorADError, ValueError):
    """Arguments whose shapes or sizes do not fit the kernel."""


class BoundsError(TensorADError, IndexError):
    """A subscript that depends on data lies outside its axis."""


class BuildError(TensorADError):
    """The C compiler is missing or failed, or what it built cannot be loaded."""


class AllocationError(TensorADError, MemoryError):
    """A result or a workspace is larger than the memory that can be had."""


class ArgumentError(TensorADError, TypeError):
    """A call with missing or unknown arguments, or with values of the wrong kind."""


class OptionError(TensorADError, ValueError):
    """An option whose value is none of those on offer."""


class DerivativeError(TensorADError, AssertionError):
    """A derivative that disagrees with finite differences."""


class SplitError(TensorADError, ValueError):
    """A loss that cannot be computed chunk by chunk."""


@contextmanager
def refusing_deep_nesting() -> Iterator[None]:
    """The analysis of integers follows their nesting, on Python's stack."""
    try:
        yield
    except RecursionError:
        message = "a subscript or a condition is nested too deeply to analyse"
        raise CompileError(message, hint="give a part of it a name of its own") from None
