"""Where in the user's Python the tracer is."""

from __future__ import annotations

import dis
import functools
import itertools
import linecache
import sys
from types import CodeType, FrameType

from tensorad.errors import CompileError, ShapeError, Span

_LIBRARIES = frozenset({"tensorad", "numpy", "scipy", "contextlib"})
_STORES = frozenset({"STORE_FAST", "STORE_DEREF", "STORE_NAME", "STORE_GLOBAL"})


def _site() -> tuple[CodeType, int]:
    """The innermost instruction that is running outside tensorad and the libraries around it."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
    return frame.f_code, frame.f_lasti


def here() -> Span:
    code, offset = _site()
    return _span(code, offset, code.co_filename)


@functools.lru_cache(maxsize=4096)
def _span(code: CodeType, offset: int, file: str) -> Span:
    first, last, start, end = next(itertools.islice(code.co_positions(), offset // 2, None))
    line = first or code.co_firstlineno
    text = linecache.getline(file, line).rstrip()
    encoded = text.encode().ljust(end or 0)  # Python counts columns in bytes, even if the text is not to be had
    column = len(encoded[: start or 0].decode(errors="ignore"))
    stop = len(encoded[:end].decode(errors="ignore")) if last == first else len(text)
    return Span(file, line, column + 1, stop - column, text)


def spelling(span: Span) -> str:
    return span.text[span.column - 1 :][: span.length].strip()


def assigned_name(default: str) -> str:
    """The variable that the running call's result is about to be stored in, so that programs have the user's names."""
    code, offset = _site()
    name = next((name for at, name in _following(code) if at > offset), None)
    return name if name and name != "_" else default


@functools.lru_cache(maxsize=256)
def _following(code: CodeType) -> list[tuple[int, str | None]]:
    instructions = (each for each in dis.get_instructions(code) if each.opname != "CALL")
    return [(each.offset, each.argval if each.opname in _STORES else None) for each in instructions]


class ConversionError(CompileError):
    """A traced value reached code that needs its contents."""


def refusal(message: str, hint: str = "") -> CompileError:
    return CompileError(message, here(), hint)


def mismatch(message: str) -> ShapeError:
    return ShapeError(str(refusal(message)))
