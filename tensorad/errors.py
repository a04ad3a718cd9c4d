"""The errors that users see. Anything else that escapes tensorad is a fault in tensorad."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Span:
    """A piece of one source line. Lines and columns count from 1."""

    file: str
    line: int
    column: int
    length: int
    text: str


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
            indent = len(span.text[: span.column - 1].expandtabs(4))
            lines = [
                f"{span.file}:{span.line}:{span.column}: {self.message}",
                f"    {span.text.expandtabs(4)}",
                f"    {' ' * indent}{'^' * max(span.length, 1)}",
            ]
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
